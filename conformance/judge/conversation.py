"""Where a conversation stands. It follows the events and the table of the order of messages, and judges
nothing: it names each step that it takes, and the rules look at it then.

There are two times. `now` goes by the wall clock, and serves rates and races. `fair` leaves out the time
for which the trainer was held up, and serves the limits on waits.
"""

import bisect
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from enum import Enum, auto

import numpy as np

from lakit.codec import (
    DEFAULT_RELEASE,
    NO_VERSION,
    ORDER,
    Complete,
    Config,
    ConfigMessage,
    Control,
    Event,
    Experience,
    InitialNetwork,
    Limits,
    Method,
    Party,
    Ping,
    PPOSettings,
    ProtocolError,
    Release,
    Snapshot,
    State,
    Stop,
    TrainedNetwork,
    parse_snapshot,
)
from lakit.codec.order import completes_needed
from lakit.codec.snapshot import SNAPSHOT_HEADER_SIZE, non_finite_weights
from lakit.conformance.judge import events
from lakit.conformance.judge.streams import Cause, GameStream, Loss, Piece, TrainerStream, wrong_id
from lakit.conformance.judge.thresholds import FLOOD_WINDOW_S, FRAMES_WINDOW_S, Thresholds
from lakit.conformance.judge.timeline import Timeline


class Step(Enum):
    EVENT = auto()
    """Any event but bytes and Quiet, before it changes anything."""
    QUIET = auto()
    CONFIG = auto()
    INITIAL_NETWORK = auto()
    BUFFER = auto()
    CONTENT = auto()
    """The last buffer has been answered, so that looking into it keeps nobody waiting."""
    ECHO = auto()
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
    END = auto()


@dataclass(frozen=True)
class ReceivedSet:
    snapshots: tuple[bytes, ...]
    versions: tuple[int, ...]
    queued: bool
    """The game was not waiting for it."""
    pause: float
    """A lower bound on its longest pause before a signal byte. Our own delays do not add to it."""


@dataclass
class Rate:
    """A count over a stretch of time, which starts anew once it has lasted for `window_s`."""

    window_s: float
    count: int = 0
    seconds: float = 0.0

    def is_above(self, per_s: float) -> bool:
        return self.count > per_s * max(self.seconds, self.window_s)


_SIGNALS = {Control.PingSignal: Ping, Control.CompleteSignal: Complete, Control.StopSignal: Stop}


@dataclass
class Conversation:
    release: Release | None
    """None: the game's config tells."""
    limits: Limits
    thresholds: Thresholds
    timed: bool = True
    """Without times the order of the two parties' messages is a guess, and is not relied on."""
    in_step: bool = True
    """Whether both streams are understood, so that one can be held against the other."""
    on_message: Callable[[Party, Piece], object] = lambda party, piece: None

    event: events.Event = field(default_factory=events.Quiet)
    piece: Piece = Piece(0, 0, Ping())  # noqa: RUF009 (immutable)
    """The last message."""
    state: State = State.CONNECTED
    out_of_order: str = ""
    losses: dict[Party, Loss] = field(default_factory=dict)

    now: float = 0.0
    held_up_s: float = 0.0
    quiet_at: float = 0.0
    """By the wall clock, as are the next three."""
    bytes_at: float = 0.0
    set_at: float = 0.0
    completed_at: float = 0.0
    heard_at: float = 0.0
    """When the game's wait was last restarted. By the fair clock, as are the rest."""
    moved_at: float = 0.0
    """The same, but for pings."""
    buffer_at: float = 0.0
    last_silence: float = 0.0
    """A lower bound on that before the trainer's last bytes or signal."""
    marks: dict[type | Step | State, float] = field(default_factory=dict)
    """When each kind of event, step or state first came."""
    untaken_since: float | None = None
    """The game is ready to write a buffer, but ExperienceSignal is raised."""

    start: events.Started | None = None
    ready: bool = False
    asked: bool = False
    offer: events.Offered | None = None
    experience_raised: bool = False
    blocked: bool = False
    malformed: events.Malformed | None = None
    reacted: bool = False
    """To the malformed input."""

    config: Config | None = None
    has_two_configs: bool = False
    """What follows is sized by the second, so it cannot be held against the first."""
    snapshots: dict[int, bytes] = field(default_factory=dict)
    """The game's own."""
    originals: dict[int, Snapshot] = field(default_factory=dict)
    """Those of them that parse."""
    buffers: int = 0
    unusable: int = 0
    """How many of them a trainer may answer without an update."""
    experience: Experience | None = None
    """The last buffer."""
    unjudged: tuple[int, Experience] | None = None
    non_finite: str = ""
    """The last value of a buffer that was not finite."""
    echoes: deque[tuple[int, int]] = field(default_factory=deque)
    """The number and version of each buffer that has yet to be held against the sets."""
    sets_with: dict[int, list[int]] = field(default_factory=dict)
    """For each version, the numbers of the sets that ended with it."""
    echoed_set: int = 0
    echo_is_known: bool = False
    game_left: str = ""
    """How, if it has."""
    left_first: Party | None = None
    """Only the first to go can be at fault."""

    sets: list[ReceivedSet] = field(default_factory=list)
    """Only the last one keeps its snapshots."""
    partial: list[TrainedNetwork] = field(default_factory=list)
    returned: Snapshot | ProtocolError | None = None
    """The last network, read under the game's own header so that a fault there hides none in the model."""
    non_finite_weights: list[str] = field(default_factory=list)
    """Their paths in that network."""
    playable: dict[int, Snapshot] = field(default_factory=dict)
    """The newest of each id that parses and is finite."""
    queued: bool = False
    is_draining: bool = False
    drained: int = 0
    """How many sets came so close behind the last answer that the engine's drain takes them."""
    pause: float = 0.0
    pings: int = 0
    idle_pings: int = 0
    """Since the game began to play."""
    flood: Rate = field(default_factory=lambda: Rate(FLOOD_WINDOW_S))
    backlog: Rate = field(default_factory=lambda: Rate(FRAMES_WINDOW_S))
    completes: int = 0
    trainer_left: str = ""

    def __post_init__(self) -> None:
        self.game = GameStream(self.release, self.limits)
        self.trainer = TrainerStream(self.limits, timed=self.timed)
        self.timeline = Timeline(lambda: self.now)

    @property
    def fair(self) -> float:
        return self.now - self.held_up_s

    @property
    def engine(self) -> Release:
        return self.config.release if self.config else self.release or DEFAULT_RELEASE

    @property
    def is_ppo(self) -> bool:
        return self.config is None or self.config.method is Method.PPO

    @property
    def on_socket(self) -> bool:
        return not (self.start and self.start.shared_memory)

    @property
    def drains(self) -> bool:
        return self.on_socket and self.is_ppo and self.engine.timing.drains_queue

    @property
    def has_begun(self) -> bool:
        """Whether the config and all the networks have come."""
        return self.config is not None and len(self.snapshots) >= len(self.config.networks)

    @property
    def is_live(self) -> bool:
        """Whether both parties are there, and understand each other."""
        return self.in_step and not (self.game_left or self.trainer_left)

    @property
    def is_waiting(self) -> bool:
        return self.state is State.WAITING and (self.drains or len(self.sets) < self.buffers)

    @property
    def is_playing(self) -> bool:
        sending = self.game.decoder.layout is not None
        return self.is_ppo and self.has_begun and not (self.is_waiting or self.completes or sending)

    @property
    def is_inside_set(self) -> bool:
        return bool(self.partial or self.trainer.decoder.layout)

    @property
    def is_released(self) -> bool:
        """Whether the engine would be done reading after a Complete."""
        needed = completes_needed(self.config, self.engine)
        return self.completes >= needed or bool(self.completes and self.trainer_left)

    @property
    def has_exited(self) -> bool:
        return events.Exited in self.marks

    @property
    def version(self) -> int:
        """What an engine would echo."""
        return self.sets[-1].versions[-1] if self.sets else NO_VERSION

    @property
    def timeout(self) -> float:
        timing = self.engine.timing
        own = (self.on_socket and self.buffers and timing.signal_timeout_s) or timing.default_timeout_s
        return self.thresholds.silence_s or own * self.thresholds.scale

    @property
    def silence(self) -> float:
        """A trainer that waits for the game to take a network is not silent."""
        return 0.0 if self.offer else self.fair - self.heard_at

    @property
    def max_wait(self) -> float:
        return self.thresholds.answer_s * self.thresholds.scale

    def since(self, mark: type | Step) -> float:
        return self.fair - self.marks.get(mark, self.fair)

    def take(self, at: float, event: events.Event) -> Iterator[Step]:
        passed, self.now = max(at - self.now, 0.0), max(at, self.now)
        self.flood.seconds += passed * self.is_playing
        self.backlog.seconds += passed
        self.event = event
        self.marks.setdefault(type(event), self.fair)
        if isinstance(event, events.Data):
            yield from self._take_bytes(event.party, event.data)
        elif isinstance(event, events.Quiet):
            self.quiet_at = at
            for rate in (self.flood, self.backlog):
                if rate.seconds > rate.window_s:
                    rate.count, rate.seconds = 0, 0.0
            yield Step.QUIET
        else:
            yield Step.EVENT
            yield from self._take_other(event)

    def finish(self) -> Iterator[Step]:
        """What had to wait for the bytes behind a loss, or for the totals."""
        ended = not self.timed or self.left_first is Party.ENGINE
        if self.game.lost_at is not None or (self.game.decoder.layout and ended):
            yield from self._lose(Party.ENGINE, self.game.explain(self.game_left or "the stream ends"))
        # Without the config, the trainer's bytes cannot be sized through no fault of its own.
        if (self.config or Party.ENGINE not in self.losses) and (
            self.trainer.lost_at is not None or (self.trainer.decoder.layout and not self.timed)
        ):
            yield from self._lose(Party.TRAINER, self.trainer.explain())
        yield from self.look_into_buffer()
        yield from self._match_echoes()
        yield Step.END

    def look_into_buffer(self) -> Iterator[Step]:
        if self.unjudged and not self.has_two_configs:
            yield Step.CONTENT
        self.unjudged = None

    def _take_other(self, event: events.Event) -> Iterator[Step]:
        match event:
            case events.Started():
                self.start = event
                self._restart_wait()
            case events.Connected():
                self.ready = True
                self.timeline.add(Party.ENGINE, "connects")
            case events.HeldUp(seconds):
                self.held_up_s += seconds
            case events.Blocked():
                self.blocked = True
            case events.Malformed(words, evident):
                self.malformed, self.reacted = event, bool(self.trainer_left or self.completes)
                self.in_step &= not evident
                self.timeline.add(Party.ENGINE, words)
            case events.Interrupted():
                self.timeline.add(None, "the trainer is asked to stop")
            case events.Offered() if self.offer and self.offer != event:
                problem = "NetworkId or the region changed while NetworkSignal was raised"
                yield from self._lose(Party.TRAINER, Loss(0, Cause.OFFER, problem))
            case events.Offered():
                yield from self._hear()
                self.offer = event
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
            self.blocked = False
            self._restart_wait()
        else:
            gap, self.bytes_at = self.quiet_at - self.bytes_at, self.now
            yield from self._hear()
            if self.partial and not stream.decoder.layout:
                self.pause = max(self.pause, gap)
            elif not self.is_inside_set and gap > self.engine.timing.turn_s:
                self.is_draining = False
        for piece in stream.feed(data):
            yield from self._take_message(party, piece)
        if stream.lost_at is not None:
            self.in_step, self.reacted = False, self.reacted or party is Party.TRAINER

    def _take_word(self, party: Party, control: Control, raised: bool) -> Iterator[Step]:
        if control is Control.ExperienceSignal:
            self.experience_raised = raised
        elif control is Control.NetworkSignal and party is Party.TRAINER:
            self.ready = self.asked = True
            self.timeline.add(party, "asks for a network")
        elif control is Control.NetworkSignal and self.offer:
            offer, self.offer, self.heard_at = self.offer, None, self.fair
            if offer.network_id != len(self.partial) and not self.completes:
                problem = wrong_id(len(self.partial), offer.network_id)
                yield from self._lose(Party.TRAINER, Loss(0, Cause.NETWORK_ID, problem))
            elif self._fits(offer) and Party.TRAINER not in self.losses:
                network = TrainedNetwork(offer.network_id, offer.snapshot)
                yield from self._take_message(Party.TRAINER, Piece(0, len(offer.snapshot), network))
        elif control is Control.StopSignal and not raised:
            self.reacted = True
        elif raised and control in _SIGNALS and not (self.offer and control is Control.CompleteSignal):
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
                self.ready = True
                if not self.on_socket:
                    yield from self._hear()
                self.untaken_since = self.untaken_since and self.fair
                self.pings += piece.size
                self.backlog.count += piece.size
                if self.is_playing:
                    self.idle_pings += piece.size
                    self.flood.count += piece.size
                yield Step.PING
            case Complete():
                self.timeline.add(party, "Complete")
                if not self.completes:
                    self.completed_at, self.reacted = self.now, True
                    self._restart_wait()
                    yield Step.COMPLETE
                self.completes += 1
                yield from self._follow(Event.COMPLETE)

    def _take_config(self, config: Config) -> Iterator[Step]:
        self.timeline.add(Party.ENGINE, "config", self.piece.size)
        self._restart_wait()
        self.has_two_configs = self.config is not None
        yield from self._follow(Event.CONFIG)
        if self.config is None:
            self.config = self.trainer.decoder.config = config
            yield Step.CONFIG

    def _take_initial_network(self, network: InitialNetwork) -> Iterator[Step]:
        self.timeline.add(Party.ENGINE, f"network {network.network_id}", len(network.snapshot))
        self._restart_wait()
        self.asked = False
        if self.has_two_configs:
            return
        self.returned = self._parse(network.snapshot)
        yield Step.INITIAL_NETWORK
        self.snapshots[network.network_id] = network.snapshot
        if isinstance(self.returned, Snapshot):
            self.originals[network.network_id] = self.returned
        if self.has_begun:
            yield from self._follow(Event.INITIAL_SET)
            if self.completes:
                yield from self._follow(Event.COMPLETE)

    def _take_buffer(self, experience: Experience) -> Iterator[Step]:
        counts = f"{experience.episode_count} episodes, {experience.step_count} steps"
        self.timeline.add(Party.ENGINE, f"experience: {counts}")
        yield from self.look_into_buffer()
        self._restart_wait()
        self.buffers, self.experience, self.idle_pings = self.buffers + 1, experience, 0
        self.unjudged, self.buffer_at = (self.buffers, experience), self.fair
        non_finite = _non_finite(experience, self.buffers)
        self.non_finite = non_finite or self.non_finite
        self.unusable += bool(non_finite) or _is_short(experience, self.config)
        self.echoes.append((self.buffers, experience.version))
        yield Step.BUFFER
        if self.timed:
            yield from self._match_echoes()
        if not (self.is_ppo and self.state is State.COMPLETED):
            yield from self._follow(Event.EXPERIENCE)
        self.untaken_since = None if self.is_waiting or not self.is_ppo else self.fair
        self.drained, self.is_draining = 0, False

    def _match_echoes(self) -> Iterator[Step]:
        """Each buffer uses up a set at least, so it echoes a later one than the buffer before."""
        while self.echoes and self.in_step:
            number, version = self.echoes[0]
            candidates = self.sets_with.get(version, []) if number > 1 else []
            index = bisect.bisect_right(candidates, self.echoed_set)
            self.echo_is_known = index < len(candidates)
            self.echoed_set = candidates[index] if self.echo_is_known else self.echoed_set
            yield Step.ECHO
            self.echoes.popleft()
        self.echoes.clear()

    def _take_network(self, config: Config, network: TrainedNetwork) -> Iterator[Step]:
        version = f", version {network.version}" * (network.version >= 0)
        self.timeline.add(Party.TRAINER, f"network {network.network_id}{version}", len(network.snapshot))
        self.returned, self.non_finite_weights = None, []
        if self.completes:
            yield Step.NETWORK
            return
        if not self.partial:
            self.queued = self.is_ppo and not (self.is_waiting and len(self.sets) < self.buffers)
        self.partial.append(network)
        if network.network_id in self.originals:
            header = self.snapshots[network.network_id][:SNAPSHOT_HEADER_SIZE]
            self.returned = self._parse(header + network.snapshot[SNAPSHOT_HEADER_SIZE:])
        if isinstance(self.returned, Snapshot):
            self.non_finite_weights = list(non_finite_weights(self.returned))
            if not self.non_finite_weights:
                self.playable[network.network_id] = self.returned
        yield Step.NETWORK
        if len(self.partial) == len(config.networks):
            yield from self._take_set()

    def _take_set(self) -> Iterator[Step]:
        if self.sets:
            last = self.sets[-1]
            self.sets[-1] = ReceivedSet((), last.versions, last.queued, last.pause)
        snapshots, versions = zip(*((n.snapshot, n.version) for n in self.partial), strict=True)
        self.sets.append(ReceivedSet(snapshots, versions, self.queued, self.pause))
        self.sets_with.setdefault(versions[-1], []).append(len(self.sets))
        self.partial, self.pause, self.set_at, self.reacted = [], 0.0, self.now, True
        self.backlog.count += 1
        self.moved_at = self.fair
        self.marks.setdefault(Step.SET, self.fair)
        self.untaken_since = self.untaken_since or self.fair
        if self.is_draining:
            self.drained += 1
        else:
            self.is_draining = self.drains and self.is_waiting and self.timed
            yield from self._follow(Event.SET)
        yield Step.SET
        yield from self.look_into_buffer()

    def _follow(self, event: Event) -> Iterator[Step]:
        allowed = ORDER[self.config.method if self.config else Method.PPO][self.state]
        if event in allowed:
            self.state = allowed[event]
            self.marks.setdefault(self.state, self.fair)
        elif event.sender is Party.ENGINE:
            expected = " or ".join(other for other in allowed if other.sender is Party.ENGINE) or "nothing"
            self.out_of_order = f"{event} came where only {expected} can come"
            yield Step.OUT_OF_ORDER

    def _hear(self) -> Iterator[Step]:
        self.last_silence, self.heard_at = self.quiet_at - self.held_up_s - self.heard_at, self.fair
        yield Step.HEARD

    def _restart_wait(self) -> None:
        self.heard_at = self.moved_at = self.fair

    def _fits(self, offer: events.Offered) -> bool:
        networks = self.config.networks if self.config else ()
        return any(
            (network.id, network.size) == (offer.network_id, len(offer.snapshot)) for network in networks
        )

    def _parse(self, snapshot: bytes) -> Snapshot | ProtocolError:
        try:
            return parse_snapshot(snapshot, self.limits)
        except ProtocolError as error:
            return error

    def _lose(self, party: Party, loss: Loss) -> Iterator[Step]:
        if party not in self.losses:
            self.losses[party], self.in_step = loss, False
            self.reacted |= party is Party.TRAINER
            yield Step.LOST

    def _game_leaves(self, how: str) -> Iterator[Step]:
        self.game_left = self.game_left or how
        self.marks.setdefault(Step.GAME_LEFT, self.fair)
        if self.left_first is None:
            self.left_first = Party.ENGINE
            yield Step.GAME_LEFT

    def _trainer_leaves(self, how: str) -> Iterator[Step]:
        self.trainer_left, self.reacted = self.trainer_left or how, True
        if self.left_first is None:
            self.left_first = Party.TRAINER
            if self.in_step:
                yield Step.TRAINER_LEFT


def _is_short(experience: Experience, config: Config | None) -> bool:
    """Whether no episode is longer than PPO's window, once it is trimmed."""
    if not (config and isinstance(settings := config.settings, PPOSettings)):
        return False
    trimmed = settings.trim_episode_start_step_num + settings.trim_episode_end_step_num
    return int(experience.lengths.max(initial=0)) - trimmed <= settings.policy_window


def _non_finite(experience: Experience, number: int) -> str:
    for kind, streams in vars(experience).items():
        for rows in streams if isinstance(streams, tuple) else ():
            if (bad := ~np.isfinite(rows)).any():
                row, column = np.unravel_index(bad.argmax(), bad.shape)
                place = f"row {row}, column {column} of buffer {number}"
                return f"{rows[row, column]} in the {kind.replace('_', ' ')}, at {place}"
    return ""
