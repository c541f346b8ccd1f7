"""`lakit doctor`: check the set-up."""

import functools
import itertools
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import click

from lakit.artifacts.editor_log import EditorLog
from lakit.artifacts.folders import logs_in, project_problem
from lakit.artifacts.source import open_source, reason_for
from lakit.cli import ExitCode
from lakit.cli.install import game_method_option, options_problem
from lakit.cli.options import release_option, seconds_option
from lakit.codec import Method, ProtocolError, Release
from lakit.codec.errors import DEFAULT_LIMITS
from lakit.codec.text import counted, printable
from lakit.codec.words import DEFAULT_PORT
from lakit.reference_trainer.doctor import GAME_TIMEOUT_S, Checkup, examine
from lakit.reference_trainer.install import module_path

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
@seconds_option("--timeout", GAME_TIMEOUT_S, "The game's own timeout, within which the trainer has to start.")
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
    module = module_path(project) if project else None
    problem_of = functools.partial(options_problem, method=method)
    checkups = examine(module, port, problem_of, release=release, script=script, timeout_s=timeout)
    if module and (problem := project_problem(module.parents[2])):
        checkups = iter([Checkup("engine", "problem", problem, "move the project to a newer engine")])
    states: Counter[str] = Counter()
    for checkup in itertools.chain(checkups, _newest_log(module.parents[2]) if module else ()):
        states[checkup.state] += 1
        state = click.style(f"{checkup.state:8}", _COLOURS[checkup.state])
        click.echo(f"{state}{checkup.subject:18}{printable(checkup.found)}")
        if checkup.advice:
            click.echo(f"{'':26}To do: {printable(checkup.advice)}")
    unchecked = _UNCHECKED if module else "any project; give one to try its launch"
    totals = " and ".join(counted(states[state], state) for state in ("problem", "note"))
    click.echo(f"\n{totals}. Not checked: {unchecked}.")
    return ExitCode.FINDINGS if states["problem"] else ExitCode.FINE


def _newest_log(project: Path) -> Iterator[Checkup]:
    """An error in the log is only a note, since its cause may have been mended after that Play."""
    for path in logs_in(project)[:1]:
        try:
            with open_source(path, DEFAULT_LIMITS) as source:
                log = EditorLog(source.chunks(), DEFAULT_LIMITS)
        except (OSError, ProtocolError) as error:
            yield Checkup("log", "note", f"cannot read {path}: {reason_for(error)}")
            return
        if not (play := log.last_with_error):
            yield Checkup("log", "ok", f"{path} has no error from Learning Agents")
            return
        first, known = play.errors[0], play.errors[0].explanation
        place = f"{path}, line {first.line:,}, in Play {play.number} of {log.plays[-1].number}"
        advice = (
            f"{known.cure}. Likely cause: {known.cause}" if known else "`lakit inspect` on the log says more"
        )
        yield Checkup("log", "note", f"{place}: {first.text}", advice)
