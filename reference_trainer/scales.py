"""The mean and deviation of some columns: measured once from a recording, or followed through a run."""

from collections.abc import Iterable, Iterator, Mapping
from functools import reduce
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lakit.codec.schemas.elements import Leaf
from lakit.codec.schemas.nodes import Normalization
from lakit.codec.wire import Floats

Doubles = NDArray[np.float64]

_SMALLEST_STD, _SMALLEST_RELATIVE_STD = 1e-3, 1e-4
_SMALLEST_RUNNING_STD, _SMALLEST_RUNNING_RELATIVE_STD = 1e-8, 1e-6
"""The second is a share of the mean. The engine computes x / σ - μ / σ to only seven digits."""
_LARGEST_STANDARD_VALUE = 10
"""The engine cannot clip, so a column that is nearly always the same gets a wider deviation instead."""
_OUTLIER_STDS = 30
"""A value counts as no further out than this, so that a brief excursion does not flatten a column."""
_VALUES_AT_ONCE = 1 << 20


class Moments(NamedTuple):
    total: float
    """How many values each column had."""
    mean: Doubles
    variance: Doubles

    @classmethod
    def none(cls, width: int) -> "Moments":
        return cls(0, np.zeros(width), np.zeros(width))

    def merged(self, other: "Moments") -> "Moments":
        if not other.total:
            return self
        shift, share = other.mean - self.mean, other.total / (self.total + other.total)
        variance = (1 - share) * (self.variance + share * shift**2) + share * other.variance
        return Moments(self.total + other.total, self.mean + share * shift, variance)


class Scale(NamedTuple):
    mean: Doubles
    std: Doubles
    seen: Moments | None = None
    """What a running scale has seen so far. None: the scale is fixed."""


Scales = Mapping[str, Mapping[int, Scale]]
"""By role. The encoder and decoder have a scale for some leaves, by their index in `leaves_of(schema)`.

The critic has one for the returns, at index 0.
"""


def pieces_of(leaf: Leaf, rows: Floats) -> Iterator[Doubles]:
    """The leaf's values, where it is present. In pieces, since the rows may be a file of gigabytes."""
    size = max(_VALUES_AT_ONCE // max(leaf.columns.size + leaf.flags.size, 1), 1)
    for begin in range(0, len(rows), size):
        if len(values := leaf.values(rows[begin : begin + size])):
            yield values.astype(np.float64)


def measure(leaf: Leaf, rows: Floats, *, is_input: bool) -> Scale:
    """A fixed scale, as the leaf's Auto mode asks for."""
    parts = (Moments(len(values), values.mean(0), values.var(0)) for values in pieces_of(leaf, rows))
    total, mean, variance = reduce(Moments.merged, parts, Moments.none(leaf.columns.shape[1]))
    if not total:
        return Scale(mean, np.ones_like(mean))
    std = np.sqrt(variance)
    if leaf.node.normalization is Normalization.AutoShared:
        mean, std = np.full_like(mean, mean.mean()), np.full_like(std, np.sqrt((std**2).mean() + mean.var()))
    elif leaf.node.normalization is Normalization.AutoDimensionAverage:
        std = np.full_like(std, std.mean())
    if is_input:
        std = _widened(mean, std, _SMALLEST_RELATIVE_STD)
    return Scale(mean, np.maximum(std, _SMALLEST_STD))


def moments_of(pieces: Iterable[Doubles], seen: Moments) -> Moments:
    """The moments that these values add to a running scale, which has `seen` those before them."""
    reach = np.where(seen.variance > 0, _OUTLIER_STDS * running(seen).std, np.inf)
    found = Moments.none(len(reach))
    for piece in pieces:
        values = piece.clip(seen.mean - reach, seen.mean + reach)
        offsets = values - values[0]  # exactly 0 in a constant column, whatever the mean rounds to
        widest = abs(offsets - offsets.mean(0)).max(0)
        variance = np.maximum(offsets.var(0), (widest / _LARGEST_STANDARD_VALUE) ** 2)
        found = found.merged(Moments(len(values), values[0] + offsets.mean(0), variance))
    return found


def running(seen: Moments) -> Scale:
    """The scale that follows from these moments, and that goes on taking in more."""
    std = _widened(seen.mean, np.sqrt(seen.variance), _SMALLEST_RUNNING_RELATIVE_STD)
    return Scale(seen.mean, np.maximum(std, _SMALLEST_RUNNING_STD), seen)


def _widened(mean: Doubles, std: Doubles, least_relative: float) -> Doubles:
    """A column that has never moved may yet do so, and must not then swamp the rest."""
    return np.where(std > 0, np.maximum(std, least_relative * abs(mean)), np.maximum(abs(mean), 1))
