"""The two kinds of memory cell, over a whole block of windows.

A "position" is a row's place in a window; a row has a position in each window that covers it. `x` has the
distinct rows, and `row_of` each position's row, or None if they are the same. Positions beyond those in
`live` are padding.

Each gate is a linear layer of the input and the memory. The input's share of it is worked out once for each
row. tanh(z) is 2·sigmoid(2z) - 1, so the weights of the tanh gates are doubled, and every gate is a sigmoid.
Given all but `x`, a cell is a `Stage`.
"""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from lakit.codec.snapshot import LayerKind
from lakit.reference_trainer.algorithms.fast_path.layers import (
    ONE,
    TWO,
    Backward,
    grad_of,
    product,
    weight_gradient,
)
from lakit.reference_trainer.networks.network import BoundLayer

_MINUS_ONE = -ONE


def _memory_cell(
    cell: BoundLayer, row_of: Tensor | None, live: list[int], memory: Tensor, x: Tensor
) -> tuple[Tensor, Backward]:
    """The engine's own cell. Only `after`, the new memory, needs the time loop.

    after  = lerp(before, tanh(update), sigmoid(remember))
    output = lerp(tanh(recall(after)), tanh(direct), sigmoid(passthrough))
    """
    reading = _Gates(cell, {"PassthroughLayer": 1, "OutputInputUpdateLayer": 2}, x, row_of)
    recall, remembers = cell["OutputMemoryUpdateLayer"], bool(cell["MemorySize"])
    read, recalled = reading.share, recall["Biases"] * TWO
    if remembers:
        writing = _Gates(cell, {"RememberLayer": 1, "MemoryUpdateLayer": 2}, x, row_of)
        befores, updates, afters = _remember(writing, live, memory)
        recall_weights = recall["Weights"] * TWO
        read, recalled = product(befores, reading.of_memory, read), product(afters, recall_weights, recalled)
    passthrough, direct = read.sigmoid_().chunk(2, 1)
    output = torch.lerp(recalled.sigmoid_(), direct, passthrough)

    def backward(gradient: Tensor) -> Tensor:
        d_read, d_recalled = torch.empty_like(read), gradient.mul_(TWO)
        d_passthrough, d_direct = d_read.chunk(2, 1)
        torch.sub(direct, recalled, out=d_passthrough).mul_(d_recalled)
        d_recalled.sub_(torch.mul(d_recalled, passthrough, out=d_direct))
        _through_sigmoid(d_read, read)
        if not remembers:  # `recalled` is then the same in every row
            grad_of(recall["Biases"]).add_(_through_sigmoid(d_recalled.sum(0), recalled), alpha=2)
            return reading.backward(d_read, None)
        grad_of(recall["Biases"]).add_(_through_sigmoid(d_recalled, recalled).sum(0), alpha=2)
        grad_of(recall["Weights"]).add_(weight_gradient(afters, d_recalled), alpha=2)
        d_befores, d_afters = product(d_read, reading.of_memory.t()), product(d_recalled, recall_weights.t())
        d_written = _remember_backward(writing, live, befores, updates, d_befores, d_afters)
        return reading.backward(d_read, befores).add_(writing.backward(d_written, befores))

    return torch.add(_MINUS_ONE, output, alpha=2, out=output), backward


def _remember(writing: "_Gates", live: list[int], memory: Tensor) -> list[Tensor]:
    """The memory before each position, its update, and the memory after."""
    gates = writing.share
    arrays = _arrays(3, gates, live, memory)
    for both, remember, halved, before, update, after in _by_time(live, gates, *gates.chunk(2, 1), *arrays):
        both.addmm_(before.copy_(_first(memory, before)), writing.of_memory).sigmoid_()
        memory = torch.lerp(before, torch.add(_MINUS_ONE, halved, alpha=2, out=update), remember, out=after)
    return arrays


def _remember_backward(
    writing: "_Gates", live: list[int], befores: Tensor, updates: Tensor, d_befores: Tensor, d_afters: Tensor
) -> Tensor:
    # How `after` moves with each gate and with `before`: all that can be known outside the loop.
    gates = writing.share
    remembers, d_gates = gates.chunk(2, 1)[0], torch.empty_like(gates)
    d_remembers, d_updates = d_gates.chunk(2, 1)
    torch.sub(updates, befores, out=d_remembers)
    torch.mul(remembers, TWO, out=d_updates)
    _through_sigmoid(d_gates, gates)[sum(live) :] = 0
    steps = _by_time(live, d_gates, d_remembers, d_updates, d_befores, d_afters, ONE - remembers)
    carried, back = befores[:0], writing.of_memory.t().contiguous()
    for d_both, d_remember, d_update, d_before, d_after, kept in reversed(steps):
        _first(d_after, carried).add_(carried)
        d_remember.mul_(d_after)
        d_update.mul_(d_after)
        carried = d_before.addcmul_(d_after, kept).addmm_(d_both, back)
    return d_gates


def _gru_cell(
    cell: BoundLayer, row_of: Tensor | None, live: list[int], memory: Tensor, x: Tensor
) -> tuple[Tensor, Backward]:
    """The output is after = lerp(before, tanh(activation(x, sigmoid(reset)·before)), sigmoid(update))."""
    gating = _Gates(cell, {"ResetLayer": 1, "UpdateLayer": 1}, x, row_of)
    activating = _Gates(cell, {"ActivationLayer": 2}, x, row_of)
    gates, candidates = gating.share, activating.share
    resets, updates = gates.chunk(2, 1)
    befores, gateds, afters = _arrays(3, gates, live, memory)
    steps = _by_time(live, gates, resets, updates, candidates, befores, gateds, afters)
    for both, reset, update, candidate, before, gated, after in steps:
        both.addmm_(before.copy_(_first(memory, before)), gating.of_memory).sigmoid_()
        candidate.addmm_(torch.mul(reset, before, out=gated), activating.of_memory).sigmoid_()
        torch.add(_MINUS_ONE, candidate, alpha=2, out=candidate)
        memory = torch.lerp(before, candidate, update, out=after)

    def backward(gradient: Tensor) -> Tensor:
        # How `gated` moves with the reset gate, and `after` with the other two and with `before`.
        d_gates = _through_sigmoid(torch.cat([befores, candidates - befores], 1), gates)
        d_candidates = torch.ops.aten.tanh_backward(updates / TWO, candidates)
        d_gates[sum(live) :] = d_candidates[sum(live) :] = 0
        steps = _by_time(live, d_gates, *d_gates.chunk(2, 1), d_candidates, gradient, resets, ONE - updates)
        carried, back, candidate_back = befores[:0], gating.of_memory.t(), activating.of_memory.t()
        for d_both, d_reset, d_update, d_candidate, d_after, reset, kept in reversed(steps):
            _first(d_after, carried).add_(carried)
            d_gated = d_candidate.mul_(d_after) @ candidate_back
            d_reset.mul_(d_gated)
            d_update.mul_(d_after)
            carried = d_gated.mul_(reset).addcmul_(d_after, kept).addmm_(d_both, back)
        return gating.backward(d_gates, befores).add_(activating.backward(d_candidates, gateds))

    return afters, backward


CELLS = {LayerKind.MemoryCell: _memory_cell, LayerKind.GRUCell: _gru_cell}


class _Gates:
    """Some of a cell's gates side by side, each times its factor."""

    def __init__(
        self, cell: BoundLayer, factors: Mapping[str, int], x: Tensor, row_of: Tensor | None
    ) -> None:
        self._x, self._row_of = x, row_of
        self._gates = [(cell[name]["Weights"], cell[name]["Biases"], f) for name, f in factors.items()]
        weights = torch.cat([own if f == 1 else own * TWO for own, _, f in self._gates], 1)
        biases = torch.cat([own if f == 1 else own * TWO for _, own, f in self._gates])
        self._of_input, self.of_memory = weights.split_with_sizes([cell["InputSize"], cell["MemorySize"]])
        share = product(x, self._of_input, biases)
        self.share = share if row_of is None else share.index_select(0, row_of)
        """The input's share at each position. The cell goes on to make the gates of it, in place."""

    def backward(self, d_gates: Tensor, memories: Tensor | None) -> Tensor:
        """Add to the weights' gradients, and return that of `x`. The gates have read these `memories`."""
        x, d_rows = self._x, d_gates
        if self._row_of is not None:
            d_rows = d_gates.new_zeros(x.shape[0], d_gates.shape[1]).index_add_(0, self._row_of, d_gates)
        d_weights = weight_gradient(x, d_rows)
        if memories is not None:
            d_weights = torch.cat([d_weights, weight_gradient(memories, d_gates)])
        count = len(self._gates)
        pieces = zip(self._gates, d_weights.chunk(count, 1), d_rows.sum(0).chunk(count), strict=True)
        for (weights, biases, factor), d_own_weights, d_own_biases in pieces:
            grad_of(weights).add_(d_own_weights, alpha=factor)
            grad_of(biases).add_(d_own_biases, alpha=factor)
        return product(d_rows, self._of_input.t())


def _arrays(count: int, gates: Tensor, live: list[int], memory: Tensor) -> list[Tensor]:
    """Arrays for the time loop to fill with a memory at each position. The padding is 0."""
    arrays = gates.new_empty(count, gates.shape[0], memory.shape[1])
    arrays[:, sum(live) :] = 0
    return list(arrays.unbind())


def _by_time(live: list[int], *arrays: Tensor) -> Sequence[tuple[Tensor, ...]]:
    sizes = [*live, arrays[0].shape[0] - sum(live)]
    return list(zip(*(array.split_with_sizes(sizes)[:-1] for array in arrays), strict=True))


def _first(windows: Tensor, later: Tensor) -> Tensor:
    """The windows that are still live at a later step."""
    return windows if windows.shape == later.shape else windows[: later.shape[0]]


def _through_sigmoid(gradient: Tensor, output: Tensor) -> Tensor:
    torch.ops.aten.sigmoid_backward.grad_input(gradient, output, grad_input=gradient)
    return gradient
