"""Runs of layers whose backward pass is written out, so that autograd sees a whole run as one operation.

A `Stage` returns its output and a `Backward`. That takes the output's gradient, which it may overwrite, adds
to the `grad` of the stage's own weights, and returns the input's gradient.

Matrix products are most of a gather. Torch gives them to MKL, which uses AVX-512 only on Intel's processors.
oneDNN, which is also part of torch, uses it on AMD's too, and is then twice as fast. It compiles a kernel for
each new shape, so it gets only products with a round number of rows, and `padded` makes the number round.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lakit.codec.snapshot import LayerKind
from lakit.reference_trainer.algorithms.buffer import Indices
from lakit.reference_trainer.networks.network import BoundLayer
from lakit.reference_trainer.units import LINEAR

_ACTIVATIONS = (LayerKind.ELU, LayerKind.ReLU, LayerKind.TanH, LayerKind.GELU)
ONE, TWO, _LOG2_E, _GELU_SLOPE = map(torch.tensor, (1.0, 2.0, 1.4426950408889634, 1.702))
"""Torch would make a new tensor of a Python number at every use."""
_LOWEST_EXPONENT = -40.0
"""Below it ELU is -1 to the last bit, and `exp` heads for subnormal numbers, which are slow."""
_LEARNS = torch.zeros((), requires_grad=True)
"""Stands for the weights of a run, which autograd does not see."""

Backward = Callable[[Tensor], Tensor]
Stage = Callable[[Tensor], tuple[Tensor, Backward]]
Stack = Sequence[Stage | BoundLayer]


def stack_of(root: BoundLayer) -> Stack:
    """A stage for each linear layer with its activation, and for Denormalize layers. Others are left."""
    stack: list[Stage | BoundLayer] = []
    layers = list(flattened(root))
    while layers:
        first = layers.pop(0)
        sides = [side for side in flattened(first, LayerKind.Concat) if side.input_size or side.output_size]
        if first.kind in LINEAR and first.input_size and first.output_size:
            activation = layers.pop(0).kind if layers and layers[0].kind in _ACTIVATIONS else None
            stack.append(partial(_dense, first["Weights"], first["Biases"], activation))
        elif sides and all(side.kind is LayerKind.Denormalize for side in sides):
            stack.append(partial(_affine, [side["Mean"] for side in sides], [side["Std"] for side in sides]))
        else:
            stack.append(first)
    return stack


def flattened(layer: BoundLayer, kind: LayerKind = LayerKind.Sequence) -> Iterator[BoundLayer]:
    """The layers inside any nesting of Sequence layers, or of Concat layers."""
    if layer.kind is kind:
        for child in layer["Layers"]:
            yield from flattened(child, kind)
    else:
        yield layer


def run(stack: Stack, x: Tensor) -> Tensor:
    """The output, for autograd to go on from. `x` itself gets no gradient."""
    if torch.is_grad_enabled():
        return _Run.apply(x, stack, _LEARNS)  # type: ignore[no-untyped-call, no-any-return]
    for part in stack:
        x = part(x) if isinstance(part, BoundLayer) else part(x)[0]
    return x


def run_by_hand(stack: Stack, x: Tensor) -> tuple[Tensor, Callable[[Tensor], None]]:
    """The stack's output, and a function that adds to the weights' gradients, given the output's gradient.

    That function can be called only once. Call both with autograd off.
    """
    backwards = []
    for part in stack:
        x, backward = _traced(part, x) if isinstance(part, BoundLayer) else part(x)
        backwards.append(backward)

    def whole_backward(gradient: Tensor) -> None:
        for _ in stack:  # a second pass would find the arrays overwritten, and fails here
            gradient = backwards.pop()(gradient)

    return x, whole_backward


class _Run(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, stack: Stack, learns: Tensor) -> Tensor:
        x, context.backward_by_hand = run_by_hand(stack, x)
        return x.detach()  # a stage may hold `x`, which must not hold this context in its turn

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[None, ...]:
        context.backward_by_hand(gradients[0].clone(memory_format=torch.contiguous_format))
        return None, None, None


def _traced(layer: BoundLayer, x: Tensor) -> tuple[Tensor, Backward]:
    """Any layer as a stage, through autograd. That needs copies of tensors made in inference mode."""
    with torch.inference_mode(False), torch.enable_grad():
        x = x.detach().clone().requires_grad_()
        y = layer(x)

    def backward(gradient: Tensor) -> Tensor:
        with torch.inference_mode(False), torch.enable_grad():
            if y.requires_grad:  # not `y.backward(gradient)`, whose first use imports sympy
                torch.autograd.backward(y.flatten() @ gradient.flatten().clone())
            return grad_of(x)

    return y.detach(), backward


def _affine(means: Sequence[Tensor], stds: Sequence[Tensor], x: Tensor) -> tuple[Tensor, Backward]:
    """Denormalize layers side by side."""
    mean, std = (own[0] if len(own) == 1 else torch.cat(list(own)) for own in (means, stds))

    def backward(gradient: Tensor) -> Tensor:
        for own, total in ((means, gradient.sum(0)), (stds, (gradient * x).sum(0))):
            shares = [total] if len(own) == 1 else total.split_with_sizes([len(each) for each in own])
            for each, share in zip(own, shares, strict=True):
                grad_of(each).add_(share)
        return gradient * std

    return torch.addcmul(mean, x, std), backward


def beside(others: Tensor, x: Tensor) -> tuple[Tensor, Backward]:
    """A stage that puts more columns after its input."""
    return torch.cat([x, others], 1), lambda gradient: gradient[:, : x.shape[1]].contiguous()


def unpadded(count: int, x: Tensor) -> tuple[Tensor, Backward]:
    """A stage that drops the rows that `padded` has added."""

    def backward(gradient: Tensor) -> Tensor:
        whole = np.zeros(x.shape, np.float32)
        whole[:count] = gradient.numpy()
        return torch.from_numpy(whole)

    return x[:count], backward


def _dense(weights: Tensor, biases: Tensor, kind: LayerKind | None, x: Tensor) -> tuple[Tensor, Backward]:
    y = product(x, weights, biases)
    if kind is LayerKind.ELU:
        torch.maximum(y, y.clamp(_LOWEST_EXPONENT, 0).mul_(_LOG2_E).exp2_().sub_(ONE), out=y)
    elif kind is LayerKind.ReLU:
        y.relu_()
    elif kind is LayerKind.GELU:
        y.mul_(gate := (y * _GELU_SLOPE).sigmoid_())
    elif kind is LayerKind.TanH:
        y.mul_(TWO).sigmoid_().mul_(TWO).sub_(ONE)

    def backward(gradient: Tensor) -> Tensor:
        if kind is LayerKind.ELU:
            torch.ops.aten.elu_backward.grad_input(gradient, 1, 1, 1, True, y, grad_input=gradient)
        elif kind is LayerKind.ReLU:
            torch.ops.aten.threshold_backward.grad_input(gradient, y, 0, grad_input=gradient)
        elif kind is LayerKind.GELU:  # z·gate, whose slope is gate + 1.702·y·(1 - gate)
            gradient.mul_(torch.lerp(y * _GELU_SLOPE, ONE, gate))
        elif kind is LayerKind.TanH:
            torch.ops.aten.tanh_backward.grad_input(gradient, y, grad_input=gradient)
        grad_of(weights).add_(weight_gradient(x, gradient))
        grad_of(biases).add_(gradient.sum(0))
        return product(gradient, weights.t())

    return y, backward


def grad_of(parameter: Tensor) -> Tensor:
    if parameter.grad is None:
        parameter.grad = torch.zeros_like(parameter)
    return parameter.grad


_USES_ONEDNN = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"  # type: ignore[no-untyped-call]
_LEAST_ROWS, _ROUND_ROWS, _LEAST_COLUMNS = 384, 64, 16
_FEW_COLUMNS = 4
"""For so narrow a result MKL is the faster, provided that each column of the weights is contiguous."""


def padded(rows: Indices) -> Indices:
    """The rows, with a few repeated at the end to make a round number."""
    extra = -len(rows) % _ROUND_ROWS if _USES_ONEDNN and len(rows) >= _LEAST_ROWS else 0
    return np.concatenate([rows, rows[:extra]])


def product(x: Tensor, weights: Tensor, plus: Tensor | None = None) -> Tensor:
    """`x @ weights + plus`. `plus` is a vector of biases, or a matrix that is added to."""
    if plus is not None and plus.dim() == 2:
        return plus.add_(_onednn(x, weights, None)) if _suits_onednn(x) else plus.addmm_(x, weights)
    if weights.shape[1] <= _FEW_COLUMNS:
        weights = weights.t().contiguous().t()
    elif _suits_onednn(x):
        return _onednn(x, weights, plus)
    return x.mm(weights) if plus is None else torch.addmm(plus, x, weights)


def weight_gradient(x: Tensor, gradient: Tensor) -> Tensor:
    """`x.T @ gradient`. oneDNN needs a transposed copy of its first factor, so that is the narrower one."""
    if x.shape[1] > gradient.shape[1]:
        return weight_gradient(gradient, x).t()
    return _onednn(_transposed(x), gradient, None) if _suits_onednn(x) else x.t().mm(gradient)


def _transposed(x: Tensor) -> Tensor:
    """`x.T.contiguous()`. Shuffling the channels of one pixel does that, and four times as fast."""
    rows, size = x.shape[0], x.numel()
    pixel = x.contiguous().as_strided((1, size, 1, 1), (size, 1, size, size))
    return torch.channel_shuffle(pixel, rows).view(-1, rows)


def _suits_onednn(x: Tensor) -> bool:
    rows, columns = x.shape
    return _USES_ONEDNN and rows >= _LEAST_ROWS and not rows % _ROUND_ROWS and columns >= _LEAST_COLUMNS


def _onednn(left: Tensor, right: Tensor, biases: Tensor | None) -> Tensor:
    result: Tensor = torch.ops.mkldnn._linear_pointwise.default(left, right.t(), biases, "none", [], "")
    return result
