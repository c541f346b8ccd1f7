"""`lakit train`: the reference trainer."""

import contextlib
import dataclasses
import difflib
import ipaddress
import logging
import os
import re
import signal
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn, TypeVar

import click

from lakit.cli import BadInput, ExitCode, Failed
from lakit.cli.options import (
    GroupedCommand,
    ReleaseType,
    config_option,
    heading,
    limits_option,
    look_in_working_folder,
    networks_option,
    number_option,
    set_option,
)
from lakit.cli.terminal import say
from lakit.cli.train_settings import PATH, options_of, resolved_options, split_options, with_settings
from lakit.codec import ProtocolError
from lakit.reference_trainer import Options, SetupError, Trainer, TrainingError
from lakit.reference_trainer.checkpoint import PRESETS
from lakit.reference_trainer.console import Console
from lakit.transport import Cause, LaunchError, SessionOptions
from lakit.transport.launch import ENGINE_OPTIONS

F = TypeVar("F", bound=Callable[..., Any])


class _EngineArguments(GroupedCommand):
    """Everything from the first word that is not one of ours belongs to the engine, and stays untouched."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        given, rest = split_options(ctx, args)
        if rest and rest[0] != "--":
            name = rest[0].partition("=")[0]
            if re.fullmatch("--[a-z-]+", name) and name not in ENGINE_OPTIONS:
                near = difflib.get_close_matches(name, options_of(ctx), 1)
                raise click.NoSuchOption(name, possibilities=near, ctx=ctx)
            rest = ["--", *rest]
        return super().parse_args(ctx, [*with_settings(ctx, given), *rest])


def _address_ranges(
    context: click.Context, parameter: click.Parameter, texts: tuple[str, ...]
) -> tuple[ipaddress.IPv4Network, ...]:
    try:
        return tuple(
            ipaddress.IPv4Network(part.strip(), strict=False) for t in texts for part in t.split(",")
        )
    except ValueError as error:
        raise click.BadParameter(f"{error}; give an address or a range, such as 10.0.0.0/24") from None


def _seconds(name: str, default: float, text: str, *, allow_zero: bool = False) -> Callable[[F], F]:
    return number_option(
        name,
        fits=lambda seconds: seconds > 0 or (allow_zero and seconds == 0),
        wanted="a number of seconds" if allow_zero else "a number of seconds above 0",
        default=default,
        metavar="SECONDS",
        help=text,
    )


@click.command(cls=_EngineArguments)
@heading("Learning")
@click.option(
    "--settings",
    "settings_file",
    type=PATH,
    metavar="FILE",
    expose_value=False,
    help="Read options and settings from a TOML file.",
)
@set_option
@click.option(
    "--preset",
    type=click.Choice(PRESETS),
    help="`standard` is the stock trainer's algorithm. Default: fast, or that of the earlier run.",
)
@click.option(
    "--normalize",
    is_flag=True,
    help="Standardise observations and returns under --preset standard too.",
)
@click.option(
    "--demonstrations",
    type=PATH,
    metavar="PATH...",
    multiple=True,
    help="Recordings, as for --offline, that PPO also imitates until it has outgrown them.",
)
@click.option(
    "--self-play",
    is_flag=True,
    help="Draw an earlier policy after each gather, for a second team and for Snapshots/*_opponent.bin.",
)
@click.option("--learner", metavar="module:NAME", help="An algorithm of your own, in the place of PPO.")
@click.option(
    "--threads", type=click.IntRange(1, 1024), metavar="N", help="Default: half of the cores, up to 8."
)
@click.option("--plain", is_flag=True, help="Turn the fast path off: the same gradients, more slowly.")
@heading("Saving and resuming")
@click.option("--output", type=PATH, metavar="DIR", help="The output folder. Default: a new one.")
@click.option("--resume", type=PATH, metavar="DIR", help="Go on from an output folder's checkpoint.")
@click.option("--continue", "continue_run", is_flag=True, help="Resume --output if it holds a run.")
@click.option(
    "--init-from",
    type=PATH,
    metavar="PATH",
    help="Start from these weights: a run, a checkpoint, a folder of snapshots, or the networks' files.",
)
@click.option(
    "--keep",
    type=click.IntRange(0),
    metavar="N",
    default=0,
    help="Also keep the last N checkpoints, numbered.",
)
@_seconds(
    "--checkpoint-interval", Options.checkpoint_interval, "Least time between checkpoints.", allow_zero=True
)
@heading("Games")
@click.option("--game", metavar="COMMAND", help="Start this game, and replace it if it crashes or hangs.")
@click.option(
    "--games", type=click.IntRange(1, 256), metavar="N", help="How many copies of --game. Default: 1."
)
@_seconds("--hang-limit", Options.hang_limit, "Least silence after which a copy of --game has hung.")
@click.option("--keep-waiting", is_flag=True, help="Wait for more games after the last one has gone.")
@click.option(
    "--one-policy", is_flag=True, help="Pool games whose networks differ only in name, and make no teams."
)
@click.option("--async", "asynchronous", is_flag=True, help="Let games play on while the trainer learns.")
@click.option(
    "--max-staleness",
    type=click.IntRange(0, 1000),
    metavar="N",
    default=Options.max_staleness,
    show_default=True,
    help="Learn from a buffer whose networks are at most this many gathers old. "
    "With --async: this many for each game, and a game may be this many buffers ahead.",
)
@_seconds(
    "--gather-deadline",
    SessionOptions.gather_deadline,
    "How long a gather waits for slow games.",
    allow_zero=True,
)
@_seconds("--stall-limit", SessionOptions.stall_limit, "Let the games go if learning is stuck for this long.")
@_seconds(
    "--idle-limit", SessionOptions.idle_limit, "Silence after which an attached shared-memory game has gone."
)
@click.option(
    "--engine",
    "release",
    type=ReleaseType(),
    metavar="module:NAME",
    help="A fork of the engine. A stock release is recognised from its config.",
)
@heading("Learning from files")
@click.option(
    "--offline", is_flag=True, help="Learn from the exports or recordings that follow, with no game."
)
@config_option("With --offline, the game's config")
@networks_option
@heading("Security")
@click.option(
    "--allow",
    metavar="ADDRESS[/BITS]",
    multiple=True,
    callback=_address_ranges,
    help="Accept only these addresses, and loopback. Repeatable.",
)
@click.option(
    "--allow-remote-mlflow", is_flag=True, help="Use the MLflow address of a game that may be remote."
)
@limits_option
@click.argument("arguments", metavar="[ENGINE ARGS]", nargs=-1, type=click.UNPROCESSED)
def command(arguments: tuple[str, ...], **given: Any) -> ExitCode:
    """Run the reference trainer.

    It does PPO, behaviour cloning or flow matching, as the game's config says.

    ENGINE ARGS are those of the engine's train.py, of any release. With none it listens on 127.0.0.1:48491.

    \b
      lakit train Training Socket 127.0.0.1:48491
      lakit train Training SharedMemory runs -c -d -n 4
      lakit train --game "Drive.exe -nullrhi" --games 4
      lakit train --resume DIR --set LearningRatePolicy=0.00003
      lakit train --offline EXPORT --set IterationNum=20000
    """
    options = read_options(arguments, **given)
    arguments = () if options.offline else arguments
    if sys.argv[1:2] != ["train"]:  # another program has called this, and wants its process back
        return _train(arguments, options)
    sys.setswitchinterval(0.001)  # so that the transport's thread gets its turns while torch is imported
    # Torch's threads would otherwise spin while they wait for one that has lost its core to the game.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    try:
        _leave(_train(arguments, options))
    except click.ClickException as error:
        _leave(error.exit_code, error.format_message())


def read_options(
    arguments: tuple[str, ...],
    offline: bool,
    config_files: tuple[Path, ...],
    network_files: tuple[Path, ...] | None,
    asynchronous: bool,
    **choices: Any,
) -> Options:
    """From the values of the command's options. `lakit install` calls this too, to refuse the same.

    `choices` are named as the fields of `Options` and of `SessionOptions`.
    """
    if asynchronous and not choices["max_staleness"]:
        raise BadInput("--async needs a --max-staleness of at least 1")
    if choices["games"] and choices["game"] is None:
        raise BadInput("--games needs --game, the command that starts one")
    choices["games"] = choices["games"] or 1
    names = {field.name for field in dataclasses.fields(SessionOptions)} & choices.keys()
    lead = choices["max_staleness"] if asynchronous else 0
    session = SessionOptions(lead=lead, **{name: choices.pop(name) for name in names})
    if offline:
        if not arguments or session.keep_waiting:
            raise BadInput("--offline needs an export's folder or recordings, and waits for no game")
        from lakit.artifacts.offline import load_job

        paths = list(map(Path, arguments))
        choices["offline"] = load_job(
            paths, config_files, network_files or (), limits=session.limits, release=session.release, tell=say
        )
    elif config_files or network_files:
        raise BadInput("--config and --networks go with --offline; a running game sends its own")
    look_in_working_folder(choices["learner"] or "")
    try:
        return Options(session=session, recorded=resolved_options(click.get_current_context()), **choices)
    except (SetupError, ValueError) as error:
        raise BadInput(str(error)) from None


def _train(arguments: tuple[str, ...], options: Options) -> ExitCode:
    try:
        result = Trainer(arguments, options).run()
    except (LaunchError, SetupError, ProtocolError) as error:
        raise BadInput(str(error)) from None
    except TrainingError as error:
        raise Failed(str(error)) from None
    if result.cause is Cause.REFUSED:
        may_be_fork = result.checkpoint and not options.session.release  # the game was refused after joining
        hint = "; if the game's engine is a fork, name it with --engine" if may_be_fork else ""
        raise BadInput(f"the game was refused: {result.reason}{hint}")
    if result.cause is Cause.CRASHED:
        raise Failed(result.reason)
    if result.cause is Cause.STALLED:
        raise Failed(f"{result.reason}; --stall-limit allows more")
    return ExitCode.INTERRUPTED if result.signal is signal.SIGINT else ExitCode.FINE


def _leave(code: int, complaint: str | None = None) -> NoReturn:
    """Exit at once, since all is saved. Python's own exit would wait for torch, or for a full pipe."""
    if complaint:
        with contextlib.closing(Console()) as console:
            console.handle(logging.makeLogRecord({"msg": complaint, "levelno": logging.ERROR}))
    os._exit(code)
