"""Runs of layers whose backward pass is written out, so that autograd sees a whole run as one operation.

A `Stage` returns its output and a `Backward`. That takes the output's gradient, which it may overwrite, adds
to the `grad` of the stage's own weights, and returns the input's gradient.

Matrix products are most of a gather. Torch gives them to MKL, which uses AVX-512 only on Intel's processors.
oneDNN, which is also part of torch, uses it on AMD's too, and is then twice as fast. It compiles a kernel for
each new shape, so it gets only products with a round number of rows, and `padded` makes the number round.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import groupby
from typing import Any

import torch
from torch import Tensor

from lakit.codec.snapshot import LayerKind
from lakit.reference_trainer.networks.network import BoundLayer
from lakit.reference_trainer.units import LINEAR

_ACTIVATIONS = (LayerKind.ELU, LayerKind.ReLU, LayerKind.TanH)
ONE, TWO, _LOG2_E = (torch.tensor(number) for number in (1.0, 2.0, 1.4426950408889634))
"""Torch would make a new tensor of a Python number at every use."""
_LOWEST_EXPONENT = -40.0
"""Below it ELU is -1 to the last bit, and `exp` heads for subnormal numbers, which are slow."""
_LEARNS = torch.zeros((), requires_grad=True)
"""Stands for the weights of a run, which autograd does not see."""

Backward = Callable[[Tensor], Tensor]
Stage = Callable[[Tensor], tuple[Tensor, Backward]]
Stack = Sequence[Stage | BoundLayer]


def stack_of(root: BoundLayer) -> Stack:
    """A stage for each linear layer with its activation. Other layers stay as they are."""
    stack: list[Stage | BoundLayer] = []
    layers = list(flattened(root))
    while layers:
        first = layers.pop(0)
        if first.kind in LINEAR and first.input_size and first.output_size:
            activation = layers.pop(0).kind if layers and layers[0].kind in _ACTIVATIONS else None
            stack.append(partial(_dense, first["Weights"], first["Biases"], activation))
        else:
            stack.append(first)
    return stack


def run(stack: Stack, x: Tensor) -> Tensor:
    for is_plain, group in groupby(stack, lambda part: isinstance(part, BoundLayer)):
        parts: list[Any] = list(group)
        if not is_plain and torch.is_grad_enabled():
            x = _Run.apply(x, parts, _LEARNS)  # type: ignore[no-untyped-call]
        else:
            for part in parts:
                x = part(x) if is_plain else part(x)[0]
    return x


def flattened(layer: BoundLayer) -> Iterator[BoundLayer]:
    if layer.kind is LayerKind.Sequence:
        for child in layer["Layers"]:
            yield from flattened(child)
    else:
        yield layer


class _Run(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, stages: list[Stage], learns: Tensor) -> Tensor:
        context.backwards = []
        for stage in stages:
            x, backward = stage(x)
            context.backwards.append(backward)
        return x.detach()  # a stage may hold `x`, which must not hold this context in its turn

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        gradient = gradients[0].clone(memory_format=torch.contiguous_format)
        while context.backwards:
            gradient = context.backwards.pop()(gradient)
        del context.backwards  # a second pass would find their arrays overwritten, and must fail
        return gradient, None, None


def _dense(weights: Tensor, biases: Tensor, kind: LayerKind | None, x: Tensor) -> tuple[Tensor, Backward]:
    y = product(x, weights, biases)
    if kind is LayerKind.ELU:
        torch.maximum(y, y.clamp(_LOWEST_EXPONENT, 0).mul_(_LOG2_E).exp2_().sub_(ONE), out=y)
    elif kind is LayerKind.ReLU:
        y.relu_()
    elif kind is LayerKind.TanH:
        y.mul_(TWO).sigmoid_().mul_(TWO).sub_(ONE)

    def backward(gradient: Tensor) -> Tensor:
        if kind is LayerKind.ELU:
            torch.ops.aten.elu_backward.grad_input(gradient, 1, 1, 1, True, y, grad_input=gradient)
        elif kind is LayerKind.ReLU:
            torch.ops.aten.threshold_backward.grad_input(gradient, y, 0, grad_input=gradient)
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


def padded(rows: Tensor) -> Tensor:
    """The rows, with a few repeated at the end to make a round number. Drop the extra results."""
    count = rows.shape[0]
    extra = -count % _ROUND_ROWS if _USES_ONEDNN and count >= _LEAST_ROWS else 0
    return torch.cat([rows, rows[:extra]]) if extra else rows


def product(x: Tensor, weights: Tensor, plus: Tensor | None = None) -> Tensor:
    """`x @ weights + plus`. `plus` is a vector of biases, or a matrix that is added to."""
    if plus is not None and plus.dim() == 2:
        return plus.add_(_onednn(x, weights, None)) if _suits_onednn(x) else plus.addmm_(x, weights)
    if _suits_onednn(x):
        return _onednn(x, weights, plus)
    return x.mm(weights) if plus is None else torch.addmm(plus, x, weights)


def weight_gradient(x: Tensor, gradient: Tensor) -> Tensor:
    """`x.T @ gradient`. oneDNN needs a transposed copy of its first factor, so that is the narrower one."""
    if x.shape[1] > gradient.shape[1]:
        return weight_gradient(gradient, x).t()
    return _onednn(_transposed(x), gradient, None) if _suits_onednn(x) else x.t().mm(gradient)


def _transposed(x: Tensor) -> Tensor:
    """`x.T.contiguous()`. Shuffling the channels of one pixel does that, and four times as fast."""
    pixel = x.reshape(1, 1, 1, -1).permute(0, 3, 1, 2)
    return torch.channel_shuffle(pixel, x.shape[0]).view(-1, x.shape[0])


def _suits_onednn(x: Tensor) -> bool:
    rows, columns = x.shape
    return _USES_ONEDNN and rows >= _LEAST_ROWS and not rows % _ROUND_ROWS and columns >= _LEAST_COLUMNS


def _onednn(left: Tensor, right: Tensor, biases: Tensor | None) -> Tensor:
    result: Tensor = torch.ops.mkldnn._linear_pointwise.default(left, right.t(), biases, "none", [], "")
    return result
