"""A run of layers, with its backward pass written out for the linear ones.

`backward` belongs to the last `forward`. It adds to the parameters' `grad`, and returns the gradient of
the input. Neither changes its argument.
"""

from collections.abc import Iterator

import torch
from torch import Tensor

from lakit.codec.snapshot import LayerKind
from lakit.reference_trainer.fast.scratch import Scratch
from lakit.reference_trainer.networks.network import BoundLayer
from lakit.reference_trainer.units import LINEAR

_ACTIVATIONS = (LayerKind.ELU, LayerKind.ReLU, LayerKind.TanH)
_LOG2_E = 1.4426950408889634
_LOWEST_EXPONENT = -40.0
"""Below it ELU is -1 to the last bit, and `exp` heads for subnormal numbers, which are slow."""


class Stack:
    def __init__(self, layer: BoundLayer) -> None:
        self._stages: list[_Dense | _Other] = []
        layers = list(flattened(layer))
        while layers:
            first = layers.pop(0)
            if first.kind in LINEAR and first.input_size and first.output_size:
                activation = layers.pop(0).kind if layers and layers[0].kind in _ACTIVATIONS else None
                self._stages.append(_Dense(first, activation))
            else:
                self._stages.append(_Other(first))

    def forward(self, x: Tensor) -> Tensor:
        for stage in self._stages:
            x = stage.forward(x)
        return x

    def backward(self, gradient: Tensor) -> Tensor:
        for stage in reversed(self._stages):
            gradient = stage.backward(gradient)
        return gradient


def flattened(layer: BoundLayer) -> Iterator[BoundLayer]:
    if layer.kind is LayerKind.Sequence:
        for child in layer["Layers"]:
            yield from flattened(child)
    else:
        yield layer


def gradient_of(parameter: Tensor) -> Tensor:
    if parameter.grad is None:
        parameter.grad = torch.zeros_like(parameter)
    return parameter.grad


class _Dense:
    """A linear layer and the activation after it."""

    def __init__(self, linear: BoundLayer, activation: LayerKind | None) -> None:
        self._weights: Tensor = linear["Weights"]
        self._biases: Tensor = linear["Biases"]
        self._activation = activation
        self._scratch = Scratch()

    def forward(self, x: Tensor) -> Tensor:
        shape = (x.shape[0], self._biases.shape[0])
        y = torch.addmm(self._biases, x, self._weights, out=self._scratch("y", *shape))
        self._x, self._slope = x, self._scratch("slope", *shape)
        if self._activation is LayerKind.ELU:
            torch.clamp(y, _LOWEST_EXPONENT, 0, out=self._slope).mul_(_LOG2_E).exp2_()
            y.relu_().add_(self._slope).sub_(1)
        elif self._activation is LayerKind.ReLU:
            torch.sign(y.relu_(), out=self._slope)
        elif self._activation is LayerKind.TanH:
            y.mul_(2).sigmoid_().mul_(2).sub_(1)
            self._slope.fill_(1).addcmul_(y, y, value=-1)
        return y

    def backward(self, gradient: Tensor) -> Tensor:
        if self._activation is not None:
            gradient = self._slope.mul_(gradient)
        gradient_of(self._biases).add_(gradient.sum(0))
        gradient_of(self._weights).addmm_(self._x.T, gradient)
        return torch.mm(gradient, self._weights.T, out=self._scratch("dx", *self._x.shape))


class _Other:
    """Any other layer, through autograd."""

    def __init__(self, layer: BoundLayer) -> None:
        self._layer = layer

    def forward(self, x: Tensor) -> Tensor:
        with torch.enable_grad():
            self._x = x.detach().requires_grad_()
            self._y = self._layer(self._x)
        return self._y.detach()

    def backward(self, gradient: Tensor) -> Tensor:
        if self._y.requires_grad:
            with torch.enable_grad():  # given a gradient to start from, `backward` would import sympy
                torch.autograd.backward((self._y * gradient).sum())
        return gradient_of(self._x)
