"""What the user, rather than the game, decides about a run."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from lakit.reference_trainer.checkpoint import PRESETS
from lakit.reference_trainer.results import SetupError
from lakit.transport import SessionOptions
from lakit.transport.launch import Launch
from lakit.transport.link import OfflineJob


@dataclass(frozen=True)
class Rank:
    """A trainer's place among several that learn together."""

    index: int
    size: int
    local: int = 0
    """The index among the ranks on this machine."""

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


@dataclass(frozen=True, kw_only=True)
class Options:
    settings: Mapping[str, object] = field(default_factory=dict)
    """Changes to the game's settings, by their keys in its config."""
    preset: str | None = None
    """`standard` or `fast`. None: that of the run that is resumed or started from, or else `fast`."""
    normalize: bool = False
    """Have PPO work on standardised observations and returns, as the fast preset does anyway."""
    demonstrations: Sequence[Path] = ()
    """Recordings or exports that PPO also imitates. With none, a resumed run keeps its own."""
    learner: str | None = None
    """`module:NAME` of an `Algorithm` that takes the place of PPO."""
    self_play: bool = False
    """Keep a pool of earlier policies, and give the game's other side one of them after each gather."""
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
    """An output folder or a checkpoint, whose weights a new run starts from."""
    keep: int = 0
    """How many of the latest checkpoints also stay under their numbers."""
    recorded: Mapping[str, object] = field(default_factory=dict)
    """The options for the run's settings.toml, as `lakit train` names them."""
    checkpoint_interval: float = 5.0
    """The least time between two checkpoints, in seconds. With 0, every gather writes one."""
    max_staleness: int = 4
    """How many gathers old the networks that played a buffer may be, if it is to be learnt from.
    In asynchronous mode it is this many for each game."""
    game: str | None = None
    """A command that starts a game. The trainer then runs copies of it, and replaces those that fail."""
    games: int = 1
    """How many copies of `game` run."""
    hang_limit: float = 60.0
    """The least silence, in seconds, after which a copy that has been playing is replaced."""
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
        if isinstance(self.demonstrations, str | os.PathLike):
            raise ValueError("demonstrations must be a list of paths, and not one path")
        if self.demonstrations and self.offline:
            raise ValueError(
                "demonstrations help PPO, which needs a game; --offline takes several recordings"
            )
        if self.self_play and self.offline:
            raise ValueError("self-play needs a game, and offline learning has none")
        for name, least in (("threads", 1), ("games", 1), ("keep", 0), ("max_staleness", 0)):
            if (count := getattr(self, name)) is not None and count < least:
                raise ValueError(f"{name} must be at least {least}, not {count}")

    def own_folder(self, chosen: Path) -> Path:
        """Rank 0 writes to the chosen output folder, and each of the other ranks to one inside it."""
        if not self.rank:
            return chosen
        run = chosen.parent if re.fullmatch("rank-[0-9]+", chosen.name) else chosen
        return run / f"rank-{self.rank.index}" if self.rank.index else run
