"""The networks that the engine builds by default. spec/snapshots.md lists their structure.

The first weights have the engine's distribution but not its values. The hashes are lakit's own, except for
`policy_hash`.
"""

import itertools
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from lakit.codec import (
    ActionSchema,
    Config,
    LimitError,
    Limits,
    Method,
    ObservationSchema,
    Snapshot,
    build_snapshot,
)
from lakit.codec.errors import DEFAULT_LIMITS
from lakit.codec.keys import PolicySettings
from lakit.codec.snapshot import Layer, LayerKind, replace_fields
from lakit.codec.snapshot.layers import walk_layers
from lakit.codec.words import MemoryCell
from lakit.engine.networks import blocks

Seed = int | np.random.Generator

_MOST_HIDDEN_LAYERS = 1000
_CELL_WEIGHT_SCALE = 0.1
_CELLS = {LayerKind.MemoryCell: MemoryCell.OWN, LayerKind.GRUCell: MemoryCell.GRU}
_MODEL_SHAPE = {
    "hidden_size": "hidden_layer_size",
    "hidden_layers": "hidden_layer_num",
    "activation": "activation_function",
    "cell": "memory_cell",
    "action_scale": "initial_encoded_action_scale",
}


@dataclass(frozen=True)
class Shape:
    """What a game's settings decide about its networks, with the engine's defaults."""

    memory_size: int = 64
    hidden_size: int = 128
    hidden_layers: int = 1
    activation: str = "ELU"
    cell: str = MemoryCell.OWN
    gru: bool = False
    """Use the standard GRU, whatever `cell` is."""
    action_scale: float = 0.1

    def layers(
        self, rng: np.random.Generator, inputs: int, outputs: int, activate_last: bool = False
    ) -> Layer:
        widths = [inputs, *[self.hidden_size] * (self.hidden_layers + 1), outputs]
        return blocks.mlp(rng, widths, self.activation, activate_last=activate_last)


class Networks(NamedTuple):
    """PPO's networks, in the order of their ids."""

    policy: Snapshot
    critic: Snapshot
    encoder: Snapshot
    decoder: Snapshot


def networks_for(
    config: Config, limits: Limits = DEFAULT_LIMITS, seed: int = 1234, **shape: Any
) -> dict[str, Snapshot]:
    """The networks that a game with this config begins with, by role. `shape` is as for `build_networks`.

    Raises LimitError, before they are built, for networks above `limits`.
    """
    model = asdict(config.model) if config.model else {}
    shape = {name: model[setting] for name, setting in _MODEL_SHAPE.items() if setting in model} | shape
    if (depth := shape.get("hidden_layers", 0)) > _MOST_HIDDEN_LAYERS:
        raise LimitError(f"{depth} hidden layers are above the limit of {_MOST_HIDDEN_LAYERS}")
    shape["seed"] = blocks.BoundedWeights(seed, limits)
    if config.method is Method.FLOW:
        return _flow_networks(config, **shape)
    shape.setdefault("cell", config.release.usual_cell(config.memory_size))
    schemas = config.observation_schema, config.action_schema
    built = build_networks(*schemas, memory_size=config.memory_size, **shape)._asdict()
    return {role: built[role] for role in config.roles}


def declaring(config: Config, snapshots: Sequence[Snapshot]) -> Config:
    """The config with these networks' sizes, and with their kind of memory cell if it names one."""
    sized = zip(config.networks, snapshots, strict=True)
    networks = tuple(replace(entry, size=len(build_snapshot(snapshot))) for entry, snapshot in sized)
    model = config.model
    if isinstance(model, PolicySettings):
        cells = [_CELLS[layer.kind] for _, layer in walk_layers(snapshots[0]) if layer.kind in _CELLS]
        if cells or not config.memory_size:
            model = replace(model, memory_cell=(cells or [MemoryCell.NONE])[0].value)
    return replace(config, networks=networks, model=model)


def build_networks(
    observation: ObservationSchema,
    action: ActionSchema,
    *,
    seed: Seed = 1234,
    perturbation: float = 0.0,
    **shape: Any,
) -> Networks:
    """A PPO game's networks. `shape` has fields of `Shape`, and `perturbation` goes to `perturb`."""
    rng = np.random.default_rng(seed)
    networks = (
        build_policy(observation.encoded_size, action.encoded_size, seed=rng, **shape),
        build_critic(observation.encoded_size, seed=rng, **shape),
        build_encoder(observation, seed=rng),
        build_decoder(action, seed=rng),
    )
    return Networks(*(perturb(n, perturbation, rng) if perturbation else n for n in networks))


def _flow_networks(
    config: Config, *, seed: Seed, perturbation: float = 0.0, **shape: Any
) -> dict[str, Snapshot]:
    """Flow matching's networks, by role and in id order. Raises ValueError for an action with a union."""
    rng, seen, done = np.random.default_rng(seed), config.observation_schema, config.action_schema
    width = config.chunk_size * done.vector_size
    layers = Shape(**shape).layers(rng, seen.encoded_size + width + 1, width)
    networks = {
        "denoiser": _as_snapshot("denoiser", blocks.sequence(layers, blocks.affine(width))),
        "encoder": build_encoder(seen, seed=rng),
        "decoder": _as_snapshot("decoder", blocks.flow_decoder_layer(done, config.chunk_size)),
    }
    return {role: perturb(n, perturbation, rng) if perturbation else n for role, n in networks.items()}


def build_policy(
    encoded_observations: int, encoded_actions: int, *, seed: Seed = 1234, **shape: Any
) -> Snapshot:
    own, rng = Shape(**shape), np.random.default_rng(seed)
    kind, memory = MemoryCell.GRU if own.gru else MemoryCell(own.cell), own.memory_size
    scale = blocks.affine(encoded_actions, std=own.action_scale)
    if kind is MemoryCell.NONE:
        if memory:
            raise ValueError("a policy without a memory cell has no memory, so memory_size must be 0")
        layers = own.layers(rng, encoded_observations, encoded_actions)
        return _as_snapshot("policy", blocks.sequence(layers, scale))
    if kind is MemoryCell.GRU and not memory:
        raise ValueError("a GRU cell's output is its memory, so memory_size cannot be 0")
    half = replace(own, hidden_layers=own.hidden_layers // 2)
    front = half.layers(rng, encoded_observations, own.hidden_size, activate_last=True)
    cell = (_gru_cell if kind is MemoryCell.GRU else _memory_cell)(rng, own.hidden_size, memory)
    back = blocks.sequence(half.layers(rng, cell.output_size - memory, encoded_actions), scale)
    front, back = (blocks.concat(part, blocks.copy(memory)) for part in (front, back))
    return _as_snapshot("policy", blocks.sequence(front, cell, back))


def build_critic(encoded_observations: int, *, seed: Seed = 1234, **shape: Any) -> Snapshot:
    own, rng = Shape(**shape), np.random.default_rng(seed)
    return _as_snapshot("critic", own.layers(rng, encoded_observations + own.memory_size, 1))


def build_encoder(schema: ObservationSchema, *, seed: Seed = 1234) -> Snapshot:
    """Raises ValueError for a set or an exclusive union of nothing, which the engine cannot run."""
    return _as_snapshot("encoder", blocks.encoder_layer(schema, np.random.default_rng(seed)))


def build_decoder(schema: ActionSchema, *, seed: Seed = 1234) -> Snapshot:
    return _as_snapshot("decoder", blocks.decoder_layer(schema, np.random.default_rng(seed)))


def perturb(snapshot: Snapshot, scale: float = 0.05, seed: Seed = 0) -> Snapshot:
    """Add Gaussian noise to every trainable float.

    A new network has zero biases and identity layers, which hide a reader that mixes fields up.
    """
    rng = np.random.default_rng(seed)

    def noisy(path: str, layer: Layer) -> dict[str, Any]:
        return {
            tensor.name: layer[tensor.name] + rng.normal(0, scale, layer[tensor.name].shape)
            for tensor in layer.schema.tensors
            if tensor.trainable and tensor.dtype.kind == "f"
        }

    return replace_fields(snapshot, noisy)


def _memory_cell(rng: np.random.Generator, width: int, memory: int) -> Layer:
    shapes = {
        "RememberLayer": (width + memory, memory),
        "PassthroughLayer": (width + memory, width),
        "MemoryUpdateLayer": (width + memory, memory),
        "OutputInputUpdateLayer": (width + memory, width),
        "OutputMemoryUpdateLayer": (memory, width),
    }
    gates = {name: blocks.linear(rng, *shape, _CELL_WEIGHT_SCALE) for name, shape in shapes.items()}
    return Layer(
        LayerKind.MemoryCell, {"InputSize": width, "OutputSize": width, "MemorySize": memory, **gates}
    )


def _gru_cell(rng: np.random.Generator, width: int, memory: int) -> Layer:
    names = ("ResetLayer", "UpdateLayer", "ActivationLayer")
    gates = {name: blocks.linear(rng, width + memory, memory, _CELL_WEIGHT_SCALE) for name in names}
    return Layer(LayerKind.GRUCell, {"InputSize": width, "MemorySize": memory, **gates})


def _as_snapshot(role: str, root: Layer) -> Snapshot:
    # The top bit is set, as it often is in the engine's, to show up a trainer that mishandles the sign.
    return Snapshot.of(root, zlib.crc32(f"{role} {root.input_size} {root.output_size}".encode()) | 1 << 31)


_DEPTHS = (1, 2, 3, 4, 0, 5, 6, 7, 8)
_SAMPLE_WIDTHS = (16, 32, 48)
"""A snapshot pads each array to 16 floats, so at these widths its size is exactly a quadratic."""
_PADDING_SLACK = 0.05
"""How far padding can move the width that the quadratic gives from the true one."""


def networks_as_declared(config: Config, limits: Limits = DEFAULT_LIMITS) -> dict[str, Snapshot]:
    """Like `networks_for`, but the policy and the critic get a width and depth that give their MaxByteNum.

    Most configs say nothing else about their shape. Where the engine builds nothing of that size, the network
    comes as near to it as one hidden layer can.
    """
    networks = networks_for(config, limits)
    seen, memory = config.observation_schema.encoded_size, config.memory_size
    cells: list[MemoryCell] = [cell for cell in config.release.memory_cells if cell is not MemoryCell.NONE]
    cells = cells if memory else [config.release.usual_cell(0)]
    builders = {
        "policy": partial(build_policy, seen, config.action_schema.encoded_size, memory_size=memory),
        "critic": partial(build_critic, seen, memory_size=memory),
    }
    for role, entry in zip(config.roles, config.networks, strict=True):
        if role in builders and not config.model and _size(networks[role]) != entry.size:
            shapes = [{"cell": c, "hidden_layers": depth} for depth, c in itertools.product(_DEPTHS, cells)]
            candidates = _candidates(builders[role], shapes, entry.size, limits)
            nearest = next(candidates)
            exact = (c for c in itertools.chain([nearest], candidates) if _size(c) == entry.size)
            networks[role] = next(exact, nearest)
    return networks


def _candidates(
    build: Callable[..., Snapshot], shapes: list[dict[str, Any]], size: int, limits: Limits
) -> Iterator[Snapshot]:
    for shape in shapes:
        sizes = [_size(build(hidden_size=width, **shape)) - size for width in _SAMPLE_WIDTHS]
        width = max(1.0, float(np.roots(np.polyfit(_SAMPLE_WIDTHS, sizes, 2).round(6)).real.max()))
        # Large networks take long to build, and there the padding hardly counts.
        if shape is shapes[0] or width < 256 or abs(width - round(width)) < _PADDING_SLACK:
            yield build(hidden_size=round(width), seed=blocks.BoundedWeights(1234, limits), **shape)


def _size(network: Snapshot) -> int:
    return len(build_snapshot(network))


_WORD_MASK = 0xFFFFFFFF


def policy_hash(memory_size: int, encoded_observations: int, encoded_actions: int) -> int:
    """A policy's compatibility hash: CityHash32 of three words, in its form for twelve bytes."""
    value = 60
    for word in (12 + memory_size, 60 + encoded_actions, 9 + encoded_observations):
        value = (
            _rotated(value ^ _rotated(word * 0xCC9E2D51, 17) * 0x1B873593, 19) * 5 + 0xE6546B64 & _WORD_MASK
        )
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1)):
        value = (value ^ value >> shift) * factor & _WORD_MASK
    return value


def _rotated(value: int, places: int) -> int:
    value &= _WORD_MASK
    return (value >> places | value << 32 - places) & _WORD_MASK
