"""How long the conformance kit itself takes."""

import sys
import time
from collections import Counter
from pathlib import Path

from lakit.conformance.cases import Check, run_check
from lakit.conformance.launching import Target
from lakit.fuzz.campaign.search import Campaign, Progress, run_campaign

FAULTS = ("alignment", "zero-width", "one-step", "split-read", "non-ascii", "repeated-name")
_PLAIN_TRAINER = Path(__file__).parents[1] / "tests" / "fuzz" / "plain_trainer.py"


def checking(command: tuple[str, ...]) -> tuple[float, str]:
    """The seconds of a default run, and its verdicts in words."""
    began = time.perf_counter()
    verdicts = Counter(result.verdict.value for result in run_check(Check(Target(command))))
    return time.perf_counter() - began, ", ".join(f"{n} {verdict}" for verdict, n in sorted(verdicts.items()))


def fuzzing(fault: str, seed: int) -> tuple[str, str, str]:
    """The seconds until a default search begins to shrink, those until it ends, and what it reports."""
    target = Target((sys.executable, "-S", str(_PLAIN_TRAINER), "{port}", fault))
    shrinking_at: list[float] = []

    def watch(progress: Progress) -> None:
        if progress.shrinking or progress.failures:
            shrinking_at.append(progress.seconds)

    progress = run_campaign(Campaign(target, seed=seed), watch)
    if not progress.failures:
        return "not found", "", ""
    failure = progress.failures[0]
    return (
        f"{shrinking_at[0]:.1f}",
        f"{progress.seconds:.1f}",
        failure.words if failure.smallest else "(cut short)",
    )
