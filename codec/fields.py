"""The constructs that message layouts are made of.

A field keeps its type, shape and bound as attributes that name config keys or earlier fields. Given a
`Scope` it turns them into `Slot`s, the runs of bytes that it occupies. Everything else walks slots: the
incremental decoder, the encoder, the shared-memory regions, and construct's own `parse` and `build`
(pass `config=` to those). No array is converted element by element.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

import construct
import numpy as np
from numpy.typing import NDArray

from lakit.codec.errors import DEFAULT_LIMITS, LimitError, Limits, ProtocolError
from lakit.codec.keys import value_of
from lakit.codec.words import Control

if TYPE_CHECKING:
    _Construct = construct.Construct[Any, Any]
else:
    _Construct = construct.Construct

DTYPES: Mapping[str, np.dtype[Any]] = {
    name: np.dtype(f"<{name[0]}{int(name[1:]) // 8}")
    for name in ("u8", "u16", "u32", "u64", "i8", "i16", "i32", "i64", "f32", "f64")
}


@dataclass(frozen=True)
class Slot:
    """One array's worth of bytes. A single number has the shape ()."""

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int, ...]

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def view(self, data: bytes | memoryview, offset: int = 0) -> NDArray[Any]:
        return np.frombuffer(data, self.dtype, math.prod(self.shape), offset).reshape(self.shape)


class Entry(Protocol):
    @property
    def id(self) -> int: ...


class Declarations(Protocol):
    """The part of a `Config`, or of `Teams`, that gives messages their sizes."""

    @property
    def networks(self) -> Sequence[Entry]: ...

    @property
    def replay_buffers(self) -> Sequence[Entry]: ...


@dataclass(frozen=True)
class Scope:
    """What a field's attributes can name: the fields before it, and keys of the config."""

    config: Declarations | None
    values: Mapping[str, Any]
    limits: Limits = DEFAULT_LIMITS

    def __getitem__(self, name: str) -> Any:
        if name in self.values:
            return self.values[name]
        if self.config is None:
            raise ProtocolError("this message came before the config, which alone gives its size")
        if name in ("Networks", "ReplayBuffers"):
            return self.config.networks if name == "Networks" else self.config.replay_buffers
        if "network_id" in self.values:
            return value_of(self.entry("Networks", self.values["network_id"]), name)
        if not self.config.replay_buffers:
            raise ProtocolError("experience came, but the config declares no replay buffer")
        buffer_id = self.values.get("buffer_id", self.config.replay_buffers[0].id)
        return value_of(self.entry("ReplayBuffers", buffer_id), name)

    def entry(self, among: str, wanted: int) -> Entry:
        """The entry with this id in the config's list `among`."""
        entries: Sequence[Entry] = self[among]
        for entry in entries:
            if entry.id == wanted:
                return entry
        first = f", from id {entries[0].id}" if entries and entries[0].id else ""
        raise ProtocolError(
            f"there is no id {wanted}: the config's {among} has {len(entries)} entries{first}"
        )


class Field(_Construct):
    """A run of numbers of one type."""

    def __init__(self, type: str) -> None:
        super().__init__()
        if type not in DTYPES:
            raise ValueError(f"a field's type is one of {', '.join(DTYPES)}, not {type!r}")
        self.type = type

    def slots(self, name: str, scope: Scope) -> list[Slot]:
        raise NotImplementedError

    def join(self, arrays: Sequence[NDArray[Any]], scope: Scope) -> Any:
        """The field's value, given what its slots hold."""
        raise NotImplementedError

    def _parts(self, value: Any) -> Sequence[Any]:
        return [value]

    def split(self, name: str, value: Any, scope: Scope) -> list[tuple[Slot, NDArray[Any]]]:
        """What each slot holds, given the field's value. None stands for zeros."""
        slots = self.slots(name, scope)
        if value is None:
            return [(slot, np.zeros(slot.shape, slot.dtype)) for slot in slots]
        arrays = [np.asarray(part, DTYPES[self.type], order="C") for part in self._parts(value)]
        shapes = [array.shape for array in arrays]
        if shapes != [slot.shape for slot in slots]:
            raise ValueError(f"{name} has shapes {shapes}; the config asks for {[s.shape for s in slots]}")
        return list(zip(slots, arrays, strict=True))

    def _parse(self, stream: Any, context: Any, path: str) -> Any:
        scope = _scope_of(context)
        slots = self.slots(path, scope)
        return self.join([s.view(construct.stream_read(stream, s.nbytes, path)) for s in slots], scope)

    def _build(self, obj: Any, stream: Any, context: Any, path: str) -> Any:
        for slot, array in self.split(path, obj, _scope_of(context)):
            construct.stream_write(stream, array.tobytes(), slot.nbytes, path)
        return obj


class Scalar(Field):
    """One number. Over shared memory it travels in `control`, or not at all."""

    def __init__(self, type: str = "i32", *, control: Control | None = None) -> None:
        super().__init__(type)
        self.control = control

    def slots(self, name: str, scope: Scope) -> list[Slot]:
        return [Slot(name, DTYPES[self.type], ())]

    def join(self, arrays: Sequence[NDArray[Any]], scope: Scope) -> Any:
        value = arrays[0].item()
        self.check(value, scope)
        return value

    def check(self, value: int, scope: Scope) -> None:
        """Refuse a value that the fields after it cannot be sized by."""


class Id(Scalar):
    """Picks the entry of the config's list `among` that sizes the fields after it."""

    def __init__(self, among: str, type: str = "i32", *, control: Control | None = None) -> None:
        super().__init__(type, control=control)
        self.among = among

    def check(self, value: int, scope: Scope) -> None:
        scope.entry(self.among, value)


class Count(Scalar):
    """A length, bounded by the config key `most` or by the attribute `limit` of `Limits`."""

    def __init__(
        self, most: str | None = None, type: str = "i32", *, limit: str = "", control: Control | None = None
    ) -> None:
        super().__init__(type, control=control)
        if not (most or limit):
            raise ValueError("a count needs a bound")
        self.most = most
        self.limit = limit

    def bound(self, scope: Scope) -> int:
        return int(scope[self.most] if self.most else getattr(scope.limits, self.limit))

    def check(self, value: int, scope: Scope) -> None:
        if value < 0:
            raise ProtocolError(f"the count {value} is negative")
        if value > (bound := self.bound(scope)):
            if self.most:
                raise ProtocolError(f"the count {value} is above the config's {self.most} of {bound}")
            raise LimitError(f"{value} bytes is above the limit of {bound}")


class Tensor(Field):
    """An array of `length` numbers, present if the config key `when` is true.

    Over shared memory it has a region of its own, whose name stands under the key `region`.
    """

    def __init__(self, type: str, length: str | int, *, when: str = "", region: str = "") -> None:
        super().__init__(type)
        self.length = length
        self.when = when
        self.region = region

    def rows(self, scope: Scope) -> int | None:
        if self.when and not scope[self.when]:
            return None
        return self.length if isinstance(self.length, int) else int(scope[self.length])

    def slots(self, name: str, scope: Scope) -> list[Slot]:
        rows = self.rows(scope)
        return [] if rows is None else [Slot(name, DTYPES[self.type], (rows,))]

    def join(self, arrays: Sequence[NDArray[Any]], scope: Scope) -> Any:
        return arrays[0] if arrays else None


class Matrix(Tensor):
    """`length` rows of `width` numbers, where both are earlier fields."""

    def __init__(self, type: str, length: str, width: str) -> None:
        super().__init__(type, length)
        self.width = width

    def slots(self, name: str, scope: Scope) -> list[Slot]:
        return [Slot(name, DTYPES[self.type], (self.rows(scope) or 0, scope[self.width]))]


class Same(Scalar):
    """A number that has to be this constant, or the same as this earlier field."""

    def __init__(self, value: int | str) -> None:
        super().__init__("i32")
        self.value = value

    def check(self, value: int, scope: Scope) -> None:
        if value != (wanted := self.value if isinstance(self.value, int) else scope[self.value]):
            raise ProtocolError(f"found {value} where {wanted} belongs")


class Blob(Tensor):
    """Bytes that have a format of their own: the config's JSON, or a snapshot."""

    def __init__(self, length: str) -> None:
        super().__init__("u8", length)

    def join(self, arrays: Sequence[NDArray[Any]], scope: Scope) -> Any:
        return arrays[0].tobytes()

    def _parts(self, value: Any) -> Sequence[Any]:
        return [np.frombuffer(value, np.uint8)]


class Streams(Tensor):
    """For each stream in the replay buffer's list `of`, `length` rows of its VectorDimensionNum."""

    def __init__(self, type: str, length: str, of: str, *, when: str = "", region: str = "") -> None:
        super().__init__(type, length, when=when, region=region)
        self.of = of

    def slots(self, name: str, scope: Scope) -> list[Slot]:
        rows = self.rows(scope)
        if rows is None:
            return []
        return [
            Slot(f"{name}[{i}]", DTYPES[self.type], (rows, s.width)) for i, s in enumerate(scope[self.of])
        ]

    def join(self, arrays: Sequence[NDArray[Any]], scope: Scope) -> Any:
        return tuple(arrays)

    def _parts(self, value: Any) -> Sequence[Any]:
        return list(value)


def _scope_of(context: Any) -> Scope:
    return Scope(context._params.get("config"), context, context._params.get("limits", DEFAULT_LIMITS))
