import runpy
from pathlib import Path

ROOT = Path(__file__).parent.parent.parent
STUDIO = runpy.run_path(str(ROOT / "examples" / "studio_fork.py"))["STUDIO"]
