"""A trainer's place among those that torchrun has started. No torch."""

import os
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from lakit.reference_trainer.results import SetupError
from lakit.transport.launch import Launch


@dataclass(frozen=True)
class Rank:
    index: int
    size: int
    local: int = 0
    """Its index on this machine."""

    @classmethod
    def from_environment(cls) -> Self | None:
        """None unless there are several ranks."""
        if not all(os.environ.get(name) for name in ("RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT")):
            return None
        names = ("RANK", "WORLD_SIZE", "LOCAL_RANK", "MASTER_PORT")
        texts = [os.environ.get(name) or "0" for name in names]
        for name, text in zip(names, texts, strict=True):
            if not re.fullmatch("[0-9]{1,5}", text):
                raise SetupError(f"the environment variable {name} is {text!r}, not a whole number")
        index, size, local, _ = map(int, texts)
        if index >= size:
            raise SetupError(f"RANK is {index}, but must be below WORLD_SIZE, which is {size}")
        return cls(index, size, local) if size > 1 else None

    def launch(self, launch: Launch) -> Launch:
        """The ranks on one machine listen on consecutive ports."""
        if launch.port + self.local > 65535:
            raise SetupError(
                f"rank {self.index} would listen on port {launch.port + self.local}, above 65535"
            )
        return replace(launch, port=launch.port and launch.port + self.local)

    def folder(self, chosen: Path) -> Path:
        """Rank 0 writes to the chosen output folder, and each of the others to one inside it."""
        run = chosen.parent if re.fullmatch("rank-[0-9]+", chosen.name) else chosen
        return run / f"rank-{self.index}" if self.index else run
