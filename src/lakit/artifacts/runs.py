"""A run's output folder: the names of its files, its metrics, and a checkpoint's config and networks.

A checkpoint is a zip archive, whose checksums show damage. reference_trainer/checkpoint.py lists its members,
and reads those that only a learner needs.
"""

import contextlib
import json
import os
import re
import stat
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from lakit.artifacts.source import Artifact, FoundConfig, Source
from lakit.codec import Config, LimitError, Limits, ProtocolError, Snapshot, parse_config, parse_snapshot
from lakit.codec.fit import check_fit
from lakit.codec.snapshot.layers import non_finite_weights
from lakit.codec.text import quoted
from lakit.files import blamed

FILE_NAME, BEST = "checkpoint.zip", "checkpoint_best.zip"
METRICS, RANGES, LOG = "metrics.jsonl", "observation-ranges.json", "train.log"
SNAPSHOTS, BEST_SNAPSHOTS, TENSORBOARD, GAME_LOGS = "Snapshots", "BestSnapshots", "TensorBoard", "GameLogs"

FORMATS = (1, 2)
"""A checkpoint has format 2 if a reader of format 1 would misread it. The layout is the same."""
COUNTERS = ("updates", "gathers", "steps", "version")
METRICS_START = b'{"format": 1, "event": '
"""How every metrics.jsonl begins."""
RETURN = "experience/episode_return"
AGAINST_OLDER, AGAINST_NEWER = "self_play/return_against_older", "self_play/return_against_newer"

Ranges = list[dict[str, Any]]
"""For each observation, its `element`, `min`, `max`, `mean` and `std`."""

_LONGEST_LINE = 1 << 20


class CheckpointError(ProtocolError):
    """A checkpoint that is missing, damaged, or from a newer lakit."""


@dataclass(frozen=True, eq=False)
class SavedRun:
    config: Config
    snapshots: tuple[bytes, ...] = field(repr=False)
    networks: dict[str, Snapshot] = field(repr=False)
    """By role. They fit the config, and are finite."""
    state: dict[str, Any] = field(repr=False)
    """state.json, of which the format and the counters have been checked."""


@dataclass
class RunFiles(Artifact):
    """A run's output folder, or one checkpoint."""

    limits: Limits

    @cached_property
    def saved(self) -> SavedRun:
        return read_saved_run(self.paths[0], self.limits)

    def find_config(self) -> FoundConfig:
        return FoundConfig(self.saved.config, self.name)

    def find_networks(self) -> dict[str, Snapshot]:
        return self.saved.networks


class MetricsFile(Artifact):
    """A metrics.jsonl that was named by itself."""


def is_checkpoint(source: Source) -> bool:
    return source.head.startswith(b"PK\x03\x04")  # as every zip archive does


def read_checkpoint_file(source: Source) -> RunFiles:
    return RunFiles([source.plain_path()], "checkpoint", source.limits)


def is_metrics(source: Source) -> bool:
    return source.head.startswith(METRICS_START) or source.suffix == ".jsonl"


def is_run(folder: Path) -> bool:
    return any(os.path.isfile(folder / name) for name in (FILE_NAME, METRICS))  # noqa: PTH113 (never raises)


def checkpoint_file(path: str | os.PathLike[str]) -> Path:
    """`path` itself, or the checkpoint inside it if it is an output folder."""
    return Path(path, FILE_NAME) if os.path.isdir(path) else Path(path)  # noqa: PTH112 (never raises)


def team_folder(output: Path, number: int) -> Path:
    return output / f"team-{number}"


def team_folders(output: Path | None) -> list[Path]:
    """The runs of the teams that share an output folder, in the order of their numbers."""
    if output is None or not os.path.isdir(output):  # noqa: PTH112 (never raises)
        return []
    names = (file.parent.name for file in Path(output).glob(f"team-*/{FILE_NAME}"))
    numbers = (int(match[1]) for name in names if (match := re.fullmatch("team-([1-9][0-9]*)", name)))
    return [team_folder(Path(output), number) for number in sorted(numbers)]


def read_saved_run(path: Path, limits: Limits) -> SavedRun:
    """Raises CheckpointError."""
    with opened(checkpoint_file(path)) as archive:
        return saved_run(archive, limits)


def stored_config(file: Path, limits: Limits) -> bytes | None:
    """A checkpoint's config.json, whatever its format. None if the file is no checkpoint."""
    with contextlib.suppress(CheckpointError), opened(file) as archive:
        member(archive, "state.json", limits.config_bytes)
        return member(archive, "config.json", limits.config_bytes)
    return None


@contextlib.contextmanager
def opened(file: Path) -> Iterator[zipfile.ZipFile]:
    """Whatever is wrong with the file, also within the block, becomes a CheckpointError that names it."""
    try:
        if not stat.S_ISREG(file.stat().st_mode):  # zipfile would read an endless device to its end
            raise ValueError("it is not a regular file")
        with zipfile.ZipFile(file) as archive:
            yield archive
    except FileNotFoundError:
        raise CheckpointError(f"there is no checkpoint at {file}") from None
    except OSError as error:
        raise CheckpointError(f"cannot read the checkpoint {file}: {error.strerror or error}") from None
    except ProtocolError as error:
        raise CheckpointError(f"cannot use the checkpoint {file}: {error}") from None
    except (zipfile.BadZipFile, RuntimeError, ValueError) as error:
        raise CheckpointError(f"{file} is damaged, or is no checkpoint: {error}") from None


def member(archive: zipfile.ZipFile, name: str, most: int) -> bytes:
    if name not in archive.namelist():
        raise ProtocolError(f"it has no {name}")
    if (size := archive.getinfo(name).file_size) > most:
        raise LimitError(f"its {name} has {size} bytes, where at most {most} can be right")
    try:
        with archive.open(name) as file:
            return file.read(size + 1)
    except Exception as error:  # each way of compressing has errors of its own
        raise zipfile.BadZipFile(f"{name}: {error}") from None


def saved_run(archive: zipfile.ZipFile, limits: Limits) -> SavedRun:
    state = json.loads(member(archive, "state.json", limits.config_bytes))
    found = state.get("format") if isinstance(state, dict) else None
    if found not in FORMATS:
        raise ProtocolError(f"it has format {quoted(found)}, and this lakit reads formats 1 to {FORMATS[-1]}")
    for name in COUNTERS:
        check_count(name, state.get(name))
    config = parse_config(member(archive, "config.json", limits.config_bytes), limits)
    snapshots = {role: member(archive, f"{role}.bin", limits.snapshot_bytes) for role in config.roles}
    networks = {role: parse_snapshot(data, limits) for role, data in snapshots.items()}
    check_fit(config, list(networks.values()))
    for role, snapshot in networks.items():
        if paths := non_finite_weights(snapshot):
            raise ProtocolError(f"its {role} is not finite", path=paths[0])
    return SavedRun(config, tuple(snapshots.values()), networks, state)


def check_count(name: str, count: object) -> None:
    if type(count) is not int or not 0 <= count < 2**63:
        raise ProtocolError(f"{quoted(name)} is {quoted(count)}, not a count", path="state.json")


def read_events(path: Path) -> Iterator[dict[str, Any]]:
    """A line that a kill has torn is passed over. Raises FileError, or ProtocolError for a newer format."""
    with blamed("read", path), path.open(encoding="utf-8-sig", errors="replace") as file:
        for line in iter(lambda: file.readline(_LONGEST_LINE), ""):
            try:
                event = json.loads(line)
            except (ValueError, RecursionError):
                continue
            if isinstance(event, dict) and isinstance(event.get("event"), str):
                if event.get("format") != 1:
                    found = quoted(event.get("format"))
                    raise ProtocolError(f"{path.name} has format {found}, and this lakit reads format 1")
                yield event


def figures(event: dict[str, Any]) -> dict[str, float]:
    """The values of an event that are finite numbers."""
    numbers = ((key, value) for key, value in event.items() if type(value) in (int, float))
    return {key: value for key, value in numbers if -1e300 < value < 1e300}
