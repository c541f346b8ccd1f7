"""Observations that are out of scale, constant, copies of one another, glitched or not finite."""

import zlib
from collections.abc import Iterator

import numpy as np

from lakit.artifacts.diagnosis.glitches import find_glitches
from lakit.artifacts.diagnosis.values import LARGE, Rows, about, columns_of, pieces, rounded, which_value
from lakit.artifacts.runs import Ranges
from lakit.codec import Experience, ObservationSchema
from lakit.codec.hazards import Diagnosis
from lakit.codec.schemas.elements import Leaf, leaves_of
from lakit.codec.schemas.nodes import Normalization
from lakit.codec.text import printable

_TINY = 1e-3
_SAMPLE = 512
"""Rows of a piece that are compared, to find copies and to tell how lively an element is."""


class _Tally:
    """The count, range, sum and sum of squares of each column of one leaf."""

    def __init__(self, width: int) -> None:
        self.count = 0
        self.low, self.high = np.full(width, np.inf), np.full(width, -np.inf)
        self.sums, self.squares = np.zeros((2, width))

    def add(self, count: int, low: Rows, high: Rows, sums: Rows, squares: Rows) -> None:
        self.count += count
        self.low, self.high = np.minimum(self.low, low), np.maximum(self.high, high)
        self.sums, self.squares = self.sums + sums, self.squares + squares

    @property
    def varies(self) -> bool:
        return bool((self.high > self.low).any())


class _Element:
    def __init__(self, leaf: Leaf) -> None:
        self.leaf, self.width = leaf, leaf.columns.shape[1]
        self.ever, self.lately = _Tally(self.width), _Tally(self.width)
        self.checksum = 0
        self.changes = 0
        """How often the value differed from that of the step before, in the rows that were sampled."""
        self.is_lively = False
        """Whether, when it last changed at all, it changed on most steps."""
        self.copies_differ = len(leaf.columns) == 1 or bool(leaf.flags.size)

    def take(self, rows: Rows) -> int | None:
        """Tally the finite rows. Returns the first column that is not finite, if there is one."""
        values, bad = columns_of(self.leaf, rows), None
        low, high = values.min(1, initial=np.inf), values.max(1, initial=-np.inf)
        if values.size and not (finite := np.isfinite(low) & np.isfinite(high)).all():
            bad, values = int(finite.argmin()), values[:, np.isfinite(values).all(0)]
            low, high = values.min(1, initial=np.inf), values.max(1, initial=-np.inf)
        if not (count := values.shape[1]):
            return bad
        sums = values.sum(1, dtype=np.float64)
        squares = np.einsum("ij,ij->i", values, values, dtype=np.float64)
        for tally in (self.ever, self.lately):
            tally.add(count, low, high, sums, squares)
        self.checksum = zlib.crc32(sums.tobytes() + values[:, :_SAMPLE].tobytes(), self.checksum)
        changed = (values[:, 1:_SAMPLE] != values[:, : min(count, _SAMPLE) - 1]).any(0)
        if changes := int(np.count_nonzero(changed)):
            self.changes += changes
            self.is_lively = changes > len(changed) / 2
        if not self.copies_differ:
            copies = values.reshape(self.width, -1, len(self.leaf.columns))
            self.copies_differ = bad is not None or bool((copies != copies[..., :1]).any())
        return bad


class ObservationWatch:
    def __init__(self, schema: ObservationSchema, *, normalized: bool) -> None:
        self._elements = list(map(_Element, leaves_of(schema)))
        self._normalized = normalized

    def take(self, experience: Experience) -> Iterator[Diagnosis]:
        leaves = [element.leaf for element in self._elements]
        for glitch in find_glitches(leaves, experience.observations[0], *experience.final_observations[:1]):
            yield about("observation-glitch", "observation", glitch.leaf, glitch.describe())
        for rows in pieces(experience.observations[0]):
            for element in self._elements:
                if (column := element.take(rows)) is not None:
                    yield _not_finite(element.leaf, column)
        for rows in experience.final_observations[:1]:
            for element in self._elements if not np.isfinite(rows).all() else ():
                if not (finite := np.isfinite(columns_of(element.leaf, rows)).all(1)).all():
                    yield _not_finite(element.leaf, int(finite.argmin()))

    def judge(self) -> Iterator[Diagnosis]:
        originals: dict[int, Leaf] = {}
        for element in self._elements:
            leaf, original = element.leaf, element.leaf
            if element.changes >= 10:  # two flags that are seldom set may agree by chance
                original = originals.setdefault(element.checksum, leaf)
            if text := _constancy(element):
                yield about("observation-constant", "observation", leaf, text)
            elif original is not leaf or (element.changes >= 10 and not element.copies_differ):
                other = "in every slot of its array" if original is leaf else f"as {printable(original.path)}"
                text = f"has always been the same {other}; check what is wired to each of them"
                yield about("observation-copy", "observation", leaf, text)
            elif text := self._scale(element):
                yield about("observation-scale", "observation", leaf, text)
            element.lately = _Tally(element.width)

    def ranges(self) -> Ranges:
        """The range, mean and deviation of each element that has been present, over all its values."""
        found = []
        for element in self._elements:
            if count := element.ever.count * element.width:
                tally = element.ever
                mean = float(tally.sums.sum() / count)
                std = max(float(tally.squares.sum() / count) - mean * mean, 0.0) ** 0.5
                ends = {"min": float(tally.low.min()), "max": float(tally.high.max())}
                found.append({"element": element.leaf.path, **ends, "mean": mean, "std": std})
        return found

    def _scale(self, element: _Element) -> str | None:
        leaf, tally = element.leaf, element.lately
        if self._normalized and leaf.node.type_name == "Continuous":
            return None
        if not tally.count or leaf.node.normalization is not Normalization.Manual:  # the latter is a hazard
            return None
        sizes = np.sqrt(tally.squares / tally.count)
        largest = float(np.abs([element.ever.low, element.ever.high]).max())
        if sizes.max() > LARGE:
            size = f"is about {rounded(sizes.max())}{which_value(leaf, int(sizes.argmax()))}"
        elif largest < _TINY:
            size = f"never goes beyond {rounded(largest)}"
        else:
            return None
        return (
            f"{size}, and networks learn from values near 1; multiply its scale by that, or use --normalize"
        )


def _constancy(element: _Element) -> str | None:
    ever, lately = element.ever, element.lately
    if not ever.count:
        is_absent = element.leaf.flags.size
        return "has never been present; check that the game fills it in, or remove it" if is_absent else None
    if not ever.varies:
        if ever.count < 100:
            return None
        value = ", ".join(f"{v:g}" for v in ever.low[:4]) + (", ..." if element.width > 4 else "")
        return (
            f"has been {value} on all {ever.count:,} steps, so it tells the agent nothing; "
            "check what is wired to it, or remove it if it is meant to be constant"
        )
    if element.is_lively and lately.count >= 100 and not lately.varies:
        return "used to change on most steps, and has stopped; check that its actor still exists and ticks"
    return None


def _not_finite(leaf: Leaf, column: int) -> Diagnosis:
    text = (
        f"has a NaN or an infinity{which_value(leaf, column)}, and such episodes are not learnt from; "
        "look for a division by zero, a scale of 0, or the direction of a zero vector"
    )
    return about("observation-non-finite", "observation", leaf, text)
