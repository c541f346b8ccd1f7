"""What a rule is: the one function that decides a requirement."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from lakit.conformance.judge.conversation import Conversation, Step
from lakit.conformance.judge.streams import Cause


class Breach(NamedTuple):
    """For a rule that has more to say than what came."""

    got: str
    expected: str = ""
    """In place of the rule's own words."""
    effect: str = ""
    """In place of the specification's reason."""


Got = str | Breach | None
"""What came instead of what was expected, or None if the requirement holds."""
Decide = Callable[[Conversation, Step], Got]


@dataclass(frozen=True)
class Rule:
    requirement: str
    expected: str
    steps: tuple[Step, ...]
    decide: Decide
    fatal: bool = False
    """The conversation cannot go on after a breach. Every breach at Step.LOST is fatal."""
    timed: bool = False
    """A breach rests on a measured time, so `check` and `fuzz` try again. Every one at Step.QUIET does."""
    replayed: bool = False
    """The effect of a breach comes from a replay into the stand-in, and not from the specification."""


class Rules(dict[str, Rule]):
    """The rules for one party, by requirement. Calling it gives the decorator that adds one."""

    def __call__(
        self, requirement: str, expected: str, *steps: Step, **traits: bool
    ) -> Callable[[Decide], Decide]:
        """The decorated function is called at each of `steps`. `traits` are the flags of `Rule`."""

        def add(decide: Decide) -> Decide:
            assert requirement not in self, f"{requirement} has a rule already"
            self[requirement] = Rule(requirement, expected, steps, decide, **traits)
            return decide

        return add


def lost(c: Conversation, cause: Cause) -> str | None:
    """Describes where a stream has just lost its place, if that had this cause."""
    party, loss = next(reversed(c.losses.items()))
    if loss.cause is not cause:
        return None
    where = f"the {party}'s stream lost its place at offset {loss.offset}: "
    return where + loss.problem if c.on_socket else loss.problem
