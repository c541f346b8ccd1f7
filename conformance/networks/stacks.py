"""The four networks that the engine builds by default. spec/snapshots.md lists their structure.

The first weights have the engine's distribution but not its values, and the hashes are lakit's own.
"""

import zlib
from typing import Any, NamedTuple

import numpy as np

from lakit.codec.schemas import ActionSchema, ObservationSchema
from lakit.codec.snapshot import Layer, LayerKind, Snapshot, replace_fields
from lakit.conformance.networks import blocks
from lakit.conformance.networks.coders import decoder_layer, encoder_layer

Seed = int | np.random.Generator

_CELL_WEIGHT_SCALE = 0.1
_FIRST_ACTION_SCALE = 0.1


class Networks(NamedTuple):
    """In the order of their ids in a PPO run."""

    policy: Snapshot
    critic: Snapshot
    encoder: Snapshot
    decoder: Snapshot


def build_networks(
    observation: ObservationSchema,
    action: ActionSchema,
    *,
    memory_size: int = 64,
    hidden_size: int = 128,
    hidden_layers: int = 1,
    activation: str = "ELU",
    gru: bool = False,
    seed: Seed = 1234,
    perturbation: float = 0.0,
) -> Networks:
    """A matching set. `perturbation` is passed to `perturb`."""
    rng = np.random.default_rng(seed)
    shape: dict[str, Any] = {
        "memory_size": memory_size,
        "hidden_size": hidden_size,
        "hidden_layers": hidden_layers,
        "activation": activation,
    }
    networks = Networks(
        build_policy(observation.encoded_size, action.encoded_size, gru=gru, seed=rng, **shape),
        build_critic(observation.encoded_size, seed=rng, **shape),
        build_encoder(observation, seed=rng),
        build_decoder(action, seed=rng),
    )
    return (
        Networks(*(perturb(network, perturbation, rng) for network in networks)) if perturbation else networks
    )


def build_policy(
    encoded_observation_size: int,
    encoded_action_size: int,
    *,
    memory_size: int = 64,
    hidden_size: int = 128,
    hidden_layers: int = 1,
    activation: str = "ELU",
    gru: bool = False,
    seed: Seed = 1234,
) -> Snapshot:
    """`gru` puts 5.7's GRU cell in the middle. How the engine itself wires that one up is not known."""
    if gru and not memory_size:
        raise ValueError("a GRU cell's output is its memory, so memory_size cannot be 0")
    rng = np.random.default_rng(seed)
    inner = [hidden_size] * (hidden_layers // 2 + 1)
    front = blocks.mlp(rng, [encoded_observation_size, *inner, hidden_size], activation, activate_last=True)
    cell = (_gru_cell if gru else _memory_cell)(rng, hidden_size, memory_size)
    widths = [cell.output_size - memory_size, *inner, encoded_action_size]
    back = blocks.sequence(
        blocks.mlp(rng, widths, activation, activate_last=False),
        blocks.affine(encoded_action_size, std=_FIRST_ACTION_SCALE),
    )
    memory = blocks.copy(memory_size)
    return _wrap("policy", blocks.sequence(blocks.concat(front, memory), cell, blocks.concat(back, memory)))


def build_critic(
    encoded_observation_size: int,
    *,
    memory_size: int = 64,
    hidden_size: int = 128,
    hidden_layers: int = 1,
    activation: str = "ELU",
    seed: Seed = 1234,
) -> Snapshot:
    widths = [encoded_observation_size + memory_size, *[hidden_size] * (hidden_layers + 1), 1]
    return _wrap("critic", blocks.mlp(np.random.default_rng(seed), widths, activation, activate_last=False))


def build_encoder(schema: ObservationSchema, *, seed: Seed = 1234) -> Snapshot:
    """Raises ValueError for a set or an exclusive union of nothing, which the engine cannot run."""
    return _wrap("encoder", encoder_layer(schema, np.random.default_rng(seed)))


def build_decoder(schema: ActionSchema, *, seed: Seed = 1234) -> Snapshot:
    return _wrap("decoder", decoder_layer(schema, np.random.default_rng(seed)))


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


def _wrap(role: str, root: Layer) -> Snapshot:
    # The top bit is set, as it often is in the engine's, to show up a trainer that mishandles the sign.
    return Snapshot.of(root, zlib.crc32(f"{role} {root.input_size} {root.output_size}".encode()) | 1 << 31)
