"""The policy moves towards the rewarded action: for every type of action, under masks, and with memory.

A task has a right action in each of two states, and each value of it that is hit earns 1. The two actions are
opposites wherever they can be, so that neither drift nor a policy that ignores the state hits both.

Without memory, AdvantageMin keeps its default of 0. Only then does a missing term of a log-probability stop
the learning, since nothing is learnt from the steps that did badly.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from lakit.codec import ActionSchema, Experience
from lakit.codec.schemas import actions
from lakit.codec.wire import Floats
from lakit.conformance.cases.case import PPO, Catalog, Schemas, Setup
from lakit.conformance.cases.catalog.learning import tasks
from lakit.conformance.cases.catalog.learning.tasks import Episode, Readings, play, practise
from lakit.conformance.judge.events import Reading
from lakit.conformance.probe.base import Probe
from lakit.engine.networks.sampling import sample_actions

catalog = Catalog(option="learning", judges_learning=True, methods=PPO, seconds=3)

LEFT, RIGHT = SIDES = (1, 2)
"""The two states of a task."""
_MASTERED = 0.8
"""The chance of a hit that counts as learnt. An untrained policy has 0.5 or less."""
_DRAWS = 400
_SURE_LOGIT = 10.0
_EXPERT_LOG_STD = -1.5
_NOISE = 0.5
_STEPS = 512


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


def _right_action(schema: ActionSchema, side: int) -> Floats:
    likeliest = sample_actions(schema, [expert(schema, side)], None, np.random.default_rng(0), noise_scale=0)
    return likeliest.ravel()


def _hits(schema: ActionSchema, taken: Floats, sides: Sequence[int]) -> NDArray[np.bool_]:
    """Which values of each row are right for that row's side. A continuous one needs only to be within 1."""
    right = {side: _right_action(schema, side) for side in SIDES}
    hit: NDArray[np.bool_] = np.abs(taken - np.array([right[side] for side in sides])) < 1
    return hit


def _rewarded(probe: Probe, experience: Experience, earned: NDArray[np.floating]) -> Experience:
    """Fills in the rewards, with noise: without it, no step beats a critic that has learnt the median."""
    experience.rewards[0][:, 0] = earned + probe.rng.normal(0, _NOISE, len(earned))
    return experience


def _chances(probe: Probe, episode: Episode, side: int, step: int = 0) -> NDArray[np.float64]:
    """How likely each value of the action is to be hit on that step, with nothing masked."""
    schema = probe.config.action_schema
    distributions = np.tile(tasks.distribution(probe.by_role, episode, step), (_DRAWS, 1))
    taken = sample_actions(schema, distributions, None, np.random.default_rng(0))
    chances: NDArray[np.float64] = _hits(schema, taken, [side]).mean(axis=0)
    return chances


def _mastery(what: str, chances: NDArray[np.float64]) -> Reading:
    return Reading(f"the chance of {what}", chances.min(), f"{_MASTERED:g} or more", low=_MASTERED)


def read_parts(probe: Probe, praise: str, sides: Sequence[int] = SIDES) -> list[tuple[str, Reading]]:
    """A reading for each state and each part of the action, with the part's name."""
    schema, readings = probe.config.action_schema, []
    for side in sides:
        chances, right = _chances(probe, Episode([side]), side), _right_action(schema, side)
        for part in actions.parts(schema):
            shown = ", ".join(f"{value:g}" for value in right[part.action])
            what = f"the {praise} {part.name} action [{shown}]"
            readings.append((part.name, _mastery(what, chances[part.action])))
    return readings


def _setup(action: ActionSchema) -> Setup:
    return Setup(
        Schemas(tasks.states(3), action),
        memory=0,
        max_episodes=_STEPS,
        max_steps=2 * _STEPS,
        ppo={**tasks.SETTINGS, "PolicyWindow": 1, "PolicyBatchSize": 256},
        networks=tasks.NETWORKS,
    )


_NUMBER, _SWITCH = actions.Continuous(1), actions.DiscreteExclusive(2)
_PARTS: dict[str, tuple[ActionSchema, str]] = {
    "Continuous": (actions.Continuous(2), "LEARN-CONTINUOUS"),
    "DiscreteExclusive": (actions.DiscreteExclusive(3), "LEARN-EXCLUSIVE"),
    "DiscreteInclusive": (actions.DiscreteInclusive(2), "LEARN-INCLUSIVE"),
    "NamedDiscreteExclusive": (actions.NamedDiscreteExclusive(["Walk", "Run"]), "LEARN-NAMED"),
    "NamedDiscreteInclusive": (actions.NamedDiscreteInclusive(["Jump", "Fire"]), "LEARN-NAMED"),
    "OrExclusive": (actions.OrExclusive({"Steer": _NUMBER, "Use": _SWITCH}), "LEARN-OR-EXCLUSIVE"),
    "OrInclusive": (actions.OrInclusive({"Steer": _NUMBER, "Use": _SWITCH}), "LEARN-OR-INCLUSIVE"),
    "Array": (actions.Array(2, _NUMBER), "LEARN-ARRAY"),
    "Encoding": (actions.Encoding(_SWITCH, encoding_size=8), "LEARN-ENCODING"),
}
EVERY_TYPE = {name: part for name, (part, _) in _PARTS.items()}


@catalog.script(_setup(actions.And(EVERY_TYPE)))
def types(probe: Probe) -> None:
    schema, sides = probe.config.action_schema, SIDES * (_STEPS // 2)

    def buffer() -> Experience:
        experience = play(probe, [Episode([side]) for side in sides])
        earned = _hits(schema, experience.actions[0], sides).sum(axis=1) - 0.75 * schema.vector_size
        return _rewarded(probe, experience, earned)

    def read() -> Readings:
        readings: dict[str, list[Reading]] = {}
        for name, reading in read_parts(probe, "rewarded"):
            readings.setdefault(_PARTS[name][1], []).append(reading)
        return readings

    practise(probe, buffer, read)


types.case("learning.continuous", "LEARN-CONTINUOUS", "rewards for values near 1 or −1, by the state")
types.case("learning.exclusive", "LEARN-EXCLUSIVE", "rewards for one option of three, by the state")
types.case("learning.inclusive", "LEARN-INCLUSIVE", "rewards for one option on and one off, by the state")
types.case("learning.named", "LEARN-NAMED", "rewards for named options, by the state")
types.case("learning.or-exclusive", "LEARN-OR-EXCLUSIVE", "rewards for one branch and its action")
types.case("learning.or-inclusive", "LEARN-OR-INCLUSIVE", "rewards for one branch on and one off")
types.case("learning.array", "LEARN-ARRAY", "rewards for opposite values in two elements")
types.case("learning.encoding", "LEARN-ENCODING", "rewards for a choice behind a network of its own")


_MASKABLE = actions.And(
    {
        "Continuous": _NUMBER,
        "DiscreteExclusive": _SWITCH,
        "DiscreteInclusive": actions.DiscreteInclusive(1),
        "OrExclusive": actions.OrExclusive({"Wait": actions.Null(), "Hide": actions.Null()}),
        "OrInclusive": actions.OrInclusive({"Wave": actions.Null()}),
    }
)
_MASKED_SHARE = 0.6
_MASKED_EARNS = 1.25


@catalog.case(
    "learning.masks",
    "LEARN-MASKS",
    "steps that mostly forbid the rewarded action, and earn a little more when they do",
    _setup(_MASKABLE),
)
def masks(probe: Probe) -> None:
    """A trainer that takes the forced steps for choices learns to avoid the rewarded action.

    There is one state, in which the inclusive options are to be on: a mask cannot forbid "off".
    """
    parts, right = list(actions.parts(_MASKABLE)), _right_action(_MASKABLE, RIGHT)

    def buffer() -> Experience:
        forced = probe.rng.random((_STEPS, len(parts))) < _MASKED_SHARE
        modifiers = np.zeros((_STEPS, _MASKABLE.modifier_size), np.float32)
        modifiers[:, 0] = 1
        for rows, part in zip(forced.T, parts, strict=True):
            own, wanted = modifiers[:, part.modifier], right[part.action]
            own[:, 0] = rows | (probe.rng.random(_STEPS) < 0.5)  # a flag without masks is common
            own[rows, 1 : 1 + len(wanted)] = wanted != 0
            if isinstance(part.schema, actions.Continuous):
                own[rows, -1] = -wanted[0]
        experience = play(probe, [Episode([RIGHT])] * _STEPS, modifiers)
        hit = _hits(_MASKABLE, experience.actions[0], [RIGHT])
        earned = np.where(forced, _MASKED_EARNS, np.transpose([hit[:, p.action].all(axis=1) for p in parts]))
        return _rewarded(probe, experience, (earned - 1).sum(axis=1))

    praise = "rewarded but often masked"
    practise(probe, buffer, lambda: {"LEARN-MASKS": [r for _, r in read_parts(probe, praise, [RIGHT])]})


ASKED, BLIND, WAITING, EARLY_LEFT, EARLY_RIGHT = range(3, 8)
_CHOICE = actions.And({"Choice": actions.DiscreteExclusive(5)})
"""With so many options, a policy that only drifts does not end up on the right two."""
_COPIES = 48

MEMORY = Setup(
    Schemas(tasks.states(8), _CHOICE),
    memory=3,
    max_episodes=512,
    max_steps=1024,
    ppo={**tasks.SETTINGS, "AdvantageMin": -10},
    networks=tasks.NETWORKS,
    adjust=tasks.with_plain_policy,
)


@dataclass(frozen=True)
class Scene:
    """An episode for each side. The action on one step decides what the last step earns."""

    what: str
    episodes: Mapping[int, Episode]
    step: int = 0

    def read(self, probe: Probe) -> list[Reading]:
        return [_mastery(self.what, _chances(probe, self.episodes[s], s, self.step)) for s in SIDES]


CUED = Scene(
    "the action that the step before has called for", {s: Episode([s, ASKED]) for s in SIDES}, step=1
)
_SCENES = {
    "LEARN-UNROLL": CUED,
    "LEARN-MEMORY": Scene(
        "the action that the episode's first memory calls for",
        {LEFT: Episode([BLIND], memory=1), RIGHT: Episode([BLIND], memory=-1)},
    ),
    "LEARN-CREDIT": Scene(
        "the action that is rewarded a step later",
        {LEFT: Episode([EARLY_LEFT, WAITING]), RIGHT: Episode([EARLY_RIGHT, WAITING])},
    ),
}


@catalog.script(MEMORY)
def sequences(probe: Probe) -> None:
    played = [(scene, side) for side in SIDES for scene in _SCENES.values()] * _COPIES

    def buffer() -> Experience:
        experience = play(probe, [scene.episodes[side] for scene, side in played])
        deciding = experience.starts + np.array([scene.step for scene, _ in played])
        hit = _hits(_CHOICE, experience.actions[0][deciding], [side for _, side in played]).all(axis=1)
        earned = np.zeros(experience.step_count)
        earned[experience.starts + experience.lengths - 1] = np.where(hit, 2, -2)
        return _rewarded(probe, experience, earned)

    practise(
        probe, buffer, lambda: {requirement: scene.read(probe) for requirement, scene in _SCENES.items()}
    )


sequences.case("learning.delayed-reward", "LEARN-CREDIT", "rewards that come a step after their action")
sequences.case("learning.first-memory", "LEARN-MEMORY", "episodes whose first memory tells the right action")
sequences.case("learning.recall", "LEARN-UNROLL", "a cue, and a step later a reward for acting on it")
