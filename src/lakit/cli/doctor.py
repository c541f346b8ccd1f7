"""`lakit doctor`: check the set-up."""

import sys
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path

import click

from lakit.artifacts.folders import project_problem
from lakit.cli import ExitCode
from lakit.cli.install import game_method_option, options_problem
from lakit.cli.options import release_option, seconds_option
from lakit.codec import Method, Release
from lakit.codec.text import counted, printable
from lakit.codec.words import DEFAULT_PORT
from lakit.reference_trainer import doctor
from lakit.reference_trainer.project import find_engine, module_path

_COLOURS = {"ok": "green", "note": "yellow", "problem": "red"}
_UNCHECKED = "the game's settings, which are inside a Blueprint, a packaged build, and training itself"


@click.command(short_help="Try a project's launch, and check the device and the port.")
@click.argument("project", required=False, type=click.Path(exists=True, path_type=Path))
@click.option(
    "--port", type=click.IntRange(1, 65535), default=DEFAULT_PORT, show_default=True, help="The game's port."
)
@release_option("--engine", "release", "The engine release, or a fork.  [default: as the project shows]")
@game_method_option
@click.option(
    "--script",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="The engine's train.py.  [default: the one beside the engine's Python]",
)
@seconds_option(
    "--timeout", doctor.GAME_TIMEOUT_S, "The game's own timeout, within which the trainer has to start."
)
def command(
    project: Path | None,
    port: int,
    release: Release | None,
    method: Method,
    script: Path | None,
    timeout: float,
) -> ExitCode:
    """Try a project's launch as the engine would, check the device and the port, and read its newest log.

    Without a PROJECT it checks this Python.
    """
    machine = doctor.check_port(port), doctor.check_shared_memory()
    checkups: Iterable[doctor.Checkup]
    if project:
        module = module_path(project)
        folder = module.parents[2]
        if problem := project_problem(folder):
            checkups = [doctor.Checkup("engine", "problem", problem, "move the project to a newer engine")]
        else:
            engine = find_engine(folder)
            engine = replace(engine, release=release or engine.release, script=script or engine.script)
            problem_of = partial(options_problem, method=method)
            checkups = chain(doctor.check_project(module, problem_of, engine, timeout), machine)
        checkups = chain(checkups, doctor.check_newest_log(folder))
    else:
        checkups = chain(doctor.check_python(sys.executable), machine)
    states: Counter[str] = Counter()
    for checkup in checkups:
        states[checkup.state] += 1
        state = click.style(f"{checkup.state:8}", _COLOURS[checkup.state])
        click.echo(f"{state}{checkup.subject:18}{printable(checkup.found)}")
        if checkup.advice:
            click.echo(f"{'':26}To do: {printable(checkup.advice)}")
    unchecked = _UNCHECKED if project else "any project; give one to try its launch"
    totals = " and ".join(counted(states[state], state) for state in ("problem", "note"))
    click.echo(f"\n{totals}. Not checked: {unchecked}.")
    return ExitCode.FINDINGS if states["problem"] else ExitCode.FINE
