"""What a suite is told, and the warning that it gives."""

import os
from collections.abc import Sequence
from dataclasses import dataclass

Word = str | os.PathLike[str]


class ConformanceWarning(UserWarning):
    """The trainer breaks a SHOULD."""


@dataclass(frozen=True)
class Settings:
    """The flags of `lakit check`, as the user gave them."""

    trainer: Word | Sequence[Word] = ()
    connect: str | None = None
    trainer_path: Word | None = None
    trainer_module: str | None = None
    engine: str | Sequence[str] | None = None
    transport: str | None = None
    method: str | None = None
    only: str | Sequence[str] = ()
    skip: str | Sequence[str] = ()
    strict: bool = False
    learning: bool = False
    known_failures: Word | None = None
    jobs: int | None = None
    timeout_scale: float = 1.0
    config: Word | Sequence[Word] = ()
    networks: Sequence[Word] = ()
    soak: bool = False
