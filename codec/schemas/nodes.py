"""What observation and action nodes have in common.

A node's dataclass fields are its JSON keys, in the engine's order: `max_num` is `MaxNum`. The reader and
the writer both walk them, so a new type is one class and one entry in its module's `TYPES`.
"""

import dataclasses
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar

OFF_WIRE = {"wire": False}
"""Marks a field that is not in the JSON. Most only tell a stand-in for the engine what to build."""


def json_key(name: str) -> str:
    return name.title().replace("_", "")


@dataclass(frozen=True, eq=False)
class Node:
    """Nodes are equal when their JSON is. The sizes are worked out when a node is made."""

    SIZES: ClassVar[tuple[str, ...]]

    vector_size: int = field(init=False, repr=False, metadata=OFF_WIRE)
    encoded_size: int = field(init=False, repr=False, metadata=OFF_WIRE)
    extra: Mapping[str, Any] = field(default_factory=dict, kw_only=True, repr=False, metadata=OFF_WIRE)
    """Keys that lakit does not interpret, such as 5.8's `Normalization`. They are written back."""

    @property
    def type_name(self) -> str:
        return type(self).__name__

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


def schema_to_json(schema: Node, *, modifier_sizes: bool = True) -> dict[str, Any]:
    """The schema as the engine writes it. 5.5 has no `ModifierSize`."""
    sizes = [name for name in schema.SIZES if modifier_sizes or name != "modifier_size"]
    node = {json_key(name): getattr(schema, name) for name in sizes} | {"Type": schema.type_name}
    for name in schema.wire_fields():
        value = getattr(schema, name)
        if name == "element":
            value = schema_to_json(value, modifier_sizes=modifier_sizes)
        elif name == "elements":
            value = {
                key: schema_to_json(child, modifier_sizes=modifier_sizes) | {"Index": index}
                for index, (key, child) in enumerate(value.items())
            }
        elif name == "element_names":
            value = list(value)
        node[json_key(name)] = value
    return node | dict(schema.extra)


def _canonical(node: Node) -> str:
    return json.dumps(schema_to_json(node), sort_keys=True)
