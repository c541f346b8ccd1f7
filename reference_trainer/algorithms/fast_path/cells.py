"""The two kinds of memory cell, over a whole block of windows.

A "position" is a row's place in a window; a row has a position in each window that covers it. `x` has the
distinct rows, and `row_of` each position's row, or None if they are the same. Positions beyond those in
`live` are padding.

Each gate is a linear layer of the input and the memory. The input's share of it is worked out once for each
row. tanh(z) is 2·sigmoid(2z) - 1, so the weights of the tanh gates are doubled, and every gate is a sigmoid.
The functions here overwrite what they get from `dense`, forward and backward, which nothing else uses.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from lakit.codec.snapshot import LayerKind
from lakit.reference_trainer.algorithms.fast_path.layers import dense, weight_gradient
from lakit.reference_trainer.networks.network import BoundLayer

_MINUS_ONE = torch.tensor(-1.0)


def _memory_cell(
    cell: BoundLayer, x: Tensor, row_of: Tensor | None, live: list[int], memory: Tensor
) -> Tensor:
    """The engine's own cell. Only `after`, the new memory, needs the time loop.

    after  = lerp(before, tanh(update), sigmoid(remember))
    output = lerp(tanh(recall(after)), tanh(direct), sigmoid(passthrough))
    """
    read, read_weights = _gates(cell, {"PassthroughLayer": 1, "OutputInputUpdateLayer": 2}, x, row_of)
    recall = cell["OutputMemoryUpdateLayer"]
    recalled = 2 * recall["Biases"]
    if cell["MemorySize"]:
        written = _gates(cell, {"RememberLayer": 1, "MemoryUpdateLayer": 2}, x, row_of)
        before, after = _Remember.apply(*written, live, memory)  # type: ignore[no-untyped-call]
        read, recalled = dense(before, read_weights, read), dense(after, 2 * recall["Weights"], recalled)
    output: Tensor = _Mix.apply(read, recalled)  # type: ignore[no-untyped-call]
    return output


def _gru_cell(cell: BoundLayer, x: Tensor, row_of: Tensor | None, live: list[int], memory: Tensor) -> Tensor:
    """The output is after = lerp(before, tanh(activation(x, sigmoid(reset)·before)), sigmoid(update))."""
    gates = _gates(cell, {"ResetLayer": 1, "UpdateLayer": 1}, x, row_of)
    candidates = _gates(cell, {"ActivationLayer": 2}, x, row_of)
    after: Tensor = _GRU.apply(*gates, *candidates, live, memory)  # type: ignore[no-untyped-call]
    return after


CELLS: Mapping[LayerKind, Callable[[BoundLayer, Tensor, Tensor | None, list[int], Tensor], Tensor]] = {
    LayerKind.MemoryCell: _memory_cell,
    LayerKind.GRUCell: _gru_cell,
}


def _gates(
    cell: BoundLayer, factors: Mapping[str, int], x: Tensor, row_of: Tensor | None
) -> tuple[Tensor, Tensor]:
    """The input's share of some gates at each position, and the memory's weights, each times its factor."""
    weights, biases = (
        torch.cat([cell[name][field] * f if f != 1 else cell[name][field] for name, f in factors.items()], -1)
        for field in ("Weights", "Biases")
    )
    of_input, of_memory = weights.split_with_sizes([cell["InputSize"], cell["MemorySize"]])
    share = dense(x, of_input, biases)
    return share if row_of is None else share.index_select(0, row_of), of_memory


class _Remember(torch.autograd.Function):
    """The memory before and after each position."""

    @staticmethod
    def forward(
        context: Any, gates: Tensor, weights: Tensor, live: list[int], memory: Tensor
    ) -> tuple[Tensor, Tensor]:
        befores, updates, afters = _arrays(3, gates, live, memory)
        steps = _by_time(live, gates, *gates.chunk(2, 1), befores, updates, afters)
        for both, remember, halved, before, update, after in steps:
            both.addmm_(before.copy_(_first(memory, before)), weights).sigmoid_()
            memory = torch.lerp(
                before, torch.add(_MINUS_ONE, halved, alpha=2, out=update), remember, out=after
            )
        context.live = live
        context.save_for_backward(gates, weights, befores, updates)
        return befores, afters

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        gates, weights, befores, updates = context.saved_tensors
        # How `after` moves with each gate and with `before`: all that can be known outside the loop.
        remembers, d_gates = gates.chunk(2, 1)[0], torch.empty_like(gates)
        d_remembers, d_updates = d_gates.chunk(2, 1)
        torch.sub(updates, befores, out=d_remembers)
        torch.mul(remembers, 2, out=d_updates)
        _through_sigmoid(d_gates, gates)[sum(context.live) :] = 0
        steps = _by_time(context.live, d_gates, d_remembers, d_updates, *gradients, 1 - remembers)
        carried, back = befores[:0], weights.T
        for d_both, d_remember, d_update, d_before, d_after, kept in reversed(steps):
            _first(d_after, carried).add_(carried)
            d_remember.mul_(d_after)
            d_update.mul_(d_after)
            carried = d_before.addcmul_(d_after, kept).addmm_(d_both, back)
        return d_gates, weight_gradient(befores, d_gates), None, None


class _Mix(torch.autograd.Function):
    """The memory cell's output."""

    @staticmethod
    def forward(context: Any, read: Tensor, recalled: Tensor) -> Tensor:
        passthrough, direct = read.sigmoid_().chunk(2, 1)
        context.save_for_backward(read, recalled.sigmoid_())
        return torch.lerp(recalled, direct, passthrough).mul_(2).sub_(1)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        read, recalled = context.saved_tensors
        d_read, d_recalled = torch.empty_like(read), gradients[0] * 2
        (passthrough, direct), (d_passthrough, d_direct) = read.chunk(2, 1), d_read.chunk(2, 1)
        torch.sub(direct, recalled, out=d_passthrough).mul_(d_recalled)
        d_recalled.sub_(torch.mul(d_recalled, passthrough, out=d_direct))
        return _through_sigmoid(d_read, read), _through_sigmoid(d_recalled, recalled)


class _GRU(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any,
        gates: Tensor,
        weights: Tensor,
        candidates: Tensor,
        candidate_weights: Tensor,
        live: list[int],
        memory: Tensor,
    ) -> Tensor:
        befores, gateds, afters = _arrays(3, gates, live, memory)
        steps = _by_time(live, gates, *gates.chunk(2, 1), candidates, befores, gateds, afters)
        for both, reset, update, candidate, before, gated, after in steps:
            both.addmm_(before.copy_(_first(memory, before)), weights).sigmoid_()
            candidate.addmm_(torch.mul(reset, before, out=gated), candidate_weights).sigmoid_()
            torch.add(_MINUS_ONE, candidate, alpha=2, out=candidate)
            memory = torch.lerp(before, candidate, update, out=after)
        context.live = live
        context.save_for_backward(gates, weights, candidates, candidate_weights, befores, gateds)
        return afters

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        gates, weights, candidates, candidate_weights, befores, gateds = context.saved_tensors
        # How `gated` moves with the reset gate, and `after` with the other two and with `before`.
        resets, updates = gates.chunk(2, 1)
        d_gates = _through_sigmoid(torch.cat([befores, candidates - befores], 1), gates)
        d_candidates = torch.ops.aten.tanh_backward(updates / 2, candidates)
        d_gates[sum(context.live) :] = d_candidates[sum(context.live) :] = 0
        arrays = (d_gates, *d_gates.chunk(2, 1), d_candidates, gradients[0].clone(), resets, 1 - updates)
        carried, back, candidate_back = befores[:0], weights.T, candidate_weights.T
        for d_both, d_reset, d_update, d_candidate, d_after, reset, kept in reversed(
            _by_time(context.live, *arrays)
        ):
            _first(d_after, carried).add_(carried)
            d_gated = d_candidate.mul_(d_after) @ candidate_back
            d_reset.mul_(d_gated)
            d_update.mul_(d_after)
            carried = d_gated.mul_(reset).addcmul_(d_after, kept).addmm_(d_both, back)
        d_weights = weight_gradient(befores, d_gates)
        return d_gates, d_weights, d_candidates, weight_gradient(gateds, d_candidates), None, None


def _arrays(count: int, gates: Tensor, live: list[int], memory: Tensor) -> list[Tensor]:
    """Arrays for the time loop to fill with a memory at each position. The padding is 0."""
    arrays = [gates.new_empty(len(gates), memory.shape[1]) for _ in range(count)]
    for array in arrays:
        array[sum(live) :] = 0
    return arrays


def _by_time(live: list[int], *arrays: Tensor) -> Sequence[tuple[Tensor, ...]]:
    sizes = [*live, len(arrays[0]) - sum(live)]
    return list(zip(*(array.split_with_sizes(sizes)[:-1] for array in arrays), strict=True))


def _first(windows: Tensor, later: Tensor) -> Tensor:
    """The windows that are still live at a later step."""
    return windows if windows.shape == later.shape else windows[: later.shape[0]]


def _through_sigmoid(gradient: Tensor, output: Tensor) -> Tensor:
    torch.ops.aten.sigmoid_backward.grad_input(gradient, output, grad_input=gradient)
    return gradient
