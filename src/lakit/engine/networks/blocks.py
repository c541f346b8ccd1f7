"""The pieces from which the engine puts its default networks together, with its first weights."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from lakit.codec import LimitError, Limits
from lakit.codec.schemas.nodes import ACTIVATIONS
from lakit.codec.snapshot import Layer, LayerKind


class BoundedWeights(np.random.Generator):
    """A seed for networks whose sizes come from a file. It refuses to draw more than a set may hold."""

    def __init__(self, seed: int, limits: Limits) -> None:
        super().__init__(np.random.PCG64(seed))
        self._limit, self._drawn = limits.snapshot_bytes, 0

    def standard_normal(self, size: Any = None, *more: Any, **options: Any) -> Any:
        wanted = 4 * math.prod(size)
        self._drawn += wanted
        if wanted > self._limit or self._drawn > 4 * self._limit:
            raise LimitError(
                f"with a layer of {' x '.join(map(str, size))} weights, the networks for these schemas "
                f"are above the limit of {self._limit} bytes for a snapshot"
            )
        return super().standard_normal(size, *more, **options)


def copy(size: int) -> Layer:
    return Layer(LayerKind.Copy, {"Size": size})


def activation(name: str, size: int) -> Layer:
    if name not in ACTIVATIONS:
        raise ValueError(f"the activation is {name!r}; choose one of {', '.join(ACTIVATIONS)}")
    return Layer(LayerKind[name], {"Size": size})


def affine(size: int, mean: ArrayLike = 0.0, std: float = 1.0) -> Layer:
    return Layer(
        LayerKind.Denormalize, {"Size": size, "Mean": np.full(size, mean), "Std": np.full(size, std)}
    )


def first_weights(
    rng: np.random.Generator, shape: Sequence[int], inputs: int, scale: float = 1.0
) -> ArrayLike:
    return rng.standard_normal(shape, np.float32) * (scale * math.sqrt(2 / (inputs or 1)))


def linear(rng: np.random.Generator, inputs: int, outputs: int, scale: float = 1.0) -> Layer:
    weights = first_weights(rng, (inputs, outputs), inputs, scale)
    fields = {"InputSize": inputs, "OutputSize": outputs, "Biases": np.zeros(outputs), "Weights": weights}
    return Layer(LayerKind.Linear, fields)


def sequence(*layers: Layer) -> Layer:
    return Layer(LayerKind.Sequence, {"N": len(layers), "Layers": layers})


def concat(*layers: Layer) -> Layer:
    fields = {
        "N": len(layers),
        "InputSizes": [layer.input_size for layer in layers],
        "OutputSizes": [layer.output_size for layer in layers],
        "Layers": layers,
    }
    return Layer(LayerKind.Concat, fields)


def array(count: int, layer: Layer) -> Layer:
    sizes = {"ElementInputSize": layer.input_size, "ElementOutputSize": layer.output_size}
    return Layer(LayerKind.Array, {"ElementNum": count, **sizes, "SubLayer": layer})


def mlp(rng: np.random.Generator, widths: Sequence[int], function: str, *, activate_last: bool) -> Layer:
    """A Linear layer between each two widths, with the activation in between."""
    layers = []
    for inputs, outputs in pairwise(widths):
        layers += [linear(rng, inputs, outputs), activation(function, outputs)]
    return sequence(*(layers if activate_last else layers[:-1]))
