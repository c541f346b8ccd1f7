"""Trainers for the tests of the command and the plugin. Each launch adds its pid and arguments to a log."""

import json
import sys

_LOGGING = """
import json, os, sys
with open(os.path.join(os.path.dirname(__file__), "launches", f"{os.getpid()}.new"), "w") as file:
    json.dump(sys.argv[1:], file)
os.rename(file.name, file.name.removesuffix(".new") + ".json")
"""
_MINIMAL = """
from lakit.conformance.minimal import main
code = main()
"""
_BODIES = {
    "sound": _MINIMAL,
    "dead": "sys.exit('no GPU <found>')",
    "picky": "if '' in sys.argv: sys.exit('an empty argument')" + _MINIMAL,  # fails launch.empty-argument
    "grumpy": _MINIMAL + "sys.exit(1)",  # so stop.* warn
    "lingering": _MINIMAL + "import time; time.sleep(600)",  # never exits, so stop.* warn
}


class Trainer:
    def __init__(self, folder, kind):
        self._log = folder / "launches"
        self._log.mkdir(exist_ok=True)
        self.script = folder / f"{kind} trainer.py"
        self.script.write_text(_LOGGING + _BODIES[kind])
        self.command = [sys.executable, str(self.script)]

    def launches(self):
        """The arguments of each, by pid."""
        return {int(file.stem): json.loads(file.read_text()) for file in self._log.glob("*.json")}
