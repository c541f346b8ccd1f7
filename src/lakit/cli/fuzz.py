"""`lakit fuzz`: generated conversations against a trainer."""

import random
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from lakit.artifacts.loading import load_game
from lakit.cli import BadInput, ExitCode
from lakit.cli.options import (
    ReleaseType,
    config_option,
    heading,
    if_given,
    method_option,
    networks_option,
    number_option,
    strict_option,
)
from lakit.cli.report_files import ReportFiles, check_outputs, exit_code, report_options
from lakit.cli.terminal import say
from lakit.cli.trainer_options import VerdictCommand, timeout_scale_option, trainer_options
from lakit.codec import RELEASES, Release, Transport
from lakit.codec.releases import DEFAULT_RELEASE
from lakit.conformance.reports.results import INTERRUPTED
from lakit.conformance.target import Target
from lakit.files import FileError, check_writable
from lakit.fuzz.conversation import Conversation
from lakit.fuzz.report import report_campaign
from lakit.fuzz.reproduction import (
    check_conversation,
    read_reproduction,
)
from lakit.fuzz.search import Campaign

_SEARCH_ONLY = ("seed", "seconds", "most", "shrink_seconds", "wide", "hostile", "keep_going", "method")


def _duration_option(name: str, default: float, help: str) -> Callable[[Any], Any]:
    return number_option(
        name, fits=lambda s: s >= 0, wanted="at least 0", default=default, metavar="N", help=help
    )


@click.command(
    cls=VerdictCommand, short_help="Try generated conversations on a trainer, and shrink those that fail."
)
@heading("The trainer")
@trainer_options()
@heading("The game")
@click.option(
    "--engine",
    metavar=ReleaseType.name,
    help=f"The engine release, or a fork.  [default: {DEFAULT_RELEASE.name}]",
)
@method_option
@config_option("Keep to this game")
@networks_option
@heading("The search")
@click.option("--seed", type=int, metavar="N", help="Picks the conversations.  [default: a random one]")
@_duration_option("--seconds", Campaign.seconds, "How long to search.")
@click.option("--conversations", "most", type=click.IntRange(min=1), metavar="N", help="Stop after so many.")
@_duration_option("--shrink-seconds", Campaign.shrink_seconds, "How long to shrink each failure.")
@click.option("--wide", is_flag=True, help="Add what only custom engine code or a shipping build sends.")
@click.option("--hostile", is_flag=True, help="Add malformed conversations, on which it may not hang.")
@strict_option
@click.option("--keep-going", is_flag=True, help="Search on after a failure, steering around it.")
@click.option(
    "--jobs",
    type=click.IntRange(1, 64),
    metavar="N",
    help="How many trainers run at once.  [default: 3 to 8, by the number of cores]",
)
@timeout_scale_option
@heading("Reports")
@report_options
@click.option(
    "--output",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    default=Path("lakit-output", "fuzz"),
    show_default=True,
    help="Where the file that reproduces each failure goes.",
)
@click.option(
    "--replay",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    metavar="FILE",
    help="Hold the conversation of such a file, instead of searching.",
)
def command(
    target: Target,
    transports: tuple[Transport, ...],
    engine: str | None,
    output: Path,
    replay: Path | None,
    config_files: tuple[Path, ...],
    network_files: tuple[Path, ...] | None,
    reports: ReportFiles,
    **options: Any,
) -> ExitCode:
    """Try generated conversations on a trainer, and shrink one that fails to the plainest that does.

    TRAINER is launched for each conversation, as `lakit check` launches it. The transport is the socket
    unless --transport says otherwise.

    \b
      lakit fuzz -- python train.py
      lakit fuzz --config MyProject -- python train.py
      lakit fuzz --seconds 600 --keep-going --transport shm -- python train.py
      lakit fuzz --replay lakit-output/fuzz/reply-each-1a2b3c4d.json -- python train.py

    Exits with 0 if nothing fails, 1 for a failure or a search that could not go on, 2 for bad usage and
    3 for a fault in lakit.
    """
    given = {name: value for name, value in options.items() if value is not None}
    campaign = Campaign(target, transport=transports[0], **{"seed": random.randrange(10**6), **given})
    if engine:
        campaign = replace(campaign, release=ReleaseType().convert(engine))
    check_outputs(reports.names, [replay or "", *config_files, *(network_files or ()), *target.command])
    if replay:
        campaign = campaign.replaying(_reproduction(replay, campaign.release if engine else None, transports))
    else:
        _check_output_folder(output)
    if config_files or network_files:
        campaign = _with_game(campaign, config_files, network_files or (), bool(engine or replay))
    fork = ("--engine", engine) if engine and engine not in RELEASES else ()
    report = report_campaign(campaign, reports.terminal(), output, fork)
    reports.write(report)
    if report.cut_short == INTERRUPTED:
        raise KeyboardInterrupt
    return exit_code(report)


def _reproduction(path: Path, release: Release | None, transports: tuple[Transport, ...]) -> Conversation:
    for parameter in click.get_current_context().command.params:
        if parameter.name in _SEARCH_ONLY and if_given(parameter.name, True):
            raise BadInput(f"--replay holds one given conversation, so {parameter.opts[0]} has no use")
    conversation = read_reproduction(path, release)
    if conversation.transport not in transports:
        raise BadInput(f"{path} is a conversation over {conversation.transport}, not {transports[0]}")
    return conversation


def _with_game(
    campaign: Campaign, config_files: tuple[Path, ...], network_files: tuple[Path, ...], keep_release: bool
) -> Campaign:
    if campaign.replay and not campaign.replay.real_game:
        raise BadInput("the file of --replay describes a made-up game, so --config has no use")
    method = if_given("method", campaign.method)
    game = load_game(config_files, network_files, release=campaign.release, method=method)
    game = game.as_release(campaign.release) if keep_release else game
    if campaign.replay:
        conversation = replace(campaign.replay, real_game=game)
        check_conversation(conversation)
        return campaign.replaying(conversation)
    for note in game.origin.notes if game.origin else ():
        say(note)
    return replace(campaign, release=game.config.release, method=game.config.method, game=game)


def _check_output_folder(folder: Path) -> None:
    try:
        check_writable(folder / "reproduction.json")
    except FileError as error:
        raise BadInput(f"cannot write to {folder}: {error.strerror}; choose another with --output") from None
