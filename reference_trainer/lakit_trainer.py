"""Hands training over to lakit. `lakit install` wrote this file; the two values below are yours to change.

The engine's train.py imports this module before it opens a transport, so the hand-over happens on import.
It needs nothing but the standard library in the engine's own Python.
"""

import os
import subprocess
import sys

FORMAT = 1

# The Python that has lakit and torch. The environment variable LAKIT_PYTHON overrides it.
PYTHON = ""

# Options of `lakit train`, such as ["--output", "C:/Runs/Drive", "--continue"].
OPTIONS: list[str] = []


def trainer_environment() -> dict[str, str]:
    """This environment, without the variables that would give the trainer the engine's packages."""
    return {
        name: value for name, value in os.environ.items() if name.upper() not in ("PYTHONHOME", "PYTHONPATH")
    }


def take_over() -> None:
    python = os.environ.get("LAKIT_PYTHON") or PYTHON
    command = [python, "-m", "lakit", "train", *OPTIONS, *sys.argv[1:]]
    sys.stdout.flush()
    try:
        # The engine watches this process, so it becomes the trainer or, where it cannot, waits for it.
        if sys.platform == "win32":
            flags = subprocess.CREATE_NO_WINDOW
            sys.exit(
                subprocess.call(command, env=trainer_environment(), stdout=1, stderr=2, creationflags=flags)
            )
        else:
            os.execvpe(python, command, trainer_environment())
    except OSError as error:
        sys.exit(f"lakit: cannot start {python!a}: {error.strerror}. Run `lakit doctor` on the project.")


def train(*arguments: object, **options: object) -> None:
    """A train.py that calls this has opened the transport itself, and lakit cannot take that over."""
    sys.exit(
        "lakit: the engine called train() instead of handing over on import. Check that TrainerFileName is "
        "lakit_trainer. If it is, start `lakit train` by hand, and attach the game with "
        "bUseExternalTrainingProcess or -LearningAgentsUseExternalTrainingProcess."
    )


if __name__ == "lakit_trainer" and {"Socket", "SharedMemory"} & set(sys.argv):
    take_over()
