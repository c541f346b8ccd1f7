"""Follows a conversation's events, keeps the states of `state.py` up to date, and judges nothing.

It yields a step for each thing that happens (see `rules.py`), and the rules look at the states just then.

A conversation is one communicator's. Its teams run on one thread, so it is always one team's turn: that of
the team that the game last sent something for.
"""

from collections.abc import Callable, Iterator

from lakit.codec import (
    Complete,
    Config,
    ConfigMessage,
    Control,
    Experience,
    InitialNetwork,
    Limits,
    Message,
    Method,
    Party,
    Ping,
    ProtocolError,
    Release,
    Snapshot,
    Stop,
    TrainedNetwork,
    parse_snapshot,
)
from lakit.codec.config import RepeatedId
from lakit.codec.order import ORDER, Event, State, completes_needed
from lakit.codec.releases import DEFAULT_RELEASE
from lakit.codec.snapshot.files import SNAPSHOT_HEADER_SIZE
from lakit.codec.snapshot.layers import non_finite_weights
from lakit.codec.words import NO_VERSION
from lakit.conformance.judge import events
from lakit.conformance.judge.findings import Timeline
from lakit.conformance.judge.rules import Answered, Echo, OutOfOrder, Returned, Step
from lakit.conformance.judge.state import Ending, Link, ReceivedSet, Reply, Team, Time, Traffic, Versions
from lakit.conformance.judge.streams import GameStream, Loss, Piece, TrainerStream
from lakit.conformance.judge.thresholds import Thresholds

_Steps = Iterator[object]
_SIGNALS = {Control.PingSignal: Ping, Control.CompleteSignal: Complete, Control.StopSignal: Stop}


class Conversation:
    """With no `release`, the game's config tells it.

    `timed` is False for raw streams, which have no times. No rule then relies on how the two interleave.
    """

    def __init__(self, release: Release | None, limits: Limits, thresholds: Thresholds, timed: bool) -> None:
        self.release, self.limits, self.thresholds, self.timed = release, limits, thresholds, timed
        self.game, self.trainer = GameStream(release, limits), TrainerStream(release, limits, timed=timed)
        self.on_message: Callable[[Party, Piece], object] = lambda party, piece: None
        self.last_message: Message | None = None
        self.in_step = True
        """Whether both parties' streams are understood, so that they can be compared."""
        self.losses: dict[Party, Loss] = {}
        self.state = State.CONNECTED
        """The place in the table of legal messages."""
        self.time, self.link, self.reply = Time(), Link(), Reply()
        self.versions, self.traffic, self.ending = Versions(), Traffic(), Ending()
        self.teams = [Team()]
        self.timeline = Timeline(lambda: self.time.now)
        self.team = self.teams[0]
        """The team whose turn it is."""
        self.served = self.team
        """The team that the trainer's last network was for."""
        self._unjudged: Answered | None = None
        self._echoes: list[tuple[int, int]] = []
        """The number and version of each buffer that has yet to be matched with a set."""

    @property
    def buffers(self) -> int:
        """How many buffers all teams have sent."""
        return sum(team.buffers for team in self.teams)

    @property
    def sets(self) -> int:
        return len(self.versions.sent)

    @property
    def config(self) -> Config | None:
        return self.team.config

    @property
    def engine(self) -> Release:
        return self.config.release if self.config else self.release or DEFAULT_RELEASE

    @property
    def is_ppo(self) -> bool:
        return self.config is None or self.config.method is Method.PPO

    @property
    def on_socket(self) -> bool:
        return not self.link.start.shared_memory

    @property
    def drains(self) -> bool:
        """Whether the engine takes every set that is queued, and keeps the last."""
        return self.on_socket and self.is_ppo and self.engine.timing.drains_queue

    @property
    def has_begun(self) -> bool:
        return self.team.has_begun

    @property
    def is_live(self) -> bool:
        """Whether both parties are there, and understand each other."""
        return self.in_step and not (self.ending.game_left or self.ending.trainer_left)

    @property
    def is_waiting(self) -> bool:
        return self.state is State.WAITING and (self.drains or self.sets < self.buffers)

    @property
    def is_playing(self) -> bool:
        sending = self.game.decoder.layout is not None
        return self.is_ppo and self.has_begun and not (self.is_waiting or self.ending.completes or sending)

    @property
    def is_inside_set(self) -> bool:
        return bool(self.reply.partial or self.trainer.decoder.layout)

    @property
    def due(self) -> int:
        """The id of the next trained network."""
        return (self.config.first_network_id if self.config else 0) + len(self.reply.partial)

    @property
    def is_released(self) -> bool:
        """Whether the engine would be done reading after a Complete."""
        needed = completes_needed(self.config, self.engine)
        return self.ending.completes >= needed or bool(self.ending.completes and self.ending.trainer_left)

    @property
    def has_exited(self) -> bool:
        return events.Exited in self.time.marks

    @property
    def version(self) -> int:
        """The version that an engine would echo in its next buffer."""
        return self.versions.sent[-1] if self.sets else NO_VERSION

    @property
    def timeout(self) -> float:
        """How long a silence the engine bears at this point."""
        timing = self.engine.timing
        own = (self.on_socket and self.buffers and timing.signal_timeout_s) or timing.default_timeout_s
        return self.thresholds.silence_s or own * self.thresholds.scale

    @property
    def silence(self) -> float:
        """How long the trainer has been silent. Waiting for the game to take a network does not count."""
        return 0.0 if self.link.offer else self.time.fair - self.time.heard_at

    @property
    def max_wait(self) -> float:
        """How long an answer may take, however much the trainer pings."""
        return self.thresholds.answer_s * self.thresholds.scale

    def parse(self, snapshot: bytes) -> Snapshot | ProtocolError:
        try:
            return parse_snapshot(snapshot, self.limits, self.engine.added_layer_kinds)
        except ProtocolError as error:
            return error

    def take(self, at: float, event: events.Event) -> _Steps:
        passed, self.time.now = max(at - self.time.now, 0.0), max(at, self.time.now)
        if self.is_playing:
            self.traffic.flood.seconds += passed
        self.traffic.backlog.seconds += passed
        self.time.mark(type(event))
        if isinstance(event, events.Data):
            yield from self._take_bytes(event.party, event.data)
        elif isinstance(event, events.Quiet):
            self.time.quiet_at = at
            self.traffic.flood.renew()
            self.traffic.backlog.renew()
            yield event
        else:
            yield event
            yield from self._take_other(event)

    def finish(self) -> _Steps:
        """The last steps: those that needed the bytes after a loss, or the totals."""
        ended = not self.timed or self.ending.left_first is Party.ENGINE
        if self.game.lost_at is not None or (self.game.decoder.layout and ended):
            yield from self._lose(self.game.explain(self.ending.game_left or "the stream ends"))
        # If the game's config was unreadable, it is not the trainer's fault that its bytes are too.
        if (self.config or Party.ENGINE not in self.losses) and (
            self.trainer.lost_at is not None or (self.trainer.decoder.layout and not self.timed)
        ):
            yield from self._lose(self.trainer.explain())
        yield from self._judge_content()
        yield from self._match_echoes()
        yield Step.END

    def _judge_content(self) -> _Steps:
        if self._unjudged:
            yield self._unjudged
        self._unjudged = None

    def _take_other(self, event: events.Event) -> _Steps:
        match event:
            case events.Started():
                self.link.start = event
                self.time.restart_wait()
            case events.Connected():
                self.link.ready = True
                self.timeline.add(Party.ENGINE, "connects")
            case events.HeldUp(seconds):
                self.time.held_up_s += seconds
            case events.Blocked():
                self.link.blocked = True
            case events.Malformed(words, evident):
                self.ending.malformed = event
                self.ending.reacted = bool(self.ending.trainer_left or self.ending.completes)
                self.in_step &= not evident
                self.timeline.add(Party.ENGINE, words)
            case events.Interrupted():
                self.timeline.add(None, "the trainer is asked to stop")
            case events.Offered() if self.link.offer and self.link.offer != event:
                problem = "NetworkId or the region changed while NetworkSignal was raised"
                yield from self._lose(Loss(0, "SHM-OFFER", problem))
            case events.Offered():
                yield from self._hear()
                self.link.offer = event
            case events.Written(_, Config() as config):
                yield from self._take_config(config)
            case events.Written(party, message) if not isinstance(message, Config):
                yield from self._take_message(party, Piece(0, 1, message))
            case events.Word(party, control, value):
                yield from self._take_word(party, control, bool(value))
            case events.Unreadable(is_config, problem):
                yield from self._lose(Loss(0, "ENGINE-CONFIG" if is_config else "ENGINE-SIZES", problem))
            case events.Closed(Party.TRAINER):
                self.timeline.add(Party.TRAINER, "closes")
                yield from self._trainer_leaves("the trainer closed the connection")
            case events.Exited(code):
                self.timeline.add(Party.TRAINER, "has exited")
                yield from self._trainer_leaves(f"the trainer exited with code {code}")
            case events.Closed():
                self.timeline.add(Party.ENGINE, "closes")
                yield from self._game_leaves("the game closed the connection")
            case events.Died():
                self.timeline.add(Party.ENGINE, "the game dies")
                yield from self._game_leaves("the game's process ended")
            case events.Abandoned(how):
                yield from self._game_leaves(how)

    def _take_bytes(self, party: Party, data: bytes) -> _Steps:
        stream = self.game if party is Party.ENGINE else self.trainer
        if party is Party.ENGINE:
            self.link.blocked = False
            self.time.restart_wait()
        else:
            gap, self.time.bytes_at = self.time.quiet_at - self.time.bytes_at, self.time.now
            yield from self._hear()
            if self.reply.partial and not stream.decoder.layout:
                self.reply.pause = max(self.reply.pause, gap)
            elif not self.is_inside_set and gap > self.engine.timing.turn_s:
                self.reply.is_draining = False
        for piece in stream.feed(data):
            yield from self._take_message(party, piece)
        if stream.lost_at is not None:
            self.in_step, self.ending.reacted = False, self.ending.reacted or party is Party.TRAINER

    def _take_word(self, party: Party, control: Control, raised: bool) -> _Steps:
        if not raised:
            self.link.raised.discard(control)
        elif control in (Control.ExperienceSignal, Control.StopSignal):
            self.link.raised.add(control)
        if control is Control.NetworkSignal and party is Party.TRAINER:
            self.link.ready = self.link.asked = True
            self.timeline.add(party, "asks for a network")
        elif control is Control.NetworkSignal and self.link.offer:
            offer, self.link.offer, self.time.heard_at = self.link.offer, None, self.time.fair
            yield from self._take_offer(offer)
        elif control is Control.StopSignal and not raised:
            self.ending.reacted = True
        elif raised and control in _SIGNALS and not (self.link.offer and control is Control.CompleteSignal):
            yield from self._take_message(party, Piece(0, 1, _SIGNALS[control]()))

    def _take_offer(self, offer: events.Offered) -> _Steps:
        sizes = {network.id: network.size for network in self.config.networks} if self.config else {}
        if offer.network_id != self.due and not self.ending.completes:
            fault = self.trainer.wrong_id(self.due, offer.network_id)
            if fault[0] == "REPLY-ORDER" and not self.team.buffers:
                fault = "SHM-ASK", "NetworkSignal was raised again after the last initial network"
            yield from self._lose(Loss(0, *fault))
        elif Party.TRAINER not in self.losses and sizes.get(offer.network_id) == len(offer.snapshot):
            network = TrainedNetwork(offer.network_id, offer.snapshot)
            yield from self._take_message(Party.TRAINER, Piece(0, len(offer.snapshot), network))

    def _take_message(self, party: Party, piece: Piece) -> _Steps:
        self.last_message = piece.message
        self.on_message(party, piece)
        match piece.message:
            case ConfigMessage() if self.game.decoder.config:
                yield piece.message
                yield from self._take_config(self.game.decoder.config, piece.size)
            case InitialNetwork() as network if self.config:
                yield from self._take_initial_network(network)
            case Experience() as experience:
                yield from self._take_buffer(experience)
            case Stop():
                self.timeline.add(party, "Stop")
                yield from self._follow(Event.STOP)
                yield from self._game_leaves("the game sent Stop")
            case TrainedNetwork() as network if self.config:
                yield from self._take_network(self.config, network)
            case Ping():
                self.timeline.add(party, "Ping", count=piece.size)
                self.link.ready = True
                if not self.on_socket:
                    yield from self._hear()
                self.link.untaken_since = self.link.untaken_since and self.time.fair
                self.traffic.add_pings(piece.size, while_playing=self.is_playing)
                yield piece.message
            case Complete():
                self.timeline.add(party, "Complete")
                if not self.ending.completes:
                    # A game does not read while it plays, so Complete may date from its last look.
                    self.time.completed_at = self.time.quiet_at if self.is_playing else self.time.now
                    self.ending.reacted = True
                    self.time.restart_wait()
                    yield piece.message
                self.ending.completes += 1
                yield from self._follow(Event.COMPLETE)
            case message if self.engine.layout(type(message)).is_added:
                self.timeline.add(party, type(message).__name__, piece.size)
                self.traffic.fork_messages[type(message)] += 1

    def _take_config(self, config: Config, size: int = 0) -> _Steps:
        self.timeline.add(Party.ENGINE, "config", size)
        self.time.restart_wait()
        try:
            self.trainer.decoder.teams = self.trainer.decoder.teams.adding(config)
        except RepeatedId as error:
            yield from self._lose(Loss(0, "ENGINE-ORDER", error.problem))
            return
        self._assume_answered()
        yield from self._follow(Event.CONFIG)
        if self.config:
            self.teams.append(Team())
        self.teams[-1].config = config
        yield from self._give_turn(self.teams[-1])
        yield config

    def _assume_answered(self) -> None:
        """Without the trainer's side, a game that sends something new must be taken to have had its set."""
        if self.state is State.WAITING and not self.in_step:
            self.state = State.PLAYING

    def _give_turn(self, team: Team) -> _Steps:
        yield from self._judge_content()
        self.team, self.trainer.turn = team, team.config

    def _owner(self, message: Message) -> Team:
        return self.teams[self.trainer.decoder.teams.index_of(message)]

    def _take_initial_network(self, network: InitialNetwork) -> _Steps:
        self.timeline.add(Party.ENGINE, f"network {network.network_id}", len(network.snapshot))
        self.time.restart_wait()
        self.link.asked = False
        if self.has_begun:  # the game sends a network again
            self._assume_answered()
            yield from self._give_turn(self._owner(network))
        yield network
        self.team.initial[network.network_id] = network.snapshot
        self.team.playable.pop(network.network_id, None)
        if isinstance(parsed := self.parse(network.snapshot), Snapshot):
            self.team.originals[network.network_id] = parsed
        if self.has_begun:
            yield from self._follow(Event.INITIAL_SET)
            if self.ending.completes:
                yield from self._follow(Event.COMPLETE)

    def _take_buffer(self, experience: Experience) -> _Steps:
        counts = f"{experience.episode_count} episodes, {experience.step_count} steps"
        team = self._owner(experience)
        whose = f" of team {self.teams.index(team) + 1}" if len(self.teams) > 1 else ""
        self.timeline.add(Party.ENGINE, f"experience{whose}: {counts}")
        yield from self._give_turn(team)
        self.time.restart_wait()
        self.team.add_buffer(experience)
        self.traffic.idle_pings, self.time.buffer_at = 0, self.time.fair
        self._unjudged = Answered(team.buffers, experience)
        self._echoes.append((self.buffers, experience.version))
        yield experience
        if self.timed:
            yield from self._match_echoes()
        if not (self.is_ppo and self.state is State.COMPLETED):
            yield from self._follow(Event.EXPERIENCE)
        self.link.untaken_since = None if self.is_waiting or not self.is_ppo else self.time.fair
        self.reply.drained, self.reply.is_draining = 0, False

    def _match_echoes(self) -> _Steps:
        for number, version in self._echoes if self.in_step else ():
            yield Echo(number, version, number > 1 and self.versions.match(version))
        self._echoes.clear()

    def _take_network(self, config: Config, network: TrainedNetwork) -> _Steps:
        version = f", version {network.version}" if network.version >= 0 else ""
        self.timeline.add(Party.TRAINER, f"network {network.network_id}{version}", len(network.snapshot))
        yield network
        if self.ending.completes:
            return
        if not self.reply.partial:
            self.reply.queued = self.is_ppo and not (self.is_waiting and self.sets < self.buffers)
        self.reply.partial.append(network)
        self.served = self.team
        if network.network_id in self.team.originals:
            yield self._examine(config, network.network_id, network.snapshot)
        if len(self.reply.partial) == len(config.networks):
            yield from self._take_set()

    def _examine(self, config: Config, network_id: int, snapshot: bytes) -> Returned:
        name, non_finite = f"in set {self.sets + 1}, {config.name_of(network_id)}", ""
        header = self.team.initial[network_id][:SNAPSHOT_HEADER_SIZE]
        if isinstance(parsed := self.parse(header + snapshot[SNAPSHOT_HEADER_SIZE:]), Snapshot):
            if path := next(iter(non_finite_weights(parsed)), None):
                non_finite = f"{name} has a NaN or an infinity in {path}"
            else:
                self.team.playable[network_id] = parsed
        return Returned(name, network_id, snapshot, parsed, non_finite)

    def _take_set(self) -> _Steps:
        received = self.reply.finish()
        self.team.add_set(received)
        self.versions.add_set(received.versions[-1])
        self.time.set_at, self.ending.reacted = self.time.now, True
        self.traffic.backlog.count += 1
        self.time.moved_at = self.time.fair
        self.time.mark(ReceivedSet)
        self.link.untaken_since = self.link.untaken_since or self.time.fair
        if self.reply.is_draining:
            self.reply.drained += 1
        else:
            self.reply.is_draining = self.drains and self.is_waiting and self.timed
            yield from self._follow(Event.SET)
        yield received
        yield from self._judge_content()

    def _follow(self, event: Event) -> _Steps:
        first = self.teams[0].config
        allowed = ORDER[first.method if first else Method.PPO][self.state]
        if event in allowed:
            self.state = allowed[event]
            self.time.mark(self.state)
        elif event.sender is Party.ENGINE:
            expected = " or ".join(other for other in allowed if other.sender is Party.ENGINE) or "nothing"
            yield OutOfOrder(f"{event} came where only {expected} can come")

    def _hear(self) -> _Steps:
        self.time.end_silence()
        yield Step.HEARD

    def _lose(self, loss: Loss) -> _Steps:
        if loss.party not in self.losses:
            self.losses[loss.party], self.in_step = loss, False
            self.ending.reacted |= loss.party is Party.TRAINER
            yield loss

    def _game_leaves(self, how: str) -> _Steps:
        self.ending.game_left = self.ending.game_left or how
        self.time.mark(Step.GAME_LEFT)
        if self.ending.left_first is None:
            self.ending.left_first = Party.ENGINE
            yield Step.GAME_LEFT

    def _trainer_leaves(self, how: str) -> _Steps:
        self.ending.trainer_left, self.ending.reacted = self.ending.trainer_left or how, True
        if self.ending.left_first is None:
            self.ending.left_first = Party.TRAINER
            if self.in_step:
                yield Step.TRAINER_LEFT
