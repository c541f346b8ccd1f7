"""From what a conversation showed to the verdict on each of its cases."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from lakit.codec import Transport
from lakit.codec.text import printable
from lakit.conformance.cases.case import Case
from lakit.conformance.judge.findings import Finding, Verdict, verdict_on
from lakit.conformance.probe.base import Outcome
from lakit.conformance.reports.results import Result
from lakit.spec import Level


def seen_again(first: Outcome, retry: Outcome, counted: Collection[Finding]) -> Outcome:
    """Merges a conversation with its retry. A finding that rests on time is kept only if both show it.

    `counted` are the findings of the first conversation that would have given a verdict.
    """
    base = first if any(not f.needs_retry and f.requirement not in retry.findings for f in counted) else retry
    kept = {
        requirement: finding
        for outcome, other in ((first, retry), (retry, first), (base, retry if base is first else first))
        for requirement, finding in outcome.findings.items()
        if not finding.needs_retry or requirement in other.findings or finding is retry.fatal
    }
    doubts = [f"not seen again on a retry: {f.got}" for f in counted if f.requirement not in kept]
    fatal = next((f for f in (base.fatal, retry.fatal) if f and f.requirement in kept), None)
    return replace(base, findings=kept, fatal=fatal, evidence=(*base.evidence, *doubts))


def verdicts(
    cases: Sequence[Case],
    transport: Transport,
    outcome: Outcome,
    *,
    excused: Collection[str] = (),
    cause: str = "",
    strict: bool = False,
) -> Iterator[Result]:
    """A result for each of `cases`, which are the chosen cases of one script.

    A stray finding, one that no case of the script is about, goes to the first case that has not passed for
    good. It decides that case's verdict if it is fatal or a MUST, and is otherwise only listed. If `cause`
    is given, it counts against that requirement. Findings on `excused` requirements are reported elsewhere.
    """
    chosen, own = {case.requirement for case in cases}, {case.requirement for case in cases[0].script.cases}
    fatal = outcome.fatal
    strays = [f for r, f in outcome.findings.items() if r not in own and r not in excused and f != fatal]
    strays.sort(key=lambda finding: finding.level is not Level.MUST)
    confirmed = outcome.confirmed if len(own) > 1 else ()
    host = next((case for case in cases if case.requirement not in confirmed), None)
    if fatal and fatal.requirement not in chosen and (host or fatal.requirement not in own):
        strays.insert(0, fatal)
    for case in cases:
        found = [f for f in [outcome.findings.get(case.requirement)] if f]
        others = strays if case is (host or cases[0]) else []
        found += [f for f in others if f.level is Level.MUST or f == fatal]
        finding = min(found, key=lambda f: f.level is not Level.MUST, default=None)
        broken = finding and (cause if cause and finding in strays else finding.requirement)
        if broken:
            verdict, message = verdict_on(broken, strict=strict), str(finding)
        elif fatal and case.requirement not in confirmed:
            verdict, message = Verdict.SKIPPED, f"the conversation broke off first: {fatal.got}"
        elif outcome.unsupported and case.requirement not in confirmed:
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
            broken=broken or "",
            others=tuple(f for f in dict.fromkeys(found + others) if f != finding),
            numbers=outcome.numbers,
        )
