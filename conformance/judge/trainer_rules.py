"""One rule for each requirement on a trainer that a conversation's events can decide.

A requirement that a trainer copes with some input has no rule. A trainer breaks it by breaking off the
conversation that has the input, and the rules here report that as one of the SYMPTOMS.
"""

import math
import struct
from datetime import timedelta

from lakit.codec import Control, Party, PPOSettings, ProtocolError, Snapshot, TrainedNetwork
from lakit.codec.order import State
from lakit.codec.snapshot.layers import structure_difference, walk_layers
from lakit.codec.text import hash_text
from lakit.conformance.judge import events
from lakit.conformance.judge import thresholds as limit
from lakit.conformance.judge.conversation import Conversation, Step
from lakit.conformance.judge.rules import Breach, Got, Rules, lost
from lakit.conformance.judge.state import Team
from lakit.conformance.judge.streams import Cause
from lakit.conformance.judge.weights import misplaced_weights

rule = Rules()

SYMPTOMS = ("LAUNCH-READY", "SHM-ASK", "REPLY-EACH", "TIME-SILENCE")

_HEADER = (
    "magic number",
    "format version",
    "input size",
    "output size",
    "compatibility hash",
    "model length",
)


# Starting, and shared memory's handshakes.


@rule(
    "LAUNCH-READY",
    "a trainer that is ready in time",
    Step.QUIET,
    Step.TRAINER_LEFT,
    Step.EVENT,
    fatal=True,
    replayed=True,
)
def _ready(c: Conversation, step: Step) -> Got:
    if isinstance(c.event, events.Unreachable):
        return c.event.reason or "the trainer took no connection"
    if c.link.ready or c.link.start is None or step is Step.EVENT:
        return None
    if step is Step.TRAINER_LEFT:
        return f"{c.ending.trainer_left} before {'it listened' if c.on_socket else 'asking for network 0'}"
    seconds = c.timeout * (limit.RESTARTS if c.on_socket and not c.link.is_launched else 1)
    if c.is_live and c.silence > seconds and (c.on_socket or c.config):
        return f"{'nothing listened' if c.on_socket else 'the trainer gave no sign'} within {seconds:g} s"
    return None


@rule(
    "SHM-ASK",
    "one request for each network",
    Step.QUIET,
    Step.TRAINER_LEFT,
    Step.LOST,
    fatal=True,
    replayed=True,
)
def _ask(c: Conversation, step: Step) -> Got:
    if c.on_socket or not c.link.ready or c.team.buffers:
        return None
    if step is Step.LOST:
        return lost(c, Cause.NETWORK_ID) and "NetworkSignal was raised again after the last initial network"
    if not c.config or c.has_begun:
        return None
    deed = f"asking for network {c.team.due}"
    if step is Step.TRAINER_LEFT:
        return f"{c.ending.trainer_left} before {deed}"
    return _overdue(c, c.silence, c.time.stalled_s, deed) if c.is_live and not c.link.asked else None


@rule("SHM-TAKE", "ExperienceSignal lowered", Step.QUIET, Step.TRAINER_LEFT, fatal=True, replayed=True)
def _take(c: Conversation, step: Step) -> Got:
    if not c.link.experience_raised or c.link.untaken_since is None:
        return None
    if step is Step.TRAINER_LEFT:
        return f"{c.ending.trainer_left} without lowering ExperienceSignal"
    # Only a Ping restarts this wait of the engine's. A network does not.
    silence, waited = c.time.fair - c.link.untaken_since, c.time.fair - c.time.buffer_at
    return _overdue(c, silence, waited if c.is_ppo else 0, "lowering ExperienceSignal") if c.is_live else None


def _overdue(c: Conversation, silence: float, waited: float, deed: str) -> Got:
    if silence > c.timeout:
        return f"the trainer let {c.timeout:g} s pass without a Ping and without {deed}"
    if waited > c.max_wait:
        return f"the trainer pinged for {c.max_wait:g} s without {deed}"
    return None


@rule("SHM-OFFER", "both written first, then left alone", Step.LOST)
def _offer(c: Conversation, step: Step) -> Got:
    return lost(c, Cause.OFFER)


@rule("SHM-LEAVE", "the game's regions and controls left as they are", Step.EVENT)
def _leave(c: Conversation, step: Step) -> Got:
    return f"the trainer {c.event.deed}" if isinstance(c.event, events.Tampered) else None


# Answers.


@rule("REPLY-EACH", "an answer", Step.QUIET, Step.TRAINER_LEFT, Step.COMPLETE, fatal=True, replayed=True)
def _each(c: Conversation, step: Step) -> Got:
    if events.Interrupted in c.time.marks or c.ending.completes:
        return None
    if step is Step.COMPLETE:
        return _early_complete(c)
    if step is Step.TRAINER_LEFT:
        has_met = (c.config or (c.link.ready and c.link.start)) if c.on_socket else c.has_begun
        return f"{c.ending.trainer_left} {_position(c)}" if has_met else None
    if c.link.blocked and not c.ending.trainer_left and c.time.stalled_s > c.timeout:
        return Breach(
            f"the trainer has read nothing for {c.timeout:g} s {_position(c)}", "a trainer that reads"
        )
    due = c.is_waiting or c.order.state is State.POLLING
    if c.is_live and due and not c.is_inside_set and not c.link.offer and c.time.stalled_s > c.max_wait:
        return f"buffer {c.buffers} had no answer after {c.max_wait:g} s"
    return None


def _early_complete(c: Conversation) -> Got:
    """A trainer that its user stops also sends Complete, so only an undisturbed one can be blamed."""
    if not (c.config and c.link.is_undisturbed and c.in_step) or c.reply.partial:
        return None
    if c.thresholds.may_end_early and all(team.sets for team in c.teams):
        return None
    number = c.buffers + (not c.is_waiting and c.is_ppo)
    got = f"buffer {number} got Complete and no set, with IterationNum at {c.config.settings.iteration_num}"
    return None if any(_may_be_done(c, team) for team in c.teams) else Breach(got, "a set of networks")


def _may_be_done(c: Conversation, team: Team) -> bool:
    """Whether the team has reached IterationNum, with the buffer that a Complete would answer."""
    if not (team.config and isinstance(settings := team.config.settings, PPOSettings)):
        return bool(team.sets)
    buffers = team.buffers + (not c.is_waiting)
    return buffers * settings.iterations_per_gather >= settings.iteration_num


def _position(c: Conversation) -> str:
    if c.game.decoder.layout:
        return f"while the game was sending, {c.game.place}"
    if c.trainer.decoder.layout:
        return f"{c.trainer.place} of network {c.due}"
    if c.reply.partial:
        return f"after {len(c.reply.partial)} networks of a set"
    if c.is_waiting or (c.buffers and not c.sets):
        return f"before answering buffer {c.buffers}"
    return f"after answering buffer {c.buffers}" if c.buffers else "before the first buffer"


@rule("REPLY-ONCE", "one set for each buffer", Step.SET, Step.END, replayed=True)
def _once(c: Conversation, step: Step) -> Got:
    """A set that comes while a buffer is being sent counts as its answer. Other rules catch that fault."""
    begun = c.buffers + (c.game.decoder.layout is not None)
    if c.is_ppo and c.in_step and c.timed == (step is Step.SET) and c.sets > begun:
        return f"set {c.sets} came after only {c.buffers} buffers"
    return None


@rule("REPLY-ORDER", "every network, in id order", Step.QUIET, Step.LOST, fatal=True, replayed=True)
def _order(c: Conversation, step: Step) -> Got:
    if step is Step.LOST:
        return lost(c, Cause.NETWORK_ID) if c.on_socket or c.team.buffers else None
    if c.config and c.reply.partial and not c.trainer.decoder.layout and _is_stalled(c):
        return f"the set broke off after {len(c.reply.partial)} of {len(c.config.networks)} networks"
    return None


def _is_stalled(c: Conversation) -> bool:
    late = c.silence > c.timeout or (c.is_inside_set and not c.link.offer and c.time.stalled_s > c.max_wait)
    return late and c.is_live and not c.ending.completes


@rule("REPLY-VERSION", "one version for a set, never falling", Step.SET)
def _version(c: Conversation, step: Step) -> Got:
    versions = c.team.sets[-1].versions
    if len(set(versions)) > 1:
        return f"set {c.sets} has the versions {list(versions[:8])}"
    if len(c.team.sets) > 1 and versions[0] < (before := c.team.sets[-2].versions[-1]):
        return f"set {c.sets} has the version {versions[0]}, after {before}"
    return None


# What is in a snapshot.


@rule("REPLY-LENGTH", "a snapshot of MaxByteNum bytes", Step.QUIET, Step.LOST, fatal=True, replayed=True)
def _length(c: Conversation, step: Step) -> Got:
    if step is Step.LOST:
        return lost(c, Cause.LENGTH)
    if _is_stalled(c) and _is_nearly_whole(c):
        return f"the message of network {c.trainer.due} stalled {c.trainer.missing} bytes before its end"
    return None


def _is_nearly_whole(c: Conversation) -> bool:
    """A message that stalls close to its end most likely holds a snapshot that is too short."""
    decoder = c.trainer.decoder
    return decoder.layout is not None and 3 * c.trainer.missing <= decoder.offset - decoder.message_offset


@rule("REPLY-HEADER", "the header that the game sent", Step.NETWORK, Step.LOST, replayed=True)
def _header(c: Conversation, step: Step) -> Got:
    return lost(c, Cause.HEADER) if step is Step.LOST else _changed(c, 0, 1, 2, 3, 5)


@rule("REPLY-HASH", "the hash that the game sent", Step.NETWORK)
def _hash(c: Conversation, step: Step) -> Got:
    return _changed(c, 4)


def _changed(c: Conversation, *words: int) -> Got:
    if c.reply.returned is None:
        return None
    network = c.reply.partial[-1]
    ours, theirs = (
        struct.unpack_from("<6I", s) for s in (c.team.initial[network.network_id], network.snapshot)
    )
    for word in words:
        if ours[word] != theirs[word]:
            was, now = (hash_text(n) if word in (0, 4) else n for n in (ours[word], theirs[word]))
            return Breach(
                f"{_name(c)} came back with the {_HEADER[word]} {now}", f"the {_HEADER[word]} {was}"
            )
    return None


def _name(c: Conversation) -> str:
    assert c.config
    return f"in set {c.sets + 1}, {c.config.name_of(c.reply.partial[-1].network_id)}"


@rule("REPLY-MODEL", "a well-formed model", Step.NETWORK, replayed=True)
def _model(c: Conversation, step: Step) -> Got:
    if isinstance(c.reply.returned, ProtocolError):
        return f"{_name(c)} does not parse: {c.reply.returned}"
    newest = c.reply.returned and max(layer.kind for _, layer in walk_layers(c.reply.returned))
    if newest and not c.engine.has_layer_kind(newest) and _structure(c, step):
        return f"{_name(c)} has a {newest.name} layer, which engine {c.engine.name} lacks"
    return None


@rule("REPLY-STRUCTURE", "the structure that was sent", Step.NETWORK)
def _structure(c: Conversation, step: Step) -> Got:
    if not isinstance(c.reply.returned, Snapshot):
        return None
    difference = structure_difference(c.team.originals[c.reply.partial[-1].network_id], c.reply.returned)
    return difference and f"{_name(c)} has changed: {difference}"


@rule("LEARN-WEIGHTS", "each weight in its place", Step.NETWORK)
def _weights(c: Conversation, step: Step) -> Got:
    """Later sets have moved too far from the game's networks to be compared with them."""
    if len(c.team.sets) > 1 or not (c.config and isinstance(c.reply.returned, Snapshot)):
        return None
    roles = dict(zip(c.config.network_ids, c.config.roles, strict=False))
    role = roles.get(c.reply.partial[-1].network_id)
    if not role or _hash(c, step) or _structure(c, step):
        return None
    sent = {roles[number]: network for number, network in c.team.originals.items() if number in roles}
    how = misplaced_weights(c.reply.returned, role, sent)
    return how and f"{_name(c)} came back with {how}"


@rule("REPLY-FINITE", "finite weights", Step.NETWORK, replayed=True)
def _finite(c: Conversation, step: Step) -> Got:
    return None if c.team.non_finite else _non_finite_weight(c)


@rule("EXP-NON-FINITE", "finite weights", Step.NETWORK, replayed=True)
def _passed_on(c: Conversation, step: Step) -> Got:
    got = c.team.non_finite and _non_finite_weight(c)
    return got and f"after {c.team.non_finite}: {got}"


def _non_finite_weight(c: Conversation) -> str | None:
    paths = c.reply.non_finite_weights
    return f"{_name(c)} has a NaN or an infinity in {paths[0]}" if paths else None


# The socket.


@rule("SOCK-SIGNALS", "a signal", Step.LOST, replayed=True)
def _signals(c: Conversation, step: Step) -> Got:
    return lost(c, Cause.STRAY_BYTE)


@rule("SOCK-PING-BETWEEN", "pings between messages only", Step.LOST, replayed=True)
def _ping_between(c: Conversation, step: Step) -> Got:
    return lost(c, Cause.PING_INSIDE)


@rule("SOCK-PING-WAITING", "no pings while the game plays", Step.PING, timed=True)
def _ping_waiting(c: Conversation, step: Step) -> Got:
    crossed = c.traffic.idle_pings == 1 and c.sets and c.time.quiet_at - c.time.set_at < limit.CROSSING_S
    if c.on_socket and c.timed and c.is_live and c.is_playing and not crossed:
        return f"a Ping came while the game played, after {c.sets} sets"
    return None


@rule("SOCK-PING-FLOOD", "no pings while the game plays", Step.PING, timed=True)
def _ping_flood(c: Conversation, step: Step) -> Got:
    if c.drains and c.timed and c.is_live and c.sets and c.traffic.flood.is_above(limit.FLOOD_PER_S):
        return f"over {limit.FLOOD_PER_S} pings came in a second of play"
    return None


@rule("SOCK-QUEUE", "no pause above 1 ms", Step.SET, timed=True, replayed=True)
def _queue(c: Conversation, step: Step) -> Got:
    if c.drains and c.team.sets[-1].queued and c.team.sets[-1].pause > limit.PAUSE_S:
        return f"the queued set {c.sets} has a pause of {1000 * c.team.sets[-1].pause:.0f} ms"
    return None


@rule("SOCK-SET-WHOLE", "a set in one piece", Step.END, timed=True)
def _set_whole(c: Conversation, step: Step) -> Got:
    pauses = sorted(s.pause for team in c.teams for s in team.sets if not (s.queued and c.drains))
    if pauses and (usual := pauses[len(pauses) // 2]) > limit.PAUSE_S:
        return f"half of the sets have a pause of {1000 * usual:.0f} ms or more between two networks"
    return None


@rule("CLONE-BACKLOG", f"at most {limit.FRAMES_PER_S} a second", Step.PING, Step.SET, timed=True)
def _backlog(c: Conversation, step: Step) -> Got:
    if (
        c.on_socket
        and c.timed
        and c.order.state is State.POLLING
        and c.traffic.backlog.is_above(limit.FRAMES_PER_S)
    ):
        return f"{c.traffic.backlog.count} pings and sets came in {c.traffic.backlog.seconds:.1f} s"
    return None


# Time.


@rule("TIME-SILENCE", "a Ping or an answer in time", Step.QUIET, fatal=True, replayed=True)
def _silence(c: Conversation, step: Step) -> Got:
    if not _is_stalled(c):
        return None
    if c.trainer.decoder.layout:
        return None if _is_nearly_whole(c) else f"nothing came for {c.timeout:g} s {_position(c)}"
    return (
        f"nothing came for {c.timeout:g} s after buffer {c.buffers}"
        if c.is_waiting and not c.reply.partial
        else None
    )


@rule("TIME-PING", "more pings", Step.HEARD, timed=True)
def _ping(c: Conversation, step: Step) -> Got:
    timing = c.engine.timing
    seconds = (
        limit.PING_S if timing.socket_poll_s >= timing.turn_s else limit.PING_5_5_S
    ) * c.thresholds.scale
    if c.is_live and c.is_waiting and seconds < c.time.last_silence <= c.timeout:
        got = f"the trainer was silent for {c.time.last_silence:.1f} s while the game waited"
        return Breach(got, f"a Ping at least every {seconds:g} s")
    return None


@rule("TIME-IDLE", f"under {limit.BUSY_SHARE:.0%} of a core", Step.EVENT, timed=True)
def _idle(c: Conversation, step: Step) -> Got:
    return None if c.ending.game_left else _busy(c, "while the game played")


def _busy(c: Conversation, when: str) -> Got:
    if isinstance(c.event, events.Usage) and c.event.cpu_share > limit.BUSY_SHARE:
        return f"the trainer used {c.event.cpu_share:.0%} of a core {when}"
    return None


@rule("TIME-GROWTH", "no steady growth", Step.EVENT, timed=True)
def _growth(c: Conversation, step: Step) -> Got:
    growth = c.event
    if not isinstance(growth, events.Growth):
        return None
    if growth.per_buffer * growth.buffers < limit.LEAK.get(growth.what, math.inf):
        return None
    left = growth.room / growth.per_buffer
    duration = timedelta(seconds=round(left * growth.seconds_per_buffer))
    return (
        f"the trainer gains {growth.per_buffer:.3g} {growth.what} with each buffer, and would run out after "
        f"{left:,.0f} more, which at this pace take {duration}"
    )


@rule("LAUNCH-OUTPUT", "no more than a pipe holds", Step.EVENT)
def _output(c: Conversation, step: Step) -> Got:
    if (
        isinstance(c.event, events.Usage)
        and c.event.printed_bytes > limit.PIPE_BYTES
        and not c.ending.game_left
    ):
        return f"the trainer printed {c.event.printed_bytes} bytes while the game played"
    return None


# Ending.


@rule("END-ITERATIONS", "Complete after IterationNum updates", Step.SET, Step.QUIET)
def _iterations(c: Conversation, step: Step) -> Got:
    if not c.config or c.ending.completes or not c.is_live:
        return None
    settings = c.config.settings
    if isinstance(settings, PPOSettings):
        late = step is Step.SET and all(map(_is_long_done, c.teams))
    else:
        late = settings.iteration_num <= limit.QUICK_CLONING_STEPS and c.time.since(Step.SET) > c.timeout
    return (
        f"no Complete came in {c.sets} sets, with IterationNum at {settings.iteration_num}" if late else None
    )


def _is_long_done(team: Team) -> bool:
    if not (team.config and isinstance(settings := team.config.settings, PPOSettings)):
        return False
    needed = min(len(team.sets), team.buffers) - team.unusable - limit.SPARE_BUFFERS
    return needed > 0 and needed * settings.iterations_per_gather >= settings.iteration_num


@rule("END-BETWEEN-SETS", "a whole set", Step.COMPLETE, fatal=True, replayed=True)
def _between_sets(c: Conversation, step: Step) -> Got:
    return (
        f"Complete came after {len(c.reply.partial)} networks of a set"
        if c.reply.partial and c.in_step
        else None
    )


@rule("END-TAKEN", "CompleteSignal only after the last network has been taken", Step.EVENT)
def _taken(c: Conversation, step: Step) -> Got:
    if (
        c.event == events.Word(Party.TRAINER, Control.CompleteSignal, 1)
        and c.link.offer
        and not c.ending.completes
    ):
        return "CompleteSignal was raised while a network was still on offer"
    return None


@rule("END-LAST-WORD", "nothing but Complete", Step.PING, Step.NETWORK, replayed=True)
def _last_word(c: Conversation, step: Step) -> Got:
    """Once the engine has stopped reading, only new networks after Complete do harm, by being lost."""
    message = c.piece.message
    if not c.ending.completes or (c.ending.game_left and c.timed):
        return None
    if not isinstance(message, TrainedNetwork):
        return None if c.is_released else "a Ping came after Complete"
    is_new = not c.team.sets or message.snapshot not in c.team.sets[-1].snapshots
    return f"network {message.network_id} came after Complete" if is_new or not c.is_released else None


@rule("END-RELEASE", "one Complete for each network, or an end", Step.QUIET, replayed=True)
def _release(c: Conversation, step: Step) -> Got:
    late = c.time.stalled_s > limit.RELEASE_S * c.thresholds.scale
    if c.is_live and c.order.state is State.COMPLETED and not c.is_released and late:
        return f"after {c.ending.completes} Complete the trainer neither sent more nor left"
    return None


@rule("END-NO-RACE", "a trainer that waits for the game to close", Step.EVENT, timed=True)
def _no_race(c: Conversation, step: Step) -> Got:
    return _exited_within(c, limit.INSTANT_S)


@rule("END-LINGER", "a trainer that waits for the game to close", Step.EVENT, timed=True)
def _linger(c: Conversation, step: Step) -> Got:
    return _exited_within(c, limit.LINGER_S)


def _exited_within(c: Conversation, seconds: float) -> Got:
    waited = c.time.now - c.time.completed_at
    if (
        isinstance(c.event, events.Exited)
        and c.on_socket
        and c.ending.completes
        and not c.ending.game_left
        and waited < seconds
    ):
        return f"the trainer exited {1000 * waited:.0f} ms after Complete, with the game still connected"
    return None


@rule("END-STOP", "an exit with code 0", Step.QUIET, Step.EVENT)
def _stop(c: Conversation, step: Step) -> Got:
    if c.order.state is not State.STOPPED or c.ending.left_first is not Party.ENGINE:
        return None
    if isinstance(c.event, events.Exited):
        effect = "the game is not affected, but an ordinary end of training looks like a failure"
        got = f"the trainer exited with code {c.event.code} after Stop"
        return Breach(got, effect=effect) if c.event.code else None
    return (
        _still_running(c, "Stop", "the game's objects are garbage collected") if step is Step.QUIET else None
    )


@rule("END-DEATH", "an exit", Step.QUIET)
def _death(c: Conversation, step: Step) -> Got:
    return _still_running(c, "its game died", "someone kills it") if events.Died in c.time.marks else None


def _still_running(c: Conversation, after: str, until: str) -> Got:
    seconds = limit.EXIT_S * c.thresholds.scale
    if c.link.is_launched and not c.has_exited and c.time.since(Step.GAME_LEFT) > seconds:
        effect = f"the trainer keeps its memory until {until}"
        if c.on_socket:
            effect += "; over a socket it also holds the port, so the next run cannot listen"
        return Breach(f"the trainer was still running {seconds:g} s after {after}", effect=effect)
    return None


@rule("END-NO-SPIN", "a trainer that exits or sleeps", Step.EVENT, timed=True)
def _no_spin(c: Conversation, step: Step) -> Got:
    return _busy(c, "after its game died") if c.ending.game_left else None


@rule("END-INTERRUPT", "Complete", Step.QUIET, Step.TRAINER_LEFT, replayed=True)
def _interrupt(c: Conversation, step: Step) -> Got:
    if events.Interrupted not in c.time.marks or c.ending.completes:
        return None
    if step is Step.TRAINER_LEFT:
        return f"when it was asked to stop, {c.ending.trainer_left} with no Complete"
    late = c.is_live and c.time.since(events.Interrupted) > c.timeout
    return f"no Complete came within {c.timeout:g} s of asking the trainer to stop" if late else None


# Teams that share a communicator.


@rule(
    "TEAM-IDS",
    "the networks of the team that sent the buffer",
    Step.LOST,
    Step.BUFFER,
    fatal=True,
    replayed=True,
)
def _team_ids(c: Conversation, step: Step) -> Got:
    if step is Step.LOST:
        return lost(c, Cause.OTHER_TEAM)
    if c.timed and c.team is not c.served and (c.order.state is State.QUEUED or c.reply.partial):
        return f"another team's set was waiting for the game when it sent buffer {c.buffers}"
    return None


@rule("TEAM-COMPLETE", "a set, until every team is done", Step.COMPLETE)
def _team_complete(c: Conversation, step: Step) -> Got:
    done = [_may_be_done(c, team) for team in c.teams]
    if any(done) and not all(done) and c.link.is_undisturbed and events.Interrupted not in c.time.marks:
        return f"Complete came before team {done.index(False) + 1} reached its IterationNum"
    return None


# Security.


@rule("SEC-ADDRESS", "a listener on loopback alone", Step.EVENT)
def _address(c: Conversation, step: Step) -> Got:
    if isinstance(c.event, events.Listening) and not c.event.is_loopback:
        return f"the trainer listens on {c.event.ip}"
    return None


@rule("SEC-BOUNDS", "a trainer that drops the game, or recovers", Step.QUIET, fatal=True)
def _bounds(c: Conversation, step: Step) -> Got:
    """A trainer may wait for missing bytes until the game has left, so the limit starts then."""
    if not c.ending.malformed or c.ending.reacted:
        return None
    if c.time.since(events.Malformed if c.ending.malformed.evident else Step.GAME_LEFT) > c.timeout:
        return f"after {c.ending.malformed.words}, the trainer neither answered nor left for {c.timeout:g} s"
    return None
