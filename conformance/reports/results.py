"""A verdict on one case, and the report of a whole run."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from lakit.codec import Transport
from lakit.codec.text import printable
from lakit.conformance.judge.findings import Finding, Moment, Verdict
from lakit.conformance.judge.numbers import Numbers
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
FAILED = (Verdict.ERROR, Verdict.FAIL)
EXPLAINED = (*FAILED, Verdict.WARN)
INTERRUPTED = "it was interrupted"
"""The `cut_short` of a report after Ctrl-C."""
JUDGED = (Verdict.FAIL, Verdict.WARN, Verdict.KNOWN_FAILURE, Verdict.PASS)


@dataclass(frozen=True, eq=False)
class BaseCase:
    """What a report says about a case, whether it checks a trainer or a game."""

    id: str
    """Never changes, because lists of known failures name it."""
    requirement: str
    sends: str
    """What lakit does in this case, in words."""

    @property
    def level(self) -> Level:
        return requirements()[self.requirement].level

    def matches(self, patterns: Iterable[str]) -> bool:
        return any(fnmatchcase(self.id, pattern) for pattern in patterns)

    def is_chosen(self, only: Sequence[str], skip: Sequence[str]) -> bool:
        return self.matches(only or ["*"]) and not self.matches(skip)


@dataclass(frozen=True)
class Result:
    """One case on one transport. Its texts can come from the peer, so each format escapes them."""

    case: BaseCase
    transport: Transport
    verdict: Verdict
    message: str = ""
    seconds: float = 0.0
    finding: Finding | None = None
    evidence: tuple[str, ...] = ()
    """Measurements that do not affect the verdict."""
    output: str = ""
    """The trainer's last lines or, for an `error`, lakit's traceback."""
    timeline: tuple[Moment, ...] = ()
    after: tuple[str, ...] = ()
    """The cases that shared its launch, if it fails only with them."""
    broken: str = ""
    """The requirement that the finding counts against: its own, or that of the input which brought it out."""
    others: tuple[Finding, ...] = ()
    """The conversation's other findings, which no other case reports."""
    recording: str = ""
    rerun: str = ""
    """A command that repeats this result, quoted for the user's shell."""
    engine: str = ""
    """The release, in a report that covers several."""
    numbers: Numbers | None = None
    """What the trainer has computed, in a case that is run for a baseline."""
    before: Verdict | None = None
    """The baseline's verdict, if there is one."""

    @property
    def is_as_before(self) -> bool:
        """Whether the baseline has the same, so that it is no news."""
        if self.verdict is Verdict.KNOWN_FAILURE:
            return self.before is not None
        return self.verdict is self.before and self.verdict not in (Verdict.FAIL, Verdict.WARN)

    @property
    def requirement(self) -> str:
        return self.broken or self.case.requirement

    @property
    def level(self) -> Level:
        return requirements()[self.requirement].level

    @property
    def place(self) -> str:
        return f"{self.engine} {self.transport}".lstrip()

    @property
    def group(self) -> str:
        return self.case.id.partition(".")[0]

    @property
    def cited(self) -> list[Requirement]:
        """The broken requirement, and then the one whose rule noticed it, if that is another."""
        ids = [self.requirement, *([self.finding.requirement] if self.finding else [])]
        return [requirements()[id] for id in dict.fromkeys(ids)]

    @property
    def cause(self) -> tuple[Verdict, str]:
        """Equal for results that a person should read as one problem."""
        return self.verdict, self.requirement if self.finding else self.message

    def account(self) -> list[tuple[str, str]]:
        """What happened, as labelled lines of printable text."""
        rows = [("sent", self.case.sends)]
        if self.after:
            rows.append(("after", f"{', '.join(self.after)}, on the same launch; alone, it passes"))
        if finding := self.finding:
            rows += [("expected", finding.expected), ("got", finding.got), ("effect", finding.consequence)]
        else:
            rows.append(("reason", self.message))
        rows += [("also", f"{other.requirement} ({other.level}): {other.got}") for other in self.others]
        if self.before and self.before is not self.verdict and not self.numbers:
            rows.append(("baseline", self.before))
        rows += [("measured", "; ".join(self.evidence)), ("recording", self.recording)]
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
    """The trainer or game that was judged."""
    results: Sequence[Result] = ()
    settings: Mapping[str, object] = field(default_factory=dict)
    """What the verdicts depend on, as JSON values."""
    notes: tuple[str, ...] = ()
    """What a user should know before the run."""
    untried: tuple[str, ...] = ()
    """What the run did not look at, each as a phrase."""
    cut_short: str = ""
    """Why the run ended before every case had a chance."""
    seconds: float = 0.0
    log: str = ""
    """The file that has each failure and warning in full."""

    @property
    def counts(self) -> dict[Verdict, int]:
        return count_verdicts(self.results)

    @property
    def incomplete(self) -> str:
        """Why a run without a failure is still no pass, or "" if there is no such reason."""
        counts = self.counts
        if counts.keys() & FAILED:
            return ""
        return self.cut_short or ("" if counts.keys() & JUDGED else "no case could be judged")

    @property
    def verdict(self) -> Verdict:
        """The worst of the run."""
        return Verdict.FAIL if self.incomplete else next(iter(self.counts))

    @property
    def conclusion(self) -> str:
        if self.cut_short == INTERRUPTED:
            return "Interrupted"
        if self.incomplete:
            return "Incomplete" if self.cut_short else "Nothing was judged"
        return {
            Verdict.ERROR: "A fault in lakit",
            Verdict.FAIL: "Failed",
            Verdict.WARN: "Passed, with warnings",
            Verdict.KNOWN_FAILURE: "Passed, with known failures",
        }.get(self.verdict, "Passed")

    @property
    def limits(self) -> list[str]:
        """Sentences on what the verdicts do not cover."""
        lines = [f"Not tried: {words}." for words in self.untried]
        return [*lines, f"The run was cut short: {self.cut_short}."] if self.cut_short else lines

    def describe_settings(self) -> list[str]:
        """The settings that are in force, in a few words each."""
        words = []
        for name, value in self.settings.items():
            if value is True:
                words.append(name)
            elif name == "patience":  # the JSON report's key for --timeout-scale
                words += [f"timeout scale {value:g}"] if value != 1 else []
            elif isinstance(value, list):
                words += [f"{name} {', '.join(map(str, value))}"] if value else []
            elif value not in (None, "") and value is not False:
                words.append(f"{name} {value}")
        return words

    @property
    def transports(self) -> list[Transport]:
        return [t for t in Transport if any(result.transport is t for result in self.results)]

    def groups(self) -> dict[str, list[Result]]:
        """The rows of the overview: the releases if there are several, and otherwise the groups of cases."""
        groups: dict[str, list[Result]] = {}
        for result in self.results:
            groups.setdefault(result.engine or result.group, []).append(result)
        return groups


def worst_first(results: Iterable[Result]) -> list[Result]:
    return sorted(results, key=lambda result: WORST_FIRST.index(result.verdict))


def by_cause(results: Iterable[Result]) -> list[list[Result]]:
    """The results of each cause, the worst verdict first."""
    causes: dict[object, list[Result]] = {}
    for result in worst_first(results):
        causes.setdefault(result.cause, []).append(result)
    return list(causes.values())


def other_findings(results: Iterable[Result]) -> tuple[Finding, ...]:
    """One of the `others` of these results for each requirement."""
    return tuple({finding.requirement: finding for result in results for finding in result.others}.values())


def count_verdicts(results: Iterable[Result]) -> dict[Verdict, int]:
    """The verdicts that occur, the worst first."""
    return dict(Counter(result.verdict for result in worst_first(results)))
