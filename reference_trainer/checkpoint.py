"""Everything that a run needs in order to go on, and its file. No torch and no pickle.

The file is a zip archive of these members:

- `state.json`: `format`, the counters, the `--set` values as `overrides`, each optimiser's step count and the
  random generator's state. Where they apply it also has `preset` (absent means standard), `normalize`,
  `learner`, `arrived_trained`, the `fading` of its demonstrations, `self_play`, `pool`, the best checkpoint's
  `score`, and the `scales` that are folded into the snapshots. A scale is a mean and a deviation, and a
  running one adds a variance and a count.
- `config.json`, and a snapshot for each role, such as `policy.bin`.
- `weights/<network>.f32`: the trainable values in stored order, as little-endian float32, with no statistics
  folded in.
- `<optimiser>/<network>/{mean,square,largest_square}.f32`: AdamW's moments.
- `pool/<gathers>/<role>.bin`: the earlier policies of self-play. `pool` in state.json lists their gathers.
- Further `.f32` members for the weights, moments and buffers of the modules that a user's learner keeps.

`format` is 2 if there are `scales` or a `learner`, which a reader of format 1 would overlook. Otherwise
it is 1.
"""

import io
import json
import os
import zipfile
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lakit.artifacts.runs import (
    COUNTERS,
    SavedRun,
    check_count,
    checkpoint_file,
    member,
    opened,
    saved_run,
)
from lakit.codec import RELEASES, Config, Limits, Method, ProtocolError, Snapshot, parse_snapshot
from lakit.codec.config_json import build_config
from lakit.codec.errors import DEFAULT_LIMITS
from lakit.codec.releases import DEFAULT_RELEASE
from lakit.codec.snapshot.files import SNAPSHOT_HEADER_SIZE
from lakit.codec.snapshot.layers import non_finite_weights, parameter_count, structure_difference
from lakit.codec.text import quoted
from lakit.reference_trainer.fading import Fading
from lakit.reference_trainer.units import Scales, scales_from_json, scales_to_json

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
DEFAULT_PRESET = "fast"
"""Of a new run. A stored run that names no preset is a standard one."""

Pool = Mapping[int, tuple[bytes, ...]]
"""The snapshots of earlier policies, by how many gathers each had learnt from."""
MOST_IN_POOL = 16

_UNIX = 3  # in a zip archive's headers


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
    score: float | None = field(default=None, kw_only=True)
    """The return or the held-out loss of the best checkpoint. Other checkpoints have none."""
    scales: Scales = field(default_factory=dict, repr=False)
    """The statistics that are folded into `snapshots`. The weights in `arrays` are without them."""
    normalize: bool = False
    """Whether --normalize was asked for. The fast preset does it unasked."""
    learner: str = ""
    """The --learner. A stored one is never loaded, since a file must not choose the code that runs."""
    arrived_trained: bool = False
    """Whether PPO's policy had been trained or cloned before this run began."""
    fading: Fading | None = None
    """How far PPO has outgrown its demonstrations, if it has any."""
    self_play: bool = False
    pool: Pool = field(default_factory=dict, repr=False)
    """It stays even while self-play is turned off."""

    @property
    def networks(self) -> dict[str, Snapshot]:
        """By role: policy or denoiser, critic (PPO only), encoder and decoder."""
        pairs = zip(self.config.roles, self.snapshots, strict=True)
        return {role: parse_snapshot(data, self.limits) for role, data in pairs}


def portable_config(config: Config) -> bytes:
    """A fork's config in the shape of the release that it is based on, so that it reads without the fork."""
    return build_config(replace(config, release=RELEASES.get(config.release.base, DEFAULT_RELEASE)))


def build_checkpoint(checkpoint: Checkpoint, comment: bytes = b"") -> bytes:
    state: dict[str, object] = {"format": 2 if checkpoint.scales or checkpoint.learner else 1}
    state |= {name: getattr(checkpoint, name) for name in COUNTERS}
    state["overrides"] = dict(checkpoint.overrides)
    if checkpoint.preset != PRESETS[0]:
        state["preset"] = checkpoint.preset
    where_they_apply = {
        "normalize": checkpoint.normalize,
        "learner": checkpoint.learner,
        "arrived_trained": checkpoint.arrived_trained,
        "fading": checkpoint.fading and asdict(checkpoint.fading),
        "self_play": checkpoint.self_play,
        "pool": sorted(checkpoint.pool),
    }
    state |= {name: value for name, value in where_they_apply.items() if value}
    state |= {"optimizer_steps": dict(checkpoint.optimizer_steps), "random_state": checkpoint.random_state}
    if checkpoint.score is not None:
        state["score"] = checkpoint.score
    if checkpoint.scales:
        state["scales"] = scales_to_json(checkpoint.scales)
    sets = {"": checkpoint.snapshots} | {f"pool/{n}/": each for n, each in sorted(checkpoint.pool.items())}
    members = {
        "state.json": json.dumps(state, indent=1).encode(),
        "config.json": portable_config(checkpoint.config),
        **{
            f"{folder}{role}.bin": data
            for folder, snapshots in sets.items()
            for role, data in zip(checkpoint.config.roles, snapshots, strict=True)
        },
        **{f"{name}.f32": array.astype("<f4").tobytes() for name, array in checkpoint.arrays.items()},
    }
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for name, data in members.items():
            # With no date and one system, equal runs give equal files on every platform.
            info = zipfile.ZipInfo(name)
            info.create_system = _UNIX
            archive.writestr(info, data)
        archive.comment = comment
    return file.getvalue()


def read_checkpoint(path: str | os.PathLike[str], limits: Limits = DEFAULT_LIMITS) -> Checkpoint:
    """Read a checkpoint file, or the one in an output folder. Raises CheckpointError, a ProtocolError."""
    with opened(checkpoint_file(path)) as archive:
        return _read(archive, limits)


def _read(archive: zipfile.ZipFile, limits: Limits) -> Checkpoint:
    saved = saved_run(archive, limits)
    config, networks, state = saved.config, saved.networks, saved.state
    _check_state(state)
    checkpoint = Checkpoint(
        config,
        saved.snapshots,
        **{name: state[name] for name in (*COUNTERS, "overrides", "optimizer_steps", "random_state")},
        preset=state.get("preset", PRESETS[0]),
        normalize=state.get("normalize") is True,
        learner=str(state.get("learner", "")),
        arrived_trained=state.get("arrived_trained") is True,
        fading=Fading.from_json(state["fading"]) if "fading" in state else None,
        self_play=state.get("self_play") is True,
        pool=_read_pool(archive, saved, limits),
        limits=limits,
        scales=scales_from_json(state.get("scales", {}), config),
    )
    if not checkpoint.updates:  # a new learner is all that such a run needs
        return checkpoint

    owners = {f"weights/{role}": role for role in networks}
    for optimizer, roles in OPTIMIZERS[config.method].items():
        owners |= {f"{optimizer}/{role}/{moment}": role for role in roles for moment in MOMENTS}
    arrays = {}
    for name, role in owners.items():
        size = 4 * parameter_count(networks[role])
        if len(data := member(archive, f"{name}.f32", size)) != size:
            raise ProtocolError(f"its {name}.f32 has {len(data)} bytes; the {role} needs {size}")
        arrays[name] = np.frombuffer(data, "<f4").astype(np.float32)
    if checkpoint.learner:  # a user's modules may take as much room as the game's networks
        room = len(owners) * limits.snapshot_bytes
        for name in (n.removesuffix(".f32") for n in archive.namelist() if n.endswith(".f32")):
            if name not in arrays:
                arrays[name] = np.frombuffer(member(archive, f"{name}.f32", room), "<f4").astype(np.float32)
                room -= arrays[name].nbytes
    for name, array in arrays.items():
        if not np.isfinite(array).all():
            raise ProtocolError(f"its {name}.f32 is not finite")
    return replace(checkpoint, arrays=arrays)


def _read_pool(archive: zipfile.ZipFile, saved: SavedRun, limits: Limits) -> Pool:
    """A game will get these networks, so they are checked as well as the run's own."""
    listed = saved.state.get("pool", [])
    if not isinstance(listed, list) or len(listed) > MOST_IN_POOL:
        raise ProtocolError(f"pool is no list of at most {MOST_IN_POOL} counts", path="state.json")

    def read(name: str, own: bytes, network: Snapshot) -> bytes:
        earlier = parse_snapshot(data := member(archive, name, len(own)), limits)
        same_header = data[:SNAPSHOT_HEADER_SIZE] == own[:SNAPSHOT_HEADER_SIZE]
        if not same_header or structure_difference(network, earlier):
            raise ProtocolError(f"its {name} is not built like the run's networks")
        if non_finite_weights(earlier):
            raise ProtocolError(f"its {name} is not finite")
        return data

    pool, networks = {}, list(zip(saved.networks.items(), saved.snapshots, strict=True))
    for gathers in listed:
        check_count("pool", gathers)
        if gathers > saved.state["gathers"]:
            raise ProtocolError(
                f"pool has gather {gathers}, which the run has not reached", path="state.json"
            )
        pool[gathers] = tuple(read(f"pool/{gathers}/{role}.bin", own, net) for (role, net), own in networks)
    return pool


def _check_state(state: Any) -> None:
    if state.get("preset", PRESETS[0]) not in PRESETS:
        raise ProtocolError(f"this lakit has no preset {quoted(state['preset'])}", path="state.json")
    for name in ("overrides", "optimizer_steps"):
        if not isinstance(state.get(name), dict):
            raise ProtocolError(f"{name} is {quoted(state.get(name))}, not an object", path="state.json")
    for name, count in state["optimizer_steps"].items():
        check_count(name, count)
    try:
        if state["random_state"] is not None:
            np.random.PCG64().state = state["random_state"]
    except (KeyError, TypeError, ValueError, OverflowError):
        raise ProtocolError("random_state is no state of a PCG64 generator", path="state.json") from None
