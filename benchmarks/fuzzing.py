"""How much `lakit fuzz` sends in a given time, and how long it takes to shrink a failure."""

import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import click

import lakit
from lakit.conformance.target import Target
from lakit.fuzz.search import Campaign, Progress, run_campaign

FAULTS = ("alignment", "zero-width", "one-step", "split-read", "non-ascii", "repeated-name")
_PLAIN_TRAINER = Path(__file__).parents[1] / "tests" / "fuzz" / "plain_trainer.py"

OUR_TRAINER = (
    sys.executable,
    "-c",
    f"import runpy, sys; sys.path.insert(0, {str(Path(lakit.__file__).parents[1])!r}); "
    "runpy.run_module('lakit', run_name='__main__')",
    "train",
)
"""A trainer inherits its kit's PYTHONPATH, and this one is ours whichever kit launches it."""


class Search(NamedTuple):
    conversations: int
    buffers: int
    seconds: int
    verdict: str


def search(kit: Sequence[str], trainer: Sequence[str], engine: str, seed: int, seconds: int) -> Search:
    with tempfile.TemporaryDirectory() as folder:
        options = ["--engine", engine, "--seed", str(seed), "--seconds", str(seconds), "--output", folder]
        command = [*kit, "fuzz", *options, "--keep-going", "--", *trainer]
        began = time.perf_counter()
        ran = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    totals = re.findall(r"(\d+) conversations? and (\d+) buffers?", ran.stdout)
    if not totals:
        raise click.ClickException(f"the kit exited with code {ran.returncode}: {ran.stderr.strip()}")
    conversations, buffers = map(int, totals[-1])
    return Search(conversations, buffers, round(time.perf_counter() - began), ran.stdout.splitlines()[-1])


def faulty(fault: str) -> Target:
    return Target((sys.executable, "-S", str(_PLAIN_TRAINER), "{port}", fault))


SHRINKING_HEADER = ["Requirement", "Found after, s", "Shrinking, s", "Smallest"]


def shrinking(campaign: Campaign) -> list[list[str]]:
    """A row for each failure. Its shrinking includes the launch that confirms it."""
    rows: list[list[str]] = []
    began, was_shrinking = 0.0, False

    def watch(progress: Progress) -> None:
        nonlocal began, was_shrinking
        if not was_shrinking and len(progress.failures) == len(rows):
            began = progress.seconds
        was_shrinking = bool(progress.shrinking)
        for failure in progress.failures[len(rows) :]:
            words = failure.words if failure.smallest else "(cut short)"
            rows.append([failure.requirement, f"{began:.1f}", f"{progress.seconds - began:.1f}", words])

    run_campaign(campaign, watch)
    return rows or [["none found", "", "", ""]]
