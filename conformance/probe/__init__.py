"""A patient game. `check`, `play`, `replay` and `fuzz` all hold their conversations through it.

The engine stand-in fails exactly when the engine would, which is often a matter of luck. A probe sends
what an engine sends, reads whatever comes, and gives each event to the judge. It judges nothing itself.
"""

from lakit.conformance.probe.base import Outcome, Probe
from lakit.conformance.probe.opening import open_probe
from lakit.conformance.probe.shm_probe import SharedMemoryProbe
from lakit.conformance.probe.socket_probe import Pacing, SocketProbe

__all__ = ["Outcome", "Pacing", "Probe", "SharedMemoryProbe", "SocketProbe", "open_probe"]
