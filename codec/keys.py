"""JSON objects of the config as dataclasses whose fields each name their key."""

import dataclasses
import functools
import math
import typing
from collections.abc import Collection, Mapping
from dataclasses import MISSING, dataclass
from types import NoneType, UnionType
from typing import Any, TypeVar

import numpy as np

from lakit.codec.errors import ProtocolError
from lakit.codec.text import quoted

T = TypeVar("T")

_I32 = np.iinfo(np.int32)
_F32_MAX = float(np.finfo(np.float32).max)
_WORDS = {
    bool: "true or false",
    int: "a whole number",
    float: "a number",
    str: "a string",
    dict: "an object",
    list: "a list",
}


@dataclass(frozen=True)
class Key:
    """One key of a JSON object."""

    name: str
    attribute: str
    type: type
    """bool, int, float or str; or the dataclass of each entry, for a list."""
    default: Any
    """`dataclasses.MISSING` if the key is required."""
    least: float | None = None
    most: float | None = None
    choices: tuple[str, ...] = ()

    @property
    def is_list(self) -> bool:
        return dataclasses.is_dataclass(self.type)

    def read(self, value: object, path: str) -> Any:
        if self.is_list:
            entries = expect(value, list, path)
            return tuple(read_object(self.type, entry, f"{path}[{i}]") for i, entry in enumerate(entries))
        result: Any = expect(value, self.type, path)
        if self.least is not None and result < self.least:
            raise ProtocolError(f"{self.name} is {result}, but must be at least {self.least}", path=path)
        if self.most is not None and result > self.most:
            raise ProtocolError(f"{self.name} is {result}, but must be at most {self.most}", path=path)
        if self.choices:
            if result.upper() not in self.choices:
                raise ProtocolError(f"{quoted(result)} is not {' or '.join(self.choices)}", path=path)
            return result.upper()
        return result


def key(name: str, default: Any = MISSING, *, kw_only: Any = MISSING, **rules: Any) -> Any:
    """Declare a dataclass field that is stored under `name`. `rules` are the bounds of `Key`."""
    return dataclasses.field(default=default, kw_only=kw_only, metadata={"name": name, **rules})


@functools.cache
def keys_of(cls: type) -> Mapping[str, Key]:
    hints = typing.get_type_hints(cls)
    found = {}
    for f in dataclasses.fields(cls):
        if f.metadata:
            hint = hints[f.name]
            if isinstance(hint, UnionType) or typing.get_origin(hint) is tuple:
                hint = next(arg for arg in typing.get_args(hint) if arg is not NoneType)
            found[f.metadata["name"]] = Key(attribute=f.name, type=hint, default=f.default, **f.metadata)
    return found


def value_of(record: Any, name: str) -> Any:
    return getattr(record, keys_of(record.__class__)[name].attribute)


def expect(value: Any, kind: type[T], path: str) -> T:
    """`value` as a `kind`. The engine prints every number as a double, so 1.0 and 1 are the same."""
    is_number = type(value) in (int, float)
    if kind is int and is_number and _I32.min <= value <= _I32.max and value == math.floor(value):
        value = int(value)
    elif kind is float and is_number and abs(value) <= _F32_MAX:
        value = float(value)
    elif is_number or not isinstance(value, kind) or (kind is int and isinstance(value, bool)):
        size = " that fits in 32 bits" if is_number and kind in (int, float) else ""
        raise ProtocolError(f"expected {_WORDS[kind]}{size}, found {quoted(value)}", path=path)
    return typing.cast(T, value)


def member(node: Mapping[str, Any], name: str, kind: type[T], path: str = "") -> T:
    """A required key of an object."""
    if name not in node:
        raise ProtocolError(f"the key {name} is missing", path=path or None)
    return expect(node[name], kind, f"{path}.{name}" if path else name)


def read_object(cls: type[T], node: object, path: str) -> T:
    """Unknown keys are ignored, since each release adds some."""
    members = expect(node, dict, path)
    values = {}
    for k in keys_of(typing.cast(type, cls)).values():
        if k.name in members:
            values[k.attribute] = k.read(members[k.name], f"{path}.{k.name}" if path else k.name)
        elif k.default is MISSING:
            raise ProtocolError(f"the key {k.name} is missing", path=path)
    return cls(**values)


def write_object(record: Any, absent: Collection[str] = ()) -> dict[str, Any]:
    """Floats are narrowed to 32 bits, which is how the engine holds them."""
    node: dict[str, Any] = {}
    for k in keys_of(record.__class__).values():
        value = getattr(record, k.attribute)
        if k.name in absent or value is None:
            continue
        if k.is_list:
            value = [write_object(entry, absent) for entry in value]
        node[k.name] = float(np.float32(value)) if k.type is float else value
    return node
