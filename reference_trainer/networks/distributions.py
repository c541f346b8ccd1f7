"""The distribution from which the engine draws an action. spec/distributions.md has the formulas.

No shape depends on the data, so every branch of a union is worked out for every row. Whatever is masked
or not chosen is replaced with `where` on the way in and on the way out: a product with 0 would keep a
NaN, in the value or in the gradient.
"""

import math
from collections.abc import Callable
from typing import Protocol

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid, pad

from lakit.codec import ActionSchema
from lakit.codec.schemas import actions

HALF_LOG_TAU = 0.5 * math.log(math.tau)
_SQRT_2 = math.sqrt(2)
LARGEST_LOG_STD = 10.0  # the engine's own cap
# These keep float32 finite. They act only on actions that are far too unlikely ever to be drawn, or on
# a deviation below 1e-35.
SMALLEST_LOG_STD = -80.0
LARGEST_DISTANCE = 1e15
LARGEST_GRADIENT = 1e36
SMALLEST_LOG_PROB = -1e30


class ActionDistribution:
    """`parameters` is the decoder's output, `[..., distribution_size]`. Each result has the shape `[...]`.

    `modifiers` is `[..., modifier_size]`, or None for no restriction.
    """

    def __init__(self, schema: ActionSchema, parameters: Tensor, modifiers: Tensor | None = None) -> None:
        self._schema = schema
        self._parameters = parameters
        self._batch = parameters.shape[:-1]
        self._root = _term(
            schema,
            self._rows(parameters, schema.distribution_size, "parameters"),
            None if modifiers is None else self._rows(modifiers, schema.modifier_size, "modifiers"),
        )

    def log_prob(self, actions: Tensor) -> Tensor:
        rows = self._rows(actions, self._schema.vector_size, "actions")
        return self._root.log_prob(rows).reshape(self._batch)

    def entropy(self, *, exact: bool = False) -> Tensor:
        """The stock trainer's bonus, which counts each allowed branch of a union in full.

        With `exact`, each counts as often as it is picked, which gives the true entropy.
        """
        return self._root.entropy(exact).reshape(self._batch)

    def regularization(self) -> Tensor:
        return self._parameters.abs().sum(-1)

    def sample(self, generator: torch.Generator | None = None) -> Tensor:
        """Actions drawn as the engine draws them, `[..., vector_size]`."""
        with torch.no_grad():
            return self.rsample(generator)

    def rsample(self, generator: torch.Generator | None = None) -> Tensor:
        """As `sample`, but continuous values have a gradient. Choices have none."""

        def noise(like: Tensor) -> Tensor:
            uniform = torch.rand(like.shape, generator=generator, dtype=like.dtype, device=like.device)
            return uniform.clamp(min=torch.finfo(like.dtype).eps / 4)

        return self._draw(noise)

    def mode(self) -> Tensor:
        """What the engine does with no noise. Continuous values have a gradient."""
        return self._draw(None)

    def _draw(self, noise: "_Noise") -> Tensor:
        return self._root.draw(noise).reshape(*self._batch, self._schema.vector_size)

    def _rows(self, values: Tensor, width: int, what: str) -> Tensor:
        if values.shape != (shape := (*self._batch, width)):
            raise ValueError(f"the {what} need the shape {shape}, not {tuple(values.shape)}")
        return values.reshape(math.prod(self._batch), width)


_Noise = Callable[[Tensor], Tensor] | None
"""Gives uniform values between 0 and 1, in the shape of its argument."""


class _Term(Protocol):
    """One node's share, for `[rows, width]` tensors."""

    def log_prob(self, taken: Tensor) -> Tensor: ...
    def entropy(self, exact: bool) -> Tensor: ...
    def draw(self, noise: _Noise) -> Tensor: ...


def _term(schema: ActionSchema, rows: Tensor, modifiers: Tensor | None) -> _Term:
    if not schema.distribution_size:
        return _Nothing(rows)
    match schema:
        case actions.Continuous():
            return _Normal(schema, rows, modifiers)
        case actions.Array():
            return _Copies(schema, rows, modifiers)
        case actions.Union():
            return _Union(schema, rows, modifiers)
        case actions.Choice():
            return _Choice(schema, rows, modifiers)
    return _Joined(schema, rows, modifiers)


def _allowed(count: int, modifiers: Tensor | None) -> Tensor | None:
    return None if modifiers is None else (modifiers[:, 1 : 1 + count] != 1) | (modifiers[:, :1] == 0)


def _only(allowed: Tensor | None, values: Tensor) -> Tensor:
    return values if allowed is None else torch.where(allowed, values, 0)


def _children(schema: ActionSchema, rows: Tensor, modifiers: Tensor | None) -> list[tuple[int, slice, _Term]]:
    """Each child that has parameters: its position, its columns in the action, and its term."""
    parts = list(actions.parts(schema))
    sizes = [part.schema.distribution_size for part in parts]
    # One split, because the gradient of each separate slice would be as wide as the whole row.
    pieces = rows.split_with_sizes([*sizes, rows.shape[1] - sum(sizes)], 1)
    children = []
    for index, part in enumerate(parts):
        if sizes[index]:
            own = None if modifiers is None else modifiers[:, part.modifier]
            children.append((index, part.action, _term(part.schema, pieces[index], own)))
    return children


class _Nothing:
    def __init__(self, rows: Tensor) -> None:
        self._zeros = rows.sum(1)  # rather than new zeros, so that a loss made of it can be differentiated

    def log_prob(self, taken: Tensor) -> Tensor:
        return self._zeros

    def entropy(self, exact: bool) -> Tensor:
        return self._zeros

    def draw(self, noise: _Noise) -> Tensor:
        return self._zeros.new_zeros(len(self._zeros), 0)


class _Normal:
    def __init__(self, schema: actions.Continuous, rows: Tensor, modifiers: Tensor | None) -> None:
        self._allowed, self._modifiers = _allowed(schema.num, modifiers), modifiers
        self._means, self._raw_log_stds = rows.chunk(2, 1)

    def _log_stds(self) -> Tensor:
        """Not cached, so that a caller can differentiate `log_prob` and `entropy` separately."""
        return _only(self._allowed, self._raw_log_stds).clamp(max=LARGEST_LOG_STD)

    def log_prob(self, taken: Tensor) -> Tensor:
        log_stds = self._log_stds()
        precision = (-log_stds.clamp(min=SMALLEST_LOG_STD)).exp()
        with torch.no_grad():  # the gradient for a mean is distance × precision
            reach = (LARGEST_GRADIENT / precision).clamp(max=LARGEST_DISTANCE) / precision
        distance = _only(self._allowed, taken - self._means).clamp(-reach, reach) * precision
        return _only(self._allowed, -0.5 * distance.square() - log_stds - HALF_LOG_TAU).sum(1)

    def entropy(self, exact: bool) -> Tensor:
        return _only(self._allowed, self._log_stds() + (0.5 + HALF_LOG_TAU)).sum(1)

    def draw(self, noise: _Noise) -> Tensor:
        values = self._means
        if noise:  # not `ndtri`, which MPS lacks
            values = values + self._log_stds().exp() * _SQRT_2 * (2 * noise(values) - 1).erfinv()
        if self._allowed is None or self._modifiers is None:
            return values
        return torch.where(self._allowed, values, self._modifiers[:, -values.shape[1] :])


class _Choice:
    def __init__(self, schema: actions.Choice, logits: Tensor, modifiers: Tensor | None) -> None:
        self._exclusive = schema.exclusive
        self._logits = logits
        self.allowed = _allowed(schema.num, modifiers)

    def log_on(self) -> Tensor:
        """ln p for each option, and 0 for a masked one."""
        if not self._exclusive:
            return self._log_sigmoid(self._logits)
        logits = self._logits
        if self.allowed is not None:
            logits = torch.where(self.allowed, logits, torch.finfo(logits.dtype).min)
        return _only(self.allowed, logits.log_softmax(1).clamp(min=SMALLEST_LOG_PROB))

    def _log_sigmoid(self, logits: Tensor) -> Tensor:
        return _only(self.allowed, logsigmoid(_only(self.allowed, logits)).clamp(min=SMALLEST_LOG_PROB))

    def log_prob(self, taken: Tensor) -> Tensor:
        if self._exclusive:
            return torch.where(taken != 0, self.log_on(), 0).sum(1)
        return self._log_sigmoid(torch.where(taken != 0, self._logits, -self._logits)).sum(1)

    def entropy(self, exact: bool) -> Tensor:
        outcomes = self.log_on()
        if not self._exclusive:
            outcomes = torch.cat([outcomes, self._log_sigmoid(-self._logits)], 1)
        return -(outcomes.exp() * outcomes).sum(1)

    def draw(self, noise: _Noise) -> Tensor:
        """Logistic noise passes 0 with the sigmoid's odds, and Gumbel noise is largest with the softmax's."""
        scores = self._logits.detach()
        if not self._exclusive:
            return _only(
                self.allowed, (scores + (noise(scores).logit() if noise else 0) > 0).to(scores.dtype)
            )
        if self.allowed is not None:
            scores = torch.where(self.allowed, scores, torch.finfo(scores.dtype).min)
        if noise:  # from the largest, or huge equal logits would swallow it
            scores = scores - scores.amax(1, keepdim=True) - (-noise(scores).log()).log()
        return torch.zeros_like(scores).scatter(1, scores.argmax(1, keepdim=True), 1)


class _Joined:
    def __init__(self, schema: ActionSchema, rows: Tensor, modifiers: Tensor | None) -> None:
        self._children = _children(schema, rows, modifiers)

    def log_prob(self, taken: Tensor) -> Tensor:
        return torch.stack([child.log_prob(taken[:, columns]) for _, columns, child in self._children]).sum(0)

    def entropy(self, exact: bool) -> Tensor:
        return torch.stack([child.entropy(exact) for _, _, child in self._children]).sum(0)

    def draw(self, noise: _Noise) -> Tensor:
        return torch.cat([child.draw(noise) for _, _, child in self._children], 1)


class _Copies:
    """Each copy becomes a row of its own, so the child's work is done once for all of them."""

    def __init__(self, schema: actions.Array, rows: Tensor, modifiers: Tensor | None) -> None:
        self._shape = (rows.shape[0], schema.num)
        own = None if modifiers is None else self._unstacked(modifiers[:, 1:])
        self._child = _term(schema.element, self._unstacked(rows), own)

    def _unstacked(self, rows: Tensor) -> Tensor:
        return rows.reshape(math.prod(self._shape), rows.shape[1] // self._shape[1])

    def log_prob(self, taken: Tensor) -> Tensor:
        return self._child.log_prob(self._unstacked(taken)).reshape(self._shape).sum(1)

    def entropy(self, exact: bool) -> Tensor:
        return self._child.entropy(exact).reshape(self._shape).sum(1)

    def draw(self, noise: _Noise) -> Tensor:
        copies = self._child.draw(noise)
        return copies.reshape(self._shape[0], self._shape[1] * copies.shape[1])


class _Union:
    def __init__(self, schema: actions.Union, rows: Tensor, modifiers: Tensor | None) -> None:
        self._count, self._width = schema.num, schema.vector_size
        self._gate = _Choice(schema, rows[:, -schema.num :], modifiers)
        self._children = _children(schema, rows, modifiers)

    def log_prob(self, taken: Tensor) -> Tensor:
        gate = taken[:, -self._count :]
        total = self._gate.log_prob(gate)
        for index, columns, child in self._children:
            chosen = gate[:, index] != 0
            total = total + _only(chosen, child.log_prob(_only(chosen[:, None], taken[:, columns])))
        return total

    def entropy(self, exact: bool) -> Tensor:
        total = self._gate.entropy(exact)
        allowed = self._gate.allowed
        chances = self._gate.log_on().exp() if exact else None
        for index, _, child in self._children:
            share = _only(None if allowed is None else allowed[:, index], child.entropy(exact))
            total = total + (share if chances is None else chances[:, index] * share)
        return total

    def draw(self, noise: _Noise) -> Tensor:
        gate = self._gate.draw(noise)
        action = pad(gate, (self._width - self._count, 0))
        for index, columns, child in self._children:
            values = _only(gate[:, index, None] != 0, child.draw(noise))
            action = action + pad(values, (columns.start, self._width - columns.stop))
        return action
