"""What a user has asked to be checked, and how."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from lakit.conformance.cases.known_failures import KnownFailures
from lakit.conformance.cases.selection import Selection
from lakit.conformance.launching.target import Target

DEFAULT_JOBS = 12
"""Most launches only wait, and four of them do so from the start of a run to its end."""


@dataclass(frozen=True)
class Check:
    target: Target
    selection: Selection = field(default_factory=Selection)
    strict: bool = False
    known_failures: KnownFailures = field(default_factory=KnownFailures)
    jobs: int = DEFAULT_JOBS
    """How many trainers run at once."""
    fail_fast: bool = False
    timeout_scale: float = 1.0
    """Multiplies every time limit, for a trainer in a debugger or on an emulator."""
    record: Path | None = None
    """A folder for a recording of each conversation that gives a case a finding."""
    on_progress: Callable[[str], object] = field(default=lambda line: None, compare=False)
    """Gets a line for a first sign of trouble, and now and then in a long case, on that case's thread."""
