"""Telling a glitch from a value that is rare and real. The diagnoses name glitches; the trainer repairs them.

One value of a million would flatten its column's statistics for a whole run. Yet a goal's reward or a flag
that is seldom set is an outlier too, and is what the agent most needs to learn from. So ordinary values are
taken to reach as far as the commonest 99% do, and on through every rarer value that is within ten times the
one before it. Only what lies beyond such a gap can be a glitch, and the rules below excuse some of that.

Each buffer is judged by itself, so a distribution is free to drift.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from lakit.artifacts.diagnosis.values import Rows, columns_of, pieces, rounded, which_value
from lakit.codec import CompletionMode, Experience
from lakit.codec.schemas.elements import Leaf
from lakit.codec.text import counted

_COMMON, _GAP = 0.99, 10
_LEAST_VALUES = 100
_HARMLESS, _HARMLESS_IF_STILL, _HARMLESS_REWARD = 10, 500, 200
"""Distances that are never a glitch: in a moving column, in a mostly still one, and for a reward."""
_LARGEST_SIGNAL = 1e4
"""In a column that is otherwise constant, the first other value is real up to this distance."""
_LASTING_GAP = 100
"""A value that lasts three steps is a real excursion unless it is this many times beyond the common ones."""
_ABSURD = 1e9
"""A value this many times its column's size is a glitch however long it lasts."""
_LARGEST_BONUS = 30
"""An outlying reward that may or may not be real counts as this many usual ones."""
_COINCIDENCE = 1e-3
"""Outlying rewards are earned if chance would give them such a common cause less often than this."""


class Glitch(NamedTuple):
    """The glitches in one of a leaf's values."""

    leaf: Leaf
    column: int
    """Which of the leaf's values."""
    places: tuple[Rows, Rows]
    """Their rows and columns in the stream. Rows past its end are those of the final observations."""
    worst: float
    low: float
    high: float
    """The range of the ordinary values."""

    def describe(self) -> str:
        """What to say after the element's name."""
        steps = counted(len(np.unique(self.places[0])), "step")
        return (
            f"jumped to {rounded(self.worst, 6)}{which_value(self.leaf, self.column)} on {steps}, "
            f"far from its usual {rounded(self.low, 4)} to {rounded(self.high, 4)}; "
            "look for a value that is not yet set, a teleport, or a division by almost 0"
        )


def find_glitches(leaves: Sequence[Leaf], steps: Rows, finals: Rows | None = None) -> Iterator[Glitch]:
    """In a stream of observations or of recorded actions. Values that are not finite are ignored."""
    begin = 0
    for rows in pieces(steps):
        count = len(rows)
        if finals is not None and begin + count == len(steps):
            rows = np.concatenate([rows, finals])
        for leaf in leaves:
            for column in _suspect_columns(columns_of(leaf, rows)):
                if glitch := _glitch_in(leaf, column, rows, count):
                    yield glitch._replace(places=(begin + glitch.places[0], glitch.places[1]))
        begin += count


def _suspect_columns(values: Rows) -> list[int]:
    """A quick test that every column with a glitch fails, and few others."""
    if values.shape[1] < _LEAST_VALUES:
        return []
    with np.errstate(all="ignore"):  # a NaN or an overflow fails the test too
        widest = values.max(1) - values.min(1)
        squares = np.einsum("ij,ij->i", values, values, dtype=np.float64)  # `std` would copy the values
        deviations = np.sqrt(squares / values.shape[1] - values.mean(1, dtype=np.float64) ** 2)
        is_calm = (widest <= _HARMLESS) | (widest < np.minimum(9 * deviations, _ABSURD))
    return [int(column) for column in np.flatnonzero(~is_calm)]


def _glitch_in(leaf: Leaf, column: int, rows: Rows, step_count: int) -> Glitch | None:
    values = rows[:, leaf.columns[:, column]].astype(np.float64)
    counts = leaf.present(rows) & np.isfinite(values)
    if counts.sum() < _LEAST_VALUES:
        return None
    centre = np.median(values[counts])
    distances = np.where(counts, abs(values - centre), 0)
    size = max(abs(centre), np.median(distances[counts]), 1)
    believable = np.where(distances < _ABSURD * size, distances, 0)
    common = np.quantile(believable[counts], _COMMON, method="lower")

    steps = believable[:step_count]
    lasting = np.minimum(np.minimum(steps[:-2], steps[1:-1]), steps[2:])
    if common:
        lasting = lasting[lasting <= max(_LASTING_GAP * common, _HARMLESS_IF_STILL)]
    reach = _reach(believable, lasting.max(initial=common), _HARMLESS if common else _HARMLESS_IF_STILL)

    row, copy = np.nonzero(distances > reach)
    if not len(row):
        return None
    ordinary, worst = values[counts & (distances <= reach)], values.flat[distances.argmax()]
    return Glitch(leaf, column, (row, leaf.columns[copy, column]), worst, ordinary.min(), ordinary.max())


def _reach(distances: Rows, known: float, harmless: float) -> float:
    """The last distance before the first wide gap beyond `known`."""
    levels = np.r_[known, np.sort(distances[distances > known])]
    limits = np.where(levels > 0, np.maximum(_GAP * levels, harmless), _LARGEST_SIGNAL)
    return float(levels[np.argmax(np.r_[levels[1:], np.inf] > limits)])


def repaired_rewards(experience: Experience, glitched: Rows | None = None) -> Rows | None:
    """The rewards with their outliers tamed, or None if there are none.

    An outlier is real if it ends an episode, or if something that the agent saw or did explains it. Any other
    is only cut down, so a real bonus still outweighs the usual rewards. One too large for a bonus is dropped.
    `glitched` marks the steps whose observation has a glitch, which explains nothing.
    """
    rewards = experience.rewards[0].ravel()
    sizes = abs(np.where(np.isfinite(rewards), rewards, 0).astype(np.float64))
    if len(sizes) < _LEAST_VALUES or sizes.max() <= _HARMLESS_REWARD:
        return None
    reach = _reach(sizes, np.quantile(sizes, _COMMON, method="lower"), _HARMLESS_REWARD)
    is_outlier, largest_real = sizes > reach, _LARGEST_SIGNAL * max(reach, 1)

    lasts = experience.starts + experience.lengths - 1
    is_paid_at_every_end = 2 * is_outlier[lasts].sum() > len(lasts)  # as a score is, at the time limit
    is_end = np.zeros_like(is_outlier)
    is_end[lasts] = is_paid_at_every_end | (experience.completion_modes == CompletionMode.Terminated)
    # If such rewards also come within episodes, one at an end is there by chance.
    largest_goal = sizes[is_outlier & ~is_end].min(initial=np.inf) / 2
    is_outlier &= ~(is_end & (sizes <= min(largest_goal, largest_real if reach else _ABSURD)))
    bonuses = np.flatnonzero(is_outlier & (sizes <= largest_real))
    is_suspect = glitched is not None and (glitched | np.roll(glitched, -1))[bonuses].any()
    if len(bonuses) and not is_suspect and _have_a_common_cause(experience, bonuses):
        is_outlier[bonuses] = False
    if not is_outlier.any():
        return None

    is_ordinary = sizes <= reach
    bonus = max(_LARGEST_BONUS * sizes[is_ordinary].mean(), reach)
    repaired = np.where(is_outlier, rewards.clip(-bonus, bonus), rewards)
    repaired[is_outlier & ~is_end & (sizes > largest_real)] = np.nanmedian(rewards[is_ordinary])
    return repaired.astype(np.float32)[:, None]


def _have_a_common_cause(experience: Experience, rows: Rows) -> bool:
    """Whether these steps all lie at one end of an action, an observation, or the size of its next change."""
    seen = experience.observations[0]
    with np.errstate(all="ignore"):
        causes = np.hstack([experience.actions[0], seen, abs(np.diff(seen, axis=0, append=seen[-1:]))])
    as_high, as_low = causes >= causes[rows].min(0), causes <= causes[rows].max(0)
    shares = np.r_[as_high.mean(0), as_low.mean(0)]
    return bool(len(shares) * shares[shares > 0].min(initial=1) ** len(rows) < _COINCIDENCE)
