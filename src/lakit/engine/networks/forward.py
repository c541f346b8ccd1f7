"""The forward pass of every layer kind, in numpy. The formulas are in spec/snapshots.md.

Like the engine, it gives a child only the rows in which that child is present. Shapes are always spelled
out, because a batch may have no rows and a row no values.
"""

import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike, NDArray

from lakit.codec import Snapshot
from lakit.codec.snapshot import Layer, LayerKind
from lakit.codec.snapshot.layers import expand_weights

Rows = NDArray[Any]


def evaluate(snapshot: Snapshot, inputs: ArrayLike) -> NDArray[np.float32]:
    """The network's outputs for inputs of the shape `[..., input size]`.

    Weights that are not finite give outputs that are not, without a warning.
    """
    rows = np.array(inputs, np.float32)  # a copy, since some layers return their input
    root = snapshot.root
    if rows.shape[-1:] != (root.input_size,):
        raise ValueError(f"the network takes rows of {root.input_size} values, not the shape {rows.shape}")
    batch = rows.shape[:-1]
    with np.errstate(all="ignore"):
        outputs = _run(root, rows.reshape(math.prod(batch), root.input_size))
    return outputs.reshape(*batch, root.output_size)


def _run(layer: Layer, x: Rows) -> Rows:
    if not layer.output_size or not len(x):
        return np.zeros((len(x), layer.output_size), np.float32)
    return FORWARD[layer.kind](layer, x)


def _sigmoid(x: Rows) -> Rows:
    result: Rows = 1 / (1 + np.exp(-x))
    return result


def _join(pieces: Iterable[Rows]) -> Rows:
    return np.concatenate(list(pieces), axis=1)


def _split(x: Rows, sizes: Sequence[int]) -> list[Rows]:
    """A piece for each size, and then the rest."""
    return [x[:, start:end] for start, end in itertools.pairwise([0, *itertools.accumulate(sizes), None])]


def _sequence(layer: Layer, x: Rows) -> Any:
    for child in layer["Layers"]:
        x = _run(child, x)
    return x


def _linear(layer: Layer, x: Rows) -> Any:
    return x @ layer["Weights"] + layer["Biases"]


def _multi_linear(layer: Layer, x: Rows) -> Any:
    blocks = x.reshape(len(x), layer["BlockNum"], layer["InputSize"]).swapaxes(0, 1)
    return ((blocks @ layer["Weights"]).swapaxes(0, 1) + layer["Biases"]).reshape(len(x), layer.output_size)


def _memory_cell(layer: Layer, x: Rows) -> Any:
    remember = _sigmoid(_run(layer["RememberLayer"], x))
    memory = (1 - remember) * x[:, layer["InputSize"] :] + remember * np.tanh(
        _run(layer["MemoryUpdateLayer"], x)
    )
    passthrough = _sigmoid(_run(layer["PassthroughLayer"], x))
    from_memory = np.tanh(_run(layer["OutputMemoryUpdateLayer"], memory))
    from_input = np.tanh(_run(layer["OutputInputUpdateLayer"], x))
    return _join([(1 - passthrough) * from_memory + passthrough * from_input, memory])


def _concat(layer: Layer, x: Rows) -> Any:
    pieces = _split(x, layer["InputSizes"])
    return _join([_run(child, piece) for child, piece in zip(layer["Layers"], pieces, strict=False)])


def _array(layer: Layer, x: Rows) -> Any:
    elements = x.reshape(len(x) * layer["ElementNum"], layer["ElementInputSize"])
    return _run(layer["SubLayer"], elements).reshape(len(x), layer.output_size)


def _pool(layer: Layer, present: Rows, query: Rows, key: Rows, value: Rows) -> Rows:
    """`present` is `[rows, items]`. The others are `[rows, items, width]`, with zeros for absent items."""
    heads, key_size = layer["AttentionHeadNum"], layer["AttentionEncodingSize"]
    scores = (query * key).reshape(*present.shape, heads, key_size).sum(axis=3) / math.sqrt(key_size or 1)
    raised = np.exp(scores - scores.max(axis=1, keepdims=True, initial=0)) * present[:, :, None]
    weights = raised / (1 + raised.sum(axis=1, keepdims=True))
    values = value.reshape(*present.shape, heads, layer["OutputEncodingSize"])
    pooled: Rows = (weights[..., None] * values).sum(axis=1)
    return pooled.reshape(len(present), value.shape[2])


def _attention_inputs(layer: Layer, present: Rows) -> list[Rows]:
    sizes = (layer["AttentionEncodingSize"], layer["AttentionEncodingSize"], layer["OutputEncodingSize"])
    return [np.zeros((*present.shape, layer["AttentionHeadNum"] * size), np.float32) for size in sizes]


def _set(layer: Layer, x: Rows) -> Any:
    most, width = layer["MaxElementNum"], layer["ElementInputSize"]
    slots, mask = _split(x, [most * width])
    count = (mask != 0).sum(axis=1, keepdims=True)
    present = np.arange(most) < count
    items = _run(layer["SubLayer"], slots.reshape(len(x), most, width)[present])
    inputs = _attention_inputs(layer, present)
    for target, name in zip(inputs, ("QueryLayer", "KeyLayer", "ValueLayer"), strict=True):
        target[present] = _run(layer[name], items)
    return _join([_pool(layer, present, *inputs), (count / most).astype(np.float32)])


def _or_exclusive(layer: Layer, x: Rows) -> Any:
    mask = x[:, -layer["N"] :]
    chosen = np.where((mask != 0).any(axis=1), (mask != 0).argmax(axis=1), -1)
    encoded = np.zeros((len(x), layer["OutputEncodingSize"]), np.float32)
    for index, (child, encoder) in enumerate(zip(layer["SubLayers"], layer["Encoders"], strict=True)):
        rows = chosen == index
        encoded[rows] = _run(encoder, _run(child, x[rows, : child.input_size]))
    return _join([encoded, mask])


def _or_inclusive(layer: Layer, x: Rows) -> Any:
    *pieces, mask = _split(x, layer["SubLayerInputSizes"])
    present = mask != 0
    inputs = _attention_inputs(layer, present)
    for index, piece in enumerate(pieces):
        rows = present[:, index]
        item = _run(layer["SubLayers"][index], piece[rows])
        for target, name in zip(inputs, ("QueryLayers", "KeyLayers", "ValueLayers"), strict=True):
            target[rows, index] = _run(layer[name][index], item)
    return _join([_pool(layer, present, *inputs), mask])


def _experts(layer: Layer, x: Rows) -> Any:
    gate = _run(layer["GatingLayer"], x)
    best = np.argsort(-gate, axis=1, kind="stable")[:, :2]
    weights = _softmax(np.take_along_axis(gate, best, axis=1))
    result = np.zeros((len(x), layer.output_size), np.float32)
    for index, expert in enumerate(layer["SubLayers"]):
        rows, ranks = np.nonzero(best == index)
        result[rows] += weights[rows, ranks, None] * _run(expert, x[rows])
    return result


def _layer_norm(layer: Layer, x: Rows) -> Any:
    spread = np.sqrt(x.var(axis=1, keepdims=True) + layer["Epsilon"])
    return (x - x.mean(axis=1, keepdims=True)) / spread * layer["Scale"] + layer["Offset"]


def _film(layer: Layer, x: Rows) -> Any:
    prefix, condition = _split(x, [layer["PrefixInputSize"]])
    scale, shift = _split(_run(layer["ConditionLayer"], condition), [layer["PrefixOutputSize"]])
    return _run(layer["PostfixLayer"], _run(layer["PrefixLayer"], prefix) * scale + shift)


def _gru_cell(layer: Layer, x: Rows) -> Any:
    inputs, memory = _split(x, [layer["InputSize"]])
    reset = _sigmoid(_run(layer["ResetLayer"], x))
    update = _sigmoid(_run(layer["UpdateLayer"], x))
    candidate = np.tanh(_run(layer["ActivationLayer"], _join([inputs, reset * memory])))
    return np.tile((1 - update) * memory + update * candidate, 2)


def _convolve(layer: Layer, x: Rows, sides: tuple[int, ...], stride: int) -> Any:
    image = _run(layer["SubLayer"], x).reshape(len(x), layer["InChannels"], *sides)
    padding = [(0, 0)] * 2 + [(layer["Padding"],) * 2] * len(sides)
    padded = np.pad(image, padding, "wrap") if layer["PaddingMode"] else np.pad(image, padding)
    axes: Any = tuple(range(2, image.ndim))
    windows = sliding_window_view(padded, (layer["KernelSize"],) * len(sides), axes)
    windows = windows[:, :, *[slice(None, None, stride)] * len(sides)]
    summed = ([1, *range(image.ndim, windows.ndim)], [1, *axes])
    result = np.tensordot(windows, layer["Weights"], summed) + layer["Biases"]
    return np.moveaxis(result, -1, 1).reshape(len(x), layer.output_size)


def _softmax(x: Rows) -> Any:
    raised = np.exp(x - x.max(axis=1, keepdims=True))
    return raised / raised.sum(axis=1, keepdims=True)


def _softmax_layer(layer: Layer, x: Rows) -> Any:
    """The engine's shift is never below 0, so very negative inputs give outputs that sum to less than 1."""
    raised = np.exp(x - x.max(axis=1, keepdims=True, initial=0))
    return raised / np.maximum(raised.sum(axis=1, keepdims=True), 1e-8)


FORWARD: Mapping[LayerKind, Callable[[Layer, Rows], Rows]] = {
    LayerKind.Sequence: _sequence,
    LayerKind.Normalize: lambda layer, x: (x - layer["Mean"]) / layer["Std"],
    LayerKind.Denormalize: lambda layer, x: x * layer["Std"] + layer["Mean"],
    LayerKind.Linear: _linear,
    LayerKind.CompressedLinear: lambda layer, x: x @ expand_weights(layer) + layer["Biases"],
    LayerKind.MultiLinear: _multi_linear,
    LayerKind.ReLU: lambda layer, x: np.maximum(x, 0),
    LayerKind.ELU: lambda layer, x: np.maximum(x, 0) + np.expm1(np.minimum(x, 0)),
    LayerKind.TanH: lambda layer, x: np.tanh(x),
    LayerKind.PReLU: lambda layer, x: np.where(x > 0, x, layer["Alpha"] * x),
    LayerKind.MemoryCell: _memory_cell,
    LayerKind.Copy: lambda layer, x: x,
    LayerKind.Concat: _concat,
    LayerKind.Array: _array,
    LayerKind.AggregateSet: _set,
    LayerKind.AggregateOrExclusive: _or_exclusive,
    LayerKind.AggregateOrInclusive: _or_inclusive,
    LayerKind.Clamp: lambda layer, x: np.minimum(np.maximum(x, layer["MinValues"]), layer["MaxValues"]),
    LayerKind.SparseMixtureOfExperts: _experts,
    LayerKind.GELU: lambda layer, x: x * _sigmoid(1.702 * x),
    LayerKind.LayerNorm: _layer_norm,
    LayerKind.LipschiztLinear: _linear,
    LayerKind.Tile: lambda layer, x: np.tile(x, layer["Repeats"]),
    LayerKind.Spread: lambda layer, x: _join([_run(child, x) for child in layer["Layers"]]),
    LayerKind.Slice: lambda layer, x: x[:, layer["SliceOffset"] : layer["SliceOffset"] + layer["SliceSize"]],
    LayerKind.Residual: lambda layer, x: x + _run(layer["SubLayer"], x),
    LayerKind.FiLM: _film,
    LayerKind.GRUCell: _gru_cell,
    LayerKind.Conv1d: lambda layer, x: _convolve(layer, x, (layer["InputLength"],), 1),
    LayerKind.Conv2d: lambda layer, x: _convolve(
        layer, x, (layer["InputHeight"], layer["InputWidth"]), layer["Stride"]
    ),
    LayerKind.Softmax: _softmax_layer,
}
