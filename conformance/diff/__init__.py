"""What a change of the protocol breaks, worked out from two exports alone."""

from lakit.aliases import released_names
from lakit.conformance.diff.changes import Change, compare
from lakit.conformance.diff.reading import ExportError, parse_export, read_export
from lakit.conformance.diff.reports import json_report, junit_report, text_report
from lakit.conformance.diff.rules import RULES, Compatibility, Rule

__all__ = [
    "RULES",
    "Change",
    "Compatibility",
    "ExportError",
    "Rule",
    "compare",
    "json_report",
    "junit_report",
    "parse_export",
    "read_export",
    "text_report",
]

__getattr__ = released_names(__name__)
