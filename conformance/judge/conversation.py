"""Follows a conversation's events, keeps the states of `state.py` up to date, and judges nothing.

It yields a `Step` for each thing that happens, and the rules for that step look at the states just then.

A conversation is one communicator's. Its teams run on one thread, so it is always one team's turn: that of
the team that the game last sent something for.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from enum import Enum, auto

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
from lakit.conformance.judge.state import Ending, Link, Order, Reply, Team, Time, Traffic, Versions
from lakit.conformance.judge.streams import Cause, GameStream, Loss, Piece, TrainerStream
from lakit.conformance.judge.thresholds import Thresholds


class Step(Enum):
    EVENT = auto()
    """Any event but bytes and Quiet, before it changes anything."""
    QUIET = auto()
    CONFIG = auto()
    INITIAL_NETWORK = auto()
    BUFFER = auto()
    CONTENT = auto()
    """A buffer's values can be judged. That waits for its answer, so that it delays nobody."""
    ECHO = auto()
    """The version that a buffer echoes has been matched with a set."""
    OUT_OF_ORDER = auto()
    GAME_LEFT = auto()
    HEARD = auto()
    """The trainer has ended a silence."""
    PING = auto()
    NETWORK = auto()
    SET = auto()
    COMPLETE = auto()
    TRAINER_LEFT = auto()
    LOST = auto()
    """A party's bytes have stopped making sense."""
    END = auto()


_SIGNALS = {Control.PingSignal: Ping, Control.CompleteSignal: Complete, Control.StopSignal: Stop}


@dataclass
class Conversation:
    release: Release | None
    """None to take the release from the game's config."""
    limits: Limits
    thresholds: Thresholds
    timed: bool = True
    """False for raw streams, which have no times. No rule then relies on how the two streams interleave."""
    in_step: bool = True
    """Whether both parties' streams are understood, so that they can be compared."""
    on_message: Callable[[Party, Piece], object] = lambda party, piece: None

    event: events.Event = field(default_factory=events.Quiet)
    piece: Piece = Piece(0, 0, Ping())  # noqa: RUF009 (immutable)
    """The last message."""
    losses: dict[Party, Loss] = field(default_factory=dict)
    """Where and why each party's stream stopped making sense."""

    time: Time = field(default_factory=Time)
    order: Order = field(default_factory=Order)
    link: Link = field(default_factory=Link)
    teams: list[Team] = field(default_factory=lambda: [Team()])
    reply: Reply = field(default_factory=Reply)
    versions: Versions = field(default_factory=Versions)
    traffic: Traffic = field(default_factory=Traffic)
    ending: Ending = field(default_factory=Ending)

    def __post_init__(self) -> None:
        self.game = GameStream(self.release, self.limits)
        self.trainer = TrainerStream(self.release, self.limits, timed=self.timed)
        self.timeline = Timeline(lambda: self.time.now)
        self.team = self.teams[0]
        """The team whose turn it is."""
        self.served = self.team
        """The team that the trainer's last network was for."""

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
        return not (self.link.start and self.link.start.shared_memory)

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
        return self.order.state is State.WAITING and (self.drains or self.sets < self.buffers)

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

    def take(self, at: float, event: events.Event) -> Iterator[Step]:
        passed, self.time.now = max(at - self.time.now, 0.0), max(at, self.time.now)
        if self.is_playing:
            self.traffic.flood.seconds += passed
        self.traffic.backlog.seconds += passed
        self.event = event
        self.time.mark(type(event))
        if isinstance(event, events.Data):
            yield from self._take_bytes(event.party, event.data)
        elif isinstance(event, events.Quiet):
            self.time.quiet_at = at
            self.traffic.flood.renew()
            self.traffic.backlog.renew()
            yield Step.QUIET
        else:
            yield Step.EVENT
            yield from self._take_other(event)

    def finish(self) -> Iterator[Step]:
        """The last steps: those that needed the bytes after a loss, or the totals."""
        ended = not self.timed or self.ending.left_first is Party.ENGINE
        if self.game.lost_at is not None or (self.game.decoder.layout and ended):
            yield from self._lose(Party.ENGINE, self.game.explain(self.ending.game_left or "the stream ends"))
        # If the game's config was unreadable, it is not the trainer's fault that its bytes are too.
        if (self.config or Party.ENGINE not in self.losses) and (
            self.trainer.lost_at is not None or (self.trainer.decoder.layout and not self.timed)
        ):
            yield from self._lose(Party.TRAINER, self.trainer.explain())
        yield from self._judge_content()
        yield from self._match_echoes()
        yield Step.END

    def _judge_content(self) -> Iterator[Step]:
        if self.team.unjudged:
            yield Step.CONTENT
        self.team.unjudged = None

    def _take_other(self, event: events.Event) -> Iterator[Step]:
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
                yield from self._lose(Party.TRAINER, Loss(0, Cause.OFFER, problem))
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
                yield from self._lose(
                    Party.ENGINE, Loss(0, Cause.CONFIG if is_config else Cause.SIZES, problem)
                )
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

    def _take_bytes(self, party: Party, data: bytes) -> Iterator[Step]:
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

    def _take_word(self, party: Party, control: Control, raised: bool) -> Iterator[Step]:
        if control is Control.ExperienceSignal:
            self.link.experience_raised = raised
        elif control is Control.NetworkSignal and party is Party.TRAINER:
            self.link.ready = self.link.asked = True
            self.timeline.add(party, "asks for a network")
        elif control is Control.NetworkSignal and self.link.offer:
            offer, self.link.offer, self.time.heard_at = self.link.offer, None, self.time.fair
            if offer.network_id != self.due and not self.ending.completes:
                yield from self._lose(
                    Party.TRAINER, Loss(0, *self.trainer.wrong_id(self.due, offer.network_id))
                )
            elif self._fits(offer) and Party.TRAINER not in self.losses:
                network = TrainedNetwork(offer.network_id, offer.snapshot)
                yield from self._take_message(Party.TRAINER, Piece(0, len(offer.snapshot), network))
        elif control is Control.StopSignal and not raised:
            self.ending.reacted = True
        elif raised and control in _SIGNALS and not (self.link.offer and control is Control.CompleteSignal):
            yield from self._take_message(party, Piece(0, 1, _SIGNALS[control]()))

    def _take_message(self, party: Party, piece: Piece) -> Iterator[Step]:
        self.piece = piece
        self.on_message(party, piece)
        match piece.message:
            case ConfigMessage() if self.game.decoder.config:
                yield from self._take_config(self.game.decoder.config)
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
                yield Step.PING
            case Complete():
                self.timeline.add(party, "Complete")
                if not self.ending.completes:
                    # A game does not read while it plays, so Complete may date from its last look.
                    self.time.completed_at = self.time.quiet_at if self.is_playing else self.time.now
                    self.ending.reacted = True
                    self.time.restart_wait()
                    yield Step.COMPLETE
                self.ending.completes += 1
                yield from self._follow(Event.COMPLETE)
            case message if self.engine.layout(type(message)).is_added:
                self.timeline.add(party, type(message).__name__, piece.size)
                self.traffic.fork_messages[type(message)] += 1

    def _take_config(self, config: Config) -> Iterator[Step]:
        self.timeline.add(Party.ENGINE, "config", self.piece.size)
        self.time.restart_wait()
        try:
            self.trainer.decoder.teams = self.trainer.decoder.teams.adding(config)
        except RepeatedId as error:
            yield from self._lose(Party.ENGINE, Loss(self.piece.offset, Cause.ORDER, error.problem))
            return
        self._assume_answered()
        yield from self._follow(Event.CONFIG)
        if self.config:
            self.teams.append(Team())
        else:
            self.order.table = ORDER[config.method]
        self.teams[-1].config = config
        yield from self._give_turn(self.teams[-1])
        yield Step.CONFIG

    def _assume_answered(self) -> None:
        """Without the trainer's side, a game that sends something new must be taken to have had its set."""
        if self.order.state is State.WAITING and not self.in_step:
            self.order.follow(Event.SET)

    def _give_turn(self, team: Team) -> Iterator[Step]:
        yield from self._judge_content()
        self.team, self.trainer.turn = team, team.config

    def _owner(self, message: Message) -> Team:
        return self.teams[self.trainer.decoder.teams.index_of(message)]

    def _take_initial_network(self, network: InitialNetwork) -> Iterator[Step]:
        self.timeline.add(Party.ENGINE, f"network {network.network_id}", len(network.snapshot))
        self.time.restart_wait()
        self.link.asked = False
        if self.has_begun:  # the game sends a network again
            self._assume_answered()
            yield from self._give_turn(self._owner(network))
        self.reply.returned = self._parse(network.snapshot)
        yield Step.INITIAL_NETWORK
        self.team.initial[network.network_id] = network.snapshot
        self.team.playable.pop(network.network_id, None)
        if isinstance(self.reply.returned, Snapshot):
            self.team.originals[network.network_id] = self.reply.returned
        if self.has_begun:
            yield from self._follow(Event.INITIAL_SET)
            if self.ending.completes:
                yield from self._follow(Event.COMPLETE)

    def _take_buffer(self, experience: Experience) -> Iterator[Step]:
        counts = f"{experience.episode_count} episodes, {experience.step_count} steps"
        team = self._owner(experience)
        whose = f" of team {self.teams.index(team) + 1}" if len(self.teams) > 1 else ""
        self.timeline.add(Party.ENGINE, f"experience{whose}: {counts}")
        yield from self._give_turn(team)
        self.time.restart_wait()
        self.team.add_buffer(experience)
        self.traffic.idle_pings, self.time.buffer_at = 0, self.time.fair
        self.versions.echoes.append((self.buffers, experience.version))
        yield Step.BUFFER
        if self.timed:
            yield from self._match_echoes()
        if not (self.is_ppo and self.order.state is State.COMPLETED):
            yield from self._follow(Event.EXPERIENCE)
        self.link.untaken_since = None if self.is_waiting or not self.is_ppo else self.time.fair
        self.reply.drained, self.reply.is_draining = 0, False

    def _match_echoes(self) -> Iterator[Step]:
        while self.versions.echoes and self.in_step:
            self.versions.match_next()
            yield Step.ECHO
            self.versions.echoes.popleft()
        self.versions.echoes.clear()

    def _take_network(self, config: Config, network: TrainedNetwork) -> Iterator[Step]:
        version = f", version {network.version}" if network.version >= 0 else ""
        self.timeline.add(Party.TRAINER, f"network {network.network_id}{version}", len(network.snapshot))
        self.reply.returned, self.reply.non_finite_weights = None, []
        if self.ending.completes:
            yield Step.NETWORK
            return
        if not self.reply.partial:
            self.reply.queued = self.is_ppo and not (self.is_waiting and self.sets < self.buffers)
        self.reply.partial.append(network)
        self.served = self.team
        if network.network_id in self.team.originals:
            header = self.team.initial[network.network_id][:SNAPSHOT_HEADER_SIZE]
            self.reply.returned = self._parse(header + network.snapshot[SNAPSHOT_HEADER_SIZE:])
        if isinstance(self.reply.returned, Snapshot):
            self.reply.non_finite_weights = list(non_finite_weights(self.reply.returned))
            if not self.reply.non_finite_weights:
                self.team.playable[network.network_id] = self.reply.returned
        yield Step.NETWORK
        if len(self.reply.partial) == len(config.networks):
            yield from self._take_set()

    def _take_set(self) -> Iterator[Step]:
        received = self.reply.finish()
        self.team.add_set(received)
        self.versions.add_set(received.versions[-1])
        self.time.set_at, self.ending.reacted = self.time.now, True
        self.traffic.backlog.count += 1
        self.time.moved_at = self.time.fair
        self.time.mark(Step.SET)
        self.link.untaken_since = self.link.untaken_since or self.time.fair
        if self.reply.is_draining:
            self.reply.drained += 1
        else:
            self.reply.is_draining = self.drains and self.is_waiting and self.timed
            yield from self._follow(Event.SET)
        yield Step.SET
        yield from self._judge_content()

    def _follow(self, event: Event) -> Iterator[Step]:
        if self.order.follow(event):
            self.time.mark(self.order.state)
        elif event.sender is Party.ENGINE:
            yield Step.OUT_OF_ORDER

    def _hear(self) -> Iterator[Step]:
        self.time.end_silence()
        yield Step.HEARD

    def _fits(self, offer: events.Offered) -> bool:
        networks = self.config.networks if self.config else ()
        return any(
            (network.id, network.size) == (offer.network_id, len(offer.snapshot)) for network in networks
        )

    def _parse(self, snapshot: bytes) -> Snapshot | ProtocolError:
        try:
            return parse_snapshot(snapshot, self.limits, self.engine.added_layer_kinds)
        except ProtocolError as error:
            return error

    def _lose(self, party: Party, loss: Loss) -> Iterator[Step]:
        if party not in self.losses:
            self.losses[party], self.in_step = loss, False
            self.ending.reacted |= party is Party.TRAINER
            yield Step.LOST

    def _game_leaves(self, how: str) -> Iterator[Step]:
        self.ending.game_left = self.ending.game_left or how
        self.time.mark(Step.GAME_LEFT)
        if self.ending.left_first is None:
            self.ending.left_first = Party.ENGINE
            yield Step.GAME_LEFT

    def _trainer_leaves(self, how: str) -> Iterator[Step]:
        self.ending.trainer_left, self.ending.reacted = self.ending.trainer_left or how, True
        if self.ending.left_first is None:
            self.ending.left_first = Party.TRAINER
            if self.in_step:
                yield Step.TRAINER_LEFT
