"""Finds weights that have come back in the wrong place: transposed, reordered, or from another layer.

A trainer may change an array as it likes, so no distance from the array that was sent proves anything. What
does is an array that has left its own values and landed on a rearrangement of values that were sent. Learning
cannot do that by chance: in n dimensions, a step lands within a share ρ of its length from one given point
with a probability of about ρⁿ.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lakit.codec import Snapshot
from lakit.codec.snapshot.layers import walk_arrays

_Array = NDArray[Any]

# These are squared distances, as shares of the sent array's variance.
_MOVED = 0.02
_NEAR = 0.25
_SAME_VALUES = 0.01
"""Times 1 / n. Sorted, two unrelated samples of n normal values are about 3 / n apart."""

_FEWEST_TO_SORT = 16
_CHANCE = 1e-12


def misplaced_weights(returned: Snapshot, role: str, sent: Mapping[str, Snapshot]) -> str | None:
    """Describes the first misplaced array of `returned`, which has the structure of `sent[role]`."""
    by_size: dict[int, dict[str, _Array]] = defaultdict(dict)
    for owner, network in sent.items():
        for path, array in walk_arrays(network):
            by_size[array.size][f"the {owner}'s {path}"] = array.ravel()
    for (path, old), (_, new) in zip(walk_arrays(sent[role]), walk_arrays(returned), strict=True):
        with np.errstate(all="ignore"):  # a weight that is not finite matches nothing
            if old.size > 1 and (
                how := _misplacement(old, new.astype(np.float64).ravel(), by_size[old.size])
            ):
                return f"{path} {how}"
    return None


def _misplacement(old: _Array, new: _Array, same_size: Mapping[str, _Array]) -> str | None:
    moved, variance = np.mean((new - old.ravel()) ** 2), old.var(dtype=np.float64)
    if not moved > _MOVED * variance:
        return None

    def has_landed_on(candidates: _Array) -> _Array:
        left = np.mean((new - candidates) ** 2, axis=-1)
        is_near = left < _NEAR * np.minimum(moved, candidates.var(axis=-1, dtype=np.float64))
        return np.asarray(is_near & ((left / moved) ** ((new.size - 1) / 2) < _CHANCE))

    if any(map(has_landed_on, _transpositions(old))):
        return "transposed"
    if (landed := has_landed_on(np.array(list(same_size.values())))).any():
        return f"holding the values of {list(same_size)[landed.argmax()]}"
    # A small step also leaves the sorted values close, in proportion to its length.
    limit = _SAME_VALUES / new.size * math.sqrt(variance * min(moved, variance))
    if new.size >= _FEWEST_TO_SORT and np.mean((np.sort(new) - np.sort(old, axis=None)) ** 2) < limit:
        return "in another order"
    return None


def _transpositions(array: _Array) -> Iterator[_Array]:
    """The array as a trainer would write it with its axes in another order, and as one would read it so."""
    for axes in list(itertools.permutations(range(array.ndim)))[1:]:
        transposed = array.transpose(axes)
        yield transposed.ravel()
        yield array.reshape(transposed.shape).transpose(np.argsort(axes)).ravel()
