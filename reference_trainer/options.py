"""What the user, rather than the game, decides about a run."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from lakit.reference_trainer.checkpoint import PRESETS
from lakit.reference_trainer.ranks.rank import Rank
from lakit.transport import SessionOptions
from lakit.transport.offline import OfflineJob


@dataclass(frozen=True, kw_only=True)
class Options:
    settings: Mapping[str, object] = field(default_factory=dict)
    """Changes to the game's settings, by their keys in its config."""
    preset: str | None = None
    """`standard` or `fast`. None: that of the run that is resumed, or else the fast one."""
    normalize: bool = False
    """Have PPO work on standardised observations and returns. The fast preset does so anyway."""
    learner: str | None = None
    """`module:NAME` of an `Algorithm` that takes the place of PPO."""
    plain: bool = False
    """Turn the fast path off. That changes nothing but the rounding and the time."""
    threads: int | None = None
    """None: OMP_NUM_THREADS if it is set, and otherwise half of the cores, at most 8."""
    output: Path | None = None
    """None: the folder that is resumed, or else a new one."""
    resume: Path | None = None
    """An output folder, or a checkpoint file."""
    continue_run: bool = False
    """Resume `output` if it holds a run."""
    init_from: Path | None = None
    """An output folder or a checkpoint, whose weights a new run starts from. A resumed run ignores it."""
    keep: int = 0
    """How many of the latest checkpoints also stay under their numbers."""
    recorded: Mapping[str, object] = field(default_factory=dict)
    """The options for the run's settings.toml, as `lakit train` names them."""
    checkpoint_interval: float = 5.0
    """The least time between two checkpoints, in seconds. With 0, every gather writes one."""
    max_staleness: int = 4
    """How many gathers old the networks that played a buffer may be, if it is to be learnt from.
    In asynchronous mode it is this many for each game."""
    allow_remote_mlflow: bool = False
    """Use the game's MLflowTrackingUri even when games on other machines can connect."""
    quiet: bool = False
    """Print nothing. Messages still go to the `lakit` logger and to train.log."""
    session: SessionOptions = field(default_factory=SessionOptions)
    """How games are treated. A `lead` above 0 is asynchronous mode."""
    rank: Rank | None = field(default_factory=Rank.from_environment)
    """Taken from torchrun's environment variables. None: train alone, whatever they say."""
    offline: OfflineJob | None = None
    """Learn from these files, and wait for no game."""

    def __post_init__(self) -> None:
        if self.preset not in (None, *PRESETS):
            raise ValueError(f"the preset must be {' or '.join(PRESETS)}, not {self.preset!r}")
        if self.learner and self.preset:
            raise ValueError("a preset and a learner exclude each other; derive the learner from FastPPO")
        if self.threads is not None and self.threads < 1:
            raise ValueError(f"threads must be at least 1, not {self.threads}")
        if self.keep < 0:
            raise ValueError(f"keep must be at least 0, not {self.keep}")
        if self.max_staleness < 0:
            raise ValueError(f"max_staleness must be at least 0, not {self.max_staleness}")
