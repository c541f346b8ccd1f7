"""A rule is the one function that decides a requirement. It is called at the kinds of step that it names:

- any event but bytes, before that has changed anything;
- a ConfigMessage, an InitialNetwork, a TrainedNetwork or the first Complete, likewise;
- a Config, an Experience, a Ping or a ReceivedSet, once that has been counted;
- the steps that are defined here.
"""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, NamedTuple

from lakit.codec import Experience, ProtocolError, Snapshot


class Step(Enum):
    HEARD = auto()
    """The trainer has ended a silence."""
    GAME_LEFT = auto()
    TRAINER_LEFT = auto()
    END = auto()


class OutOfOrder(NamedTuple):
    problem: str


class Echo(NamedTuple):
    """The version in a buffer, which an engine takes from the last set."""

    buffer: int
    version: int
    is_matched: bool


class Answered(NamedTuple):
    """A buffer whose values can now be judged without delaying anybody."""

    number: int
    experience: Experience


class Returned(NamedTuple):
    """A trained network whose original parses."""

    name: str
    network_id: int
    snapshot: bytes
    parsed: Snapshot | ProtocolError
    """Parsed under the game's header, so that a wrong header hides no fault in the model."""
    non_finite: str
    """Describes the first NaN or infinity among the weights, if there is one."""


class Breach(NamedTuple):
    """For a rule that has more to say than what came."""

    got: str
    expected: str = ""
    """In place of the rule's own words."""
    effect: str = ""
    """In place of the specification's reason."""


Got = str | Breach | None
"""What came instead of what was expected, or None if the requirement holds."""
Decide = Callable[[Any, Any], Got]
"""Takes the Conversation and the step."""


@dataclass(frozen=True)
class Rule:
    requirement: str
    expected: str
    steps: tuple[type | Step, ...]
    decide: Decide
    fatal: bool = False
    """The conversation cannot go on after a breach. Every Loss is fatal."""
    timed: bool = False
    """A breach rests on a measured time, so `check` and `fuzz` try again. Every one at Quiet does."""
    replayed: bool = False
    """The effect of a breach comes from a replay into the stand-in, and not from the specification."""


class Rules(dict[str, Rule]):
    """The rules for one party, by requirement. Calling it gives the decorator that adds one."""

    def __call__(
        self, requirement: str, expected: str, *steps: type | Step, **traits: bool
    ) -> Callable[[Decide], Decide]:
        """`traits` are the flags of `Rule`."""

        def add(decide: Decide) -> Decide:
            assert requirement not in self, f"{requirement} has a rule already"
            self[requirement] = Rule(requirement, expected, steps, decide, **traits)
            return decide

        return add

    def by_loss(self, requirement: str, expected: str, **traits: bool) -> None:
        """Adds a rule that only a `Loss` breaks. A loss names its requirement, so it needs no function."""
        self(requirement, expected, **traits)(lambda c, step: None)
