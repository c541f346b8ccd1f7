"""The C example, written from the specification alone, builds and conforms."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.paths import ROOT

EXAMPLE = ROOT / "examples" / "c-trainer"


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="the example needs POSIX")
@pytest.mark.skipif(not (shutil.which("make") and shutil.which("cc")), reason="needs make and cc")
def test_c_trainer_passes_the_strict_check(tmp_path: Path) -> None:
    for command in (
        ["make", "-C", str(EXAMPLE), f"BUILD={tmp_path}"],
        [sys.executable, "-m", "lakit", "check", "--strict", "--", str(tmp_path / "c-trainer")],
    ):
        done = subprocess.run(command, capture_output=True, encoding="utf-8", errors="replace", timeout=900)
        assert done.returncode == 0, done.stdout + done.stderr
