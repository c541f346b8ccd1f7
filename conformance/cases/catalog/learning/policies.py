"""The policy moves towards the rewarded action: for every type of action, under masks, and with memory.

Without memory, AdvantageMin keeps its default of 0. Only then does a missing term of a log-probability stop
the learning, since nothing is learnt from the steps that did badly.
"""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray

from lakit.codec import ActionSchema, Experience, Method, Release
from lakit.codec.schemas import actions
from lakit.conformance.cases.case import PPO, Catalog, Setup
from lakit.conformance.cases.catalog.learning.tasks import (
    LEFT,
    NETWORKS,
    PADDING,
    RIGHT,
    SETTINGS,
    SIDES,
    Episode,
    Taught,
    Worth,
    chances,
    hits,
    lesson_case,
    mastery,
    play,
    practise,
    read_parts,
    reward,
    right_action,
    states,
    with_plain_policy,
)
from lakit.conformance.judge.events import Reading
from lakit.conformance.probe.base import Probe

catalog = Catalog()

_STEPS = 512
_EPISODES = [Episode([side]) for side in SIDES] * (_STEPS // 2)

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


def every_type(release: Release, without: str = "") -> ActionSchema:
    """Each part is named after its type."""
    absent = release.absent_action_types | {without}
    return actions.And({name: part for name, (part, _) in _PARTS.items() if name not in absent})


def _setup(action: Callable[[Release], ActionSchema]) -> Setup:
    return Setup(
        lambda release: (states(3), action(release)),
        memory=0,
        max_episodes=_STEPS,
        max_steps=2 * _STEPS,
        settings={Method.PPO: {**SETTINGS, "PolicyWindow": 1, "PolicyBatchSize": 256}},
        networks=NETWORKS,
    )


def _hits(probe: Probe, experience: Experience) -> NDArray[np.bool_]:
    right = np.array([right_action(probe.config.action_schema, side) for side in SIDES])
    return hits(experience.actions[0], np.tile(right, (_STEPS // 2, 1)))


@catalog.script(_setup(every_type), methods=PPO, learning=True, seconds=3)
def types(probe: Probe) -> None:
    def buffer() -> Experience:
        experience = play(probe, _EPISODES)
        earned = _hits(probe, experience).sum(axis=1) - 0.75 * probe.config.action_schema.vector_size
        return reward(probe, experience, earned)

    requirements = {name: requirement for name, (_, requirement) in _PARTS.items()}
    practise(probe, buffer, lambda: read_parts(probe, requirements, "rewarded"))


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
    _setup(lambda release: _MASKABLE),
    methods=PPO,
    learning=True,
    seconds=3,
)
def masks(probe: Probe) -> None:
    """A trainer that takes the forced steps for choices learns to avoid the rewarded action.

    There is one state, in which the inclusive options are to be on: a mask cannot forbid "off".
    """
    side, parts = SIDES[1], list(actions.parts(_MASKABLE))
    right = right_action(_MASKABLE, side)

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
        experience = play(probe, [Episode([side])] * _STEPS, modifiers)
        hit = hits(experience.actions[0], right)
        earned = np.where(forced, _MASKED_EARNS, np.transpose([hit[:, p.action].all(axis=1) for p in parts]))
        return reward(probe, experience, (earned - 1).sum(axis=1))

    requirements = {part.name: "LEARN-MASKS" for part in parts}
    practise(probe, buffer, lambda: read_parts(probe, requirements, "rewarded but often masked", [side]))


ASKED, BLIND, WAITING, EARLY_LEFT, EARLY_RIGHT = range(3, 8)
CHOICE = actions.And({"Choice": actions.DiscreteExclusive(5)})
"""With so many options, a policy that only drifts does not end up on the right two."""
_COPIES = 48


MEMORY = Setup(
    lambda release: (states(8), CHOICE),
    memory=3,
    max_episodes=512,
    max_steps=1024,
    settings={Method.PPO: {**SETTINGS, "AdvantageMin": -10}},
    networks=NETWORKS,
    adjust=with_plain_policy,
)


def cued(side: int) -> Episode:
    """Only the first step shows which action is right on the second."""
    return Episode([side, ASKED])


def read_recall(probe: Probe) -> list[Reading]:
    what = "the action that the step before has called for"
    return [mastery(what, chances(probe, cued(side), side).min()) for side in SIDES]


def _primed(side: int) -> Episode:
    return Episode([BLIND], memory=1 if side == LEFT else -1)


def _delayed(side: int) -> Episode:
    return Episode([{LEFT: EARLY_LEFT, RIGHT: EARLY_RIGHT}[side], WAITING])


@catalog.script(MEMORY, methods=PPO, learning=True, seconds=3)
def sequences(probe: Probe) -> None:
    # Each episode, the side that is right in it, and the step that decides. The last step is paid.
    scenes: Sequence[tuple[Episode, int, int]] = [
        (scene(side), side, step)
        for side in SIDES
        for scene, step in ((cued, 1), (_primed, 0), (_delayed, 0))
    ] * _COPIES
    rights = {side: right_action(CHOICE, side) for side in SIDES}
    right = np.array([rights[side] for _, side, _ in scenes])

    def buffer() -> Experience:
        experience = play(probe, [episode for episode, _, _ in scenes])
        deciding = experience.starts + np.array([step for _, _, step in scenes], np.int32)
        earned = np.zeros(experience.step_count)
        hit = hits(experience.actions[0][deciding], right).all(axis=1)
        earned[experience.starts + experience.lengths - 1] = np.where(hit, 2, -2)
        return reward(probe, experience, earned)

    def read() -> dict[str, list[Reading]]:
        primed = "the action that the episode's first memory calls for"
        delayed = "the action that is rewarded a step later"
        return {
            "LEARN-UNROLL": read_recall(probe),
            "LEARN-MEMORY": [mastery(primed, chances(probe, _primed(s), s).min()) for s in SIDES],
            "LEARN-CREDIT": [mastery(delayed, chances(probe, _delayed(s), s, step=0).min()) for s in SIDES],
        }

    practise(probe, buffer, read)


sequences.case("learning.delayed-reward", "LEARN-CREDIT", "rewards that come a step after their action")
sequences.case("learning.first-memory", "LEARN-MEMORY", "episodes whose first memory tells the right action")
sequences.case("learning.recall", "LEARN-UNROLL", "a cue, and a step later a reward for acting on it")

lesson = partial(lesson_case, catalog, MEMORY)


def _told_apart(sign: int) -> list[Episode]:
    return [Episode([BLIND], 4 * sign * memory, memory=memory) for memory in (1, -1)]


@lesson("learning.critic-memory", "LEARN-MEMORY", "steps that earn 4 or −4, and differ only in their memory")
def critic_memory(sign: int) -> Taught:
    what = "a last step that earns {}, and differs from another only in its memory,"
    worths = [Worth(what.format(4 * sign * memory), BLIND, 4 * sign * memory, memory) for memory in (1, -1)]
    return [*_told_apart(sign) * 8, PADDING], worths


@lesson("learning.final-memory", "LEARN-FINAL-MEMORY", "final states that differ only in their memory")
def final_memory(sign: int) -> Taught:
    what = "a Truncated step that earns 0, with a final memory worth {} and DiscountFactor 0.5,"
    ends = ((LEFT, 1), (RIGHT, -1))
    episodes = [Episode([state], truncated=True, final=BLIND, final_memory=memory) for state, memory in ends]
    worths = [Worth(what.format(4 * sign * memory), state, 2 * sign * memory) for state, memory in ends]
    return [*(_told_apart(sign) + episodes) * 6, PADDING], worths
