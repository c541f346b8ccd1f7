"""Memory, and episodes in which one step matters to another."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from lakit.codec import Experience, Method
from lakit.codec.schemas import actions
from lakit.conformance.cases.case import PPO, Catalog, Setup
from lakit.conformance.cases.catalog.learning.episodes import PADDING, Episode, play, states
from lakit.conformance.cases.catalog.learning.goals import (
    LEFT,
    RIGHT,
    SIDES,
    chances,
    hits,
    mastery,
    reward,
    right_action,
)
from lakit.conformance.cases.catalog.learning.lessons import Taught, Worth, lesson_case
from lakit.conformance.cases.catalog.learning.plain_policy import with_plain_policy
from lakit.conformance.cases.catalog.learning.practice import NETWORKS, SETTINGS, practise
from lakit.conformance.judge.events import Reading
from lakit.conformance.probe import Probe

catalog = Catalog()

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
