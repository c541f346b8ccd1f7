"""The options of a check, as `lakit check` and the pytest plugin take them from a user.

Every pytest run imports this module, so it imports nothing else of lakit.
"""

import os
from collections.abc import Iterable
from dataclasses import dataclass

Word = str | os.PathLike[str]

DEFAULT_JOBS = 12
"""More than there are cores, because most launches only wait."""
MOST_TIMEOUT_SCALE = 100_000
"""Days for each reply. Far more would overflow the system's timers."""


@dataclass(frozen=True, kw_only=True)
class CheckOptions:
    """Each field is the option of `lakit check` with that name. `checking.CheckRun` validates them."""

    engine: tuple[str, ...] = ()
    method: str | None = None
    config: tuple[str, ...] = ()
    networks: tuple[str, ...] = ()
    only: tuple[str, ...] = ()
    skip: tuple[str, ...] = ()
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

    def __post_init__(self) -> None:
        # In Python, an option that can be repeated takes one value or a list.
        for name in ("engine", "config", "networks", "only", "skip"):
            given = getattr(self, name)
            if isinstance(given, str) or not isinstance(given, Iterable):
                given = [] if given is None else [given]
            object.__setattr__(self, name, tuple(map(str, given)))
