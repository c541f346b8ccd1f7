import runpy

from tests.paths import ROOT

STUDIO = runpy.run_path(str(ROOT / "examples" / "studio_fork.py"))["STUDIO"]
