"""What the critic learns: rewards, the discount, how episodes and buffers end, trims and memory. γ is 0.5.

A lesson sends the same episodes until the critic knows what their states are worth. It is taught with its
rewards as they are and then negated, since a value that is never learnt can be right once by chance.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from lakit.codec.schemas import actions
from lakit.conformance.cases.case import PPO, SHARED_MEMORY, Case, Catalog, Schemas, Setup, Turn
from lakit.conformance.cases.catalog.learning import tasks
from lakit.conformance.cases.catalog.learning.policies import BLIND, LEFT, MEMORY, RIGHT
from lakit.conformance.cases.catalog.learning.tasks import REST, Episode, play, practise, value
from lakit.conformance.judge.events import Reading
from lakit.conformance.probe.base import Probe

catalog = Catalog(option="learning", judges_learning=True, methods=PPO, turn=Turn.ANY, seconds=1)

A, B, C, D = range(1, 5)
MAX_STEPS = 48
PADDING = Episode([REST] * 6)
"""Ends a buffer, so that a trainer that mishandles the last row fails only the case about that."""

VALUES = Setup(
    Schemas(tasks.states(5), actions.And({"Choice": actions.DiscreteExclusive(2)})),
    memory=0,
    max_episodes=MAX_STEPS,
    max_steps=MAX_STEPS,
    ppo={**tasks.SETTINGS, "IterationsPerGather": 6, "PolicyBatchSize": 8},
    networks=tasks.NETWORKS,
    adjust=tasks.with_plain_policy,
)


@dataclass(frozen=True)
class Worth:
    """The value that the critic has to learn for a state."""

    what: str
    state: int
    expected: float
    memory: float = 0.0
    tolerance: float = 0.75
    """Half of the least by which the mistake that a lesson looks for is off."""

    def read(self, probe: Probe) -> Reading:
        found, expected = value(probe.by_role, self.state, self.memory), self.expected
        low, high = expected - self.tolerance, expected + self.tolerance
        return Reading(f"the value of {self.what}", found, f"{expected:g} ± {self.tolerance:g}", low, high)


Taught = tuple[Sequence[Episode], Sequence[Worth]]
Lesson = Callable[[int], Taught]
"""Takes a sign for the rewards, and gives the episodes to send and the values that they imply."""


def _drill(probe: Probe, requirement: str, episodes: Sequence[Episode], worths: Sequence[Worth]) -> bool:
    """Sends these episodes until the critic knows these values. Returns whether it has learnt them."""
    return practise(
        probe, lambda: play(probe, episodes), lambda: {requirement: [worth.read(probe) for worth in worths]}
    )


def lesson(id: str, requirement: str, sends: str, setup: Setup = VALUES) -> Callable[[Lesson], Case]:
    """Decorates a lesson as a case. Lessons with the same setup share a launch."""

    def teach(probe: Probe, taught: Lesson) -> None:
        if _drill(probe, requirement, *taught(1)):
            _drill(probe, requirement, *taught(-1))

    return lambda taught: catalog.case(id, requirement, sends, setup)(lambda probe: teach(probe, taught))


def _three_steps(rewards: list[int], values: list[float]) -> Taught:
    what = f"of an episode that earns {rewards}, with DiscountFactor 0.5,"
    worths = [Worth(f"step {state} {what}", state, v) for state, v in zip((A, B, C), values, strict=True)]
    return [*[Episode([A, B, C], rewards)] * 6, PADDING], worths


@lesson("learning.constant-reward", "LEARN-RETURN", "episodes of one step that all earn 3, and then −3")
def constant_reward(sign: int) -> Taught:
    what = f"a last step that earns {3 * sign}"
    return [*[Episode([A], 3 * sign)] * 12, PADDING], [Worth(what, A, 3 * sign)]


@lesson("learning.each-reward", "LEARN-RETURN", "episodes whose steps earn 4, −4 and 2")
def each_reward(sign: int) -> Taught:
    return _three_steps([4 * sign, -4 * sign, 2 * sign], [2.5 * sign, -3 * sign, 2 * sign])


@lesson("learning.fractions", "LEARN-FRACTIONS", "episodes whose steps all earn 0.49, or all −0.49")
def fractions(sign: int) -> Taught:
    # Rounded up or down, one of the two is worth 0 and the other twice too much.
    earned = {A: 0.49 * sign, D: -0.49 * sign}
    episodes = [Episode([A, B, B], earned[A]), Episode([D, C, C], earned[D])] * 6
    what = "the first of three steps that each earn {:g}, with DiscountFactor 0.5,"
    worths = [Worth(what.format(r), state, round(1.75 * r, 2), tolerance=0.4) for state, r in earned.items()]
    return [*episodes, PADDING], worths


@lesson("learning.discount", "LEARN-DISCOUNT", "episodes that earn 0, 0 and 8, with DiscountFactor 0.5")
def discount(sign: int) -> Taught:
    return _three_steps([0, 0, 8 * sign], [2 * sign, 4 * sign, 8 * sign])


@lesson("learning.terminated", "LEARN-TERMINATED", "Terminated episodes whose final observation has a value")
def terminated(sign: int) -> Taught:
    episodes = [Episode([A], -2 * sign, final=B), Episode([B], 4 * sign)] * 6
    what = f"a Terminated step that earns {-2 * sign}, with a final observation worth {4 * sign},"
    worths = [Worth(what, A, -2 * sign), Worth(f"a step that earns {4 * sign}", B, 4 * sign)]
    return [*episodes, PADDING], worths


@lesson("learning.truncated", "LEARN-TRUNCATED", "Truncated episodes in a state that earns 2 for ever")
def truncated(sign: int) -> Taught:
    episodes = [Episode([A], 2 * sign, truncated=True, final=A)] * 12
    what = f"a state that earns {2 * sign} and is Truncated in itself, with DiscountFactor 0.5,"
    return [*episodes, PADDING], [Worth(what, A, 4 * sign)]


@lesson(
    "learning.final-observation",
    "LEARN-FINAL-OBSERVATION",
    "Truncated episodes that earn nothing, with final observations worth 4 and −4",
)
def final_observation(sign: int) -> Taught:
    # Neither the next row nor another episode's final observation is worth the same.
    episodes = [
        Episode([A], truncated=True, final=C),
        Episode([D], -4 * sign),
        Episode([B], truncated=True, final=D),
        Episode([C], 4 * sign),
    ] * 5
    what = "a Truncated step that earns 0, with a final observation worth {} and DiscountFactor 0.5,"
    worths = [Worth(what.format(4 * sign), A, 2 * sign), Worth(what.format(-4 * sign), B, -2 * sign)]
    return [*episodes, PADDING], worths


@lesson("learning.neighbours", "LEARN-EPISODES", "episodes that earn nothing, each followed by a lucky one")
def neighbours(sign: int) -> Taught:
    # Only surprises leak, so C is a lottery. Its mean and its median are both 0.
    win, blank, loss = (Episode([C], prize * sign) for prize in (6, 0, -6))
    episodes = [Episode([A]), win, blank, loss, Episode([B], truncated=True), win, blank, loss] * 4
    what = f"a {{}} step that earns 0, before an episode that wins {6 * sign} by luck,"
    # D shows that the critic has had time to go wrong.
    return [*episodes, *[Episode([D], -3 * sign)] * 4, PADDING], [
        Worth(what.format("Terminated"), A, 0),
        Worth(what.format("Truncated"), B, 0),
        Worth(f"a last step that earns {-3 * sign}", D, -3 * sign),
    ]


@lesson("learning.last-row", "LEARN-LAST-ROW", "buffers whose only reward is in their last row")
def last_row(sign: int) -> Taught:
    what = f"the buffer's last row, which is Terminated and earns {4 * sign},"
    return [PADDING, Episode([A, B], [0, 4 * sign])], [Worth(what, B, 4 * sign)]


@catalog.case(
    "learning.cut-episode",
    "LEARN-CUT",
    "full buffers whose last episode is cut long before a final observation worth 8",
    VALUES,
)
def cut_episode(probe: Probe) -> None:
    """A trainer may learn nothing at all from the cut episode, so its states are first taught to be worth 0.

    Then D falls to −3, which takes as long as it would take A to rise.
    """
    prize, worth = [Episode([C], 8)] * 8, Worth("a last step that earns 8", C, 8)
    idle = [Worth("a step that earns 0", state, 0) for state in (A, B, D)]
    if not _drill(probe, "LEARN-CUT", [*prize, *[Episode([A, B, D])] * 4, PADDING], [worth, *idle]):
        return
    episodes = [*prize, Episode([D], -3), Episode([B]), Episode([A, B], truncated=True, final=C)]
    episodes.insert(0, Episode([REST] * (MAX_STEPS - sum(len(episode.states) for episode in episodes))))
    what = "the value of a cut episode that earns nothing, with a final observation worth 8,"

    def read() -> dict[str, list[Reading]]:
        cut = Reading(what, value(probe.by_role, A), "0", high=1)
        pace = Worth("a last step that earns −3", D, -3).read(probe)
        return {"LEARN-CUT": [pace, worth.read(probe), cut]}

    practise(probe, lambda: play(probe, episodes), read)


@catalog.case(
    "learning.stale-rows",
    "SHM-ROWS",
    "short buffers over the rows of a full one that earned the opposite",
    VALUES,
    transports=SHARED_MEMORY,
)
def stale_rows(probe: Probe) -> None:
    # Every episode has one step, so the old starts and lengths still make sense after the new ones.
    for sign in (1, -1):
        probe.exchange(play(probe, [Episode([A], -3 * sign)] * MAX_STEPS))
        what = f"a step that earns {3 * sign}, and {-3 * sign} in the rows after the buffer,"
        episodes = [Episode([A], 3 * sign)] * 4 + [Episode([REST])] * 4
        if not _drill(probe, "SHM-ROWS", episodes, [Worth(what, A, 3 * sign)]):
            return


_TRIMS = {"TrimEpisodeStartStepNum": 1, "TrimEpisodeEndStepNum": 2}
"""The two counts differ, so that a mix-up shows."""
TRIMMED = replace(VALUES, max_steps=80, ppo={**VALUES.ppo, **_TRIMS})


def _kept(state: int, reward: float) -> Episode:
    """An episode of which trimming leaves exactly one step, in `state`."""
    return Episode([REST, state, REST, REST], [0, reward, 0, 0])


def _contradicted(sign: int, trimmed: list[Episode], where: str) -> Taught:
    """State A earns 3 in steps that are kept, and −3 in so many trimmed ones that even a median moves."""
    what = f"a step that earns {3 * sign}, and {-3 * sign} {where},"
    return [*[_kept(A, 3 * sign)] * 3, *trimmed, PADDING, PADDING], [Worth(what, A, 3 * sign)]


@lesson(
    "learning.trim-start", "LEARN-TRIM", "misleading first steps, with TrimEpisodeStartStepNum 1", TRIMMED
)
def trim_start(sign: int) -> Taught:
    misleading = Episode([A, REST, REST, REST], [-3 * sign, 0, 0, 0])
    return _contradicted(sign, [misleading] * 8, "as the first step, which is trimmed")


@lesson("learning.trim-end", "LEARN-TRIM", "misleading last steps, with TrimEpisodeEndStepNum 2", TRIMMED)
def trim_end(sign: int) -> Taught:
    misleading = Episode([REST, B, A, REST], [0, 0, -3 * sign, 0])
    return _contradicted(sign, [misleading] * 8, "as the last step but one, which is trimmed")


@lesson("learning.trim-short", "LEARN-TRIM", "misleading episodes that trimming leaves nothing of", TRIMMED)
def trim_short(sign: int) -> Taught:
    misleading = [Episode([A] * length, -3 * sign) for length in (1, 2, 3)]
    return _contradicted(sign, misleading * 6, "in episodes that are trimmed away")


@lesson(
    "learning.trim-successor",
    "LEARN-TRIM-SUCCESSOR",
    "episodes whose first trimmed step is worth 4, and whose final observation is worth 0",
    TRIMMED,
)
def trim_successor(sign: int) -> Taught:
    # The trimmed rewards agree with C's value, so a trainer may also work out returns first and trim then.
    rewards = [0, 0, 4 * sign, 0]
    episodes = [
        _kept(C, 4 * sign),
        Episode([REST, A, C, REST], rewards),
        Episode([REST, B, C, REST], rewards, truncated=True),
    ]
    what = (
        f"the last kept step of a {{}} episode, before a state worth {4 * sign} and with DiscountFactor 0.5,"
    )
    worths = [Worth(what.format("Terminated"), A, 2 * sign), Worth(what.format("Truncated"), B, 2 * sign)]
    return [*episodes * 4, PADDING, PADDING], worths


def _told_apart(sign: int) -> list[Episode]:
    return [Episode([BLIND], 4 * sign * memory, memory=memory) for memory in (1, -1)]


@lesson(
    "learning.critic-memory",
    "LEARN-MEMORY",
    "steps that earn 4 or −4, and differ only in their memory",
    MEMORY,
)
def critic_memory(sign: int) -> Taught:
    what = "a last step that earns {}, and differs from another only in its memory,"
    worths = [Worth(what.format(4 * sign * memory), BLIND, 4 * sign * memory, memory) for memory in (1, -1)]
    return [*_told_apart(sign) * 8, PADDING], worths


@lesson(
    "learning.final-memory", "LEARN-FINAL-MEMORY", "final states that differ only in their memory", MEMORY
)
def final_memory(sign: int) -> Taught:
    what = "a Truncated step that earns 0, with a final memory worth {} and DiscountFactor 0.5,"
    ends = ((LEFT, 1), (RIGHT, -1))
    episodes = [Episode([state], truncated=True, final=BLIND, final_memory=memory) for state, memory in ends]
    worths = [Worth(what.format(4 * sign * memory), state, 2 * sign * memory) for state, memory in ends]
    return [*(_told_apart(sign) + episodes) * 6, PADDING], worths
