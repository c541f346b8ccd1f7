"""How a case came out."""

from dataclasses import dataclass

from lakit.codec import Transport
from lakit.codec.text import printable
from lakit.conformance.cases.case import Case
from lakit.conformance.judge.findings import Finding, Moment, Verdict
from lakit.spec import Level, Requirement, requirements


@dataclass(frozen=True)
class Result:
    case: Case
    transport: Transport
    verdict: Verdict
    message: str = ""
    seconds: float = 0.0
    finding: Finding | None = None
    evidence: tuple[str, ...] = ()
    """Measurements that decide nothing."""
    output: str = ""
    """The trainer's last lines. For an `error`, the kit's traceback."""
    timeline: tuple[Moment, ...] = ()
    after: tuple[str, ...] = ()
    """The cases that shared its launch, if it fails only with them."""
    broken: str = ""
    """The requirement that a finding counts against: its own, or that of the input which brought it out."""
    others: tuple[Finding, ...] = ()
    """What else the conversation showed, and no other case reports."""
    recording: str = ""


@dataclass(frozen=True)
class Entry:
    """One case on one transport. Its texts are raw: each format makes them safe in its own way."""

    id: str
    requirement: str
    """The one that was broken, and otherwise the one that the case is about."""
    transport: str
    verdict: Verdict
    message: str = ""
    seconds: float = 0.0
    sent: str = ""
    finding: Finding | None = None
    evidence: tuple[str, ...] = ()
    output: str = ""
    timeline: tuple[Moment, ...] = ()
    after: tuple[str, ...] = ()
    rerun: str = ""
    """A command, already quoted for the user's shell."""
    engine: str = ""
    """The release, in a report that covers several."""
    others: tuple[Finding, ...] = ()
    recording: str = ""

    @property
    def place(self) -> str:
        return f"{self.engine} {self.transport}".lstrip()

    @property
    def group(self) -> str:
        return self.id.partition(".")[0]

    @property
    def level(self) -> Level:
        return requirements()[self.requirement].level

    @property
    def cited(self) -> list[Requirement]:
        """Its requirement and, if the breach showed as that of another, that one."""
        ids = [self.requirement, *([self.finding.requirement] if self.finding else [])]
        return [requirements()[id] for id in dict.fromkeys(ids)]

    def account(self) -> list[tuple[str, str]]:
        """What happened, as labelled lines of printable text."""
        rows = [("sent", self.sent)]
        if self.after:
            rows.append(("after", f"{', '.join(self.after)}, on the same launch; alone, it passes"))
        if finding := self.finding:
            rows += [("expected", finding.expected), ("got", finding.got), ("effect", finding.consequence)]
        else:
            rows.append(("reason", self.message))
        rows += [("also", f"{other.requirement} ({other.level}): {other.got}") for other in self.others]
        rows += [("measured", "; ".join(self.evidence)), ("recording", self.recording)]
        return [(label, printable(text)) for label, text in rows if text]

    def output_lines(self) -> list[str]:
        return [printable(line.expandtabs()) for line in self.output.splitlines()]

    @property
    def output_label(self) -> str:
        return "traceback" if self.verdict is Verdict.ERROR else "output"
