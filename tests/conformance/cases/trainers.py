import sys
from pathlib import Path

from lakit.conformance.cases.check import Check, Selection
from lakit.conformance.cases.runner import run_check
from lakit.conformance.target import Target

SOURCE = Path(__file__).with_name("faulty_trainer.py")
TIMEOUT_SCALE = 0.3
"""Shortens every limit, and so the wait for a fault that is a hang."""


def faulty(fault):
    return Target((sys.executable, "-S", str(SOURCE), fault))


def check(fault, *only, timeout_scale=TIMEOUT_SCALE, selection=None, **options):
    return run_check(
        Check(
            faulty(fault), Selection(only=only, **(selection or {})), timeout_scale=timeout_scale, **options
        )
    )


def verdicts(results):
    return {(result.case.id, str(result.transport)): str(result.verdict) for result in results}


def not_passed(results):
    return {
        (r.case.id, str(r.transport)): f"{r.verdict}: {r.message}\n{r.output}"
        for r in results
        if r.verdict != "pass"
    }
