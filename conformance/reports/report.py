"""What every format shows. It knows no runner, so any command that gives verdicts can fill one."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from lakit.conformance.cases.results import Entry
from lakit.conformance.judge.findings import Verdict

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
