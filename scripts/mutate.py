"""Mutation testing of the codec and of the stand-in's receive logic, with mutmut.

    python scripts/mutate.py WORK_FOLDER --sample 400

It works on a copy in WORK_FOLDER, and writes the survivors' diffs to survivors.txt there. A second run in
the same folder takes the present tests, and tries again only the mutants that have not been killed.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path
from random import Random

ROOT = Path(__file__).resolve().parent.parent
MUTATED = [
    "src/lakit/codec/*",
    "src/lakit/engine/stand_in/end.py",
    "src/lakit/engine/stand_in/loading.py",
]
QUICK_TESTS = [
    "tests/codec",
    "tests/engine/stand_in",
    "tests/engine/networks/test_builders.py",
    *(f"tests/codec/describe/test_{name}.py" for name in ("golden", "json_schema")),
    "tests/codec/describe/test_generated.py::test_the_protocol_is_the_committed_one",
    "tests/codec/describe/test_dissector.py::test_a_fork_may_use_every_type_and_awkward_names",
    "tests/fuzz/test_survivors.py",
]
SLOW_TESTS = ["tests/engine/stand_in/test_socket_end.py::test_a_long_queue_drains_without_recursion"]
"""Every survivor would have to sit through these."""
BESIDES_TESTS = ["examples", "scripts", "spec", "docs"]
GOAL = 0.9
_OUTCOMES = {0: "survived", 1: "killed", 3: "killed", 33: "no test runs it", None: "not tried"}


def prepare(work: Path) -> None:
    litter = shutil.ignore_patterns("__pycache__")
    if not (work / "src").exists():  # the links in src/lakit become folders, so names match imports
        shutil.copytree(ROOT / "src" / "lakit", work / "src" / "lakit", ignore=litter)
    for folder in ("tests", *BESIDES_TESTS):
        shutil.copytree(ROOT / folder, work / folder, ignore=litter, dirs_exist_ok=True)
    settings = {
        "source_paths": ["src"],
        "only_mutate": MUTATED,
        "also_copy": BESIDES_TESTS,
        "pytest_add_cli_args_test_selection": QUICK_TESTS,
        "pytest_add_cli_args": [
            "-p",
            "no:cacheprovider",
            "-p",
            "no:xdist",
            "--tb=line",
            *(f"--deselect={test}" for test in SLOW_TESTS),
        ],
        "timeout_constant": 2.0,
        "timeout_multiplier": 5.0,
        "track_dependencies": False,
        "use_git_change_detection": False,
    }
    lines = [f"{key} = {json.dumps(value)}" for key, value in settings.items()]
    (work / "pyproject.toml").write_text("\n".join(["[tool.mutmut]", *lines, ""]), encoding="utf-8")


def outcomes(work: Path) -> dict[str, str]:
    """Any other exit code is the signal that ended a mutant that ran on for too long, or crashed Python."""
    return {
        name: _OUTCOMES.get(code, "stopped")
        for file in sorted((work / "mutants").rglob("*.meta"))
        for name, code in json.loads(file.read_bytes())["exit_code_by_key"].items()
    }


def write_survivors(work: Path, names: list[str]) -> None:
    os.chdir(work)  # mutmut finds its settings there
    from mutmut.mutation.diff_apply import get_diff_for_mutant

    with Path("survivors.txt").open("w", encoding="utf-8") as file:
        for name in names:
            changed = [line for line in get_diff_for_mutant(name).splitlines()[2:] if line[:1] in "+-"]
            print(name, *changed, sep="\n", file=file, flush=True)


def main() -> int:
    options = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    options.add_argument("work", type=Path, help="a folder outside the checkout")
    options.add_argument("--sample", type=int, help="try only this many mutants, picked at random")
    options.add_argument("--seed", type=int, default=1)
    options.add_argument("--jobs", type=int, default=os.cpu_count())
    arguments = options.parse_args()
    work = arguments.work.resolve()
    if work.is_relative_to(ROOT) or ROOT.is_relative_to(work):
        options.error("the work folder has to lie outside the checkout")
    if work.exists() and any(work.iterdir()) and not (work / "mutants").is_dir():
        options.error("the work folder has to be empty, or one that this script has used")
    prepare(work)
    run = [sys.executable, "-m", "mutmut", "run", "--max-children", str(arguments.jobs)]
    if not outcomes(work):
        # mutmut has no command that only makes the mutants. This makes them, and stops at the name.
        subprocess.run([*run, "no-such-mutant"], cwd=work, stderr=subprocess.DEVNULL, check=False)
    known = outcomes(work)
    chosen = Random(arguments.seed).sample(sorted(known), len(known))[: arguments.sample]
    if left := [name for name in chosen if known[name] not in ("killed", "stopped")]:
        subprocess.run([*run, *([] if len(left) == len(known) else left)], cwd=work, check=True)
    # When its settings have changed, mutmut forgets the mutants that it had killed.
    if forgotten := sorted(
        {name for name, outcome in outcomes(work).items() if outcome == "not tried"} & set(chosen)
    ):
        subprocess.run([*run, *forgotten], cwd=work, check=True)
    known = outcomes(work)
    alive = sorted(name for name in chosen if known[name] not in ("killed", "stopped"))
    score = 1 - len(alive) / len(chosen)
    print(f"{len(chosen)} of {len(known)} mutants: {dict(Counter(known[name] for name in chosen))}")
    print(f"{score:.1%} caught", flush=True)
    write_survivors(work, alive)
    return int(score < GOAL)


if __name__ == "__main__":
    sys.exit(main())
