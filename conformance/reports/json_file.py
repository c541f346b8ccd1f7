"""A report for programs. docs/authors/ci.md has the format."""

import json

from lakit import __version__
from lakit.conformance.cases import Verdict
from lakit.conformance.cases.results import Entry
from lakit.conformance.reports.report import Report

FORMAT = 1


def json_report(report: Report) -> str:
    """ASCII, so that it reads the same in every code page."""
    counts = report.counts
    document = {
        "format": FORMAT,
        "lakit": __version__,
        "subject": report.subject,
        "settings": dict(report.settings),
        "notes": report.notes,
        "seconds": round(report.seconds, 3),
        "summary": {verdict.value: counts.get(verdict, 0) for verdict in Verdict},
        "cases": [_case(entry, report) for entry in report.entries],
    }
    return json.dumps(document, indent=2) + "\n"


def _case(entry: Entry, report: Report) -> dict[str, object]:
    return {
        "id": entry.id,
        "requirement": entry.requirement,
        "level": entry.level,
        "engine": entry.engine or report.settings.get("engine"),
        "transport": entry.transport,
        "verdict": entry.verdict,
        "message": entry.message,
        "seconds": round(entry.seconds, 3),
        "sent": entry.sent,
        "finding": entry.finding and entry.finding.to_json(),
        "also": [finding.to_json() for finding in entry.others],
        "recording": entry.recording or None,
        "evidence": entry.evidence,
        "output": entry.output,
        "after": entry.after,
        "rerun": entry.rerun,
    }
