"""All that can happen in a conversation. Each event is given to the judge with its time."""

import math
from dataclasses import dataclass

from lakit.codec import Config, Control, Message, Party


@dataclass
class Event:
    """Every event but `Written` holds only plain values, so that a recording can store it."""


@dataclass
class Started(Event):
    """The game begins to wait for its trainer. Without this event, a socket is assumed."""

    shared_memory: bool
    launched: bool
    """Whether lakit has launched the trainer, and so sees it exit."""
    undisturbed: bool
    """Whether it is known that nobody but the game will ask the trainer to stop."""


@dataclass
class Connected(Event):
    pass


@dataclass
class Data(Event):
    """Bytes on the socket, as they were read or written."""

    party: Party
    data: bytes


@dataclass
class Written(Event):
    """A whole message, or the config files, in shared memory."""

    party: Party
    message: Message | Config


@dataclass
class Word(Event):
    """A control in shared memory has changed."""

    party: Party
    control: Control
    value: int


@dataclass
class Offered(Event):
    """The network in shared memory while NetworkSignal is raised. The game takes it by lowering that."""

    network_id: int
    snapshot: bytes


@dataclass
class Closed(Event):
    party: Party


@dataclass
class Unreachable(Event):
    reason: str


@dataclass
class Exited(Event):
    code: int | None


@dataclass
class Quiet(Event):
    """The caller has passed on all that the trainer has done so far. Limits on time are judged only now."""


@dataclass
class HeldUp(Event):
    """Time that does not count against the trainer: it had no core, or we were not looking."""

    seconds: float


@dataclass
class Blocked(Event):
    """The socket takes no more of the game's bytes."""


@dataclass
class Died(Event):
    """The game's process has ended."""


@dataclass
class Interrupted(Event):
    """The trainer has been asked to stop, by a signal."""


@dataclass
class Malformed(Event):
    """The game is about to send what no engine sends. From here on a trainer only must not hang."""

    words: str
    evident: bool
    """Whether a trainer can tell without waiting for the game to end its side."""


@dataclass
class Abandoned(Event):
    """We have waited long enough for the game."""

    how: str


@dataclass
class Unreadable(Event):
    """What the game has put into shared memory cannot be read."""

    is_config: bool
    problem: str


@dataclass
class Usage(Event):
    """What the trainer's process has used while it had nothing to do."""

    cpu_share: float
    printed_bytes: int


@dataclass
class Growth(Event):
    """The trend of something that the trainer's processes hold, over many buffers."""

    what: str
    per_buffer: float
    """The lower of an early and a late trend, so that one jump or a warm-up does not count as growth."""
    buffers: int
    room: float
    """How much more the system would give."""
    seconds_per_buffer: float


@dataclass
class Listening(Event):
    ip: str
    is_loopback: bool


@dataclass
class Tampered(Event):
    """The trainer has changed or removed something that is the game's."""

    deed: str


@dataclass
class Reading(Event):
    """A number taken from the trained networks, and the range that it belongs in."""

    what: str
    value: float
    expected: str
    low: float = -math.inf
    high: float = math.inf
    requirement: str = ""

    @property
    def is_right(self) -> bool:
        return self.low <= self.value <= self.high

    @property
    def miss(self) -> float:
        return max(self.low - self.value, self.value - self.high)
