"""What a rule is: the one function that decides a requirement."""

from collections.abc import Callable
from dataclasses import dataclass

from lakit.conformance.judge.conversation import Conversation, Step
from lakit.conformance.judge.streams import Cause

Got = str | tuple[str, str] | None
"""What came instead, if the requirement is broken; perhaps with a closer word on what was expected."""
Decide = Callable[[Conversation, Step], Got]


@dataclass(frozen=True)
class Rule:
    requirement: str
    expected: str
    steps: tuple[Step, ...]
    decide: Decide
    fatal: bool = False
    """The conversation cannot go on. That is always so at Step.LOST."""
    timed: bool = False
    """It rests on a measured time. That is always so at Step.QUIET."""
    replayed: bool = False
    """Its effect shows in the engine at once. Otherwise the effect is the specification's reason."""


class Rules(dict[str, Rule]):
    """Those for one party, by requirement."""

    def __call__(
        self, requirement: str, expected: str, *steps: Step, **traits: bool
    ) -> Callable[[Decide], Decide]:
        """Decorates a function, which is called at these steps in the releases for which the rule holds."""

        def add(decide: Decide) -> Decide:
            assert requirement not in self, f"{requirement} has a rule already"
            self[requirement] = Rule(requirement, expected, steps, decide, **traits)
            return decide

        return add


def lost(c: Conversation, cause: Cause) -> str | None:
    """The loss of a stream, if it has this cause."""
    party, loss = next(reversed(c.losses.items()))
    if loss.cause is not cause:
        return None
    where = f"the {party}'s stream lost its place at offset {loss.offset}: "
    return where * c.on_socket + loss.problem
