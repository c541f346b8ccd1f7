"""What the judge remembers about a conversation: one small state for each subject.

`Team` holds what belongs to one config. The other states belong to the connection, as they do in the engine:
teams on one connection share its version, its waits and its ending.
"""

import bisect
from collections import Counter
from dataclasses import dataclass, field, replace

import numpy as np

from lakit.codec import Config, Control, Experience, Party, PPOSettings, Snapshot, TrainedNetwork
from lakit.conformance.judge import events
from lakit.conformance.judge.thresholds import FLOOD_WINDOW_S, FRAMES_WINDOW_S


@dataclass
class Time:
    """Two clocks. The wall clock, `now`, serves rates and races.

    The fair clock leaves out the time for which the trainer was held up, and serves the limits on waits.
    """

    now: float = 0.0
    held_up_s: float = 0.0

    # By the wall clock.
    quiet_at: float = 0.0
    bytes_at: float = 0.0
    set_at: float = 0.0
    completed_at: float = 0.0

    # By the fair clock.
    heard_at: float = 0.0
    """When the game's timeout last restarted."""
    moved_at: float = 0.0
    """When the conversation last made progress, which a Ping does not."""
    buffer_at: float = 0.0
    last_silence: float = 0.0
    """A lower bound on the silence before the trainer's last bytes or signal."""
    marks: dict[object, float] = field(default_factory=dict)
    """When each type of event, step or state first came."""

    @property
    def fair(self) -> float:
        return self.now - self.held_up_s

    @property
    def stalled_s(self) -> float:
        return self.fair - self.moved_at

    def mark(self, what: object) -> None:
        self.marks.setdefault(what, self.fair)

    def since(self, what: object) -> float:
        return self.fair - self.marks.get(what, self.fair)

    def restart_wait(self) -> None:
        self.heard_at = self.moved_at = self.fair

    def end_silence(self) -> None:
        self.last_silence, self.heard_at = self.quiet_at - self.held_up_s - self.heard_at, self.fair


@dataclass
class Link:
    """The socket, or the handshakes in shared memory."""

    start: events.Started = field(default_factory=lambda: events.Started(False, False, False))
    ready: bool = False
    """The trainer has taken the connection, pinged, or asked for a network."""
    blocked: bool = False
    """The socket takes no more of the game's bytes."""
    asked: bool = False
    """The trainer waits for an initial network."""
    offer: events.Offered | None = None
    """The trained network that the game has yet to take."""
    raised: set[Control] = field(default_factory=set)
    """The game's signals that the trainer has yet to lower."""
    untaken_since: float | None = None
    """Since when, by the fair clock, only a raised ExperienceSignal can hold up the game's next buffer."""


@dataclass(frozen=True)
class ReceivedSet:
    snapshots: tuple[bytes, ...]
    versions: tuple[int, ...]
    queued: bool
    """The set came while the game was not waiting for one."""
    pause: float
    """A lower bound on the longest pause between two of its networks. Our own delays do not add to it."""


@dataclass(eq=False)
class Team:
    """One config, with its networks and its buffers."""

    config: Config | None = None
    initial: dict[int, bytes] = field(default_factory=dict)
    """The snapshots that the game sent last, by network id."""
    originals: dict[int, Snapshot] = field(default_factory=dict)
    """The initial snapshots that parse."""
    playable: dict[int, Snapshot] = field(default_factory=dict)
    """The newest trained network of each id that parses and is finite."""
    sets: list[ReceivedSet] = field(default_factory=list)
    """Only the last set keeps its snapshots."""

    buffers: int = 0
    unusable: int = 0
    """How many buffers a trainer may answer without learning from them."""
    non_finite: str = ""
    """Describes the last NaN or infinity in a buffer."""

    @property
    def has_begun(self) -> bool:
        """Whether the config and all the networks have come."""
        return self.config is not None and len(self.initial) >= len(self.config.networks)

    @property
    def due(self) -> int:
        """The id of the next initial network."""
        return (self.config.first_network_id if self.config else 0) + len(self.initial)

    def add_buffer(self, experience: Experience) -> None:
        self.buffers += 1
        non_finite = _non_finite(experience, self.buffers)
        self.non_finite = non_finite or self.non_finite
        self.unusable += bool(non_finite) or _is_short(experience, self.config)

    def add_set(self, received: ReceivedSet) -> None:
        if self.sets:
            self.sets[-1] = replace(self.sets[-1], snapshots=())
        self.sets.append(received)


@dataclass
class Reply:
    """The set of networks that is arriving."""

    partial: list[TrainedNetwork] = field(default_factory=list)
    queued: bool = False
    pause: float = 0.0
    is_draining: bool = False
    """The game has its answer, and still takes sets that follow without a pause."""
    drained: int = 0
    """How many sets the game has taken in that way since its last buffer."""

    def finish(self) -> ReceivedSet:
        snapshots, versions = zip(*((n.snapshot, n.version) for n in self.partial), strict=True)
        received = ReceivedSet(snapshots, versions, self.queued, self.pause)
        self.partial, self.pause = [], 0.0
        return received


@dataclass
class Versions:
    """Matches the version that each buffer echoes with the set that carried it."""

    sent: list[int] = field(default_factory=list)
    """The last version of each set, whichever team it was for."""
    sets_with: dict[int, list[int]] = field(default_factory=dict)
    """For each version, the numbers of the sets that ended with it."""
    echoed_set: int = 0

    def add_set(self, version: int) -> None:
        self.sent.append(version)
        self.sets_with.setdefault(version, []).append(len(self.sent))

    def match(self, version: int) -> bool:
        """Each buffer uses up at least one set, so it echoes a later set than the buffer before it."""
        candidates = self.sets_with.get(version, [])
        index = bisect.bisect_right(candidates, self.echoed_set)
        if is_matched := index < len(candidates):
            self.echoed_set = candidates[index]
        return is_matched


@dataclass
class Rate:
    """A count over a stretch of time, which starts anew once it has lasted for `window_s`."""

    window_s: float
    count: int = 0
    seconds: float = 0.0

    def is_above(self, per_s: float) -> bool:
        return self.count > per_s * max(self.seconds, self.window_s)

    def renew(self) -> None:
        if self.seconds > self.window_s:
            self.count, self.seconds = 0, 0.0


@dataclass
class Traffic:
    """How much the trainer sends."""

    pings: int = 0
    idle_pings: int = 0
    """Pings since the game went back to playing."""
    flood: Rate = field(default_factory=lambda: Rate(FLOOD_WINDOW_S))
    """Pings while the game plays."""
    backlog: Rate = field(default_factory=lambda: Rate(FRAMES_WINDOW_S))
    """Pings and sets, of which a cloning game takes one in each frame."""
    fork_messages: Counter[type] = field(default_factory=Counter)
    """How often either party has sent each message that a fork adds."""

    def add_pings(self, count: int, *, while_playing: bool) -> None:
        self.pings += count
        self.backlog.count += count
        if while_playing:
            self.idle_pings += count
            self.flood.count += count


@dataclass
class Ending:
    completes: int = 0
    game_left: str = ""
    """How the game left, or "" while it is there."""
    trainer_left: str = ""
    left_first: Party | None = None
    """Only the first party to go can be at fault."""
    malformed: events.Malformed | None = None
    reacted: bool = False
    """The trainer has answered or left since the malformed input."""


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
