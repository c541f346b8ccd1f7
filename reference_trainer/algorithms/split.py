"""Holding out part of a recording. Neighbouring rows are nearly alike, so it goes by whole episodes."""

import numpy as np

from lakit.reference_trainer.algorithms.buffer import Indices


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

    One episode is cut in two to make up the share. At least one step is left to train on.
    """
    wanted = min(round(share * int(lengths.sum())), int(lengths.sum()) - 1)
    order = np.random.default_rng(seed % 2**32).permutation(len(lengths))
    held = np.zeros_like(lengths)
    held[order] = np.clip(wanted - (np.cumsum(lengths[order]) - lengths[order]), 0, lengths[order])
    pieces = np.column_stack([lengths - held, held]).ravel()
    is_held = (np.arange(len(pieces)) % 2 == 1)[pieces > 0]
    pieces = pieces[pieces > 0]
    return pieces, Part(pieces, np.flatnonzero(~is_held)), Part(pieces, np.flatnonzero(is_held))
