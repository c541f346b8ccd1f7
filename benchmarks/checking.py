"""How long `lakit check` takes, and how soon it shows a failure."""

import json
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from benchmarks.harness import KIT

BASIC_FAULTS = ("hash-loses-sign", "swaps-networks", "byte-too-many", "nan-weight", "skips-modifiers")
STALLS = ("forgets-decoder", "last-byte-missing", "silent")
"""The engine waits 10 s on these, and then lakit tries them again."""

_FAULTY_TRAINER = Path(__file__).parents[1] / "tests" / "conformance" / "cases" / "faulty_trainer.py"
_STARTS_WITH_TORCH = """import runpy, sys, time, torch
with open(sys.argv.pop(1), "a") as file:
    print(time.time(), file=file)
runpy.run_path(sys.argv.pop(1), run_name="__main__")"""


def checking(kit: Sequence[str], trainer: Sequence[str], engine: str) -> tuple[float, str]:
    """The seconds of a default run, and its verdicts in words."""
    with tempfile.TemporaryDirectory() as folder:
        report, began = Path(folder, "report.json"), time.perf_counter()
        command = [*kit, "check", "--engine", engine, "--json", str(report), "--", *trainer]
        subprocess.run(command, stdout=subprocess.DEVNULL, check=False)
        seconds = time.perf_counter() - began
        verdicts = Counter(case["verdict"] for case in json.loads(report.read_bytes())["cases"])
    return seconds, ", ".join(f"{n} {verdict}" for verdict, n in sorted(verdicts.items()))


def first_failure(fault: str) -> tuple[float, float]:
    """From when a torch trainer is about to listen: the seconds to the first line on it, and to FAIL."""
    with tempfile.TemporaryDirectory() as folder:
        times, shown = Path(folder, "times"), []
        trainer = [sys.executable, "-c", _STARTS_WITH_TORCH, str(times), str(_FAULTY_TRAINER), fault]
        command = [*KIT, "check", "--fail-fast", "--", *trainer]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as kit:
            for line in kit.stdout:
                if "FAIL" in line or line.startswith("the plain conversation"):
                    shown.append((time.time(), "FAIL" in line))
        listening = min(map(float, times.read_text().split()))
    return shown[0][0] - listening, next(at for at, is_verdict in shown if is_verdict) - listening
