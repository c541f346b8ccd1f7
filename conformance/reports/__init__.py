"""Verdicts for people and programs. Each format takes a `Report`, and `Invocation` makes one from a check."""

from lakit.conformance.cases.results import Entry
from lakit.conformance.reports.checks import Invocation
from lakit.conformance.reports.explanation import explain
from lakit.conformance.reports.html_page import html_report
from lakit.conformance.reports.json_file import json_report
from lakit.conformance.reports.junit_file import junit_report
from lakit.conformance.reports.report import Report
from lakit.conformance.reports.shells import join_command, lakit_program
from lakit.conformance.reports.terminal import Terminal

__all__ = [
    "Entry",
    "Invocation",
    "Report",
    "Terminal",
    "explain",
    "html_report",
    "join_command",
    "json_report",
    "junit_report",
    "lakit_program",
]
