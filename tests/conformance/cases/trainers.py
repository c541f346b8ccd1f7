import sys
from dataclasses import fields
from pathlib import Path

from lakit.conformance.cases.check import Check
from lakit.conformance.cases.runner import run_check
from lakit.conformance.options import CheckOptions
from lakit.conformance.target import MINIMAL_TRAINER, Target

SOURCE = Path(__file__).with_name("faulty_trainer.py")
TIMEOUT_SCALE = 0.3
"""Shortens every limit, and so the wait for a fault that is a hang."""


def faulty(fault):
    return Target((sys.executable, "-S", str(SOURCE), fault))


def check_of(target=MINIMAL_TRAINER, **settings):
    """`settings` are fields of a Check, or else of its options."""
    own = {field.name: settings.pop(field.name) for field in fields(Check) if field.name in settings}
    return Check(target, CheckOptions(**settings), **own)


def check(fault, *only, timeout_scale=TIMEOUT_SCALE, on_progress=lambda line: None, **settings):
    chosen = check_of(faulty(fault), only=only, timeout_scale=timeout_scale, **settings)
    return run_check(chosen, on_progress=on_progress)


def verdicts(results):
    return {(result.case.id, str(result.transport)): str(result.verdict) for result in results}


def not_passed(results):
    return {
        (r.case.id, str(r.transport)): f"{r.verdict}: {r.message}\n{r.output}"
        for r in results
        if r.verdict != "pass"
    }
