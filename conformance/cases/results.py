"""How a case came out."""

from dataclasses import dataclass
from enum import StrEnum

from lakit.codec import Transport
from lakit.conformance.cases.case import Case
from lakit.conformance.probe import Finding, Moment


class Verdict(StrEnum):
    PASS = "pass"
    FAIL = "fail"
    WARN = "warn"
    UNSUPPORTED = "unsupported"
    KNOWN_FAILURE = "known-failure"
    SKIPPED = "skipped"
    ERROR = "error"
    """The kit's own fault."""


@dataclass(frozen=True)
class Result:
    case: Case
    transport: Transport
    verdict: Verdict
    message: str = ""
    seconds: float = 0.0
    finding: Finding | None = None
    """What broke. Its requirement can be another than the case's: the case's input has provoked it."""
    evidence: tuple[str, ...] = ()
    """Measurements that decide nothing."""
    output: str = ""
    """The trainer's last lines. For an `error`, the kit's traceback."""
    timeline: tuple[Moment, ...] = ()
    after: tuple[str, ...] = ()
    """The cases before it on the same launch, if it fails only after them."""
