"""A network as values. A `Layer` is consistent by construction, so nothing that uses one checks it again."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lakit.codec.snapshot.kinds import (
    LARGEST_SIZE,
    Child,
    LayerKind,
    LayerSchema,
    Size,
    SizeTable,
    schema_of,
)
from lakit.codec.text import quoted

ROOT = "root"
_OPEN_BOUNDS = {"MinValues": -np.inf, "MaxValues": np.inf}
_STEPS = np.float32(65535)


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
        schema, kind = self.schema, self.kind.name
        if set(self.fields) != (names := {entry.name for entry in schema.fields}):
            raise ValueError(f"{kind} has the fields {sorted(names)}, not {sorted(self.fields)}")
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
                raise ValueError(f"{kind} needs {rule}, but {values}")
        for child in schema.children:
            _check_children(self.kind, child, fields)
        object.__setattr__(self, "fields", fields)
        for name, width in (("input_size", schema.takes(fields)), ("output_size", schema.gives(fields))):
            if width > LARGEST_SIZE:
                raise ValueError(f"{kind} has rows of {width} values, more than the engine can hold")
            object.__setattr__(self, name, width)

    @property
    def schema(self) -> LayerSchema:
        return schema_of(self.kind)

    @property
    def own_parameter_count(self) -> int:
        """The number of trainable values in this layer, without its children's."""
        return sum(self[tensor.name].size for tensor in self.schema.tensors if tensor.trainable)

    def children(self) -> Iterator[tuple[str, "Layer"]]:
        """Each child in stored order, with a label such as `Layers[2]`."""
        for child in self.schema.children:
            for index, layer in enumerate(child.layers_in(self.fields)):
                yield child.label(index), layer

    def __getitem__(self, name: str) -> Any:
        return self.fields[name]

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Layer):
            return NotImplemented
        pairs = zip(walk_layers(self), walk_layers(other), strict=True)
        return all(_own_values(left) == _own_values(right) for (_, left), (_, right) in pairs)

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
    """What a layer stores besides its children. That settles how many children it has."""
    own = (layer[entry.name] for entry in layer.schema.fields if not isinstance(entry, Child))
    return [layer.kind, *(value.tobytes() if isinstance(value, np.ndarray) else value for value in own)]


def _check_children(kind: LayerKind, child: Child, fields: Mapping[str, Any]) -> None:
    layers = child.layers_in(fields)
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


def walk_layers(network: Snapshot | Layer) -> Iterator[tuple[str, Layer]]:
    """Every layer in stored order, with a path such as `root.Layers[1].RememberLayer`."""
    pending = [(ROOT, network.root if isinstance(network, Snapshot) else network)]
    while pending:
        path, layer = pending.pop()
        yield path, layer
        pending += reversed([(f"{path}.{label}", child) for label, child in layer.children()])


def walk_arrays(network: Snapshot | Layer) -> Iterator[tuple[str, NDArray[Any]]]:
    """Every array of weights, trainable or not, with a path such as `root.Layers[0].Biases`."""
    for path, layer in walk_layers(network):
        for tensor in layer.schema.tensors:
            yield f"{path}.{tensor.name}", layer[tensor.name]


def parameter_count(network: Snapshot | Layer) -> int:
    """The number of trainable values in a network."""
    return sum(layer.own_parameter_count for _, layer in walk_layers(network))


def non_finite_weights(network: Snapshot | Layer) -> list[str]:
    """The paths of the arrays that hold a NaN or an infinity. A Clamp may leave a side open with one."""
    return [
        path
        for path, array in walk_arrays(network)
        if not np.isfinite(array).all()
        and not (np.isfinite(array) | (array == _OPEN_BOUNDS.get(path.rpartition(".")[2], 0))).all()
    ]


def structure_difference(a: Snapshot, b: Snapshot) -> str | None:
    """The first way in which `b` is built differently from `a`. Weights and hashes are not compared."""
    for (path, old), (_, new) in zip(walk_layers(a), walk_layers(b), strict=False):
        if old.kind != new.kind:
            return f"the layer at {path} is {new.kind.name} instead of {old.kind.name}"
        # The sizes decide every array's shape and every list's length, so the walks stay in step.
        for entry in old.schema.fields:
            if isinstance(entry, Size | SizeTable) and old[entry.name] != new[entry.name]:
                return (
                    f"{path} ({old.kind.name}) has {entry.name} {quoted(new[entry.name])} "
                    f"instead of {quoted(old[entry.name])}"
                )
    for name, was, now in (("input", a.input_size, b.input_size), ("output", a.output_size, b.output_size)):
        if was != now:
            return f"the header's {name} size is {now} instead of {was}"
    return None


def replace_fields(snapshot: Snapshot, change: Callable[[str, Layer], Mapping[str, Any]]) -> Snapshot:
    """A copy in which each layer has the fields that `change(path, layer)` returns in place of its own.

    `change` is called in stored order, and sees the original layers.
    """
    changes = [(layer, change(path, layer)) for path, layer in walk_layers(snapshot)]
    built: list[Layer] = []
    for layer, changed in reversed(changes):
        fields = dict(layer.fields)
        for child in layer.schema.children:
            fields[child.name] = [built.pop() for _ in layer[child.name]] if child.count else built.pop()
        built.append(Layer(layer.kind, {**fields, **changed}))
    return replace(snapshot, root=built.pop())


def expand_weights(layer: Layer) -> NDArray[np.float32]:
    """The float matrix that the 16-bit weights of a CompressedLinear layer stand for."""
    with np.errstate(all="ignore"):
        matrix = layer["WeightScales"][:, None] * layer["Weights"] + layer["WeightOffsets"][:, None]
    return np.asarray(matrix, np.float32)


def compress_weights(matrix: NDArray[np.float32]) -> dict[str, NDArray[Any]]:
    """The fields of a CompressedLinear layer for a matrix. A non-finite row gets a non-finite scale."""
    rows = matrix if matrix.shape[1] else np.zeros((len(matrix), 1), np.float32)
    with np.errstate(all="ignore"):
        low = rows.min(axis=1)
        span = np.maximum(rows.max(axis=1) - low, np.float32(1e-8))
        steps = np.nan_to_num(_STEPS * (matrix - low[:, None]) / span[:, None])
    return {
        "WeightOffsets": low,
        "WeightScales": span / _STEPS,
        "Weights": np.rint(steps.clip(0, _STEPS)).astype("<u2"),
    }
