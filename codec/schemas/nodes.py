"""What observation and action nodes have in common, and how their JSON is read and written.

A node's dataclass fields are its JSON keys, in the engine's order: `max_num` is `MaxNum`. The reader and
the writer both walk them, so a new type is one class and one entry in its module's `TYPES`.
"""

import dataclasses
import functools
import json
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, ClassVar

from lakit.codec.errors import LimitError, Limits, ProtocolError
from lakit.codec.keys import expect, key_path, member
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
        if not isinstance(other, Node):
            return NotImplemented
        return self is other or _canonical(self) == _canonical(other)

    def __hash__(self) -> int:
        return hash((self.type_name, self.vector_size, self.encoded_size))


def children_of(node: Node) -> Iterator[tuple[str | None, Node]]:
    """The named children in vector order, or the single child with no name."""
    yield from getattr(node, "elements", {}).items()
    if (element := getattr(node, "element", None)) is not None:
        yield None, element


def child_path(path: str, name: str | None) -> str:
    return path if name is None else key_path(path, name)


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
    write = functools.partial(schema_to_json, modifier_sizes=modifier_sizes, later=later)
    sizes = [name for name in schema.SIZES if modifier_sizes or name != "modifier_size"]
    node = {json_key(name): getattr(schema, name) for name in sizes} | {"Type": schema.type_name}
    for name in schema.wire_fields():
        value = getattr(schema, name)
        if name == "element":
            value = write(value)
        elif name == "elements":
            value = {key: write(child) | {"Index": index} for index, (key, child) in enumerate(value.items())}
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
        return {key: value for key, value in members.items() if (key, value) not in USUAL_KEYS.items()}

    return json.dumps(json.loads(json.dumps(schema_to_json(node)), object_hook=plain), sort_keys=True)


KindOf = Callable[[str, dict[str, Any], str], tuple[type[Node], dict[str, Any]]]
"""Given a node's `Type`, JSON and path: its class, and the values of any fields that are off the wire."""


def parse_schema(root: object, kind_of: KindOf, limits: Limits, root_path: str) -> Any:
    """The typed tree of a schema's JSON. Each node's declared sizes have to be those of its contents."""

    def read(value: object, path: str, depth: int) -> Node:
        if depth > limits.nesting:
            problem = f"the schema is nested more than {limits.nesting} deep, which is the limit"
            raise LimitError(problem, path=root_path)
        node = expect(value, dict, path)
        kind, values = kind_of(member(node, "Type", str, path), node, path)
        for name in kind.wire_fields():
            key = json_key(name)
            if key == "Element":
                values[name] = read(member(node, key, dict, path), f"{path}.{key}", depth + 1)
            elif key == "Elements":
                children = _in_index_order(member(node, key, dict, path), f"{path}.{key}")
                values[name] = {label: read(child, place, depth + 1) for label, child, place in children}
            elif key == "ElementNames":
                values[name] = tuple(expect(n, str, f"{path}.{key}") for n in member(node, key, list, path))
            elif key == "PaddingMode" and isinstance(node[key], str):
                values[name] = node[key]
            else:
                values[name] = read_size(node, key, path)
        known = {"Type", "Index", *map(json_key, (*kind.SIZES, *kind.wire_fields()))}
        schema = kind(**values, extra={key: value for key, value in node.items() if key not in known})
        _check_sizes(schema, node, path)
        return schema

    try:
        return read(root, root_path, 0)
    except RecursionError:
        raise LimitError("the schema is nested more deeply than Python can follow", path=root_path) from None


def read_size(node: dict[str, Any], key: str, path: str) -> int:
    if (size := member(node, key, int, path)) < 0:
        raise ProtocolError(f"{key} is {size}, but must be at least 0", path=f"{path}.{key}")
    return size


def _in_index_order(elements: dict[str, Any], path: str) -> list[tuple[str, object, str]]:
    """The name, JSON and path of each child."""
    found: dict[int, tuple[str, object, str]] = {}
    for name, child in elements.items():
        place = f"{path}.{printable(name[:_LONGEST_NAME_SHOWN])}"
        index = read_size(expect(child, dict, place), "Index", place)
        if index >= len(elements):
            raise ProtocolError(f"Index is {index}, but there are only {len(elements)} elements", path=place)
        if index in found:
            other = quoted(found[index][0])
            raise ProtocolError(f"Index is {index}, the same as that of {other}", path=place)
        found[index] = (name, child, place)
    return [found[index] for index in range(len(found))]


def _check_sizes(schema: Node, node: dict[str, Any], path: str) -> None:
    this = f"this {schema.type_name}"
    for name in schema.SIZES:
        key, derived = json_key(name), getattr(schema, name)
        if key == "ModifierSize" and key not in node:  # 5.5 has no modifiers
            if derived > _LARGEST_SIZE:
                raise ProtocolError(f"{this} has more parts than the engine can hold", path=path)
        elif (size := read_size(node, key, path)) != derived:
            raise ProtocolError(f"{key} is {size}, but the contents of {this} make it {derived}", path=path)
