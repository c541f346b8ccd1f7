"""Choosing the rows of a batch, and laying them out in blocks.

`Windows` draws runs of consecutive rows with replacement, as the stock trainer does, and `Epochs` goes
through all the rows. A window is live up to the end of its episode, and only live positions are evaluated.
`split` holds out part of a recording. All of this is done in numpy, so a GPU is never asked for a size.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from lakit.reference_trainer.algorithms.buffer import Indices, spans

BLOCK_ROWS = 4096
"""Rows evaluated at once. This, not the buffer or the batch, sets how much memory activations take."""
RECURRENT_BLOCK_ROWS = 32768
"""With memory, blocks are larger, since each step of the time loop sees only a slice of one."""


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


def renumbered(blocks: Sequence[Block]) -> tuple[Indices, list[Block]]:
    """The distinct rows of a batch, and its blocks with each row's place among those."""
    rows = np.unique(np.concatenate([block.rows for block in blocks]))
    return rows, [replace(block, rows=np.searchsorted(rows, block.rows)) for block in blocks]


class Windows:
    def __init__(
        self,
        episode_lengths: Indices,
        window: int,
        *,
        recurrent: bool,
        block_rows: int | None = None,
        among: tuple[int, int] | None = None,
        threads: int = 1,
    ) -> None:
        """`among` is where these rows begin among those of a whole `ProcessGroup`, and how many it has.

        A batch that needs several blocks gets as many for each of the `threads`.
        """
        self._ends, self._window = np.cumsum(episode_lengths), window
        self._rows = int(episode_lengths.sum())
        self._recurrent = recurrent and window > 1
        self._first, self._total = among or (0, self._rows)
        self._block_rows = block_rows or (RECURRENT_BLOCK_ROWS if self._recurrent else BLOCK_ROWS)
        self._threads = threads

    def draw(self, count: int, random: np.random.Generator) -> list[Block]:
        """`count` windows, uniformly and with replacement. Those in another rank's rows are left to it."""
        starts = random.integers(self._total, size=count) - self._first
        return self.at(starts[(starts >= 0) & (starts < self._rows)])

    def at(self, starts: Indices) -> list[Block]:
        """The windows that start at these rows."""
        starts, counts = np.unique(starts, return_counts=True)
        left = self._ends[np.searchsorted(self._ends, starts, "right")] - starts
        return self._blocks(starts, np.minimum(left, self._window), counts)

    def _blocks(self, starts: Indices, lengths: Indices, counts: Indices) -> list[Block]:
        if not len(starts):  # a rank with no share in a batch still has to give every metric, as 0
            return [Block(np.zeros(1, np.int64), np.zeros(1, np.int64), [1])]
        layout = _unrolled if self._recurrent else _merged
        return list(layout(starts, lengths, counts, self._block_rows, self._threads))


def _even_size(rows: int, most: int, threads: int) -> int:
    blocks = math.ceil(rows / most)
    return rows if blocks == 1 else math.ceil(rows / (blocks + -blocks % threads))


def _merged(
    starts: Indices, lengths: Indices, counts: Indices, block_rows: int, threads: int
) -> Iterator[Block]:
    """With no memory to carry, a row gives the same result in every window, so it is evaluated once."""
    rows, inverse = np.unique(spans(starts, lengths), return_inverse=True)
    counts = np.bincount(inverse, np.repeat(counts, lengths)).astype(np.int64)
    size = _even_size(len(rows), block_rows, threads)
    for begin in range(0, len(rows), size):
        part = slice(begin, begin + size)
        yield Block(rows[part], counts[part], [len(rows[part])])


def _unrolled(
    starts: Indices, lengths: Indices, counts: Indices, block_rows: int, threads: int
) -> Iterator[Block]:
    """Blocks of about equal size. Each has neighbouring windows, which share many of their rows."""
    ends = np.cumsum(lengths)
    room = max(block_rows - lengths.max() + 1, 1)  # a block's first window may begin in the one before
    size = _even_size(int(ends[-1]), room, threads)
    for part in np.split(np.arange(len(starts)), np.flatnonzero(np.diff((ends - 1) // size)) + 1):
        part = part[np.argsort(-lengths[part], kind="stable")]
        is_live = np.arange(lengths[part[0]])[:, None] < lengths[part]
        position, window = np.nonzero(is_live)
        yield Block(starts[part][window] + position, counts[part][window], is_live.sum(1).tolist())


class Epochs(Windows):
    """Windows that do not overlap. Every row is drawn once before any is drawn again."""

    def __init__(
        self,
        episode_lengths: Indices,
        window: int,
        recurrent: bool,
        block_rows: int | None,
        among: tuple[int, int],
        random: np.random.Generator,
    ) -> None:
        super().__init__(episode_lengths, window, recurrent=recurrent, block_rows=block_rows)
        self._episode_lengths, self._cut = episode_lengths, window if recurrent else 1
        self._share = int(episode_lengths.sum()) / among[1]
        # Ranks have different rows to shuffle, yet the learner's generator must stay the same on all.
        self._random = np.random.default_rng([int(random.integers(2**63)), among[0]])
        self._waiting = np.zeros((2, 0), np.int64)
        self._reach = np.zeros(1, np.int64)
        """How many rows come before each waiting window and after the last, counted from the last shuffle."""

    def draw(self, count: int, random: np.random.Generator) -> list[Block]:
        """The next windows, with this rank's share of `count` rows in all."""
        rows = math.ceil(count * self._share)
        while self._reach[-1] - self._reach[0] < rows:
            self._waiting = np.hstack([self._waiting, cut(self._episode_lengths, self._cut, self._random)])
            self._reach = np.r_[0, np.cumsum(self._waiting[1])]
        taken = int(self._reach.searchsorted(self._reach[0] + rows))
        starts, lengths = self._waiting[0, :taken], self._waiting[1, :taken]
        self._waiting, self._reach = self._waiting[:, taken:], self._reach[taken:]
        if self._cut == 1 and 0 < taken <= self._block_rows:  # the usual case, with nothing to lay out
            return [Block(starts, lengths, [taken])]
        return self._blocks(starts, lengths, np.ones_like(starts))


def cut(episode_lengths: Indices, window: int, random: np.random.Generator) -> Indices:
    """The starts and the lengths of windows that cover each row once, in random order.

    An episode that is longer than a window is cut at a random phase, so that no two steps are always apart.
    """
    if window == 1:
        starts = random.permutation(int(episode_lengths.sum()))
        return np.stack([starts, np.ones_like(starts)])
    firsts = np.cumsum(episode_lengths) - episode_lengths
    phases = random.integers(window, size=len(firsts)) * (episode_lengths > window)
    ages = np.arange(episode_lengths.sum()) - np.repeat(firsts, episode_lengths)
    starts = np.flatnonzero((ages == 0) | (ages % window == np.repeat(phases, episode_lengths)))
    return np.stack([starts, np.diff(starts, append=len(ages))]).take(random.permutation(len(starts)), 1)


class Part:
    """Some of a recording's episodes."""

    def __init__(self, lengths: Indices, chosen: Indices) -> None:
        self._ends = np.cumsum(lengths[chosen])
        self._skipped = np.cumsum(lengths)[chosen] - self._ends

    def __len__(self) -> int:
        return int(self._ends[-1]) if len(self._ends) else 0

    def draw(self, count: int, random: np.random.Generator) -> Indices:
        """Rows of the recording, uniformly and with replacement."""
        places = random.integers(len(self), size=count)
        rows: Indices = places + self._skipped[np.searchsorted(self._ends, places, "right")]
        return rows


def split(lengths: Indices, share: float, seed: int) -> tuple[Indices, Part, Part]:
    """The episodes' lengths, what to train on, and the `share` of the steps that is held out.

    Neighbouring rows are nearly alike, so whole episodes are held out, and one is cut in two to make up the
    share. At least one step is left to train on.
    """
    wanted = min(round(share * int(lengths.sum())), int(lengths.sum()) - 1)
    order = np.random.default_rng(seed % 2**32).permutation(len(lengths))
    held = np.zeros_like(lengths)
    held[order] = np.clip(wanted - (np.cumsum(lengths[order]) - lengths[order]), 0, lengths[order])
    pieces = np.column_stack([lengths - held, held]).ravel()
    is_held = (np.arange(len(pieces)) % 2 == 1)[pieces > 0]
    pieces = pieces[pieces > 0]
    return pieces, Part(pieces, np.flatnonzero(~is_held)), Part(pieces, np.flatnonzero(is_held))
