"""The constructs that a layer is made of. Each keeps its shape and bounds as attributes.

Alignment counts from the start of the model, so the stream must start there.
"""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import construct
import numpy as np
from numpy.typing import NDArray

from lakit.codec.errors import UnreadableModel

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

    def __repr__(self) -> str:
        return f"Formula({self.text!r})"


if TYPE_CHECKING:
    Construct = construct.Construct[Any, Any]
else:
    Construct = construct.Construct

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
    dtype: np.dtype[Any]
    alignment: int
    shape: tuple[Formula, ...]

    def __init__(self, name: str, dtype: str, alignment: int, shape: tuple[str, ...] = ()) -> None:
        super().__init__()
        self.name = name
        self.dtype = np.dtype(dtype)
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

    def label(self, index: int) -> str:
        return f"{self.name}[{index}]" if self.count else self.name
