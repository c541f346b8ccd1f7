"""Every kind of layer: its fields in stored order, its row widths and its rules.

Each field is a construct. Alignment counts from the start of the model, so a stream must start there.

A new kind needs a number and an entry here, and one function each in
`lakit.engine.networks.forward` and `lakit.reference_trainer.networks.forward`.
"""

import math
from collections.abc import Mapping
from enum import IntEnum
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from lakit.codec.errors import UnreadableModel
from lakit.codec.wire import Construct

_FUNCTIONS = {"__builtins__": {}, "sum": sum, "max": max}


class Formula:
    """A Python expression over a layer's fields, such as `max(SubLayerInputSizes) + N`.

    As text, one statement of it serves the reader, the spec and the exports. The text only ever comes from a
    table of layer kinds. A peer supplies the numbers alone.
    """

    def __init__(self, text: str) -> None:
        self.text = text
        self._code = compile(text, "<formula>", "eval")
        self.names: tuple[str, ...] = tuple(name for name in self._code.co_names if name[0].isupper())
        """The fields that it reads."""

    def __call__(self, fields: Mapping[str, Any]) -> int:
        return int(eval(self._code, _FUNCTIONS, fields))

    def __str__(self) -> str:
        return self.text


LARGEST_SIZE = 2**31 - 1
"""The engine holds sizes in signed 32-bit integers."""
SCALAR_ALIGNMENT = 4
ARRAY_ALIGNMENT = 64


class ViewStream:
    """A stream whose reads are read-only views. `base` is where it starts in the file."""

    def __init__(self, data: memoryview, base: int = 0) -> None:
        self._data = data.toreadonly()
        self._position = 0
        self.base = base

    @property
    def remaining(self) -> int:
        return len(self._data) - self._position

    def tell(self) -> int:
        return self._position

    def read(self, count: int) -> memoryview:
        view = self._data[self._position : self._position + count]
        self._position += len(view)
        return view


class Field(Construct):
    """Numbers of one type, stored after padding up to `alignment`."""

    name: str

    def __init__(self, name: str, dtype: str, alignment: int, shape: tuple[str, ...] = ()) -> None:
        super().__init__()
        self.name = name
        self.dtype: np.dtype[Any] = np.dtype(dtype)
        self.alignment = alignment
        self.shape = tuple(Formula(side) for side in shape)

    def shape_in(self, fields: Mapping[str, Any]) -> tuple[int, ...]:
        return tuple(side(fields) for side in self.shape)

    def _take(self, stream: Any, count: int) -> Any:
        padding = -stream.tell() % self.alignment
        wanted = padding + count * self.dtype.itemsize
        data = stream.read(wanted)
        if len(data) < wanted:
            raise UnreadableModel(
                f"the model is cut short: {self.name} needs {wanted} bytes and {len(data)} are left"
            )
        return data[padding:]

    def _parse(self, stream: Any, context: Any, path: str) -> Any:
        shape = self.shape_in(context)
        data = self._take(stream, math.prod(shape))
        # An empty array costs no bytes, so its other sides can be more than numpy can describe.
        if math.prod(side or 1 for side in shape) > LARGEST_SIZE**2 // 4:
            raise UnreadableModel(f"{self.name} has the impossible shape {list(shape)}")
        return np.frombuffer(data, self.dtype).reshape(shape)

    def _build(self, obj: Any, stream: Any, context: Any, path: str) -> Any:
        stream.write(bytes(-stream.tell() % self.alignment))
        stream.write(np.ascontiguousarray(obj, self.dtype).reshape(-1).data)
        return obj

    def accept(self, value: Any, fields: Mapping[str, Any]) -> Any:
        """The value in this field's own type. Raises ValueError if it does not fit the fields before it."""
        array: NDArray[Any] = np.asarray(value, self.dtype)
        if array.shape != (shape := self.shape_in(fields)):
            raise ValueError(f"{self.name} has the shape {list(array.shape)}, not {list(shape)}")
        return array


class Size(Field):
    """One `u32` between `least` and `most`."""

    def __init__(self, name: str, least: int = 0, most: int = LARGEST_SIZE) -> None:
        super().__init__(name, "<u4", SCALAR_ALIGNMENT)
        self.least = least
        self.most = most

    def _parse(self, stream: Any, context: Any, path: str) -> int:
        return self.accept(int.from_bytes(self._take(stream, 1), "little"), context)

    def accept(self, value: Any, fields: Mapping[str, Any]) -> int:
        if not self.least <= value <= self.most:
            bound = f"at least {self.least}" if value < self.least else f"at most {self.most}"
            raise ValueError(f"{self.name} is {value} and has to be {bound}")
        return int(value)


class SizeTable(Field):
    """An array of `u32`, one for each child. Its value is a tuple, so that sums cannot wrap around."""

    def __init__(self, name: str, count: str) -> None:
        super().__init__(name, "<u4", ARRAY_ALIGNMENT, (count,))

    def accept(self, value: Any, fields: Mapping[str, Any]) -> tuple[int, ...]:
        return tuple(super().accept(value, fields).tolist())


class Tensor(Field):
    """An array of weights. With no sides it is a single number, which is aligned like a size."""

    def __init__(self, name: str, *shape: str, dtype: str = "<f4", trainable: bool = True) -> None:
        super().__init__(name, dtype, ARRAY_ALIGNMENT if shape else SCALAR_ALIGNMENT, shape)
        self.trainable = trainable


class Child:
    """Where one whole layer is stored, or `count` of them in a row.

    `takes` and `gives` are the row widths that the parent needs, with `i` for the child's position, or
    None where any will do. In a `chained` list each child takes what the one before it gives.
    """

    def __init__(
        self,
        name: str,
        takes: str | None = None,
        gives: str | None = None,
        *,
        count: str | None = None,
        chained: bool = False,
    ) -> None:
        self.name = name
        self.takes = Formula(takes) if takes else None
        self.gives = Formula(gives) if gives else None
        self.count = Formula(count) if count else None
        self.chained = chained

    def layers_in(self, fields: Mapping[str, Any]) -> tuple[Any, ...]:
        return tuple(fields[self.name]) if self.count else (fields[self.name],)

    def label(self, index: int) -> str:
        return f"{self.name}[{index}]" if self.count else self.name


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

    Each of `rules` has to be true.
    """

    def __init__(self, *fields: Field | Child, takes: str, gives: str, rules: tuple[str, ...] = ()) -> None:
        self.fields = fields
        self.takes = Formula(takes)
        self.gives = Formula(gives)
        self.rules = tuple(Formula(rule) for rule in rules)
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


def _same_width(*fields: Field | Child) -> LayerSchema:
    return LayerSchema(Size("Size"), *fields, takes="Size", gives="Size")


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
    ),
    LayerKind.Softmax: _same_width(),
}
