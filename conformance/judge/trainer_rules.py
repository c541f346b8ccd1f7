"""One rule for each requirement on a trainer that a conversation's events can decide.

A requirement that a trainer copes with some input has no rule. A trainer breaks it by breaking off the
conversation that has the input, and the rules here report that as one of the SYMPTOMS.
"""

import math
import struct
from datetime import timedelta

from lakit.codec import (
    Complete,
    Control,
    Experience,
    Party,
    Ping,
    PPOSettings,
    ProtocolError,
    Snapshot,
    TrainedNetwork,
)
from lakit.codec.order import State
from lakit.codec.snapshot.layers import structure_difference, walk_layers
from lakit.codec.text import hash_text
from lakit.conformance.judge import events
from lakit.conformance.judge import thresholds as limit
from lakit.conformance.judge.conversation import Conversation
from lakit.conformance.judge.rules import Breach, Got, Returned, Rules, Step
from lakit.conformance.judge.state import ReceivedSet, Team
from lakit.conformance.judge.weights import misplaced_weights

rule = Rules()

SYMPTOMS = ("LAUNCH-READY", "SHM-ASK", "REPLY-EACH", "TIME-SILENCE")

_WAITING = (events.Quiet, Step.TRAINER_LEFT)
"""The steps at which a wait for the trainer can turn out to have been in vain."""


# Starting, and shared memory's handshakes.


@rule(
    "LAUNCH-READY",
    "a trainer that is ready in time",
    *_WAITING,
    events.Unreachable,
    fatal=True,
    replayed=True,
)
def _ready(c: Conversation, step: object) -> Got:
    if isinstance(step, events.Unreachable):
        return step.reason or "the trainer took no connection"
    if c.link.ready or events.Started not in c.time.marks:
        return None
    if step is Step.TRAINER_LEFT:
        return f"{c.ending.trainer_left} before {'it listened' if c.on_socket else 'asking for network 0'}"
    seconds = c.timeout * (limit.RESTARTS if c.on_socket and not c.link.start.launched else 1)
    if c.is_live and c.silence > seconds and (c.on_socket or c.config):
        return f"{'nothing listened' if c.on_socket else 'the trainer gave no sign'} within {seconds:g} s"
    return None


@rule("SHM-ASK", "one request for each network", *_WAITING, fatal=True, replayed=True)
def _ask(c: Conversation, step: object) -> Got:
    if c.on_socket or not (c.link.ready and c.config) or c.team.buffers or c.has_begun:
        return None
    deed = f"asking for network {c.team.due}"
    if step is Step.TRAINER_LEFT:
        return f"{c.ending.trainer_left} before {deed}"
    return _overdue(c, c.silence, c.time.stalled_s, deed) if c.is_live and not c.link.asked else None


@rule("SHM-TAKE", "ExperienceSignal lowered", *_WAITING, fatal=True, replayed=True)
def _take(c: Conversation, step: object) -> Got:
    if Control.ExperienceSignal not in c.link.raised or c.link.untaken_since is None:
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


rule.by_loss("SHM-OFFER", "both written first, then left alone")


@rule("SHM-LEAVE", "the game's regions and controls left as they are", events.Tampered)
def _leave(c: Conversation, tampered: events.Tampered) -> Got:
    return f"the trainer {tampered.deed}"


# Answers.


@rule("REPLY-EACH", "an answer", *_WAITING, Complete, fatal=True, replayed=True)
def _each(c: Conversation, step: object) -> Got:
    if events.Interrupted in c.time.marks or c.ending.completes:
        return None
    if isinstance(step, Complete):
        return _early_complete(c)
    if step is Step.TRAINER_LEFT:
        has_met = (
            (c.config or (c.link.ready and events.Started in c.time.marks)) if c.on_socket else c.has_begun
        )
        return f"{c.ending.trainer_left} {_position(c)}" if has_met else None
    if c.link.blocked and not c.ending.trainer_left and c.time.stalled_s > c.timeout:
        got = f"the trainer has read nothing for {c.timeout:g} s {_position(c)}"
        return Breach(got, "a trainer that reads")
    due = c.is_waiting or c.state is State.POLLING
    if c.is_live and due and not c.is_inside_set and not c.link.offer and c.time.stalled_s > c.max_wait:
        return f"buffer {c.buffers} had no answer after {c.max_wait:g} s"
    return None


def _early_complete(c: Conversation) -> Got:
    """A trainer that its user stops also sends Complete, so only an undisturbed one can be blamed."""
    if not (c.config and c.link.start.undisturbed and c.in_step) or c.reply.partial:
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


@rule("REPLY-ONCE", "one set for each buffer", ReceivedSet, Step.END, replayed=True)
def _once(c: Conversation, step: object) -> Got:
    """A set that comes while a buffer is being sent counts as its answer. Other rules catch that fault."""
    begun = c.buffers + (c.game.decoder.layout is not None)
    if c.is_ppo and c.in_step and c.timed != (step is Step.END) and c.sets > begun:
        return f"set {c.sets} came after only {c.buffers} buffers"
    return None


@rule("REPLY-ORDER", "every network, in id order", events.Quiet, fatal=True, replayed=True)
def _order(c: Conversation, step: object) -> Got:
    if c.config and c.reply.partial and not c.trainer.decoder.layout and _is_stalled(c):
        return f"the set broke off after {len(c.reply.partial)} of {len(c.config.networks)} networks"
    return None


def _is_stalled(c: Conversation) -> bool:
    late = c.silence > c.timeout or (c.is_inside_set and not c.link.offer and c.time.stalled_s > c.max_wait)
    return late and c.is_live and not c.ending.completes


@rule("REPLY-VERSION", "one version for a set, never falling", ReceivedSet)
def _version(c: Conversation, received: ReceivedSet) -> Got:
    versions = received.versions
    if len(set(versions)) > 1:
        return f"set {c.sets} has the versions {list(versions[:8])}"
    if len(c.team.sets) > 1 and versions[0] < (before := c.team.sets[-2].versions[-1]):
        return f"set {c.sets} has the version {versions[0]}, after {before}"
    return None


# What is in a snapshot.


@rule("REPLY-LENGTH", "a snapshot of MaxByteNum bytes", events.Quiet, fatal=True, replayed=True)
def _length(c: Conversation, step: object) -> Got:
    if _is_stalled(c) and _is_nearly_whole(c):
        return f"the message of network {c.trainer.due} stalled {c.trainer.missing} bytes before its end"
    return None


def _is_nearly_whole(c: Conversation) -> bool:
    """A message that stalls close to its end most likely holds a snapshot that is too short."""
    decoder = c.trainer.decoder
    return decoder.layout is not None and 3 * c.trainer.missing <= decoder.offset - decoder.message_offset


_HEADER = (
    "magic number",
    "format version",
    "input size",
    "output size",
    "compatibility hash",
    "model length",
)


@rule("REPLY-HEADER", "the header that the game sent", Returned, replayed=True)
def _header(c: Conversation, returned: Returned) -> Got:
    return _changed(c, returned, 0, 1, 2, 3, 5)


@rule("REPLY-HASH", "the hash that the game sent", Returned)
def _hash(c: Conversation, returned: Returned) -> Got:
    return _changed(c, returned, 4)


def _changed(c: Conversation, returned: Returned, *words: int) -> Got:
    ours = struct.unpack_from("<6I", c.team.initial[returned.network_id])
    theirs = struct.unpack_from("<6I", returned.snapshot)
    for word in words:
        if ours[word] != theirs[word]:
            was, now = (hash_text(n) if word in (0, 4) else n for n in (ours[word], theirs[word]))
            got = f"{returned.name} came back with the {_HEADER[word]} {now}"
            return Breach(got, f"the {_HEADER[word]} {was}")
    return None


@rule("REPLY-MODEL", "a well-formed model", Returned, replayed=True)
def _model(c: Conversation, returned: Returned) -> Got:
    if isinstance(returned.parsed, ProtocolError):
        return f"{returned.name} does not parse: {returned.parsed}"
    newest = max(layer.kind for _, layer in walk_layers(returned.parsed))
    if not c.engine.has_layer_kind(newest) and _structure(c, returned):
        return f"{returned.name} has a {newest.name} layer, which engine {c.engine.name} lacks"
    return None


@rule("REPLY-STRUCTURE", "the structure that was sent", Returned)
def _structure(c: Conversation, returned: Returned) -> Got:
    if not isinstance(returned.parsed, Snapshot):
        return None
    difference = structure_difference(c.team.originals[returned.network_id], returned.parsed)
    return difference and f"{returned.name} has changed: {difference}"


@rule("LEARN-WEIGHTS", "each weight in its place", Returned)
def _weights(c: Conversation, returned: Returned) -> Got:
    """Later sets have moved too far from the game's networks to be compared with them."""
    if len(c.team.sets) > 1 or not (c.config and isinstance(returned.parsed, Snapshot)):
        return None
    roles = dict(zip(c.config.network_ids, c.config.roles, strict=False))
    if returned.network_id not in roles or _hash(c, returned) or _structure(c, returned):
        return None
    sent = {roles[number]: network for number, network in c.team.originals.items() if number in roles}
    how = misplaced_weights(returned.parsed, roles[returned.network_id], sent)
    return how and f"{returned.name} came back with {how}"


@rule("REPLY-FINITE", "finite weights", Returned, replayed=True)
def _finite(c: Conversation, returned: Returned) -> Got:
    return None if c.team.non_finite else returned.non_finite


@rule("EXP-NON-FINITE", "finite weights", Returned, replayed=True)
def _passed_on(c: Conversation, returned: Returned) -> Got:
    return c.team.non_finite and returned.non_finite and f"after {c.team.non_finite}: {returned.non_finite}"


# The socket.

rule.by_loss("SOCK-SIGNALS", "a signal", replayed=True)
rule.by_loss("SOCK-PING-BETWEEN", "pings between messages only", replayed=True)


@rule("SOCK-PING-WAITING", "no pings while the game plays", Ping, timed=True)
def _ping_waiting(c: Conversation, step: object) -> Got:
    crossed = c.traffic.idle_pings == 1 and c.sets and c.time.quiet_at - c.time.set_at < limit.CROSSING_S
    if c.on_socket and c.timed and c.is_live and c.is_playing and not crossed:
        return f"a Ping came while the game played, after {c.sets} sets"
    return None


@rule("SOCK-PING-FLOOD", "no pings while the game plays", Ping, timed=True)
def _ping_flood(c: Conversation, step: object) -> Got:
    if c.drains and c.timed and c.is_live and c.sets and c.traffic.flood.is_above(limit.FLOOD_PER_S):
        return f"over {limit.FLOOD_PER_S} pings came in a second of play"
    return None


@rule("SOCK-QUEUE", "no pause above 1 ms", ReceivedSet, timed=True, replayed=True)
def _queue(c: Conversation, received: ReceivedSet) -> Got:
    if c.drains and received.queued and received.pause > limit.PAUSE_S:
        return f"the queued set {c.sets} has a pause of {1000 * received.pause:.0f} ms"
    return None


@rule("SOCK-SET-WHOLE", "a set in one piece", Step.END, timed=True)
def _set_whole(c: Conversation, step: object) -> Got:
    pauses = sorted(s.pause for team in c.teams for s in team.sets if not (s.queued and c.drains))
    if pauses and (usual := pauses[len(pauses) // 2]) > limit.PAUSE_S:
        return f"half of the sets have a pause of {1000 * usual:.0f} ms or more between two networks"
    return None


@rule("CLONE-BACKLOG", f"at most {limit.FRAMES_PER_S} a second", Ping, ReceivedSet, timed=True)
def _backlog(c: Conversation, step: object) -> Got:
    backlog = c.traffic.backlog
    if c.on_socket and c.timed and c.state is State.POLLING and backlog.is_above(limit.FRAMES_PER_S):
        return f"{backlog.count} pings and sets came in {backlog.seconds:.1f} s"
    return None


# Time.


@rule("TIME-SILENCE", "a Ping or an answer in time", events.Quiet, fatal=True, replayed=True)
def _silence(c: Conversation, step: object) -> Got:
    if not _is_stalled(c) or _is_nearly_whole(c):
        return None
    if c.trainer.decoder.layout:
        return f"nothing came for {c.timeout:g} s {_position(c)}"
    is_due = c.is_waiting and not c.reply.partial
    return f"nothing came for {c.timeout:g} s after buffer {c.buffers}" if is_due else None


@rule("TIME-PING", "more pings", Step.HEARD, timed=True)
def _ping(c: Conversation, step: object) -> Got:
    polls_fast = c.engine.timing.socket_poll_s < c.engine.timing.turn_s
    seconds = (limit.PING_5_5_S if polls_fast else limit.PING_S) * c.thresholds.scale
    if c.is_live and c.is_waiting and seconds < c.time.last_silence <= c.timeout:
        got = f"the trainer was silent for {c.time.last_silence:.1f} s while the game waited"
        return Breach(got, f"a Ping at least every {seconds:g} s")
    return None


@rule("TIME-IDLE", f"under {limit.BUSY_SHARE:.0%} of a core", events.Usage, timed=True)
def _idle(c: Conversation, usage: events.Usage) -> Got:
    return None if c.ending.game_left else _busy(usage, "while the game played")


def _busy(usage: events.Usage, when: str) -> Got:
    return (
        f"the trainer used {usage.cpu_share:.0%} of a core {when}"
        if usage.cpu_share > limit.BUSY_SHARE
        else None
    )


@rule("TIME-GROWTH", "no steady growth", events.Growth, timed=True)
def _growth(c: Conversation, growth: events.Growth) -> Got:
    if growth.per_buffer * growth.buffers < limit.LEAK.get(growth.what, math.inf):
        return None
    left = growth.room / growth.per_buffer
    duration = timedelta(seconds=round(left * growth.seconds_per_buffer))
    return (
        f"the trainer gains {growth.per_buffer:.3g} {growth.what} with each buffer, and would run out after "
        f"{left:,.0f} more, which at this pace take {duration}"
    )


@rule("LAUNCH-OUTPUT", "no more than a pipe holds", events.Usage)
def _output(c: Conversation, usage: events.Usage) -> Got:
    if usage.printed_bytes > limit.PIPE_BYTES and not c.ending.game_left:
        return f"the trainer printed {usage.printed_bytes} bytes while the game played"
    return None


# Ending.


@rule("END-ITERATIONS", "Complete after IterationNum updates", ReceivedSet, events.Quiet)
def _iterations(c: Conversation, step: object) -> Got:
    if not c.config or c.ending.completes or not c.is_live:
        return None
    settings = c.config.settings
    if isinstance(settings, PPOSettings):
        late = isinstance(step, ReceivedSet) and all(map(_is_long_done, c.teams))
    else:
        late = settings.iteration_num <= limit.QUICK_CLONING_STEPS and c.time.since(ReceivedSet) > c.timeout
    got = f"no Complete came in {c.sets} sets, with IterationNum at {settings.iteration_num}"
    return got if late else None


def _is_long_done(team: Team) -> bool:
    if not (team.config and isinstance(settings := team.config.settings, PPOSettings)):
        return False
    needed = min(len(team.sets), team.buffers) - team.unusable - limit.SPARE_BUFFERS
    return needed > 0 and needed * settings.iterations_per_gather >= settings.iteration_num


@rule("END-BETWEEN-SETS", "a whole set", Complete, fatal=True, replayed=True)
def _between_sets(c: Conversation, step: object) -> Got:
    count = len(c.reply.partial)
    return f"Complete came after {count} networks of a set" if count and c.in_step else None


@rule("END-TAKEN", "CompleteSignal only after the last network has been taken", events.Word)
def _taken(c: Conversation, word: events.Word) -> Got:
    if (
        c.link.offer
        and word == events.Word(Party.TRAINER, Control.CompleteSignal, 1)
        and not c.ending.completes
    ):
        return "CompleteSignal was raised while a network was still on offer"
    return None


@rule("END-LAST-WORD", "nothing but Complete", Ping, TrainedNetwork, replayed=True)
def _last_word(c: Conversation, message: Ping | TrainedNetwork) -> Got:
    """Once the engine has stopped reading, only new networks after Complete do harm, by being lost."""
    if not c.ending.completes or (c.ending.game_left and c.timed):
        return None
    if not isinstance(message, TrainedNetwork):
        return None if c.is_released else "a Ping came after Complete"
    is_new = not c.team.sets or message.snapshot not in c.team.sets[-1].snapshots
    return f"network {message.network_id} came after Complete" if is_new or not c.is_released else None


@rule("END-RELEASE", "one Complete for each network, or an end", events.Quiet, replayed=True)
def _release(c: Conversation, step: object) -> Got:
    late = c.time.stalled_s > limit.RELEASE_S * c.thresholds.scale
    if c.is_live and c.state is State.COMPLETED and not c.is_released and late:
        return f"after {c.ending.completes} Complete the trainer neither sent more nor left"
    return None


@rule("END-NO-RACE", "a trainer that waits for the game to close", events.Exited, timed=True)
def _no_race(c: Conversation, step: object) -> Got:
    return _exited_within(c, limit.INSTANT_S)


@rule("END-LINGER", "a trainer that waits for the game to close", events.Exited, timed=True)
def _linger(c: Conversation, step: object) -> Got:
    return _exited_within(c, limit.LINGER_S)


def _exited_within(c: Conversation, seconds: float) -> Got:
    waited = c.time.now - c.time.completed_at
    if c.on_socket and c.ending.completes and not c.ending.game_left and waited < seconds:
        return f"the trainer exited {1000 * waited:.0f} ms after Complete, with the game still connected"
    return None


@rule("END-STOP", "an exit with code 0", events.Quiet, events.Exited)
def _stop(c: Conversation, step: object) -> Got:
    if c.state is not State.STOPPED or c.ending.left_first is not Party.ENGINE:
        return None
    if not isinstance(step, events.Exited):
        return _still_running(c, "Stop", "the game's objects are garbage collected")
    effect = "the game is not affected, but an ordinary end of training looks like a failure"
    return (
        Breach(f"the trainer exited with code {step.code} after Stop", effect=effect) if step.code else None
    )


@rule("END-DEATH", "an exit", events.Quiet)
def _death(c: Conversation, step: object) -> Got:
    return _still_running(c, "its game died", "someone kills it") if events.Died in c.time.marks else None


def _still_running(c: Conversation, after: str, until: str) -> Got:
    seconds = limit.EXIT_S * c.thresholds.scale
    if c.link.start.launched and not c.has_exited and c.time.since(Step.GAME_LEFT) > seconds:
        effect = f"the trainer keeps its memory until {until}"
        if c.on_socket:
            effect += "; over a socket it also holds the port, so the next run cannot listen"
        return Breach(f"the trainer was still running {seconds:g} s after {after}", effect=effect)
    return None


@rule("END-NO-SPIN", "a trainer that exits or sleeps", events.Usage, timed=True)
def _no_spin(c: Conversation, usage: events.Usage) -> Got:
    return _busy(usage, "after its game died") if c.ending.game_left else None


@rule("END-INTERRUPT", "Complete", *_WAITING, replayed=True)
def _interrupt(c: Conversation, step: object) -> Got:
    if events.Interrupted not in c.time.marks or c.ending.completes:
        return None
    if step is Step.TRAINER_LEFT:
        return f"when it was asked to stop, {c.ending.trainer_left} with no Complete"
    late = c.is_live and c.time.since(events.Interrupted) > c.timeout
    return f"no Complete came within {c.timeout:g} s of asking the trainer to stop" if late else None


# Teams that share a communicator.


@rule("TEAM-IDS", "the networks of the team that sent the buffer", Experience, fatal=True, replayed=True)
def _team_ids(c: Conversation, step: object) -> Got:
    if c.timed and c.team is not c.served and (c.state is State.QUEUED or c.reply.partial):
        return f"another team's set was waiting for the game when it sent buffer {c.buffers}"
    return None


@rule("TEAM-COMPLETE", "a set, until every team is done", Complete)
def _team_complete(c: Conversation, step: object) -> Got:
    done = [_may_be_done(c, team) for team in c.teams]
    if any(done) and not all(done) and c.link.start.undisturbed and events.Interrupted not in c.time.marks:
        return f"Complete came before team {done.index(False) + 1} reached its IterationNum"
    return None


# Security.


@rule("SEC-ADDRESS", "a listener on loopback alone", events.Listening)
def _address(c: Conversation, listening: events.Listening) -> Got:
    return None if listening.is_loopback else f"the trainer listens on {listening.ip}"


@rule("SEC-BOUNDS", "a trainer that drops the game, or recovers", events.Quiet, fatal=True)
def _bounds(c: Conversation, step: object) -> Got:
    """A trainer may wait for missing bytes until the game has left, so the limit starts then."""
    if not c.ending.malformed or c.ending.reacted:
        return None
    if c.time.since(events.Malformed if c.ending.malformed.evident else Step.GAME_LEFT) > c.timeout:
        return f"after {c.ending.malformed.words}, the trainer neither answered nor left for {c.timeout:g} s"
    return None
