"""`lakit install`: put the reference trainer into an Unreal project."""

import contextlib
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

import click

from lakit.cli import train
from lakit.cli.exits import BadInput, ExitCode
from lakit.codec.errors import InputError
from lakit.codec.text import printable, quoted
from lakit.files import FileError
from lakit.reference_trainer import SetupError
from lakit.reference_trainer.admission import check_overrides
from lakit.reference_trainer.dropin import (
    MODULE,
    Installation,
    InstallError,
    install,
    module_path,
    read_installation,
)
from lakit.reference_trainer.dropin.doctor import GAME_TIMEOUT_S, SLOW_START_ADVICE


def train_options_problem(options: Sequence[str]) -> str | None:
    try:
        given = train.command.make_context("lakit train", list(options), help_option_names=[]).params
        check_overrides(given["settings"])
    except click.UsageError as error:
        return error.format_message()
    except (SetupError, BadInput, InputError, FileError) as error:
        return str(error)
    if given["continue_run"] and not given["output"]:
        return "--continue needs --output, the folder that holds the run"
    rest = given["arguments"]
    return f"{quoted(rest[0])} is not an option of `lakit train`" if rest else None


@click.command()
@click.argument("project", type=click.Path(exists=True, path_type=Path))
@click.option("--python", metavar="PATH", help="The Python that has lakit and torch.  [default: this one]")
@click.argument("options", nargs=-1, type=click.UNPROCESSED, metavar="[-- TRAIN OPTIONS]")
def command(project: Path, python: str | None, options: tuple[str, ...]) -> ExitCode:
    """Put the reference trainer into an Unreal project.

    PROJECT is a .uproject file or its folder. TRAIN OPTIONS are passed to `lakit train` on every launch.
    Without any, those of an earlier install stay.
    """
    if not (found := shutil.which(python) if python else sys.executable):
        raise BadInput(f"there is no program {quoted(python, 200)}")
    if problem := train_options_problem(options):
        raise BadInput(problem)
    path = module_path(project)
    with contextlib.suppress(InstallError):
        options = options or read_installation(path).options
    # Not resolved: a virtual environment's Python is a link, and works only through it.
    backup = install(path, Installation(str(Path(found).absolute()), options))
    intermediate = path.parents[2] / "Intermediate"
    for line in (
        f"Wrote {path}" + (f"; the earlier one is now {backup.name}" if backup else ""),
        "",
        "In the trainer process settings of your training manager, set:",
        f"  CustomTrainerModulePath  {path.parent}",
        f"  TrainerFileName          {MODULE}",
        "",
        "A packaged build does not use the first. It needs these settings, or from 5.6 these switches:",
        f'  NonEditorCustomTrainerModulePath   -LearningAgentsCustomTrainerPath="{path.parent}"',
        f'  NonEditorIntermediateRelativePath  -LearningAgentsIntermediatePath="{intermediate}"',
        "  NonEditorEngineRelativePath        -LearningAgentsEnginePath=<the Engine folder>",
        "",
        f"From 5.6 the engine imports torch first, and a game waits {GAME_TIMEOUT_S:g} s. If it times out,",
        f"{SLOW_START_ADVICE}.",
        "",
        f'Then check it with: lakit doctor "{project}"',
    ):
        click.echo(printable(line))
    return ExitCode.FINE
