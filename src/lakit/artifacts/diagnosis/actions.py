"""Options that are never taken, continuous actions that are out of range, and actions with no effect."""

from collections.abc import Iterator

import numpy as np

from lakit.artifacts.diagnosis.glitches import find_glitches
from lakit.artifacts.diagnosis.values import LARGE, Rows, about, columns_of, pieces, rounded, which_value
from lakit.codec import Config, Experience, Method
from lakit.codec.hazards import Diagnosis
from lakit.codec.schemas import actions
from lakit.codec.schemas.elements import Leaf, leaves_of
from lakit.codec.schemas.nodes import Normalization
from lakit.codec.text import printable

_STEPS_FOR_AN_OPTION = 50
_ALWAYS = 0.98
_FAR = 3.0
"""A policy that steers at full lock both ways settles at about 2, held there by the regularisation."""
_BUFFERS_TESTED, _ROWS_TESTED, _COLUMNS_TESTED = 3, 4096, 128
"""Limits on the search for an effect. An early policy is mostly noise, which makes it a fair experiment."""


class ActionWatch:
    def __init__(self, config: Config, *, trained: bool) -> None:
        self._leaves = leaves_of(config.action_schema)
        self._is_ppo, self._trained = config.method is Method.PPO, trained
        self._counts = [0] * len(self._leaves)
        self._sums = [np.zeros((4, leaf.columns.shape[1])) for leaf in self._leaves]
        """For a choice, how often each option was taken. Else sums of `_measures` since the last verdict."""
        self._effects: list[bool] = []

    @property
    def seem_idle(self) -> bool:
        """Whether no observation or reward followed the actions in the buffers that were tested."""
        return bool(self._effects) and not any(self._effects)

    def take(self, experience: Experience) -> Iterator[Diagnosis]:
        if not self._is_ppo:
            for glitch in find_glitches(self._leaves, experience.actions[0]):
                yield about("action-glitch", "action", glitch.leaf, glitch.describe())
        elif experience.rewards and len(self._effects) < _BUFFERS_TESTED:
            self._effects.append(_have_an_effect(experience))
        for rows in pieces(experience.actions[0]):
            for index, leaf in enumerate(self._leaves):
                values = columns_of(leaf, rows)
                if not np.isfinite(values).all():
                    text = (
                        "has a NaN or an infinity; check the observations, and what is recorded as the action"
                    )
                    yield about("action-non-finite", "action", leaf, text)
                    continue
                self._counts[index] += values.shape[1]
                is_choice = isinstance(leaf.node, actions.Choice)
                self._sums[index] += np.count_nonzero(values, axis=1) if is_choice else _measures(values)

    def judge(self) -> Iterator[Diagnosis]:
        for index, (leaf, count, sums) in enumerate(zip(self._leaves, self._counts, self._sums, strict=True)):
            if isinstance(leaf.node, actions.Choice):
                if not self._trained and count >= _STEPS_FOR_AN_OPTION * leaf.node.num and not sums[0].all():
                    yield self._unused(leaf, np.flatnonzero(sums[0] == 0).tolist(), count)
            elif count >= 100:
                if leaf.node.normalization is Normalization.Manual:
                    yield from self._continuous(leaf, sums / count)
                self._counts[index], sums[:] = 0, 0

    def _unused(self, leaf: Leaf, options: list[int], count: int) -> Diagnosis:
        names = list(getattr(leaf.node, "element_names", None) or getattr(leaf.node, "elements", ()))
        listed = ", ".join(printable(names[i]) if names else str(i) for i in options[:5])
        if len(options) > 5:
            listed += ", ..."
        cure = "check its mask and its prior probability" if self._is_ppo else "record some play that uses it"
        text = f"has not taken the option {listed} in {count:,} steps; {cure}"
        return about("action-unused", "action", leaf, text)

    def _continuous(self, leaf: Leaf, means: Rows) -> Iterator[Diagnosis]:
        above, below, far, squares = means
        if not self._is_ppo and squares.max() > LARGE**2:
            size = f"{rounded(squares.max() ** 0.5)}{which_value(leaf, int(squares.argmax()))}"
            text = f"is about {size}, and networks learn to give values near 1; raise its scale"
            yield about("action-scale", "action", leaf, text)
        stuck = (np.maximum(above, below) >= _ALWAYS) | ((above + below >= _ALWAYS) & (far > 0.5))
        if self._is_ppo and stuck.any():
            text = (
                f"is outside -1 to 1{which_value(leaf, int(stuck.argmax()))} on nearly every step, where a "
                "game that clamps it feels no change; raise its scale or ActionRegularizationWeight, and "
                "check that the reward does not simply pay for it"
            )
            yield about("action-saturated", "action", leaf, text)


def _measures(values: Rows) -> Rows:
    counts = [np.count_nonzero(test, axis=1) for test in (values >= 1, values <= -1, abs(values) > _FAR)]
    return np.array([*counts, np.einsum("ij,ij->i", values, values, dtype=np.float64)])


def _have_an_effect(experience: Experience) -> bool:
    """Whether an action is correlated with the reward or the next change of an observation.

    What the observation alone predicts is first taken out of both, since the policy also reads it.
    """
    count = min(experience.step_count, _ROWS_TESTED)
    is_first = np.isin(np.arange(count), experience.starts)
    rows = np.flatnonzero(~is_first[1:])  # those that have a next step in their episode
    seen = experience.observations[0][:count]
    seen = seen[:, :: seen.shape[1] // _COLUMNS_TESTED + 1].astype(np.float64)
    taken, earned = experience.actions[0][rows], experience.rewards[0][rows]
    if len(rows) < 100 or not all(np.isfinite(values).all() for values in (seen, taken, earned)):
        return True  # there is no telling
    before = _unit_columns(seen[rows])

    def unexplained(values: Rows) -> Rows:
        values = _unit_columns(values)
        return _unit_columns(values - before @ np.linalg.lstsq(before, values, rcond=None)[0])

    correlations = unexplained(taken).T @ unexplained(np.hstack([seen[rows + 1] - seen[rows], earned]))
    return bool((abs(correlations) > 6 / len(rows) ** 0.5).any())


def _unit_columns(values: Rows) -> Rows:
    """Centred, and of length 1. A constant column becomes 0."""
    centred = values - values.mean(0, dtype=np.float64)
    unit: Rows = centred / np.maximum(np.linalg.norm(centred, axis=0), 1e-6)
    return unit
