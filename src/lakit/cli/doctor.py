"""`lakit doctor`: check the set-up."""

import itertools
from collections.abc import Iterator
from pathlib import Path

import click

from lakit.cli.exits import ExitCode
from lakit.cli.install import train_options_problem
from lakit.cli.options import release_option, seconds_option
from lakit.codec import Release
from lakit.codec.errors import DEFAULT_LIMITS
from lakit.codec.text import printable
from lakit.codec.words import DEFAULT_PORT
from lakit.inspection.editor_log import EditorLog
from lakit.inspection.folders import logs_in
from lakit.inspection.report import Source
from lakit.reference_trainer.dropin import diagnose, module_path
from lakit.reference_trainer.dropin.doctor import GAME_TIMEOUT_S, Diagnosis

_COLOURS = {"ok": "green", "note": "yellow", "problem": "red"}


@click.command(short_help="Try a project's launch, and check the device and the port.")
@click.argument("project", required=False, type=click.Path(exists=True, path_type=Path))
@click.option(
    "--port", type=click.IntRange(1, 65535), default=DEFAULT_PORT, show_default=True, help="The game's port."
)
@release_option("--engine", "release", "The engine release, or a fork.  [default: as the project shows]")
@click.option(
    "--script",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="The engine's train.py.  [default: the one beside the engine's Python]",
)
@seconds_option("--timeout", GAME_TIMEOUT_S, "The game's own timeout, within which the trainer has to start.")
def command(
    project: Path | None, port: int, release: Release | None, script: Path | None, timeout: float
) -> ExitCode:
    """Try a project's launch as the engine would, check the device and the port, and read its newest log.

    Without a PROJECT it checks this Python.
    """
    module = module_path(project) if project else None
    code = ExitCode.FINE
    checks = diagnose(module, port, train_options_problem, release=release, script=script, timeout_s=timeout)
    for diagnosis in itertools.chain(checks, _newest_log(module.parents[2]) if module else ()):
        state = click.style(f"{diagnosis.state:8}", _COLOURS[diagnosis.state])
        click.echo(f"{state}{diagnosis.subject:18}{printable(diagnosis.found)}")
        if diagnosis.advice:
            click.echo(f"{'':26}To do: {printable(diagnosis.advice)}")
        if diagnosis.state == "problem":
            code = ExitCode.FINDINGS
    return code


def _newest_log(project: Path) -> Iterator[Diagnosis]:
    """An error in it is only a note, since it may have been mended after that Play."""
    for path in logs_in(project)[:1]:
        try:
            with path.open("rb") as stream:
                log = EditorLog(Source(path, stream).chunks(), DEFAULT_LIMITS)
        except OSError as error:
            yield Diagnosis("log", "note", f"cannot read {path}: {error.strerror}")
            return
        if not (play := log.last_with_error):
            yield Diagnosis("log", "ok", f"{path} has no error from Learning Agents")
            return
        first, known = play.errors[0], play.errors[0].explanation
        place = f"{path}, line {first.line:,}, in Play {play.number} of {log.plays[-1].number}"
        advice = (
            f"{known.cure}. Likely cause: {known.cause}" if known else "`lakit inspect` on the log says more"
        )
        yield Diagnosis("log", "note", f"{place}: {first.text}", advice)
