"""Questions about a whole network, and copies of one with other numbers in it. None of it recurses."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lakit.codec.snapshot.fields import Child, Size, SizeTable
from lakit.codec.snapshot.layers import Layer, Snapshot
from lakit.codec.snapshot.tree import ROOT
from lakit.codec.text import quoted

_OPEN_BOUNDS = {"MinValues": -np.inf, "MaxValues": np.inf}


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
    """How many trainable numbers it holds."""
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
        for entry in layer.schema.fields:
            if isinstance(entry, Child):
                fields[entry.name] = [built.pop() for _ in layer[entry.name]] if entry.count else built.pop()
        built.append(Layer(layer.kind, {**fields, **changed}))
    return replace(snapshot, root=built.pop())
