"""How long `lakit check` takes, how soon it shows a failure, and how much --quick still catches."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.harness import KIT
from lakit.codec import RELEASES
from lakit.conformance.judge.findings import Verdict
from tests.conformance.cases.faults import CATCHES, Catch
from tests.conformance.cases.trainers import SOURCE, check

BASIC_FAULTS = ("hash-loses-sign", "swaps-networks", "byte-too-many", "nan-weight", "skips-modifiers")
STALLS = ("forgets-decoder", "last-byte-missing", "silent")
"""The engine waits 10 s on these, and then lakit tries them again."""

_STARTS_WITH_TORCH = """import runpy, sys, time, torch
with open(sys.argv.pop(1), "a") as file:
    print(time.time(), file=file)
runpy.run_path(sys.argv.pop(1), run_name="__main__")"""


def checking(kit: Sequence[str], trainer: Sequence[str], engine: str) -> tuple[float, float, str]:
    """The seconds, the CPU seconds (0 on Windows) and the verdicts of `kit`, a command up to its options."""
    with tempfile.TemporaryDirectory() as folder:
        report, began = Path(folder, "report.json"), time.perf_counter()
        command, cpu = [*kit, "--engine", engine, "--json", str(report), "--", *trainer], _cpu_of_children()
        subprocess.run(command, stdout=subprocess.DEVNULL, check=False)
        seconds, cpu = time.perf_counter() - began, _cpu_of_children() - cpu
        verdicts = Counter(case["verdict"] for case in json.loads(report.read_bytes())["cases"])
    return seconds, cpu, ", ".join(f"{n} {verdict}" for verdict, n in sorted(verdicts.items()))


def _cpu_of_children() -> float:
    times = os.times()
    return times.children_user + times.children_system


def caught_by_quick() -> dict[str, bool]:
    """For each faulty trainer of the tests: whether `--quick --strict` fails it, where a whole check does."""

    def fails(catch: Catch) -> bool:
        selection = {
            "release": RELEASES[catch.release],
            "method": catch.method,
            "transports": catch.transports[:1],
            "skip": ("learning.progress",),  # none of them learns
            "quick": True,
        }
        results = check(catch.fault, **selection, strict=True, fail_fast=True)
        return any(result.verdict is Verdict.FAIL for result in results)

    catches = {catch.fault: catch for catch in reversed(CATCHES)}
    if fails(Catch("none", "")):
        raise RuntimeError("the trainer fails even without a fault, so there is nothing to count")
    with ThreadPoolExecutor(4) as pool:
        return dict(zip(catches, pool.map(fails, catches.values()), strict=True))


def first_failure(fault: str) -> tuple[float, float]:
    """From when a torch trainer is about to listen: the seconds to the first line on it, and to FAIL."""
    with tempfile.TemporaryDirectory() as folder:
        times, shown = Path(folder, "times"), []
        trainer = [sys.executable, "-c", _STARTS_WITH_TORCH, str(times), str(SOURCE), fault]
        command = [*KIT, "check", "--fail-fast", "--", *trainer]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as kit:
            for line in kit.stdout:
                if "FAIL" in line or line.startswith("the plain conversation"):
                    shown.append((time.time(), "FAIL" in line))
        listening = min(map(float, times.read_text().split()))
    return shown[0][0] - listening, next(at for at, is_verdict in shown if is_verdict) - listening
