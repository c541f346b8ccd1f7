"""A report for CI systems."""

import json
from typing import Literal

from lakit.conformance.cases import Verdict
from lakit.conformance.cases.results import Entry
from lakit.conformance.junit import JUnitCase, JUnitSuite
from lakit.conformance.reports.explanation import explain
from lakit.conformance.reports.report import Report

# JUnit has no warning. One passes, as it does in the exit code, and keeps its explanation as output.
_OUTCOMES: dict[Verdict, Literal["failure", "error", "skipped"]] = {
    Verdict.FAIL: "failure",
    Verdict.ERROR: "error",
    Verdict.SKIPPED: "skipped",
    Verdict.UNSUPPORTED: "skipped",
    Verdict.KNOWN_FAILURE: "skipped",
}


def junit_report(report: Report) -> str:
    settings = {key: v if isinstance(v, str) else json.dumps(v) for key, v in report.settings.items()}
    cases = [_case(entry) for entry in report.entries]
    return JUnitSuite(report.command, cases, {"subject": report.subject, **settings}, report.seconds).xml()


def _case(entry: Entry) -> JUnitCase:
    outcome = _OUTCOMES.get(entry.verdict)
    if entry.verdict is Verdict.WARN:
        text = f"warning: {entry.message}\n{explain(entry)}"
    else:
        text = explain(entry) if entry.finding or outcome in ("failure", "error") else ""
    return JUnitCase(
        classname=f"lakit.{entry.group}",
        name=f"{entry.id}[{entry.place}]",
        outcome=outcome,
        type=entry.requirement if entry.verdict is Verdict.FAIL else entry.verdict.value,
        message=f"{entry.verdict}: {entry.message}" if outcome == "skipped" else entry.message,
        text=text,
        seconds=entry.seconds,
    )
