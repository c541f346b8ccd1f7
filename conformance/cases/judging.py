"""From what a conversation showed to the verdict on each of its cases."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

from lakit.codec import Transport, printable
from lakit.conformance.cases.case import Case
from lakit.conformance.cases.results import Result, Verdict
from lakit.conformance.probe import Finding, Moment
from lakit.spec import Level, requirements


@dataclass(frozen=True)
class Outcome:
    """What one run of a script showed."""

    findings: Mapping[str, Finding] = field(default_factory=dict)
    fatal: Finding | None = None
    """The finding that broke the conversation off."""
    unsupported: str | None = None
    confirmed: Collection[str] = ()
    evidence: tuple[str, ...] = ()
    timeline: tuple[Moment, ...] = ()
    output: str = ""
    after: tuple[str, ...] = ()

    def seen_again(self, retry: Self, counted: Collection[Finding]) -> Self:
        """What stands after a retry on a launch of its own. `counted` are our findings that gave verdicts."""
        certain = [finding for finding in counted if not finding.needs_retry]
        doubts = [
            f"not seen again on a retry: {f.got}" for f in counted if f.requirement not in retry.findings
        ]
        if (
            certain
            and not retry.fatal
            and not any(finding.requirement in retry.findings for finding in certain)
        ):
            kept = {r: f for r, f in self.findings.items() if not f.needs_retry or r in retry.findings}
            return replace(self, findings=kept, fatal=self.fatal if self.fatal in kept.values() else None)
        kept = {
            r: f
            for r, f in retry.findings.items()
            if not f.needs_retry or r in self.findings or f is retry.fatal
        }
        return replace(retry, findings=kept, evidence=(*retry.evidence, *doubts))


def judge(
    cases: Sequence[Case],
    transport: Transport,
    outcome: Outcome,
    *,
    excused: Collection[str] = (),
    strict: bool = False,
) -> Iterator[Result]:
    """`cases` are the chosen ones of one script. `excused` requirements are reported elsewhere.

    A broken MUST that no case of the script is about falls to the first that is still open: its input did it.
    """
    own = {case.requirement for case in cases[0].script.cases} | set(excused)
    strays = [
        f for r, f in outcome.findings.items() if r not in own and requirements()[r].level is Level.MUST
    ]
    if outcome.fatal and outcome.fatal.requirement not in {case.requirement for case in cases}:
        strays.insert(0, outcome.fatal)
    for case in cases:
        finding = outcome.findings.get(case.requirement)
        still_open = case.requirement not in outcome.confirmed
        if strays and still_open:
            finding, strays = finding if finding and case.level is Level.MUST else strays[0], []
        if finding:
            verdict, message = (
                Verdict.FAIL if strict or _is_must(case, finding) else Verdict.WARN,
                str(finding),
            )
        elif outcome.fatal and still_open:
            verdict, message = Verdict.SKIPPED, f"the conversation broke off first: {outcome.fatal.got}"
        elif outcome.unsupported and still_open:
            verdict, message = Verdict.UNSUPPORTED, outcome.unsupported
        else:
            verdict, message = Verdict.PASS, ""
        yield Result(
            case,
            transport,
            verdict,
            printable(message),
            finding=finding,
            evidence=outcome.evidence,
            output=outcome.output if finding else "",
            timeline=outcome.timeline,
            after=outcome.after if finding else (),
        )


def _is_must(case: Case, finding: Finding) -> bool:
    broke_a_must = requirements()[finding.requirement].level is Level.MUST
    return case.level is Level.MUST or (broke_a_must and not case.script.optional_input)
