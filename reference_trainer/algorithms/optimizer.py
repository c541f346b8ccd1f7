"""AdamW with AMSGrad, on one flat vector for each network.

It computes what `torch.optim.AdamW(amsgrad=True)` does. That one's first use imports torch's compiler,
which costs a launched trainer seconds, and it makes a dozen calls for every small array.
"""

import math
from collections.abc import Mapping

import torch
from torch import Tensor, nn

from lakit.reference_trainer.checkpoint import MOMENTS

_BETA_1, _BETA_2, _EPSILON = 0.9, 0.999, 1e-8


class Weights:
    """Makes a network's parameters views of `values`, and their gradients views of `gradient`."""

    def __init__(self, network: nn.Module, device: torch.device) -> None:
        parameters = list(network.parameters())
        self.values = torch.cat([torch.zeros(0, device=device), *(p.detach().flatten() for p in parameters)])
        self.gradient = torch.zeros_like(self.values)
        self.places: dict[str, slice] = {}
        """Where each parameter lies in `values`, by the last part of its name."""
        begin = 0
        for name, parameter in network.named_parameters():
            part = self.places[name.rpartition(".")[2]] = slice(begin, begin + parameter.numel())
            parameter.data = self.values[part].view_as(parameter)
            parameter.grad = self.gradient[part].view_as(parameter)
            begin = part.stop


class AdamW:
    def __init__(
        self, weights: Mapping[str, Weights], weight_decay: float, largest_norm: float | None = None
    ) -> None:
        self.weights = weights
        self.moments = {role: [torch.zeros_like(w.values) for _ in MOMENTS] for role, w in weights.items()}
        self.steps = 0
        self.largest_norm, self.amsgrad = largest_norm, True
        self.rate_factors: dict[str, Tensor | float] = {}
        """For some roles, a factor on the rate: one for the network, or one for each of its values."""
        self._weight_decay = weight_decay

    def forget(self) -> None:
        """Start again with no moments."""
        self.steps = 0
        for moments in self.moments.values():
            for moment in moments:
                moment.zero_()

    def zero_gradients(self) -> None:
        for weights in self.weights.values():
            weights.gradient.zero_()

    def step(self, rate: float) -> dict[str, Tensor]:
        """Returns the norm of each network's gradient, after it was scaled down to `largest_norm`.

        At a rate of 0 the moments stay as they are too, so that learning later starts with sound ones.
        """
        norms = {role: self._clip(weights.gradient) for role, weights in self.weights.items()}
        if not rate:
            return norms
        self.steps += 1
        for role, weights in self.weights.items():
            gradient = weights.gradient
            mean, square, largest_square = self.moments[role]
            mean.lerp_(gradient, 1 - _BETA_1)
            square.mul_(_BETA_2).addcmul_(gradient, gradient, value=1 - _BETA_2)
            torch.maximum(largest_square, square, out=largest_square)
            spread = (largest_square if self.amsgrad else square).sqrt()
            spread.div_(math.sqrt(1 - _BETA_2**self.steps)).add_(_EPSILON)
            change = mean.div(spread).mul_(rate / (1 - _BETA_1**self.steps))
            if role in self.rate_factors:
                change.mul_(self.rate_factors[role])
            weights.values.mul_(1 - rate * self._weight_decay).sub_(change)
        return norms

    def _clip(self, gradient: Tensor) -> Tensor:
        norm: Tensor = torch.linalg.vector_norm(gradient)
        if self.largest_norm is None:
            return norm
        scale = (self.largest_norm / (norm + 1e-6)).clamp(max=1)
        gradient.mul_(scale)
        return norm * scale
