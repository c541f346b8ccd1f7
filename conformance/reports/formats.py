"""A report as a file: JSON (docs/authors/ci.md gives its keys), JUnit XML, or an HTML page."""

import base64
import hashlib
import json
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import resources
from typing import Literal
from xml.etree import ElementTree

from lakit import __version__
from lakit.codec.text import printable
from lakit.conformance.judge.findings import Moment, Verdict, plain_text
from lakit.conformance.reports.results import Report, Result, count_verdicts, worst_first
from lakit.conformance.reports.terminal import explain
from lakit.spec import requirements

JSON_FORMAT = 1

Outcome = Literal["failure", "error", "skipped"]

# JUnit has no warning. One passes, as it does in the exit code, and keeps its explanation as output.
_OUTCOMES: dict[Verdict, Outcome] = {
    Verdict.FAIL: "failure",
    Verdict.ERROR: "error",
    Verdict.SKIPPED: "skipped",
    Verdict.UNSUPPORTED: "skipped",
    Verdict.KNOWN_FAILURE: "skipped",
}


def json_report(report: Report) -> str:
    """ASCII, so that it reads the same in every code page."""
    counts = report.counts
    document = {
        "format": JSON_FORMAT,
        "lakit": __version__,
        "subject": report.subject,
        "settings": dict(report.settings),
        "notes": [*report.notes, *report.limits],
        "seconds": round(report.seconds, 3),
        "incomplete": report.incomplete or None,
        "summary": {verdict.value: counts.get(verdict, 0) for verdict in Verdict},
        "cases": [_json_case(result, report) for result in report.results],
    }
    return json.dumps(document, indent=2) + "\n"


def _json_case(result: Result, report: Report) -> dict[str, object]:
    return {
        "id": result.case.id,
        "requirement": result.requirement,
        "level": result.level,
        "engine": result.engine or report.settings.get("engine"),
        "transport": result.transport,
        "verdict": result.verdict,
        "baseline": result.before,
        "message": result.message,
        "seconds": round(result.seconds, 3),
        "sent": result.case.sends,
        "finding": result.finding and result.finding.to_json(),
        "also": [finding.to_json() for finding in result.others],
        "recording": result.recording or None,
        "evidence": result.evidence,
        "output": result.output,
        "after": result.after,
        "rerun": result.rerun,
    }


def junit_report(report: Report) -> str:
    settings = {key: v if isinstance(v, str) else json.dumps(v) for key, v in report.settings.items()}
    cases = [_junit_case(result) for result in report.results]
    if report.incomplete:  # a CI system would show a file without a failure as green
        cases.append(JUnitCase("lakit", "run", "error", "incomplete", report.incomplete))
    return junit_xml(report.command, cases, report.seconds, subject=report.subject, **settings)


def _junit_case(result: Result) -> "JUnitCase":
    outcome = _OUTCOMES.get(result.verdict)
    if result.verdict is Verdict.WARN:
        text = f"warning: {result.message}\n{explain(result)}"
    else:
        text = explain(result) if result.finding or outcome in ("failure", "error") else ""
    return JUnitCase(
        classname=f"lakit.{result.group}",
        name=f"{result.case.id}[{result.place}]",
        outcome=outcome,
        type=result.requirement if result.verdict is Verdict.FAIL else result.verdict.value,
        message=f"{result.verdict}: {result.message}" if outcome == "skipped" else result.message,
        text=text,
        seconds=result.seconds,
    )


@dataclass(frozen=True)
class JUnitCase:
    classname: str
    name: str
    outcome: Outcome | None = None
    """None for a pass."""
    type: str = ""
    message: str = ""
    text: str = ""
    """The outcome in full. For a pass, it is the test's output."""
    seconds: float | None = None


def junit_xml(
    name: str, cases: Sequence[JUnitCase], seconds: float | None = None, /, **properties: str
) -> str:
    """ASCII, with control characters spelled out: XML 1.0 cannot hold most of them at all."""
    outcomes = Counter(case.outcome for case in cases)
    totals = {
        "tests": str(len(cases)),
        "failures": str(outcomes["failure"]),
        "errors": str(outcomes["error"]),
        **_time(seconds),
    }
    root = ElementTree.Element("testsuites", totals)
    suite = _add(root, "testsuite", **totals, skipped=str(outcomes["skipped"]), name=name)
    if properties:
        listed = _add(suite, "properties")
        for key, value in properties.items():
            _add(listed, "property", name=key, value=value)
    for case in cases:
        test = _add(suite, "testcase", classname=case.classname, name=case.name, **_time(case.seconds))
        if case.outcome:
            _add(test, case.outcome, case.text, type=case.type, message=case.message)
        elif case.text:
            _add(test, "system-out", case.text)
    ElementTree.indent(root)
    document: bytes = ElementTree.tostring(root, "us-ascii", xml_declaration=True)
    return document.decode() + "\n"


def _add(parent: ElementTree.Element, tag: str, text: str = "", /, **attributes: str) -> ElementTree.Element:
    element = ElementTree.SubElement(
        parent, tag, {key: printable(value) for key, value in attributes.items()}
    )
    element.text = "\n".join(map(printable, text.split("\n"))) or None
    return element


def _time(seconds: float | None) -> dict[str, str]:
    return {} if seconds is None else {"time": f"{seconds:.3f}"}


# The page needs no other file, and may run only its own style and script.

_QUIET_S = 0.1
"""A longer time without an event gets a row of its own."""


@dataclass(frozen=True)
class _Step:
    """A moment, as the page draws it. `left` and `width` are percentages of the exchange."""

    at: float
    lane: str
    text: str
    quiet_before: str
    left: float
    width: float


def html_report(report: Report) -> str:
    import jinja2  # late: most runs write no page

    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters.update(
        printable=printable, spans=_code_spans, counts=count_verdicts, duration=_duration
    )
    style, script = _read("page.css"), _read("page.js")
    # The cases of one conversation have one timeline, which the page holds once.
    timelines = dict.fromkeys(result.timeline for result in report.results if result.timeline)
    numbers = {timeline: number for number, timeline in enumerate(timelines)}
    page = environment.from_string(_read("page.html")).render(
        report=report,
        version=__version__,
        results=worst_first(report.results),
        timeline_numbers=numbers,
        timelines=[(timeline[0].at, _end(timeline), _steps(timeline)) for timeline in timelines],
        style=style,
        script=script,
        policy=f"default-src 'none'; img-src data:; style-src {_digest(style)}; script-src {_digest(script)}",
    )
    return page.encode("ascii", "xmlcharrefreplace").decode() + "\n"


def _read(name: str) -> str:
    return resources.files("lakit.conformance.reports").joinpath(name).read_text(encoding="ascii")


def _digest(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"


def _code_spans(markdown: str) -> list[str]:
    """Splits at backticks, so that every second span is code."""
    return re.split("`([^`]*)`", plain_text(markdown))


def _end(timeline: Sequence[Moment]) -> float:
    return max(max(moment.at, moment.until) for moment in timeline)


def _steps(timeline: Sequence[Moment]) -> list[_Step]:
    steps, start = [], timeline[0].at
    scale, previous = 100 / max(_end(timeline) - start, 1e-6), start
    for moment in timeline:
        text, lasted = moment.what, max(moment.until - moment.at, 0.0)
        if moment.size:
            text += f" ({moment.size:,} bytes)"
        if moment.count > 1:
            text += f", {moment.count:,} times in {_duration(lasted)}"
        quiet = _duration(moment.at - previous) if moment.at - previous > _QUIET_S else ""
        left, width = round((moment.at - start) * scale, 2), round(lasted * scale, 2)
        lane = moment.party or ("finding" if moment.what.partition(":")[0] in requirements() else "remark")
        steps.append(_Step(moment.at, lane, printable(text), quiet, left, width))
        previous = moment.at + lasted
    return steps


def _duration(seconds: float) -> str:
    return f"{seconds:.1f} s" if seconds >= 1 else f"{1000 * seconds:.0f} ms"
