"""What a change of the protocol breaks, worked out from two exports alone."""

from lakit.conformance.diff.changes import compare
from lakit.conformance.diff.reading import parse_export, read_export
from lakit.conformance.diff.reports import json_report, junit_report, text_report
from lakit.conformance.diff.rules import RULES, Compatibility

__all__ = [
    "RULES",
    "Compatibility",
    "compare",
    "json_report",
    "junit_report",
    "parse_export",
    "read_export",
    "text_report",
]
