"""A network as values. A `Layer` is consistent by construction, so nothing that uses one checks it again."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from lakit.codec.snapshot.fields import LARGEST_SIZE, Child, Tensor
from lakit.codec.snapshot.kinds import LAYER_SCHEMAS, LayerKind, LayerSchema


@dataclass(frozen=True, eq=False, repr=False)
class Layer:
    """One layer with its children. `layer["Weights"]` is a field, named as in `LAYER_SCHEMAS`.

    Sizes are ints, size tables and lists of children are tuples, and weights are numpy arrays.
    Fields that do not fit together raise ValueError. Equal layers have the same bytes.
    """

    kind: LayerKind
    fields: Mapping[str, Any]
    input_size: int = field(init=False)
    output_size: int = field(init=False)

    def __post_init__(self) -> None:
        schema = self.schema
        if set(self.fields) != (names := {entry.name for entry in schema.fields}):
            raise ValueError(f"{self.kind.name} has the fields {sorted(names)}, not {sorted(self.fields)}")
        fields: dict[str, Any] = {}
        for entry in schema.fields:
            value = self.fields[entry.name]
            if isinstance(entry, Child):
                fields[entry.name] = tuple(value) if entry.count else value
            else:
                fields[entry.name] = entry.accept(value, fields)
        for rule in schema.rules:
            if not rule(fields):
                values = ", ".join(f"{name} is {fields[name]}" for name in rule.names)
                raise ValueError(f"{self.kind.name} needs {rule}, but {values}")
        for child in schema.children:
            _check_children(self.kind, child, fields)
        object.__setattr__(self, "fields", fields)
        for name, width in (("input_size", schema.takes(fields)), ("output_size", schema.gives(fields))):
            if width > LARGEST_SIZE:
                raise ValueError(
                    f"{self.kind.name} has rows of {width} values, more than the engine can hold"
                )
            object.__setattr__(self, name, width)

    @property
    def schema(self) -> LayerSchema:
        return LAYER_SCHEMAS[self.kind]

    @property
    def own_parameter_count(self) -> int:
        """How many trainable numbers it holds, without its children's."""
        return sum(self[tensor.name].size for tensor in self.schema.tensors if tensor.trainable)

    def children(self) -> Iterator[tuple[str, "Layer"]]:
        """Each child in stored order, with a label such as `Layers[2]`."""
        for child in self.schema.children:
            layers = self[child.name] if child.count else (self[child.name],)
            for index, layer in enumerate(layers):
                yield child.label(index), layer

    def __getitem__(self, name: str) -> Any:
        return self.fields[name]

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Layer):
            return NotImplemented
        pending = [(self, other)]
        while pending:
            left, right = pending.pop()
            if left.kind != right.kind or _own_values(left) != _own_values(right):
                return False
            pending += [(a, b) for (_, a), (_, b) in zip(left.children(), right.children(), strict=True)]
        return True

    def __hash__(self) -> int:
        return hash((self.kind, self.input_size, self.output_size))

    def __repr__(self) -> str:
        return f"<{self.kind.name} {self.input_size} -> {self.output_size}>"


@dataclass(frozen=True)
class Snapshot:
    """A whole network. The hash is opaque, and is kept as an unsigned number."""

    input_size: int
    output_size: int
    compatibility_hash: int
    root: Layer

    def __post_init__(self) -> None:
        object.__setattr__(self, "compatibility_hash", self.compatibility_hash & 0xFFFFFFFF)

    @classmethod
    def of(cls, root: Layer, compatibility_hash: int = 0) -> "Snapshot":
        return cls(root.input_size, root.output_size, compatibility_hash, root)


def _own_values(layer: Layer) -> list[Any]:
    return [
        layer[entry.name].tobytes() if isinstance(entry, Tensor) else layer[entry.name]
        for entry in layer.schema.fields
        if not isinstance(entry, Child)
    ]


def _check_children(kind: LayerKind, child: Child, fields: Mapping[str, Any]) -> None:
    layers = fields[child.name] if child.count else (fields[child.name],)
    if child.count and len(layers) != child.count(fields):
        raise ValueError(f"{kind.name} has {len(layers)} {child.name}, but {child.count} says otherwise")
    scope = dict(fields)
    for index, layer in enumerate(layers):
        scope["i"] = index
        for verb, needed, width in (
            ("takes", child.takes, layer.input_size),
            ("gives", child.gives, layer.output_size),
        ):
            if needed and width != needed(scope):
                source = needed.text.replace("[i]", f"[{index}]")
                raise ValueError(
                    f"{child.label(index)} {verb} {width} values, but this {kind.name}'s {source} "
                    f"is {needed(scope)}"
                )
        if child.chained and index and layer.input_size != layers[index - 1].output_size:
            raise ValueError(
                f"{child.label(index)} takes {layer.input_size} values, but {child.label(index - 1)} "
                f"gives {layers[index - 1].output_size}"
            )
