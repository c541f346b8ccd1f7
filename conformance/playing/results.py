"""What came of playing."""

from dataclasses import asdict, dataclass, field
from typing import Any

from lakit.conformance.judge.findings import Finding
from lakit.engine.stand_in import RunState

FORMAT = 1


@dataclass(frozen=True)
class Iteration:
    """A buffer and the networks that answered it. In cloning: a set of networks, and how well it plays."""

    mean_return: float
    mean_length: float
    episodes: int
    steps: int
    play_s: float
    turnaround_s: float
    """How long the game waited for the networks."""
    version: int
    """The networks version afterwards; -1 where none travels."""


@dataclass
class PlayResult:
    iterations: list[Iteration] = field(default_factory=list)
    ending: RunState = RunState.STOPPED
    problem: str = ""
    """Why it failed, in one sentence."""
    trainer_output: str = ""
    """A launched trainer's last lines, if there are findings."""
    warnings: list[str] = field(default_factory=list)
    """What an editor would not have put up with, though the run went on."""
    findings: list[Finding] = field(default_factory=list)
    trainer_warnings: list[str] = field(default_factory=list)
    """Those of a launched trainer that is built on lakit, such as its diagnoses of the game."""

    @property
    def failed(self) -> bool:
        return self.ending is RunState.FAILED

    def to_json(self) -> dict[str, Any]:
        return {"format": FORMAT, **asdict(self), "findings": [f.to_json() for f in self.findings]}
