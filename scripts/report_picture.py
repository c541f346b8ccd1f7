"""Draw docs/report.png: the HTML report of a trainer that swaps two networks. Needs chromium."""

import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
FAULTY_TRAINER = ROOT / "tests" / "conformance" / "cases" / "faulty_trainer.py"
TRAINER = f"""import runpy, sys
sys.argv.insert(1, "swaps-networks")
runpy.run_path({str(FAULTY_TRAINER)!r}, run_name="__main__")
"""
CHECK = "-m lakit check --only reply.* --transport socket --html report.html -- python my_trainer.py"
# Without --no-sandbox chromium does not start as root. The page is our own and loads nothing.
CHROMIUM = "chromium --headless --no-sandbox --hide-scrollbars --log-level=3 --window-size=1100,624"

with tempfile.TemporaryDirectory() as name:
    folder = Path(name)
    (folder / "my_trainer.py").write_text(TRAINER, encoding="utf-8")
    if subprocess.run([sys.executable, *CHECK.split()], cwd=folder).returncode != 1:
        sys.exit("the check did not find the fault")
    picture, page = ROOT / "docs" / "report.png", (folder / "report.html").as_uri()
    subprocess.run([*CHROMIUM.split(), f"--screenshot={picture}", page], check=True)
