"""From a schema's JSON to its typed tree."""

from collections.abc import Mapping
from typing import Any, cast

from lakit.codec.errors import DEFAULT_LIMITS, LimitError, Limits, ProtocolError
from lakit.codec.schemas import actions, observations
from lakit.codec.schemas.actions import ActionSchema
from lakit.codec.schemas.nodes import Node, json_key
from lakit.codec.schemas.observations import ObservationSchema, Unconfirmed, Unknown
from lakit.codec.text import printable, quoted

_LARGEST_SIZE = 2**31 - 1
_LONGEST_NAME_SHOWN = 60


def parse_observation_schema(
    node: object, limits: Limits = DEFAULT_LIMITS, path: str = "Schema"
) -> ObservationSchema:
    """Read an observation schema and check its sizes. A node of an unknown type becomes `Unknown`."""
    return cast(ObservationSchema, _Reader(observations.TYPES, limits, path).read(node))


def parse_action_schema(node: object, limits: Limits = DEFAULT_LIMITS, path: str = "Schema") -> ActionSchema:
    """Read an action schema and check its sizes. An unknown type is refused: it could not be trained."""
    return cast(ActionSchema, _Reader(actions.TYPES, limits, path).read(node))


class _Reader:
    def __init__(self, types: Mapping[str, type[Node]], limits: Limits, root: str) -> None:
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
        if issubclass(kind, Unconfirmed):
            values["declared_sizes"] = (_size(node, "VectorSize", path), _size(node, "EncodedSize", path))
        if kind is Unknown:
            values["name"] = node["Type"]
        schema = kind(**values)
        _check_sizes(schema, node, path)
        return schema

    def _kind(self, node: Mapping[str, Any], path: str) -> type[Node]:
        name = _member(node, "Type", path)
        if not isinstance(name, str):
            raise ProtocolError(f"Type is {quoted(name)}, not a string", path=path)
        kind = self._types.get(name)
        if kind is None and self._types is actions.TYPES:
            raise ProtocolError(f"{quoted(name)} is not a type of action", path=f"{path}.Type")
        if kind is None:
            return Unknown
        # No file with these types has been seen, so one with other keys is no fault of the game's.
        if issubclass(kind, Unconfirmed) and any(json_key(key) not in node for key in kind.wire_fields()):
            return Unknown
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
