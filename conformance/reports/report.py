"""What every format shows. It knows no runner, so any command that gives verdicts can fill one."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from lakit.codec import printable
from lakit.conformance.cases.results import Verdict
from lakit.conformance.probe import Finding, Moment
from lakit.spec import Level, Requirement, requirements

WORST_FIRST = (
    Verdict.ERROR,
    Verdict.FAIL,
    Verdict.WARN,
    Verdict.KNOWN_FAILURE,
    Verdict.SKIPPED,
    Verdict.UNSUPPORTED,
    Verdict.PASS,
)


@dataclass(frozen=True)
class Entry:
    """One case on one transport. Its texts are raw: each format makes them safe in its own way."""

    id: str
    requirement: str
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
        """The case's requirement and, if its input provoked a breach of another, that one."""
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
        rows.append(("measured", "; ".join(self.evidence)))
        return [(label, printable(text)) for label, text in rows if text]

    def output_lines(self) -> list[str]:
        return [printable(line.expandtabs()) for line in self.output.splitlines()]

    @property
    def output_label(self) -> str:
        return "traceback" if self.verdict is Verdict.ERROR else "output"


@dataclass(frozen=True)
class Report:
    command: str
    """Such as `lakit check`."""
    subject: str
    """The peer that was judged."""
    entries: Sequence[Entry]
    settings: Mapping[str, object] = field(default_factory=dict)
    """What the verdicts depend on, as JSON values."""
    notes: tuple[str, ...] = ()
    seconds: float = 0.0

    @property
    def counts(self) -> dict[Verdict, int]:
        return count_verdicts(self.entries)

    @property
    def conclusion(self) -> str:
        counts = self.counts
        if Verdict.ERROR in counts:
            return "A fault in lakit"
        if Verdict.FAIL in counts:
            return "Failed"
        if Verdict.WARN in counts:
            return "Passed, with warnings"
        if Verdict.KNOWN_FAILURE in counts:
            return "Passed, with known failures"
        return "Passed" if Verdict.PASS in counts else "Nothing was judged"

    def groups(self) -> dict[str, list[Entry]]:
        """The rows of the overview: the releases if there are several, and else the groups of cases."""
        groups: dict[str, list[Entry]] = {}
        for entry in self.entries:
            groups.setdefault(entry.engine or entry.group, []).append(entry)
        return groups


def count_verdicts(entries: Iterable[Entry]) -> dict[Verdict, int]:
    """The verdicts that occur, the worst first."""
    counts = Counter(entry.verdict for entry in entries)
    return {verdict: counts[verdict] for verdict in WORST_FIRST if counts[verdict]}
