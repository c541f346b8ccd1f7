"""Tasks for the policy. Each of two states has a right action, and each value of it that is hit earns 1.

The two are opposites wherever they can be, so neither drift nor a policy that ignores the state hits both.
"""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from lakit.codec import ActionSchema, Experience
from lakit.codec.messages import Floats
from lakit.codec.schemas import actions
from lakit.conformance.cases.catalog.learning.episodes import Episode, unroll
from lakit.conformance.judge.events import Reading
from lakit.conformance.probe import Probe
from lakit.engine.networks import sample_actions

LEFT, RIGHT = SIDES = (1, 2)
"""The two states."""

MASTERED = 0.8
"""The chance of a hit that counts as learnt. An untrained policy has 0.5 or less."""
_DRAWS = 400
_SURE_LOGIT = 10.0
_EXPERT_LOG_STD = -1.5
_NOISE = 0.5


def expert(schema: ActionSchema, side: int) -> list[float]:
    """The distribution vector of a policy that has mastered that state."""
    if isinstance(schema, actions.Array):
        return [x for copy in range(schema.num) for x in expert(schema.element, side + copy)]
    if isinstance(schema, actions.Continuous):
        return [(-1.0) ** (side + i) for i in range(schema.num)] + [_EXPERT_LOG_STD] * schema.num
    vector = [x for part in actions.parts(schema) for x in expert(part.schema, side)]
    if isinstance(schema, actions.Choice):
        period = schema.num if schema.exclusive else 2
        vector += [_SURE_LOGIT if (side + i) % period == 0 else -_SURE_LOGIT for i in range(schema.num)]
    return vector


def right_action(schema: ActionSchema, side: int) -> Floats:
    likeliest = sample_actions(schema, [expert(schema, side)], None, np.random.default_rng(0), noise_scale=0)
    return likeliest.ravel()


def hits(taken: Floats, right: Floats) -> NDArray[np.bool_]:
    """A choice has to match. A continuous value has to be within 1, so it has the right sign."""
    hit: NDArray[np.bool_] = np.abs(taken - right) < 1
    return hit


def reward(probe: Probe, experience: Experience, earned: NDArray[np.floating]) -> Experience:
    """With some noise. A critic that learns the median would otherwise leave no step better than expected."""
    experience.rewards[0][:, 0] = earned + probe.rng.normal(0, _NOISE, len(earned))
    return experience


def chances(probe: Probe, episode: Episode, side: int, step: int = -1) -> NDArray[np.float64]:
    """How likely each value of the action is to be hit on that step, with nothing masked."""
    schema = probe.config.action_schema
    distributions = np.tile(unroll(probe, [episode])[0][step], (_DRAWS, 1))
    taken = sample_actions(schema, distributions, None, np.random.default_rng(0))
    result: NDArray[np.float64] = hits(taken, right_action(schema, side)).mean(axis=0)
    return result


def mastery(what: str, chance: float) -> Reading:
    return Reading(f"the chance of {what}", chance, f"{MASTERED:g} or more", low=MASTERED)


def read_parts(
    probe: Probe, requirements: Mapping[str, str], praise: str, sides: Sequence[int] = SIDES
) -> dict[str, list[Reading]]:
    """A reading for each part of the action and each state, under the requirement for the part's name."""
    schema = probe.config.action_schema
    readings: dict[str, list[Reading]] = {}
    for side in sides:
        chance, right = chances(probe, Episode([side]), side), right_action(schema, side)
        for part in actions.parts(schema):
            what = f"the {praise} {part.name} action {_shown(right[part.action])}"
            readings.setdefault(requirements[part.name], []).append(mastery(what, chance[part.action].min()))
    return readings


def _shown(values: Floats) -> str:
    return "[" + ", ".join(f"{value:g}" for value in values) + "]"
