"""The forward pass of every layer kind, in torch. The formulas are in spec/snapshots.md.

No shape depends on the data, so nothing waits for a GPU and a network can be traced. Every slot of a
masked kind is therefore evaluated, an absent one on zeros, and `where` then drops its result: a
product with the mask would let a NaN through.
"""

import math
from collections.abc import Callable, Mapping
from typing import Any, Protocol

import torch
from torch import Tensor
from torch.nn import functional

from lakit.codec.snapshot import LayerKind


class LiveLayer(Protocol):
    """Like a codec `Layer`, but its weights are tensors and its children can be called."""

    input_size: int
    output_size: int

    def __getitem__(self, name: str) -> Any: ...


def _sequence(layer: LiveLayer, x: Tensor) -> Tensor:
    for child in layer["Layers"]:
        x = child(x)
    return x


def _linear(layer: LiveLayer, x: Tensor) -> Tensor:
    if not layer.input_size:  # some devices and exporters refuse a product of empty matrices
        biases: Tensor = layer["Biases"]
        return biases.repeat(x.shape[0], 1)
    return torch.addmm(layer["Biases"], x, layer["Weights"])


def _multi_linear(layer: LiveLayer, x: Tensor) -> Tensor:
    blocks = x.reshape(x.shape[0], layer["BlockNum"], layer["InputSize"]).transpose(0, 1)
    result = torch.baddbmm(layer["Biases"][:, None], blocks, layer["Weights"])
    return result.transpose(0, 1).reshape(x.shape[0], layer.output_size)


def _memory_cell(layer: LiveLayer, x: Tensor) -> Tensor:
    remember = layer["RememberLayer"](x).sigmoid()
    memory = torch.lerp(x[:, layer["InputSize"] :], layer["MemoryUpdateLayer"](x).tanh(), remember)
    from_memory = layer["OutputMemoryUpdateLayer"](memory).tanh()
    from_input = layer["OutputInputUpdateLayer"](x).tanh()
    return _join([torch.lerp(from_memory, from_input, layer["PassthroughLayer"](x).sigmoid()), memory])


def _join(pieces: list[Tensor]) -> Tensor:
    pieces = [piece for piece in pieces if piece.shape[1]] or pieces[:1]
    return pieces[0] if len(pieces) == 1 else torch.cat(pieces, 1)


def _split(x: Tensor, *sizes: int) -> tuple[Tensor, ...]:
    return x.split_with_sizes(sizes, 1)


def _concat(layer: LiveLayer, x: Tensor) -> Tensor:
    pieces = _split(x, *layer["InputSizes"])
    return _join([child(piece) for child, piece in zip(layer["Layers"], pieces, strict=True)])


def _array(layer: LiveLayer, x: Tensor) -> Any:
    elements = x.reshape(x.shape[0] * layer["ElementNum"], layer["ElementInputSize"])
    return layer["SubLayer"](elements).reshape(x.shape[0], layer.output_size)


def _pool(layer: LiveLayer, present: Tensor, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    """`present` is `[rows, items]`, and the others hold one vector for each of those."""
    heads, key_size, value_size = (
        layer[name] for name in ("AttentionHeadNum", "AttentionEncodingSize", "OutputEncodingSize")
    )
    shape = (*present.shape, heads)
    present = present[:, :, None]
    scores = (query * key).reshape(*shape, key_size).sum(3) / math.sqrt(key_size or 1)
    scores = torch.where(present, scores, 0)
    # The 1 below is not rescaled by the shift, so the shift changes the result and needs its gradient.
    raised = torch.where(present, (scores - scores.amax(1, keepdim=True).clamp(min=0)).exp(), 0)
    weights = raised / (1 + raised.sum(1, keepdim=True))
    values = torch.where(present[..., None], value.reshape(*shape, value_size), 0)
    return (weights[..., None] * values).sum(1).reshape(shape[0], heads * value_size)


def _set(layer: LiveLayer, x: Tensor) -> Tensor:
    most, width = layer["MaxElementNum"], layer["ElementInputSize"]
    slots, mask = _split(x, most * width, most)
    count = (mask != 0).sum(1, keepdim=True)
    present = torch.arange(most, device=x.device) < count
    slots = torch.where(present[:, :, None], slots.reshape(x.shape[0], most, width), 0)
    items = layer["SubLayer"](slots.reshape(x.shape[0] * most, width))
    inputs = [layer[name](items) for name in ("QueryLayer", "KeyLayer", "ValueLayer")]
    return _join([_pool(layer, present, *inputs), count.to(x.dtype) / most])


def _or_exclusive(layer: LiveLayer, x: Tensor) -> Tensor:
    mask = x[:, -layer["N"] :]
    is_set = mask != 0
    first = is_set & (is_set.to(x.dtype).cumsum(1) == 1)
    encoded = x.new_zeros(x.shape[0], layer["OutputEncodingSize"])
    for index, (child, encoder) in enumerate(zip(layer["SubLayers"], layer["Encoders"], strict=True)):
        chosen = first[:, index : index + 1]
        encoded = torch.where(
            chosen, encoder(child(torch.where(chosen, x[:, : child.input_size], 0))), encoded
        )
    return _join([encoded, mask])


def _or_inclusive(layer: LiveLayer, x: Tensor) -> Tensor:
    if not layer["N"]:
        return x.new_zeros(x.shape[0], layer.output_size)
    *pieces, mask = _split(x, *layer["SubLayerInputSizes"], layer["N"])
    present = mask != 0
    items = [
        child(torch.where(present[:, index : index + 1], pieces[index], 0))
        for index, child in enumerate(layer["SubLayers"])
    ]
    inputs = [
        torch.stack([child(item) for child, item in zip(layer[name], items, strict=True)], 1)
        for name in ("QueryLayers", "KeyLayers", "ValueLayers")
    ]
    return _join([_pool(layer, present, *inputs), mask])


def _experts(layer: LiveLayer, x: Tensor) -> Any:
    gate = layer["GatingLayer"](x)
    # argmax gives the lowest index of a tie, as the engine does; topk promises nothing.
    first = gate.argmax(1, keepdim=True)
    rest = torch.where(torch.arange(layer["N"], device=x.device) == first, -math.inf, gate)
    best = torch.cat([first, rest.argmax(1, keepdim=True)], 1)
    outputs = torch.stack([expert(x) for expert in layer["SubLayers"]], 1)
    chosen = outputs.gather(1, best[:, :, None].expand(-1, -1, layer.output_size))
    return (gate.gather(1, best).softmax(1)[:, :, None] * chosen).sum(1)


def _layer_norm(layer: LiveLayer, x: Tensor) -> Any:
    centred = x - x.mean(1, keepdim=True)
    variance = centred.square().mean(1, keepdim=True) + layer["Epsilon"]
    # With an Epsilon of 0, the zeros of an absent slot would otherwise put 0/0 into the gradient.
    return centred / torch.where(variance == 0, 1, variance).sqrt() * layer["Scale"] + layer["Offset"]


def _film(layer: LiveLayer, x: Tensor) -> Any:
    prefix, condition = _split(x, layer["PrefixInputSize"], layer["ConditionInputSize"])
    scale, shift = _split(layer["ConditionLayer"](condition), *[layer["PrefixOutputSize"]] * 2)
    return layer["PostfixLayer"](layer["PrefixLayer"](prefix) * scale + shift)


def _gru_cell(layer: LiveLayer, x: Tensor) -> Tensor:
    inputs, memory = _split(x, layer["InputSize"], layer["MemorySize"])
    candidate = layer["ActivationLayer"](_join([inputs, layer["ResetLayer"](x).sigmoid() * memory])).tanh()
    return torch.lerp(memory, candidate, layer["UpdateLayer"](x).sigmoid()).repeat(1, 2)


def _convolve(layer: LiveLayer, x: Tensor, sides: tuple[int, ...], stride: int) -> Any:
    if not layer["InChannels"]:  # torch's convolutions would leave out the output channels
        positions = layer.output_size // layer["OutChannels"]
        return layer["Biases"].repeat_interleave(positions).repeat(x.shape[0], 1)
    image = layer["SubLayer"](x).reshape(x.shape[0], layer["InChannels"], *sides)
    padding = layer["Padding"]
    if layer["PaddingMode"]:  # by index, since torch's circular padding wraps around only once
        image = image[:, :, torch.arange(-padding, sides[0] + padding, device=x.device) % sides[0]]
        padding = 0
    convolve = functional.conv1d if len(sides) == 1 else functional.conv2d
    return convolve(image, layer["Weights"], layer["Biases"], stride, padding).flatten(1)


def _softmax(layer: Any, x: Tensor) -> Tensor:
    """As the engine computes it: very negative inputs give outputs that sum to less than 1."""
    raised = (x - x.detach().amax(1, keepdim=True).clamp_min(0)).exp()
    return raised / raised.sum(1, keepdim=True).clamp_min(1e-8)


FORWARD: Mapping[LayerKind, Callable[[LiveLayer, Tensor], Tensor]] = {
    LayerKind.Sequence: _sequence,
    LayerKind.Normalize: lambda layer, x: (x - layer["Mean"]) / layer["Std"],
    LayerKind.Denormalize: lambda layer, x: torch.addcmul(layer["Mean"], x, layer["Std"]),
    LayerKind.Linear: _linear,
    LayerKind.CompressedLinear: _linear,
    LayerKind.MultiLinear: _multi_linear,
    LayerKind.ReLU: lambda layer, x: x.relu(),
    LayerKind.ELU: lambda layer, x: functional.elu(x),
    LayerKind.TanH: lambda layer, x: x.tanh(),
    LayerKind.PReLU: lambda layer, x: torch.where(x > 0, x, layer["Alpha"] * x),
    LayerKind.MemoryCell: _memory_cell,
    LayerKind.Copy: lambda layer, x: x,
    LayerKind.Concat: _concat,
    LayerKind.Array: _array,
    LayerKind.AggregateSet: _set,
    LayerKind.AggregateOrExclusive: _or_exclusive,
    LayerKind.AggregateOrInclusive: _or_inclusive,
    LayerKind.Clamp: lambda layer, x: x.maximum(layer["MinValues"]).minimum(layer["MaxValues"]),
    LayerKind.SparseMixtureOfExperts: _experts,
    LayerKind.GELU: lambda layer, x: x * (1.702 * x).sigmoid(),
    LayerKind.LayerNorm: _layer_norm,
    LayerKind.LipschiztLinear: _linear,
    LayerKind.Tile: lambda layer, x: x.repeat(1, layer["Repeats"]),
    LayerKind.Spread: lambda layer, x: _join([child(x) for child in layer["Layers"]]),
    LayerKind.Slice: lambda layer, x: x.narrow(1, layer["SliceOffset"], layer["SliceSize"]),
    LayerKind.Residual: lambda layer, x: x + layer["SubLayer"](x),
    LayerKind.FiLM: _film,
    LayerKind.GRUCell: _gru_cell,
    LayerKind.Conv1d: lambda layer, x: _convolve(layer, x, (layer["InputLength"],), 1),
    LayerKind.Conv2d: lambda layer, x: _convolve(
        layer, x, (layer["InputHeight"], layer["InputWidth"]), layer["Stride"]
    ),
    LayerKind.Softmax: _softmax,
}
