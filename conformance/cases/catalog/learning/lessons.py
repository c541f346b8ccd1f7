"""Tasks for the critic: the same episodes again and again, until it knows what their states are worth."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from lakit.conformance.cases.case import PPO, Case, Catalog, Setup, Turn
from lakit.conformance.cases.catalog.learning.episodes import Episode, play, value
from lakit.conformance.cases.catalog.learning.practice import practise
from lakit.conformance.judge.events import Reading
from lakit.conformance.probe import Probe

TOLERANCE = 0.75
"""Each mistake that a lesson looks for is off by 1.5 or more."""


@dataclass(frozen=True)
class Worth:
    what: str
    state: int
    expected: float
    memory: float = 0.0

    def read(self, probe: Probe) -> Reading:
        return Reading(
            f"the value of {self.what}",
            value(probe, self.state, self.memory),
            f"{self.expected:g} ± {TOLERANCE:g}",
            self.expected - TOLERANCE,
            self.expected + TOLERANCE,
        )


Taught = tuple[Sequence[Episode], Sequence[Worth]]
Lesson = Callable[[int], Taught]
"""Takes the sign of its rewards."""


def drill(probe: Probe, requirement: str, episodes: Sequence[Episode], worths: Sequence[Worth]) -> bool:
    def read() -> dict[str, list[Reading]]:
        return {requirement: [worth.read(probe) for worth in worths]}

    return bool(practise(probe, lambda: play(probe, episodes), read))


def teach(probe: Probe, requirement: str, lesson: Lesson) -> None:
    """With both signs in turn, since a state that is never learnt can be right once by chance."""
    for sign in (1, -1):
        if not drill(probe, requirement, *lesson(sign)):
            return


def lesson_case(
    catalog: Catalog, setup: Setup, id: str, requirement: str, sends: str
) -> Callable[[Lesson], Case]:
    """Decorates a lesson as a case. Those with one setup share a launch."""
    add = catalog.case(id, requirement, sends, setup, turn=Turn.ANY, methods=PPO, learning=True, seconds=1)
    return lambda lesson: add(lambda probe: teach(probe, requirement, lesson))
