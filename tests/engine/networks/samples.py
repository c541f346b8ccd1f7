"""Small networks and schemas that several tests use."""

import struct

import numpy as np

from lakit.codec.schemas import actions as act
from lakit.codec.schemas import observations as obs
from lakit.codec.snapshot import Layer, LayerKind
from lakit.codec.snapshot.kinds import LAYER_SCHEMAS
from lakit.engine.networks.blocks import linear

OBSERVATION = obs.And(
    {
        "Self": obs.Encoding(obs.Continuous(2), encoding_size=4),
        "Enemies": obs.Set(
            3,
            obs.And(
                {
                    "Position": obs.Continuous(2),
                    "Held": obs.OrExclusive(
                        {"Null": obs.Null(), "Sword": obs.Continuous(1), "Bow": obs.DiscreteExclusive(2)},
                        encoding_size=3,
                    ),
                }
            ),
            attention_encoding_size=2,
            attention_head_num=2,
            value_encoding_size=3,
        ),
        "Senses": obs.OrInclusive(
            {"Heard": obs.NamedDiscreteInclusive(["Step", "Shot"]), "Seen": obs.Array(2, obs.Continuous(1))},
            attention_encoding_size=3,
            attention_head_num=1,
            value_encoding_size=2,
        ),
        "Nothing": obs.And({"None": obs.Array(0, obs.Continuous(1)), "Neither": obs.OrInclusive({})}),
    }
)

ACTION = act.OrExclusive(
    {"Aim": act.Continuous(2), "Use": act.DiscreteExclusive(3), "Wait": act.Null()},
)


def words(*numbers):
    return struct.pack(f"<{len(numbers)}I", *numbers)


def model(*numbers):
    return words(0x0BA51C01, 1, *numbers)


def filled(kind, rng, **fields):
    """A layer with random numbers in every array that `fields` leaves out."""
    for tensor in LAYER_SCHEMAS[kind].tensors:
        fields.setdefault(tensor.name, rng.normal(size=tensor.shape_in(fields)))
    return Layer(kind, fields)


def dense(rng, inputs, outputs):
    return filled(LayerKind.Linear, rng, InputSize=inputs, OutputSize=outputs)


def gru(rng, inputs=3, memory=2):
    gates = {
        name: dense(rng, inputs + memory, memory) for name in ("ResetLayer", "UpdateLayer", "ActivationLayer")
    }
    return filled(LayerKind.GRUCell, rng, InputSize=inputs, MemorySize=memory, **gates)


def conv1d(rng, length=5, kernel=3, padding=1, mode=0, channels=2):
    sizes = {"InputLength": length, "InChannels": channels, "OutChannels": 3, "KernelSize": kernel}
    child = linear(rng, 4, channels * length)
    return filled(LayerKind.Conv1d, rng, **sizes, Padding=padding, PaddingMode=mode, SubLayer=child)


def conv2d(rng, kernel=2, stride=1, padding=0):
    sizes = {"InputHeight": 4, "InputWidth": 5, "InChannels": 2, "OutChannels": 3, "KernelSize": kernel}
    child = linear(rng, 4, 40)
    return filled(
        LayerKind.Conv2d, rng, **sizes, Stride=stride, Padding=padding, PaddingMode=0, SubLayer=child
    )


def unconfirmed_layers():
    rng = np.random.default_rng(0)
    return [gru(rng), conv1d(rng, mode=1), conv2d(rng, 3, 2, 1), Layer(LayerKind.Softmax, {"Size": 4})]
