"""How long the conformance kit itself takes."""

import sys
from pathlib import Path

from lakit.conformance.launching import Target
from lakit.fuzz.campaign.search import Campaign, Progress, run_campaign

FAULTS = ("alignment", "zero-width", "one-step", "split-read", "non-ascii", "repeated-name")
_PLAIN_TRAINER = Path(__file__).parents[1] / "tests" / "fuzz" / "plain_trainer.py"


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
