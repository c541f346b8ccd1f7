"""What observation and action nodes have in common.

A node's dataclass fields are its JSON keys, in the engine's order: `max_num` is `MaxNum`. The reader and
the writer both walk them, so a new type is one class and one entry in its module's `TYPES`.
"""

import dataclasses
import json
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, ClassVar

from lakit.codec.errors import LimitError, Limits, ProtocolError
from lakit.codec.text import printable, quoted

_LARGEST_SIZE = 2**31 - 1
_LONGEST_NAME_SHOWN = 60

OFF_WIRE = {"wire": False}
"""Marks a field that is not in the JSON. Most only tell a stand-in for the engine what to build."""

ACTIVATIONS = ("ELU", "ReLU", "TanH", "GELU")
USUAL_KEYS = {"Normalization": "Manual", "EncodingDepth": 1, "ActivationFunction": "ELU"}
"""The keys that 5.8 adds, with the values that say what their absence does."""


class Normalization(StrEnum):
    """Who scales a Continuous node. In every mode but Manual its values travel in the game's own units."""

    Manual = "Manual"
    AutoShared = "AutoShared"
    """One mean and one deviation for all its columns."""
    AutoPerDimension = "AutoPerDimension"
    AutoDimensionAverage = "AutoDimensionAverage"
    """A mean for each column, and the average of their deviations."""


def json_key(name: str) -> str:
    return name.title().replace("_", "")


@dataclass(frozen=True, eq=False)
class Node:
    """Nodes are equal when their JSON is. The sizes are worked out when a node is made."""

    SIZES: ClassVar[tuple[str, ...]]

    vector_size: int = field(init=False, repr=False, metadata=OFF_WIRE)
    encoded_size: int = field(init=False, repr=False, metadata=OFF_WIRE)
    extra: Mapping[str, Any] = field(default_factory=dict, kw_only=True, repr=False, metadata=OFF_WIRE)
    """Keys that only some releases write, such as 5.8's `Normalization`, and unknown ones. All are kept."""

    @property
    def type_name(self) -> str:
        return type(self).__name__

    @property
    def normalization(self) -> Normalization:
        """Manual for every node that does not name another mode."""
        given = self.extra.get("Normalization")
        return next((mode for mode in Normalization if mode == given), Normalization.Manual)

    def later_keys(self) -> dict[str, Any]:
        """The keys that 5.8 adds to this type of node, with their values as lakit understands them."""
        return {"Normalization": self.normalization.value} if self.type_name == "Continuous" else {}

    @classmethod
    def wire_fields(cls) -> list[str]:
        """The attributes that follow `Type` in the JSON."""
        return [entry.name for entry in dataclasses.fields(cls) if entry.metadata.get("wire", True)]

    def _set(self, **values: Any) -> None:
        for name, value in values.items():
            object.__setattr__(self, name, value)

    def __eq__(self, other: object) -> bool:
        return _canonical(self) == _canonical(other) if isinstance(other, Node) else NotImplemented

    def __hash__(self) -> int:
        return hash((self.type_name, self.vector_size, self.encoded_size))


def children_of(node: Node) -> Iterator[tuple[str | None, Node]]:
    """The named children in vector order, or the single child with no name."""
    yield from getattr(node, "elements", {}).items()
    if (element := getattr(node, "element", None)) is not None:
        yield None, element


def child_path(path: str, name: str | None) -> str:
    return path if name is None else f"{path}.{name}" if path else name


def walk_nodes(schema: Node, path: str = "") -> Iterator[tuple[str, Node]]:
    """Every node, parents first, with a path such as `Enemies[].Position`. The root's is empty."""
    yield path, schema
    for name, child in children_of(schema):
        yield from walk_nodes(child, element_path(schema, path, name))


def element_path(parent: Node, path: str, name: str | None) -> str:
    return f"{path}[]" if parent.type_name in ("Array", "Set") else child_path(path, name)


def schema_to_json(
    schema: Node, *, modifier_sizes: bool = True, later: Collection[str] | None = None
) -> dict[str, Any]:
    """The schema as the engine writes it. 5.5 has no `ModifierSize`.

    `later` says which of the `later_keys` the release has. Without it, a node has those that it was given.
    """
    sizes = [name for name in schema.SIZES if modifier_sizes or name != "modifier_size"]
    node = {json_key(name): getattr(schema, name) for name in sizes} | {"Type": schema.type_name}
    for name in schema.wire_fields():
        value = getattr(schema, name)
        if name == "element":
            value = schema_to_json(value, modifier_sizes=modifier_sizes, later=later)
        elif name == "elements":
            value = {
                key: schema_to_json(child, modifier_sizes=modifier_sizes, later=later) | {"Index": index}
                for index, (key, child) in enumerate(value.items())
            }
        elif name == "element_names":
            value = list(value)
        node[json_key(name)] = value
    if later is None:
        return node | dict(schema.extra)
    usual = schema.later_keys()
    return node | {k: v for k, v in {**usual, **schema.extra}.items() if k in later or k not in usual}


def _canonical(node: Node) -> str:
    """A node's JSON without 5.8's new keys at their defaults, so that an upgrade changes no schema."""

    def plain(members: dict[str, Any]) -> dict[str, Any]:
        return {
            key: value for key, value in members.items() if key not in USUAL_KEYS or value != USUAL_KEYS[key]
        }

    return json.dumps(json.loads(json.dumps(schema_to_json(node)), object_hook=plain), sort_keys=True)


class SchemaReader:
    def __init__(
        self, types: Mapping[str, type[Node]], limits: Limits, root: str, unknown: type[Node] | None = None
    ) -> None:
        self._unknown = unknown
        self._types = types
        self._nesting = limits.nesting
        self._root = root

    def read(self, node: object) -> Node:
        try:
            return self._node(node, self._root, 0)
        except RecursionError:
            raise LimitError(
                "the schema is nested more deeply than Python can follow", path=self._root
            ) from None

    def _node(self, node: object, path: str, depth: int) -> Node:
        if depth > self._nesting:
            raise LimitError(
                f"the schema is nested more than {self._nesting} deep, which is the limit", path=self._root
            )
        node = _object(node, path)
        kind = self._kind(node, path)
        names = kind.wire_fields()
        known = {"Type", "Index", *map(json_key, (*kind.SIZES, *names))}
        values: dict[str, Any] = {"extra": {key: value for key, value in node.items() if key not in known}}
        for name in names:
            values[name] = self._value(node, json_key(name), path, depth)
        if hasattr(kind, "declared_sizes"):
            values["declared_sizes"] = (_size(node, "VectorSize", path), _size(node, "EncodedSize", path))
        if kind is self._unknown:
            values["name"] = node["Type"]
        schema = kind(**values)
        _check_sizes(schema, node, path)
        return schema

    def _kind(self, node: Mapping[str, Any], path: str) -> type[Node]:
        name = _member(node, "Type", path)
        if not isinstance(name, str):
            raise ProtocolError(f"Type is {quoted(name)}, not a string", path=path)
        kind = self._types.get(name)
        if kind is None and self._unknown is None:
            raise ProtocolError(f"{quoted(name)} is not a type of action", path=f"{path}.Type")
        # No file with these types has been seen, so one with other keys is no fault of the game's.
        if kind is None or (
            hasattr(kind, "declared_sizes") and any(json_key(key) not in node for key in kind.wire_fields())
        ):
            assert self._unknown
            return self._unknown
        return kind

    def _value(self, node: Mapping[str, Any], key: str, path: str, depth: int) -> Any:
        value = _member(node, key, path)
        if key == "Element":
            return self._node(value, f"{path}.Element", depth + 1)
        if key == "Elements":
            ordered = {}
            for name, child, place in _in_index_order(value, f"{path}.Elements"):
                ordered[name] = self._node(child, place, depth + 1)
            return ordered
        if key == "ElementNames":
            if not isinstance(value, list | tuple) or not all(isinstance(name, str) for name in value):
                raise ProtocolError(f"{key} is {quoted(value)}, not a list of strings", path=path)
            return tuple(value)
        if key == "PaddingMode" and isinstance(value, str):
            return value
        return _size(node, key, path)


def _in_index_order(value: object, path: str) -> list[tuple[str, object, str]]:
    elements = _object(value, path)
    found: dict[int, tuple[str, object, str]] = {}
    for name, child in elements.items():
        place = f"{path}.{printable(name[:_LONGEST_NAME_SHOWN])}"
        index = _size(_object(child, place), "Index", place)
        if index >= len(elements):
            raise ProtocolError(f"Index is {index}, but there are only {len(elements)} elements", path=place)
        if index in found:
            raise ProtocolError(
                f"Index is {index}, the same as that of {quoted(found[index][0])}", path=place
            )
        found[index] = (name, child, place)
    return [found[index] for index in range(len(found))]


def _check_sizes(schema: Node, node: Mapping[str, Any], path: str) -> None:
    for name in schema.SIZES:
        key, derived = json_key(name), getattr(schema, name)
        if key == "ModifierSize" and key not in node:  # 5.5 has no modifiers
            if derived > _LARGEST_SIZE:
                raise ProtocolError(
                    f"this {schema.type_name} has more parts than the engine can hold", path=path
                )
        elif (declared := _size(node, key, path)) != derived:
            raise ProtocolError(
                f"{key} is {declared}, but the contents of this {schema.type_name} make it {derived}",
                path=path,
            )


def _object(value: object, path: str) -> Mapping[str, Any]:
    if not isinstance(value, Mapping):
        raise ProtocolError(f"expected a JSON object, not {quoted(value)}", path=path)
    return value


def _member(node: Mapping[str, Any], key: str, path: str) -> Any:
    if key not in node:
        raise ProtocolError(f"the key {key} is missing", path=path)
    return node[key]


def _size(node: Mapping[str, Any], key: str, path: str) -> int:
    value = _member(node, key, path)
    is_number = isinstance(value, int | float) and not isinstance(value, bool)
    if not is_number or not 0 <= value <= _LARGEST_SIZE or value != int(value):
        raise ProtocolError(
            f"{key} is {quoted(value)}, not a whole number from 0 to {_LARGEST_SIZE}", path=path
        )
    return int(value)
