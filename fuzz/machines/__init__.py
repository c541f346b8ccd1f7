"""Both ends under every timing: state machines on a virtual clock, and an exhaustive search."""

from lakit.fuzz.machines.handshakes import ShortRun, TrainerResult
from lakit.fuzz.machines.interleavings import Exploration, Port, explore
from lakit.fuzz.machines.joined import JoinedEnds
from lakit.fuzz.machines.timeouts import SharedMemoryTimeouts, SocketTimeouts

__all__ = [
    "Exploration",
    "JoinedEnds",
    "Port",
    "SharedMemoryTimeouts",
    "ShortRun",
    "SocketTimeouts",
    "TrainerResult",
    "explore",
]
