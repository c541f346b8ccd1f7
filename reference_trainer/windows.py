"""Drawing windows of consecutive rows, and laying them out so that only their live positions are evaluated.

A window may start at any row, and is live up to the end of that row's episode. All of this is worked out
in numpy, so a GPU is never asked for a size.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from lakit.reference_trainer.buffer import Indices, spans

BLOCK_ROWS = 4096
"""Rows evaluated at once. This, not the buffer or the batch, sets how much memory activations take."""
RECURRENT_BLOCK_ROWS = 32768
"""Larger, since each step of the time loop sees only a slice of a block."""


@dataclass(frozen=True, eq=False)
class Block:
    """Part of a batch: the first rows of its windows, then the second rows, and so on.

    The windows are in order of falling length, so those that are still live are always the first ones.
    """

    rows: Indices
    counts: Indices
    """How many times each position was drawn."""
    live: list[int]
    """How many windows reach each position. Without memory, every row is a window of its own."""


class Windows:
    def __init__(self, episode_lengths: Indices, window: int, *, recurrent: bool) -> None:
        ends = np.repeat(np.cumsum(episode_lengths), episode_lengths)
        self._lengths = np.minimum(ends - np.arange(len(ends)), window)
        self._recurrent = recurrent and window > 1

    def draw(self, count: int, random: np.random.Generator) -> list[Block]:
        """`count` windows, uniformly and with replacement."""
        return self.at(random.integers(len(self._lengths), size=count))

    def at(self, starts: Indices) -> list[Block]:
        starts, counts = np.unique(starts, return_counts=True)
        layout = _unrolled if self._recurrent else _merged
        return list(layout(starts, self._lengths[starts], counts))


def _merged(starts: Indices, lengths: Indices, counts: Indices) -> Iterator[Block]:
    """With no memory to carry, a row gives the same result in every window, so it is evaluated once."""
    rows, inverse = np.unique(spans(starts, lengths), return_inverse=True)
    counts = np.bincount(inverse, np.repeat(counts, lengths)).astype(np.int64)
    for begin in range(0, len(rows), BLOCK_ROWS):
        part = slice(begin, begin + BLOCK_ROWS)
        yield Block(rows[part], counts[part], [len(rows[part])])


def _unrolled(starts: Indices, lengths: Indices, counts: Indices) -> Iterator[Block]:
    order = np.argsort(-lengths, kind="stable")
    while len(order):
        longest = int(lengths[order[0]])
        part, order = np.split(order, [max(RECURRENT_BLOCK_ROWS // longest, 1)])
        is_live = np.arange(longest)[:, None] < lengths[part]
        position, window = np.nonzero(is_live)
        yield Block(starts[part][window] + position, counts[part][window], is_live.sum(1).tolist())
