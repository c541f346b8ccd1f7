"""`lakit install`: put the reference trainer into an Unreal project."""

import os
import re
import subprocess
import sys
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path, PureWindowsPath

import click

from lakit.artifacts.folders import project_problem
from lakit.artifacts.settings import MLFLOW_KEY, without_secrets
from lakit.cli import BadInput, ExitCode, train
from lakit.cli.terminal import say
from lakit.cli.train_settings import PATH, Given, options_of, split_options
from lakit.codec import Method, ProtocolError
from lakit.codec.errors import InputError
from lakit.codec.text import printable, quoted
from lakit.codec.words import METHODS
from lakit.files import FileError
from lakit.processes.command import find_program
from lakit.reference_trainer import SetupError
from lakit.reference_trainer.doctor import GAME_TIMEOUT_S, SLOW_START_ADVICE, missing_packages
from lakit.reference_trainer.origin import blank_config
from lakit.reference_trainer.project import (
    MODULE,
    Installation,
    InstallError,
    install,
    module_path,
    read_installation,
)
from lakit.reference_trainer.trainer import check_inputs
from lakit.transport import LaunchError

_INSTRUCTIONS = """
In the process settings that go into the node Spawn...TrainingProcess or Make...TrainingProcess, set:
  CustomTrainerModulePath  {folder}
  TrainerFileName          {module}

A packaged build also needs these settings, or from 5.6 these switches:
  NonEditorIntermediateRelativePath  -LearningAgentsIntermediatePath="{intermediate}"
  NonEditorEngineRelativePath        -LearningAgentsEnginePath=<the Engine folder>
  NonEditorCustomTrainerModulePath   -LearningAgentsCustomTrainerPath="{folder}"
5.5 does not have the last of these, and uses CustomTrainerModulePath when packaged too.

From 5.6 the engine imports torch first, and a game waits {timeout:g} s. If it times out,
{slow_start_advice}.

The launch has not been tried. To try it, run: lakit doctor "{project}"
"""

_SECRET_PROBLEM = (
    f"{MLFLOW_KEY} holds a user name, a password or a token, and the module is shared with the project. "
    "Leave it out of the address, and set the environment variables MLFLOW_TRACKING_USERNAME and "
    "MLFLOW_TRACKING_PASSWORD, or MLFLOW_TRACKING_TOKEN, or MLFLOW_TRACKING_URI to the whole address"
)

_OWN_CODE = re.compile(r"(?:--\w+=)?(\w+)[\w.]*:[\w.]+")
"""The module:NAME of --learner or --engine. Its group is the package."""

game_method_option = click.option(
    "--method",
    type=click.Choice(list(METHODS)),
    default="ppo",
    show_default=True,
    callback=lambda context, parameter, name: METHODS[name],
    help="The game's training method, whose settings --set has to name.",
)


@click.command()
@click.argument("project", type=click.Path(exists=True, path_type=Path))
@click.option(
    "--python",
    metavar="PATH",
    help="The Python that has lakit and torch.  [default: that of the last install, or this one]",
)
@click.option("--reset", is_flag=True, help="Drop the TRAIN OPTIONS of earlier installs.")
@game_method_option
@click.argument("options", nargs=-1, type=click.UNPROCESSED, metavar="[-- TRAIN OPTIONS]")
def command(
    project: Path, python: str | None, reset: bool, method: Method, options: tuple[str, ...]
) -> ExitCode:
    """Put the reference trainer into an Unreal project.

    PROJECT is a .uproject file or its folder. TRAIN OPTIONS are passed to `lakit train` on every launch.
    They join those of earlier installs, and an option that is given again gets its new value.
    """
    path = module_path(project)
    if problem := project_problem(path.parents[2]):
        raise BadInput(problem)
    earlier = _earlier_installation(path, is_needed=not (python and reset)) or Installation(sys.executable)
    old, new = (list(map(_with_absolute_paths, _split(words))) for words in (earlier.options, options))
    kept = [] if reset else [option for option in old if _subject(option) not in map(_subject, new)]
    still_there = [(option.name, option.values) for option in (*kept, *new)]
    lost = dict.fromkeys(
        _subject(option) for option in old if (option.name, option.values) not in still_there
    )
    installation = Installation(_find_program(python) if python else earlier.python, _words([*kept, *new]))
    if problem := options_problem(installation.options, method):
        if kept and not options_problem(_words(new), method):
            problem += ". This includes the options that were installed before, which --reset drops"
        raise BadInput(problem)
    backup = install(path, installation)
    instructions = _INSTRUCTIONS.format(
        folder=printable(str(path.parent)),
        module=MODULE,
        intermediate=printable(str(path.parents[2] / "Intermediate")),
        timeout=GAME_TIMEOUT_S,
        slow_start_advice=textwrap.fill(SLOW_START_ADVICE, 100),
        project=printable(str(project)),
    )
    click.echo(printable(f"Wrote {path}" + (f"; the earlier one is now {backup.name}" if backup else "")))
    other = "" if installation.python == sys.executable else "  (not this Python; --python changes it)"
    click.echo(printable(f"  PYTHON   {installation.python}{other}"))
    click.echo(printable(f"  OPTIONS  {subprocess.list2cmdline(installation.options) or 'none'}"))
    if lost:
        click.echo(printable(f"  {'DROPPED ' if reset else 'REPLACED'} {', '.join(lost)}"))
    click.echo(instructions, nl=False)
    if problem := _python_problem(installation):
        say(f"the game cannot train yet: {problem}")
    return ExitCode.FINE


def options_problem(options: Sequence[str], method: Method) -> str | None:
    """Why `lakit train` would fail with these options when a game of this method launches it, or None."""
    for option in _split(options):
        for stored, absolute in zip(option.values, _with_absolute_paths(option).values, strict=True):
            key, _, address = stored.partition("=")
            if key.strip() == MLFLOW_KEY and address != without_secrets(address):
                return _SECRET_PROBLEM
            if stored != absolute:
                return f"{quoted(stored)} depends on the editor's working folder; give an absolute path"
    try:
        with train.command.make_context("lakit train", list(options), help_option_names=[]) as context:
            given = context.params
            if given["offline"] or given["config_files"] or given["network_files"]:
                return "--offline, --config and --networks are for training without a game"
            if given["game"] is not None:
                return "--game is for a trainer that is started by hand, and here the game starts the trainer"
            if given["arguments"]:
                return f"{quoted(given['arguments'][0])} is not an option of `lakit train`"
            if problem := _settings_problem(given["settings"], method):
                fitting = [name for name, m in METHODS.items() if not _settings_problem(given["settings"], m)]
                return f"{problem} (with --method {fitting[0]}, these settings fit)" if fitting else problem
            check_inputs(train.read_options(**given))
    except click.ClickException as error:
        return error.format_message()
    except (SetupError, InputError, FileError, ValueError) as error:
        return str(error)
    return None


def _split(words: Sequence[str]) -> list[Given]:
    """Words that are no options stay, as one last entry, for `options_problem` to name."""
    given, rest = split_options(click.Context(train.command), words)
    return [*given, Given(rest[0], tuple(rest[1:]))] if rest else given


def _words(options: Iterable[Given]) -> tuple[str, ...]:
    return tuple(word for option in options for word in option.words())


def _subject(option: Given) -> str:
    """What an option sets, such as `--keep` or `--set Seed`."""
    if option.name in ("--set", "--limit") and option.values:
        return f"{option.name} {option.values[0].partition('=')[0].strip()}"
    return option.name.partition("=")[0]


def _with_absolute_paths(option: Given) -> Given:
    """The editor has another working folder than the user."""
    known = options_of(click.Context(train.command)).get(option.name)
    if known and known.type is PATH:
        return option._replace(values=tuple(map(_absolute, option.values)))
    return option


def _settings_problem(settings: Mapping[str, str], method: Method) -> str | None:
    config = blank_config(method)
    try:
        changed = config.with_settings(settings)
    except ProtocolError as error:
        return str(error)
    return None if changed.model == config.model else "--set cannot change the shape of the game's networks"


def _absolute(text: str) -> str:
    # A Windows path stays on other systems too, since a team shares the module. `-` stands for no critic.
    if PureWindowsPath(text).is_absolute() or text == "-":
        return text
    path = os.path.expanduser(text)  # noqa: PTH111  # Path would raise for an unknown user
    return path if Path(path).is_absolute() else os.path.abspath(path)  # noqa: PTH100


def _find_program(name: str) -> str:
    try:
        # Not resolved: a virtual environment's Python is a link, and works only through that link.
        return str(Path(find_program(name)).absolute())
    except LaunchError:
        raise BadInput(f"there is no program {quoted(name, 200)} that can be run") from None


def _earlier_installation(path: Path, *, is_needed: bool) -> Installation | None:
    try:
        return read_installation(path)
    except InstallError as error:
        if not is_needed:
            return None
        raise BadInput(f"{error}. Nothing was changed; correct the file, or delete it") from None


def _python_problem(installation: Installation) -> str | None:
    """What the trainer's Python lacks. It can be installed afterwards, so the module is written anyway."""
    python = os.environ.get("LAKIT_PYTHON") or installation.python
    own = [found[1] for word in installation.options if (found := _OWN_CODE.fullmatch(word))]
    try:
        missing = missing_packages(python, ["lakit", "torch", *own])
    except InstallError as error:
        return f"{error}; choose another with --python"
    return f"{' and '.join(missing)} must be installed in {python}" if missing else None
