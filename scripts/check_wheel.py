"""Fail unless a wheel holds exactly the package's tracked files: `python scripts/check_wheel.py WHEEL`."""

import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[1]


def tracked_files() -> set[str]:
    folders = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["package-dir"]
    files = set()
    for package, folder in folders.items():
        listed = subprocess.check_output(["git", "ls-files", "-z"], cwd=ROOT / folder, text=True)
        names = [name for name in listed.split("\0") if name and f"{package}.{name}" not in folders]
        files |= {f"{package.replace('.', '/')}/{name}" for name in names}
    return files


def main() -> None:
    with zipfile.ZipFile(sys.argv[1]) as wheel:
        packed = {name for name in wheel.namelist() if ".dist-info/" not in name}
    tracked = tracked_files()
    problems = [f"missing from the wheel: {name}" for name in sorted(tracked - packed)]
    problems += [f"in the wheel but not tracked: {name}" for name in sorted(packed - tracked)]
    if problems:
        sys.exit("\n".join(problems))
    print(f"the wheel has all {len(tracked)} files")


if __name__ == "__main__":
    main()
