"""What a conversation can show about a trainer or a game."""

import re
from dataclasses import dataclass
from enum import StrEnum

from lakit.spec import Level, requirements


@dataclass(frozen=True)
class Finding:
    requirement: str
    expected: str
    got: str
    consequence: str
    """What the engine would have done."""
    needs_retry: bool = False
    """It rests on a measured time, so a command that can try again counts it only if it is seen again."""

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
    """The links of the specification lead to files which a report lacks."""
    return re.sub(r"\[([^]]*)\]\([^)]*\)", r"\1", markdown).replace("*", "")


class Verdict(StrEnum):
    PASS = "pass"
    FAIL = "fail"
    WARN = "warn"
    UNSUPPORTED = "unsupported"
    KNOWN_FAILURE = "known-failure"
    SKIPPED = "skipped"
    ERROR = "error"
    """The kit's own fault."""


class Broken(Exception):
    """A finding after which the conversation cannot go on."""

    def __init__(self, finding: Finding) -> None:
        super().__init__(str(finding))
        self.finding = finding


class Unsupported(Exception):
    """The peer lacks something that it is allowed to lack, so there is nothing to judge."""
