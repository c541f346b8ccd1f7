"""AdamW with AMSGrad, on one flat vector for each network.

It calls the kernel of `torch.optim.AdamW(fused=True)`. That class's first use imports torch's compiler,
which costs a launched trainer seconds.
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

    def step(self, rate: float) -> dict[str, Tensor | float]:
        """Returns the norm of each network's gradient, after it was scaled down to `largest_norm`.

        At a rate of 0 the moments stay as they are too, so that learning later starts with sound ones.
        """
        norms = {role: self._clip(weights.gradient) for role, weights in self.weights.items()}
        if not rate:
            return norms
        self.steps += 1
        for role, weights in self.weights.items():
            values, factor = weights.values, self.rate_factors.get(role, 1)
            if isinstance(factor, Tensor):
                values.lerp_(self._descend(role, values.clone(), rate), factor)
            else:
                self._descend(role, values, rate * factor)
        return norms

    def _descend(self, role: str, values: Tensor, rate: float) -> Tensor:
        """Update the role's moments, and take a step with `values`."""
        mean, square, largest_square = self.moments[role]
        if values.numel():
            torch._fused_adamw_(
                [values],
                [self.weights[role].gradient],
                [mean],
                [square],
                [largest_square] if self.amsgrad else [],
                [values.new_full((), self.steps)],
                lr=rate,
                beta1=_BETA_1,
                beta2=_BETA_2,
                weight_decay=self._weight_decay,
                eps=_EPSILON,
                amsgrad=self.amsgrad,
                maximize=False,
            )
        return values

    def _clip(self, gradient: Tensor) -> Tensor | float:
        norm: Tensor = torch.linalg.vector_norm(gradient)
        if norm.is_cpu:  # arithmetic on floats is quicker, but a GPU would have to be waited for
            size = float(norm)
            if self.largest_norm is None or not self.largest_norm < size < math.inf:
                return size
            gradient.mul_(self.largest_norm / (size + 1e-6))
            return self.largest_norm
        if self.largest_norm is None:
            return norm
        scale = (self.largest_norm / (norm + 1e-6)).clamp(max=1)
        gradient.mul_(scale)
        return norm * scale
