"""The memory cell over a whole block of windows, forward and backward.

With x the input and m the memory before the step, and each gate a linear layer of both:

    after  = lerp(m, tanh(update), sigmoid(remember))
    output = lerp(tanh(recall(after)), tanh(direct), sigmoid(passthrough))

tanh(z) is 2·sigmoid(2z) - 1. The weights of the tanh gates are therefore doubled, and every gate is a
sigmoid. A "position" is a row's place in a window; a row has a position in each window that covers it.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from lakit.reference_trainer.fast.scratch import Scratch
from lakit.reference_trainer.fast.stack import gradient_of
from lakit.reference_trainer.networks.network import BoundLayer

GATES = (
    "RememberLayer",
    "MemoryUpdateLayer",
    "PassthroughLayer",
    "OutputInputUpdateLayer",
    "OutputMemoryUpdateLayer",
)


class Cell:
    def __init__(self, layer: BoundLayer) -> None:
        remember, update, passthrough, direct, recall = (layer[name] for name in GATES)
        self._inputs, self._width, self._memory = (layer[f"{n}Size"] for n in ("Input", "Output", "Memory"))
        self._writing = _Gates([(remember, 1), (update, 2)])
        self._reading = _Gates([(passthrough, 1), (direct, 2)])
        self._recall = _Gates([(recall, 2)])
        self._scratch = Scratch()

    def forward(self, x: Tensor, row_of: Tensor | None, live: list[int], memory: Tensor) -> Tensor:
        """`x` has the distinct rows, and `row_of` each position's row. None: they are the same."""
        self._x, self._row_of, self._live = x, row_of, live
        for gates in (self._writing, self._reading, self._recall):
            gates.load()
        read = self._input_share("read", self._reading)
        if self._memory:
            self._unroll(memory)
            read.addmm_(self._before, self._reading.weights[self._inputs :])
            recalled = self._scratch("recalled", len(read), self._width)
            torch.addmm(self._recall.biases, self._after, self._recall.weights, out=recalled)
        else:
            recalled = self._recall.biases[None].clone()
        self._read, self._recalled = read.sigmoid_(), recalled.sigmoid_()
        passthrough, direct = read.chunk(2, 1)
        output = self._scratch("output", len(read), self._width)
        return torch.lerp(recalled, direct, passthrough, out=output).mul_(2).sub_(1)

    def backward(self, gradient: Tensor) -> Tensor:
        """Of the last `forward`. Adds to the parameters' `grad`, and returns the gradient of `x`."""
        read, recalled, scratch = self._read, self._recalled, self._scratch
        passthrough, direct = read.chunk(2, 1)
        d_recalled = torch.mul(gradient, 2, out=scratch("d_recalled", *gradient.shape))
        d_read = scratch("d_read", *read.shape)
        d_passthrough, d_direct = d_read.chunk(2, 1)
        torch.sub(direct, recalled, out=d_passthrough).mul_(d_recalled)
        d_recalled.sub_(torch.mul(d_recalled, passthrough, out=d_direct))
        _through_sigmoid(d_read, read)
        _through_sigmoid(d_recalled, recalled)

        dx = scratch("dx", *self._x.shape)
        self._input_share_backward(self._reading, d_read, dx, first=True)
        torch.sum(d_recalled, 0, out=self._recall.d_biases)
        if self._memory:
            torch.mm(self._after.T, d_recalled, out=self._recall.d_weights)
            torch.mm(self._before.T, d_read, out=self._reading.d_weights[self._inputs :])
            d_written = self._unroll_backward(d_read, d_recalled)
            torch.mm(self._before.T, d_written, out=self._writing.d_weights[self._inputs :])
            self._input_share_backward(self._writing, d_written, dx, first=False)
        for gates in (self._writing, self._reading, self._recall):
            gates.unload()
        return dx

    def _unroll(self, memory: Tensor) -> None:
        written = self._written = self._input_share("written", self._writing)
        self._before, self._after, self._update = (
            self._scratch(name, len(written), self._memory) for name in ("before", "after", "update")
        )
        weights, minus_one = self._writing.weights[self._inputs :], torch.tensor(-1.0)
        arrays = (written, *written.chunk(2, 1), self._before, self._update, self._after)
        for gates, remember, halved, before, update, after in self._by_time(*arrays):
            before.copy_(memory if memory.shape == before.shape else memory[: before.shape[0]])
            gates.addmm_(before, weights).sigmoid_()
            torch.add(minus_one, halved, alpha=2, out=update)
            memory = torch.lerp(before, update, remember, out=after)

    def _unroll_backward(self, d_read: Tensor, d_recalled: Tensor) -> Tensor:
        written, shape, first = self._written, self._before.shape, self._live[0]
        d_after = torch.mm(d_recalled, self._recall.weights.T, out=self._scratch("d_after", *shape))
        # The memory that a window starts from is data, and needs no gradient.
        d_before = self._scratch("d_before", *shape)
        torch.mm(d_read[first:], self._reading.weights[self._inputs :].T, out=d_before[first:])

        # How `after` moves with each gate and with `before`: all that can be known outside the loop.
        remember, _ = written.chunk(2, 1)
        d_written = self._scratch("d_written", *written.shape)
        d_remember, d_update = d_written.chunk(2, 1)
        torch.sub(self._update, self._before, out=d_remember)
        torch.mul(remember, 2, out=d_update)
        _through_sigmoid(d_written, written)
        kept = torch.sub(torch.tensor(1.0), remember, out=self._update)

        weights = self._writing.weights[self._inputs :].T
        steps = self._by_time(d_written, d_remember, d_update, d_after, d_before, kept)
        carried = None
        for time, (gates, d_remember, d_update, after, before, keep) in reversed(list(enumerate(steps))):
            if carried is not None:
                (after if after.shape == carried.shape else after[: carried.shape[0]]).add_(carried)
            d_remember.mul_(after)
            d_update.mul_(after)
            if time:
                carried = before.addcmul_(after, keep).addmm_(gates, weights)
        return d_written

    def _by_time(self, *arrays: Tensor) -> list[tuple[Tensor, ...]]:
        return list(zip(*(array.split_with_sizes(self._live) for array in arrays), strict=True))

    def _input_share(self, name: str, gates: "_Gates") -> Tensor:
        """The bias and the input's term of these gates, at each position."""
        width = len(gates.biases)
        share = self._scratch(f"{name} by row", len(self._x), width)
        torch.addmm(gates.biases, self._x, gates.weights[: self._inputs], out=share)
        if self._row_of is None:
            return share
        return torch.index_select(share, 0, self._row_of, out=self._scratch(name, len(self._row_of), width))

    def _input_share_backward(self, gates: "_Gates", gradient: Tensor, dx: Tensor, *, first: bool) -> None:
        if self._row_of is not None:
            by_row = self._scratch(f"gradient by row {first}", len(self._x), gradient.shape[1])
            gradient = by_row.zero_().index_add_(0, self._row_of, gradient)
        torch.sum(gradient, 0, out=gates.d_biases)
        torch.mm(self._x.T, gradient, out=gates.d_weights[: self._inputs])
        dx.addmm_(gradient, gates.weights[: self._inputs].T, beta=0 if first else 1)


class _Gates:
    """Linear layers of one input, each times a factor, side by side as one layer."""

    def __init__(self, layers: Sequence[tuple[BoundLayer, int]]) -> None:
        inputs, widths = layers[0][0].input_size, [layer.output_size for layer, _ in layers]
        self.weights, self.d_weights = torch.zeros(2, inputs, sum(widths))
        self.biases, self.d_biases = torch.zeros(2, sum(widths))
        self._parts = [
            (layer[name], factor, value, gradient)
            for name, values, gradients in (
                ("Weights", self.weights, self.d_weights),
                ("Biases", self.biases, self.d_biases),
            )
            for (layer, factor), value, gradient in zip(
                layers,
                values.split_with_sizes(widths, -1),
                gradients.split_with_sizes(widths, -1),
                strict=True,
            )
            if value.numel()
        ]

    def load(self) -> None:
        for parameter, factor, value, _ in self._parts:
            torch.mul(parameter, factor, out=value)

    def unload(self) -> None:
        for parameter, factor, _, gradient in self._parts:
            gradient_of(parameter).add_(gradient, alpha=factor)


def _through_sigmoid(gradient: Tensor, output: Tensor) -> None:
    torch.ops.aten.sigmoid_backward.grad_input(gradient, output, grad_input=gradient)
