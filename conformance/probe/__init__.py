"""A game that studies its trainer. Cases, fuzzing and replay all hold their conversations through it.

The engine stand-in fails exactly when the engine would, which is often a matter of luck. A probe sends
what an engine sends, but reads patiently, notes what arrives and when, and judges that against the spec.
"""

from lakit.aliases import released_names
from lakit.conformance.probe.base import Probe, ReceivedSet
from lakit.conformance.probe.findings import Broken, Finding, Unsupported
from lakit.conformance.probe.opening import open_probe
from lakit.conformance.probe.shm_probe import SharedMemoryProbe
from lakit.conformance.probe.snapshots import judge_snapshot
from lakit.conformance.probe.socket_probe import Pacing, SocketProbe
from lakit.conformance.probe.timeline import Moment, Timeline

__all__ = [
    "Broken",
    "Finding",
    "Moment",
    "Pacing",
    "Probe",
    "ReceivedSet",
    "SharedMemoryProbe",
    "SocketProbe",
    "Timeline",
    "Unsupported",
    "judge_snapshot",
    "open_probe",
]

__getattr__ = released_names(__name__)
