"""Events in, findings out. Every command feeds this judge, which has no socket, clock or sleep.

`conversation` follows the events, the rules decide each requirement from it, and `effects` replays the
events into the engine stand-in to say what the editor would have done.
"""

from lakit.conformance.judge import events
from lakit.conformance.judge.findings import Broken, Finding, Unsupported, Verdict
from lakit.conformance.judge.judging import Judge
from lakit.conformance.judge.thresholds import Thresholds
from lakit.conformance.judge.timeline import Moment

__all__ = ["Broken", "Finding", "Judge", "Moment", "Thresholds", "Unsupported", "Verdict", "events"]
