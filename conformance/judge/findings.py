"""What the judge reports about a conversation: findings, and a timeline of who sent what."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import StrEnum

from lakit.codec import Party
from lakit.spec import Level, requirements
from lakit.spec.requirement import without_links

_HEAD, _TAIL = 100, 200
"""How many moments a timeline keeps from the start and from the end."""


@dataclass(frozen=True)
class Finding:
    requirement: str
    expected: str
    got: str
    consequence: str
    """What the engine would have done."""
    needs_retry: bool = False
    """The finding rests on a measured time, so `check` and `fuzz` count it only if a retry shows it too."""

    @property
    def level(self) -> Level:
        return requirements()[self.requirement].level

    def to_json(self) -> dict[str, str]:
        return {
            "requirement": self.requirement,
            "level": self.level,
            "expected": self.expected,
            "got": self.got,
            "effect": self.consequence,
        }

    def __str__(self) -> str:
        return f"{self.got}; {self.consequence}"


def breach(requirement: str, expected: str, got: str, *, timed: bool = False) -> Finding:
    """A finding whose effect is the reason that the specification gives."""
    reason = plain_text(requirements()[requirement].reason).removesuffix(".")
    return Finding(
        requirement, expected, got, reason if reason[1].isupper() else reason[0].lower() + reason[1:], timed
    )


def plain_text(markdown: str) -> str:
    """The specification's text without its links and emphasis."""
    return without_links(markdown).replace("*", "")


class Verdict(StrEnum):
    PASS = "pass"
    FAIL = "fail"
    WARN = "warn"
    UNSUPPORTED = "unsupported"
    KNOWN_FAILURE = "known-failure"
    SKIPPED = "skipped"
    ERROR = "error"
    """The kit's own fault."""


def verdict_on(requirement: str, *, strict: bool) -> Verdict:
    """The verdict for breaking this requirement."""
    return Verdict.FAIL if strict or requirements()[requirement].level is Level.MUST else Verdict.WARN


class Broken(Exception):
    """A finding after which the conversation cannot go on."""

    def __init__(self, finding: Finding) -> None:
        super().__init__(str(finding))
        self.finding = finding


class Unsupported(Exception):
    """The peer lacks something that it is allowed to lack, so there is nothing to judge."""


@dataclass(frozen=True)
class Moment:
    at: float
    """Seconds since the launch."""
    party: Party | None
    """None for a finding or a remark."""
    what: str
    size: int = 0
    """In bytes, where that matters."""
    count: int = 1
    """How many came in a row. The last came at `until`."""
    until: float = 0.0


class Timeline:
    """Keeps the beginning and the end of a long conversation."""

    def __init__(self, now: Callable[[], float]) -> None:
        self._now = now
        self._moments: list[Moment] = []
        self._left_out = 0

    def add(self, party: Party | None, what: str, size: int = 0, count: int = 1) -> None:
        at, moments = self._now(), self._moments
        if moments and (moments[-1].party, moments[-1].what) == (party, what):
            moments[-1] = replace(moments[-1], count=moments[-1].count + count, until=at)
            return
        moments.append(Moment(at, party, what, size, count, at))
        if len(moments) > _HEAD + _TAIL:
            del moments[_HEAD]
            self._left_out += 1

    def take(self) -> tuple[Moment, ...]:
        """The moments since the last call."""
        moments, self._moments = self._moments, []
        if self._left_out:
            at = moments[_HEAD].at
            moments.insert(_HEAD, Moment(at, None, f"{self._left_out} more events are left out", until=at))
            self._left_out = 0
        return tuple(moments)
