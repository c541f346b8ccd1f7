"""What a run tells its callbacks, its trackers and its caller."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from signal import Signals

from lakit.codec.text import counted
from lakit.reference_trainer.checkpoint import Checkpoint
from lakit.transport import Cause, Delivery, Team

FAILED_CAUSES = (Cause.STALLED, Cause.REFUSED, Cause.CRASHED)
"""The endings of a session that count as a failure of the run."""


class TrainingError(Exception):
    """Training failed, or learnt nothing. The last good state has been saved, if that was possible."""


class SetupError(Exception):
    """Training cannot begin: torch is missing, or the output folder or a setting cannot be used."""


class Fate(StrEnum):
    """What became of a buffer. Each that arrives has exactly one."""

    LEARNT = "learnt"
    EMPTY = "empty"
    OUTDATED = "outdated"
    """Played by networks that are too old, or are not this run's."""
    UNUSABLE = "unusable"
    """No step was left after trimming, and after leaving out episodes that are not finite."""
    ROLLED_BACK = "rolled_back"
    DECLINED = "declined"
    """Training was complete."""
    UNFINISHED = "unfinished"
    """The run ended before it had been learnt from."""


def describe_fates(buffers: Mapping[Fate, int]) -> str:
    """Such as `12 buffers (11 learnt, 1 outdated)`."""
    fates = ", ".join(f"{count} {fate.replace('_', ' ')}" for fate, count in buffers.items() if count)
    return counted(sum(buffers.values()), "buffer") + (f" ({fates})" if fates else "")


@dataclass(eq=False)
class GatherReport:
    """One gather of PPO, or about half a second of cloning."""

    checkpoint: Checkpoint
    """The config, the counters and the networks, as they are afterwards."""
    deliveries: Sequence[Delivery]
    """The buffers that came in, each with its `experience`."""
    fates: Sequence[Fate]
    """One for each delivery."""
    metrics: dict[str, float] = field(default_factory=dict)
    """By tag. What a callback adds here goes to every tracker."""
    per_update: Mapping[str, Sequence[float]] = field(default_factory=dict)
    """The tags that have a value for each update. `metrics` has their means."""
    returns: Mapping[Delivery, float] = field(default_factory=dict)
    """The mean return of each delivery that had a whole episode to learn from."""
    finish: bool = False
    """A callback sets this to complete the run, as if IterationNum had been reached."""
    team: Team | None = None
    """Whose gather it was. Callbacks always find it set."""


Callback = Callable[[GatherReport], object]


@dataclass(frozen=True)
class TrainingResult:
    cause: Cause
    reason: str
    folder: Path
    checkpoint: Checkpoint | None
    """None if no game joined. Of several teams' checkpoints, that of the first to begin."""
    buffers: Mapping[Fate, int]
    signal: Signals | None = None
    """The signal that ended the run, if one did."""
    teams: Mapping[Path, Checkpoint] = field(default_factory=dict)
    """Each team's checkpoint, by its folder."""
