"""Everything that a run needs in order to go on, and its file. No torch and no pickle.

The file is a zip archive, whose checksums show damage. docs/training/output.md lists its members.
"""

import contextlib
import functools
import io
import json
import os
import stat
import zipfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lakit.codec import (
    DEFAULT_LIMITS,
    DEFAULT_RELEASE,
    RELEASES,
    Config,
    LimitError,
    Limits,
    Method,
    ProtocolError,
    Snapshot,
    build_config,
    check_fit,
    parse_config,
    parse_snapshot,
    quoted,
)
from lakit.codec.snapshot import non_finite_weights, parameter_count
from lakit.reference_trainer.units import Scales, scales_from_json, scales_to_json

FORMAT = 1
FILE_NAME = "checkpoint.zip"

OPTIMIZERS: Mapping[Method, Mapping[str, tuple[str, ...]]] = {
    Method.PPO: {
        "policy_optimizer": ("policy", "encoder", "decoder"),
        "critic_optimizer": ("critic", "encoder"),
    },
    Method.CLONING: {"policy_optimizer": ("policy", "encoder", "decoder")},
    Method.FLOW: {"denoiser_optimizer": ("denoiser", "encoder")},
}
"""The networks that each optimiser steps."""
MOMENTS = ("mean", "square", "largest_square")

PRESETS = ("standard", "fast")

_COUNTERS = ("updates", "gathers", "steps", "version")


class CheckpointError(ProtocolError):
    """A checkpoint that is missing, damaged, or from a newer lakit."""


@dataclass(frozen=True, eq=False)
class Checkpoint:
    """A run between two gathers. The fields below `steps` are the trainer's own."""

    config: Config
    """The game's, with the user's changes to its settings."""
    snapshots: tuple[bytes, ...] = field(repr=False)
    """The networks in id order, as the game gets them."""
    updates: int = 0
    gathers: int = 0
    steps: int = 0
    """Steps of experience that were learnt from."""
    version: int = 0
    overrides: Mapping[str, object] = field(default_factory=dict)
    preset: str = PRESETS[0]
    optimizer_steps: Mapping[str, int] = field(default_factory=dict)
    random_state: Any = field(default=None, repr=False)
    arrays: Mapping[str, NDArray[np.float32]] = field(default_factory=dict, repr=False)
    """The optimisers' moments, and the weights again, since a snapshot may hold them compressed."""
    limits: Limits = field(default=DEFAULT_LIMITS, repr=False)
    scales: Scales = field(default_factory=dict, repr=False)
    """The statistics that are folded into `snapshots`. The weights in `arrays` are without them."""

    @property
    def networks(self) -> dict[str, Snapshot]:
        """By role: policy or denoiser, critic (PPO only), encoder and decoder."""
        pairs = zip(self.config.roles, self.snapshots, strict=True)
        return {role: parse_snapshot(data, self.limits) for role, data in pairs}


def portable_config(config: Config) -> bytes:
    """A fork's config in the shape of the release that it is based on, so that it reads without the fork."""
    return build_config(replace(config, release=RELEASES.get(config.release.base, DEFAULT_RELEASE)))


def build_checkpoint(checkpoint: Checkpoint) -> bytes:
    state = {
        "format": FORMAT,
        **{name: getattr(checkpoint, name) for name in _COUNTERS},
        "overrides": dict(checkpoint.overrides),
        **({} if checkpoint.preset == PRESETS[0] else {"preset": checkpoint.preset}),
        "optimizer_steps": dict(checkpoint.optimizer_steps),
        "random_state": checkpoint.random_state,
        **({"scales": scales_to_json(checkpoint.scales)} if checkpoint.scales else {}),
    }
    members = {
        "state.json": json.dumps(state, indent=1).encode(),
        "config.json": portable_config(checkpoint.config),
        **{
            f"{role}.bin": data
            for role, data in zip(checkpoint.config.roles, checkpoint.snapshots, strict=True)
        },
        **{f"{name}.f32": array.astype("<f4").tobytes() for name, array in checkpoint.arrays.items()},
    }
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for name, data in members.items():
            archive.writestr(zipfile.ZipInfo(name), data)  # with no date, so that equal runs give equal files
    return file.getvalue()


def read_checkpoint(path: str | os.PathLike[str], limits: Limits = DEFAULT_LIMITS) -> Checkpoint:
    """Read a checkpoint file, or the one in an output folder. Raises CheckpointError, a ProtocolError."""
    file = Path(path)
    with _opened(file / FILE_NAME if os.path.isdir(file) else file) as archive:  # noqa: PTH112 (never raises)
        return _read(archive, limits)


def stored_config(file: Path, limits: Limits) -> bytes | None:
    """A checkpoint's config.json, whatever its format. None if the file is no checkpoint."""
    with contextlib.suppress(CheckpointError), _opened(file) as archive:
        _member(archive, "state.json", limits.config_bytes)
        return _member(archive, "config.json", limits.config_bytes)
    return None


@contextlib.contextmanager
def _opened(file: Path) -> Iterator[zipfile.ZipFile]:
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


def _member(archive: zipfile.ZipFile, name: str, most: int) -> bytes:
    if name not in archive.namelist():
        raise ProtocolError(f"it has no {name}")
    if (size := archive.getinfo(name).file_size) > most:
        raise LimitError(f"its {name} has {size} bytes, where at most {most} can be right")
    try:
        with archive.open(name) as file:
            return file.read(size + 1)
    except Exception as error:  # each way of compressing has errors of its own
        raise zipfile.BadZipFile(f"{name}: {error}") from None


def _read(archive: zipfile.ZipFile, limits: Limits) -> Checkpoint:
    member = functools.partial(_member, archive)
    state = json.loads(member("state.json", limits.config_bytes))
    _check_state(state)
    config = parse_config(member("config.json", limits.config_bytes), limits)
    checkpoint = Checkpoint(
        config,
        tuple(member(f"{role}.bin", limits.snapshot_bytes) for role in config.roles),
        **{name: state[name] for name in (*_COUNTERS, "overrides", "optimizer_steps", "random_state")},
        preset=state.get("preset", PRESETS[0]),
        limits=limits,
        scales=scales_from_json(state.get("scales", {}), config),
    )
    networks = checkpoint.networks
    check_fit(config, list(networks.values()))
    for role, snapshot in networks.items():
        if paths := non_finite_weights(snapshot):
            raise ProtocolError(f"its {role} is not finite", path=paths[0])
    if not checkpoint.updates:  # a new learner is all that such a run needs
        return checkpoint

    owners = {f"weights/{role}": role for role in networks}
    for optimizer, roles in OPTIMIZERS[config.method].items():
        owners |= {f"{optimizer}/{role}/{moment}": role for role in roles for moment in MOMENTS}
    arrays = {}
    for name, role in owners.items():
        size = 4 * parameter_count(networks[role])
        if len(data := member(f"{name}.f32", size)) != size:
            raise ProtocolError(f"its {name}.f32 has {len(data)} bytes; the {role} needs {size}")
        arrays[name] = np.frombuffer(data, "<f4").astype(np.float32)
        if not np.isfinite(arrays[name]).all():
            raise ProtocolError(f"its {name}.f32 is not finite")
    return replace(checkpoint, arrays=arrays)


def _check_state(state: Any) -> None:
    found = state.get("format") if isinstance(state, dict) else None
    if found != FORMAT:
        raise ProtocolError(f"it has format {quoted(found)}, and this lakit reads format {FORMAT}")
    if state.get("preset", PRESETS[0]) not in PRESETS:
        raise ProtocolError(f"this lakit has no preset {quoted(state['preset'])}", path="state.json")
    for name in ("overrides", "optimizer_steps"):
        if not isinstance(state.get(name), dict):
            raise ProtocolError(f"{name} is {quoted(state.get(name))}, not an object", path="state.json")
    for name, count in ({name: state.get(name) for name in _COUNTERS} | state["optimizer_steps"]).items():
        if type(count) is not int or not 0 <= count < 2**63:
            raise ProtocolError(f"{quoted(name)} is {quoted(count)}, not a count", path="state.json")
    try:
        if state["random_state"] is not None:
            np.random.PCG64().state = state["random_state"]
    except (KeyError, TypeError, ValueError, OverflowError):
        raise ProtocolError("random_state is no state of a PCG64 generator", path="state.json") from None
