"""Every kind of layer: its fields in stored order, its row widths and its rules.

A new kind needs a number and an entry here, and one function each in
`lakit.engine.networks.forward` and `lakit.reference_trainer.networks.forward`.
"""

from collections.abc import Mapping
from enum import IntEnum
from typing import Any, cast

from lakit.codec.snapshot.fields import Child, Field, Formula, Size, SizeTable, Tensor


class LayerKind(IntEnum):
    """The names are the engine's, spelling included."""

    Sequence = 1
    Normalize = 2
    Denormalize = 3
    Linear = 4
    CompressedLinear = 5
    MultiLinear = 6
    ReLU = 7
    ELU = 8
    TanH = 9
    PReLU = 10
    MemoryCell = 11
    Copy = 12
    Concat = 13
    Array = 14
    AggregateSet = 15
    AggregateOrExclusive = 16
    AggregateOrInclusive = 17
    Clamp = 18
    SparseMixtureOfExperts = 19
    GELU = 20
    LayerNorm = 21
    LipschiztLinear = 22
    Tile = 23
    Spread = 24
    Slice = 25
    Residual = 26
    FiLM = 27
    GRUCell = 28
    Conv1d = 29
    Conv2d = 30
    Softmax = 31


class LayerSchema:
    """What follows a kind's number. `takes` and `gives` are the widths of a row going in and coming out.

    Each of `rules` has to be true. A kind is `confirmed` if its results were compared with the engine's.
    """

    def __init__(
        self,
        *fields: Field | Child,
        takes: str,
        gives: str,
        rules: tuple[str, ...] = (),
        confirmed: bool = True,
    ) -> None:
        self.fields = fields
        self.takes = Formula(takes)
        self.gives = Formula(gives)
        self.rules = tuple(Formula(rule) for rule in rules)
        self.confirmed = confirmed
        self.tensors = tuple(field for field in fields if isinstance(field, Tensor))
        self.children = tuple(field for field in fields if isinstance(field, Child))
        sides = [side for field in fields if isinstance(field, Field) for side in field.shape]
        known = [field.name for field in fields]
        for formula in (self.takes, self.gives, *self.rules, *sides):
            if unknown := set(formula.names) - set(known):
                raise ValueError(f"{formula} names {unknown.pop()!r}; it can name {', '.join(known)}")


def fork_layer_kind(name: str, number: int, schema: LayerSchema) -> LayerKind:
    """A kind that only a fork has. It is no member of the enum, so it carries its own schema."""
    kind: Any = int.__new__(LayerKind, number)
    kind._name_, kind._value_, kind.fork_schema = name, number, schema
    return cast(LayerKind, kind)


def schema_of(kind: LayerKind) -> LayerSchema:
    return vars(kind).get("fork_schema") or LAYER_SCHEMAS[kind]


def _same_width(*fields: Field | Child, confirmed: bool = True) -> LayerSchema:
    return LayerSchema(Size("Size"), *fields, takes="Size", gives="Size", confirmed=confirmed)


_LINEAR = LayerSchema(
    Size("InputSize"),
    Size("OutputSize"),
    Tensor("Biases", "OutputSize"),
    Tensor("Weights", "InputSize", "OutputSize"),
    takes="InputSize",
    gives="OutputSize",
)
_KEY_SIZE = "AttentionHeadNum * AttentionEncodingSize"
_VALUE_SIZE = "AttentionHeadNum * OutputEncodingSize"

LAYER_SCHEMAS: Mapping[LayerKind, LayerSchema] = {
    LayerKind.Sequence: LayerSchema(
        Size("N", least=1),
        Child("Layers", count="N", chained=True),
        takes="Layers[0].input_size",
        gives="Layers[-1].output_size",
    ),
    LayerKind.Normalize: _same_width(Tensor("Mean", "Size"), Tensor("Std", "Size")),
    LayerKind.Denormalize: _same_width(Tensor("Mean", "Size"), Tensor("Std", "Size")),
    LayerKind.Linear: _LINEAR,
    LayerKind.CompressedLinear: LayerSchema(
        Size("InputSize"),
        Size("OutputSize"),
        Tensor("WeightOffsets", "InputSize", trainable=False),
        Tensor("WeightScales", "InputSize", trainable=False),
        Tensor("Biases", "OutputSize"),
        Tensor("Weights", "InputSize", "OutputSize", dtype="<u2"),
        takes="InputSize",
        gives="OutputSize",
    ),
    LayerKind.MultiLinear: LayerSchema(
        Size("BlockNum"),
        Size("InputSize"),
        Size("OutputSize"),
        Tensor("Biases", "BlockNum", "OutputSize"),
        Tensor("Weights", "BlockNum", "InputSize", "OutputSize"),
        takes="BlockNum * InputSize",
        gives="BlockNum * OutputSize",
    ),
    LayerKind.ReLU: _same_width(),
    LayerKind.ELU: _same_width(),
    LayerKind.TanH: _same_width(),
    LayerKind.PReLU: _same_width(Tensor("Alpha", "Size")),
    LayerKind.MemoryCell: LayerSchema(
        Size("InputSize"),
        Size("OutputSize"),
        Size("MemorySize"),
        Child("RememberLayer", "InputSize + MemorySize", "MemorySize"),
        Child("PassthroughLayer", "InputSize + MemorySize", "OutputSize"),
        Child("MemoryUpdateLayer", "InputSize + MemorySize", "MemorySize"),
        Child("OutputInputUpdateLayer", "InputSize + MemorySize", "OutputSize"),
        Child("OutputMemoryUpdateLayer", "MemorySize", "OutputSize"),
        takes="InputSize + MemorySize",
        gives="OutputSize + MemorySize",
    ),
    LayerKind.Copy: _same_width(),
    LayerKind.Concat: LayerSchema(
        Size("N"),
        SizeTable("InputSizes", "N"),
        SizeTable("OutputSizes", "N"),
        Child("Layers", "InputSizes[i]", "OutputSizes[i]", count="N"),
        takes="sum(InputSizes)",
        gives="sum(OutputSizes)",
    ),
    LayerKind.Array: LayerSchema(
        Size("ElementNum"),
        Size("ElementInputSize"),
        Size("ElementOutputSize"),
        Child("SubLayer", "ElementInputSize", "ElementOutputSize"),
        takes="ElementNum * ElementInputSize",
        gives="ElementNum * ElementOutputSize",
    ),
    LayerKind.AggregateSet: LayerSchema(
        Size("MaxElementNum", least=1),
        Size("ElementInputSize"),
        Size("ElementOutputSize"),
        Size("OutputEncodingSize"),
        Size("AttentionEncodingSize"),
        Size("AttentionHeadNum"),
        Child("SubLayer", "ElementInputSize", "ElementOutputSize"),
        Child("QueryLayer", "ElementOutputSize", _KEY_SIZE),
        Child("KeyLayer", "ElementOutputSize", _KEY_SIZE),
        Child("ValueLayer", "ElementOutputSize", _VALUE_SIZE),
        takes="MaxElementNum * (ElementInputSize + 1)",
        gives=f"{_VALUE_SIZE} + 1",
    ),
    LayerKind.AggregateOrExclusive: LayerSchema(
        Size("N", least=1),
        Size("OutputEncodingSize"),
        SizeTable("SubLayerInputSizes", "N"),
        SizeTable("SubLayerOutputSizes", "N"),
        Child("SubLayers", "SubLayerInputSizes[i]", "SubLayerOutputSizes[i]", count="N"),
        Child("Encoders", "SubLayerOutputSizes[i]", "OutputEncodingSize", count="N"),
        takes="max(SubLayerInputSizes) + N",
        gives="OutputEncodingSize + N",
    ),
    LayerKind.AggregateOrInclusive: LayerSchema(
        Size("N"),
        Size("OutputEncodingSize"),
        Size("AttentionEncodingSize"),
        Size("AttentionHeadNum"),
        SizeTable("SubLayerInputSizes", "N"),
        SizeTable("SubLayerOutputSizes", "N"),
        Child("SubLayers", "SubLayerInputSizes[i]", "SubLayerOutputSizes[i]", count="N"),
        Child("QueryLayers", "SubLayerOutputSizes[i]", _KEY_SIZE, count="N"),
        Child("KeyLayers", "SubLayerOutputSizes[i]", _KEY_SIZE, count="N"),
        Child("ValueLayers", "SubLayerOutputSizes[i]", _VALUE_SIZE, count="N"),
        takes="sum(SubLayerInputSizes) + N",
        gives=f"{_VALUE_SIZE} + N",
    ),
    LayerKind.Clamp: _same_width(
        Tensor("MinValues", "Size", trainable=False), Tensor("MaxValues", "Size", trainable=False)
    ),
    LayerKind.SparseMixtureOfExperts: LayerSchema(
        Size("InputSize"),
        Size("OutputSize"),
        Child("GatingLayer", "InputSize", "N"),
        Size("N", least=2),
        Child("SubLayers", "InputSize", "OutputSize", count="N"),
        takes="InputSize",
        gives="OutputSize",
    ),
    LayerKind.GELU: _same_width(),
    LayerKind.LayerNorm: _same_width(
        Tensor("Offset", "Size"), Tensor("Scale", "Size"), Tensor("Epsilon", trainable=False)
    ),
    LayerKind.LipschiztLinear: _LINEAR,
    LayerKind.Tile: LayerSchema(
        Size("InputSize"), Size("Repeats"), takes="InputSize", gives="InputSize * Repeats"
    ),
    LayerKind.Spread: LayerSchema(
        Size("N"),
        Size("InputSize"),
        SizeTable("OutputSizes", "N"),
        Child("Layers", "InputSize", "OutputSizes[i]", count="N"),
        takes="InputSize",
        gives="sum(OutputSizes)",
    ),
    LayerKind.Slice: LayerSchema(
        Size("InputSize"),
        Size("SliceOffset"),
        Size("SliceSize"),
        takes="InputSize",
        gives="SliceSize",
        rules=("SliceOffset + SliceSize <= InputSize",),
    ),
    LayerKind.Residual: _same_width(Child("SubLayer", "Size", "Size")),
    LayerKind.FiLM: LayerSchema(
        Size("PrefixInputSize"),
        Size("PrefixOutputSize"),
        Size("ConditionInputSize"),
        Size("ConditionOutputSize"),
        Size("PostfixInputSize"),
        Size("PostfixOutputSize"),
        Child("PrefixLayer", "PrefixInputSize", "PrefixOutputSize"),
        Child("ConditionLayer", "ConditionInputSize", "ConditionOutputSize"),
        Child("PostfixLayer", "PostfixInputSize", "PostfixOutputSize"),
        takes="PrefixInputSize + ConditionInputSize",
        gives="PostfixOutputSize",
        rules=("ConditionOutputSize == 2 * PrefixOutputSize", "PostfixInputSize == PrefixOutputSize"),
    ),
    LayerKind.GRUCell: LayerSchema(
        Size("InputSize"),
        Size("MemorySize"),
        Child("ResetLayer", "InputSize + MemorySize", "MemorySize"),
        Child("UpdateLayer", "InputSize + MemorySize", "MemorySize"),
        Child("ActivationLayer", "InputSize + MemorySize", "MemorySize"),
        takes="InputSize + MemorySize",
        gives="2 * MemorySize",
        confirmed=False,
    ),
    LayerKind.Conv1d: LayerSchema(
        Size("InputLength", least=1),
        Size("InChannels"),
        Size("OutChannels"),
        Size("KernelSize", least=1),
        Size("Padding"),
        Size("PaddingMode", most=1),
        Tensor("Weights", "OutChannels", "InChannels", "KernelSize"),
        Tensor("Biases", "OutChannels"),
        Child("SubLayer", gives="InChannels * InputLength"),
        takes="SubLayer.input_size",
        gives="OutChannels * (InputLength + 2 * Padding - KernelSize + 1)",
        rules=("KernelSize <= InputLength + 2 * Padding",),
        confirmed=False,
    ),
    LayerKind.Conv2d: LayerSchema(
        Size("InputHeight", least=1),
        Size("InputWidth", least=1),
        Size("InChannels"),
        Size("OutChannels"),
        Size("KernelSize", least=1),
        Size("Stride", least=1),
        Size("Padding"),
        Size("PaddingMode", most=0),
        Tensor("Weights", "OutChannels", "InChannels", "KernelSize", "KernelSize"),
        Tensor("Biases", "OutChannels"),
        Child("SubLayer", gives="InChannels * InputHeight * InputWidth"),
        takes="SubLayer.input_size",
        gives="OutChannels * ((InputHeight + 2 * Padding - KernelSize) // Stride + 1)"
        " * ((InputWidth + 2 * Padding - KernelSize) // Stride + 1)",
        rules=("KernelSize <= InputHeight + 2 * Padding", "KernelSize <= InputWidth + 2 * Padding"),
        confirmed=False,
    ),
    LayerKind.Softmax: _same_width(confirmed=False),
}
