"""Print a Markdown table of which trainers speak which engine releases.

    python scripts/compatibility.py ["NAME=COMMAND" ...]

lakit's own two trainers are always in it. A cell is one plain conversation on each transport.
"""

import os
import shlex
import sys

from lakit.codec import RELEASES, Release, Transport
from lakit.conformance.cases.catalog.plain import plain
from lakit.conformance.cases.check import Check
from lakit.conformance.cases.runner import run_check
from lakit.conformance.judge.findings import Verdict
from lakit.conformance.options import CheckOptions
from lakit.conformance.target import MINIMAL_TRAINER, REFERENCE_TRAINER, Target

PLAIN = tuple(case.id for case in plain.cases)


def cell(target: Target, release: Release) -> str:
    results = run_check(Check(target, CheckOptions(only=PLAIN), release))
    broken = {result.transport for result in results if result.verdict in (Verdict.FAIL, Verdict.ERROR)}
    return ", ".join(transport for transport in Transport if transport not in broken) or "no"


def main() -> None:
    trainers = {"`lakit train`": REFERENCE_TRAINER, "the minimal trainer": MINIMAL_TRAINER}
    for argument in sys.argv[1:]:
        name, _, command = argument.partition("=")
        trainers[name] = Target(
            tuple(word.strip('"') for word in shlex.split(command, posix=os.name != "nt"))
        )
    print("| Trainer |", " | ".join(RELEASES), "|")
    print("|---" * (len(RELEASES) + 1) + "|")
    for name, target in trainers.items():
        print(
            f"| {name} |", " | ".join(cell(target, release) for release in RELEASES.values()), "|", flush=True
        )


if __name__ == "__main__":
    main()
