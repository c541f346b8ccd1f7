"""A script that stands in for the game's process: it starts the trainer, and waits to be killed.

The command comes on stdin, because a trainer takes an ancestor with its address or GUID in the command
line for a mere wrapper. Stdout reports the trainer's id and then its exit code; stderr is the trainer's pipe.
"""

import json
import subprocess
import sys

if __name__ == "__main__":
    try:
        trainer = subprocess.Popen(json.load(sys.stdin), stdin=subprocess.DEVNULL, stdout=2, stderr=2)
    except OSError as error:
        print(json.dumps([error.errno, error.strerror]), flush=True)
    else:
        print(trainer.pid, flush=True)
        print(trainer.wait(), flush=True)
