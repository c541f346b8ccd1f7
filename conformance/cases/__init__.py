"""The conformance cases and their runner. docs/development.md explains how to add one."""

from lakit.conformance.cases.case import Case
from lakit.conformance.cases.check import Check
from lakit.conformance.cases.known_failures import KnownFailures, KnownFailuresError, read_known_failures
from lakit.conformance.cases.results import Result
from lakit.conformance.cases.runner import run_check
from lakit.conformance.cases.selection import Selection, SelectionError, all_cases
from lakit.conformance.judge.findings import Verdict

__all__ = [
    "Case",
    "Check",
    "KnownFailures",
    "KnownFailuresError",
    "Result",
    "Selection",
    "SelectionError",
    "Verdict",
    "all_cases",
    "read_known_failures",
    "run_check",
]
