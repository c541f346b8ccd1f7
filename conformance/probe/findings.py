"""What a conversation can show about a trainer."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Finding:
    requirement: str
    expected: str
    got: str
    consequence: str
    """What the engine would have done."""
    needs_retry: bool = False
    """It rests on a measured time, so it counts only if it is seen again."""

    def __str__(self) -> str:
        return f"{self.got}; {self.consequence}"


class Broken(Exception):
    """A finding after which the conversation cannot go on."""

    def __init__(self, finding: Finding) -> None:
        super().__init__(str(finding))
        self.finding = finding


class Unsupported(Exception):
    """The trainer lacks something that it is allowed to lack, so there is nothing to judge."""


FAILS = "training fails"


def wrong_id(expected: int, got: int) -> Finding:
    crash = f"the editor crashes: it expected network {expected} and got {got}"
    return Finding(
        "REPLY-ORDER", f"network {expected}", f"network {got} came in the place of {expected}", crash
    )
