"""The options of a check, as `lakit check` and the pytest plugin take them from a user.

Every pytest run imports this module, so it imports nothing else of lakit.
"""

import os
from collections.abc import Sequence
from dataclasses import dataclass

Word = str | os.PathLike[str]

DEFAULT_JOBS = 12
"""More than there are cores, because most launches only wait."""
MOST_TIMEOUT_SCALE = 100_000
"""Days for each reply. Far more would overflow the system's timers."""


@dataclass(frozen=True, kw_only=True)
class CheckOptions:
    """Each field is the option of `lakit check` with that name. `checking.CheckRun` validates them."""

    engine: str | Sequence[str] | None = ()
    method: str | None = None
    config: Word | Sequence[Word] = ()
    networks: Sequence[Word] = ()
    only: str | Sequence[str] = ()
    skip: str | Sequence[str] = ()
    learning: bool = False
    quick: bool = False
    soak: bool = False
    strict: bool = False
    known_failures: Word | None = None
    baseline: Word | None = None
    write_baseline: Word | None = None
    fail_fast: bool = False
    record: Word | None = None
    jobs: int | None = None
    timeout_scale: float = 1.0
