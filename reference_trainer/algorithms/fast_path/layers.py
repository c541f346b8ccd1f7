"""Runs of layers, in which a linear layer and the activation after it are one operation.

Matrix products are most of a gather. Torch gives them to MKL, which uses AVX-512 only on Intel's processors.
oneDNN, which is also part of torch, uses it on AMD's too, and is then twice as fast. It compiles a kernel for
each new shape, so it gets only products with a round number of rows, and `padded` makes the number round.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor

from lakit.codec.snapshot import LayerKind
from lakit.reference_trainer.networks.network import BoundLayer
from lakit.reference_trainer.units import LINEAR

_ACTIVATIONS = (LayerKind.ELU, LayerKind.ReLU, LayerKind.TanH)
_LOG2_E = 1.4426950408889634
_LOWEST_EXPONENT = -40.0
"""Below it ELU is -1 to the last bit, and `exp` heads for subnormal numbers, which are slow."""


class Stack:
    def __init__(self, *roots: BoundLayer) -> None:
        self._stages: list[Callable[[Tensor], Tensor]] = []
        layers = [layer for root in roots for layer in flattened(root)]
        while layers:
            first = layers.pop(0)
            if first.kind in LINEAR and first.input_size and first.output_size:
                activation = layers.pop(0).kind if layers and layers[0].kind in _ACTIVATIONS else None
                self._stages.append(
                    partial(dense, weights=first["Weights"], plus=first["Biases"], activation=activation)
                )
            else:
                self._stages.append(first)

    def __call__(self, x: Tensor) -> Tensor:
        for stage in self._stages:
            x = stage(x)
        return x


def flattened(layer: BoundLayer) -> Iterator[BoundLayer]:
    if layer.kind is LayerKind.Sequence:
        for child in layer["Layers"]:
            yield from flattened(child)
    else:
        yield layer


def dense(x: Tensor, weights: Tensor, plus: Tensor, activation: LayerKind | None = None) -> Tensor:
    """`activation(x @ weights + plus)`. If `plus` is a matrix, the result takes its place."""
    result: Tensor = _Dense.apply(x, weights, plus, activation)  # type: ignore[no-untyped-call]
    return result


class _Dense(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, weights: Tensor, plus: Tensor, kind: LayerKind | None) -> Tensor:
        y = product(x, weights, plus)
        if y is plus:
            context.mark_dirty(plus)
        if kind is LayerKind.ELU:
            torch.maximum(y, y.clamp(_LOWEST_EXPONENT, 0).mul_(_LOG2_E).exp2_().sub_(1), out=y)
        elif kind is LayerKind.ReLU:
            y.relu_()
        elif kind is LayerKind.TanH:
            y.mul_(2).sigmoid_().mul_(2).sub_(1)
        context.kind = kind
        context.save_for_backward(x, weights, None if kind is None else y)
        return y

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        (x, weights, y), gradient = context.saved_tensors, gradients[0].contiguous()
        if context.kind is LayerKind.ELU:
            gradient = torch.ops.aten.elu_backward(gradient, 1, 1, 1, True, y)
        elif context.kind is LayerKind.ReLU:
            gradient = torch.ops.aten.threshold_backward(gradient, y, 0)
        elif context.kind is LayerKind.TanH:
            gradient = torch.ops.aten.tanh_backward(gradient, y)
        dx = product(gradient, weights.T) if context.needs_input_grad[0] else None
        return dx, weight_gradient(x, gradient), gradient, None  # autograd sums it over the rows for biases


_USES_ONEDNN = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"  # type: ignore[no-untyped-call]
_LEAST_ROWS, _ROUND_ROWS = 384, 64


def padded(rows: Tensor) -> Tensor:
    """The rows, with a few repeated at the end to make a round number. Drop the extra results."""
    extra = -len(rows) % _ROUND_ROWS if _USES_ONEDNN and len(rows) >= _LEAST_ROWS else 0
    return torch.cat([rows, rows[:extra]]) if extra else rows


def product(x: Tensor, weights: Tensor, plus: Tensor | None = None) -> Tensor:
    """`x @ weights + plus`. `plus` is a vector of biases, or a matrix that is added to."""
    if plus is not None and plus.dim() == 2:
        return plus.add_(_onednn(x, weights, None)) if _suits_onednn(x) else plus.addmm_(x, weights)
    if _suits_onednn(x):
        return _onednn(x, weights, plus)
    return x @ weights if plus is None else torch.addmm(plus, x, weights)


def weight_gradient(x: Tensor, gradient: Tensor) -> Tensor:
    """`x.T @ gradient`. oneDNN needs a transposed copy of its first factor, so that is the narrower one."""
    if not _suits_onednn(x):
        return x.T @ gradient
    if x.shape[1] <= gradient.shape[1]:
        return _onednn(x.T, gradient, None)
    return _onednn(gradient.T, x, None).T


def _suits_onednn(x: Tensor) -> bool:
    return _USES_ONEDNN and len(x) >= _LEAST_ROWS and not len(x) % _ROUND_ROWS


def _onednn(left: Tensor, right: Tensor, biases: Tensor | None) -> Tensor:
    result: Tensor = torch.ops.mkldnn._linear_pointwise(left, right.T, biases, "none", [], "")
    return result
