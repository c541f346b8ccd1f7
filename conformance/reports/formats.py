"""Reports for programs: JSON, whose keys docs/authors/ci.md gives, and JUnit XML for CI systems."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal
from xml.etree import ElementTree

from lakit import __version__
from lakit.codec.text import printable
from lakit.conformance.judge.findings import Verdict
from lakit.conformance.reports.results import Report, Result
from lakit.conformance.reports.terminal import explain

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
    return JUnitSuite(report.command, cases, {"subject": report.subject, **settings}, report.seconds).xml()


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


@dataclass(frozen=True)
class JUnitSuite:
    name: str
    cases: Sequence[JUnitCase]
    properties: Mapping[str, str] = field(default_factory=dict)
    seconds: float | None = None

    def xml(self) -> str:
        """ASCII, with control characters spelled out: XML 1.0 cannot hold most of them at all."""
        outcomes = Counter(case.outcome for case in self.cases)
        totals = {
            "tests": str(len(self.cases)),
            "failures": str(outcomes["failure"]),
            "errors": str(outcomes["error"]),
            **_time(self.seconds),
        }
        root = ElementTree.Element("testsuites", totals)
        suite = _add(root, "testsuite", **totals, skipped=str(outcomes["skipped"]), name=self.name)
        if self.properties:
            properties = _add(suite, "properties")
            for name, value in self.properties.items():
                _add(properties, "property", name=name, value=value)
        for case in self.cases:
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
