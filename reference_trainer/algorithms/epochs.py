"""Batches that go through all the rows, where `Windows` draws them with replacement."""

import math

import numpy as np

from lakit.reference_trainer.algorithms.buffer import Indices
from lakit.reference_trainer.algorithms.windows import Block, Windows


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

    def draw(self, count: int, random: np.random.Generator) -> list[Block]:
        """The next windows, with this rank's share of `count` rows in all."""
        rows = count * self._share
        while self._waiting[1, : math.ceil(rows)].sum() < rows:
            self._waiting = np.hstack([self._waiting, cut(self._episode_lengths, self._cut, self._random)])
        taken = int(np.searchsorted(np.cumsum(self._waiting[1, : math.ceil(rows)]), rows)) + 1
        (starts, lengths), self._waiting = self._waiting[:, :taken], self._waiting[:, taken:]
        if self._cut == 1 and 0 < taken <= self._block_rows:  # the usual case, with nothing to lay out
            return [Block(starts, lengths, [taken])]
        return self._blocks(starts, lengths, np.ones_like(starts))


def cut(episode_lengths: Indices, window: int, random: np.random.Generator) -> Indices:
    """The starts and the lengths of windows that cover each row once, in random order.

    An episode that is longer than a window is cut at a random phase, so that no two steps are always apart.
    """
    firsts = np.cumsum(episode_lengths) - episode_lengths
    phases = random.integers(window, size=len(firsts)) * (episode_lengths > window)
    ages = np.arange(episode_lengths.sum()) - np.repeat(firsts, episode_lengths)
    starts = np.flatnonzero((ages == 0) | (ages % window == np.repeat(phases, episode_lengths)))
    return np.stack([starts, np.diff(starts, append=len(ages))])[:, random.permutation(len(starts))]
