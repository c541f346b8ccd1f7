"""`lakit fuzz`: generated conversations against a trainer."""

import random
import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from lakit.cli.exits import BadInput, ExitCode
from lakit.cli.options import (
    ReleaseType,
    config_option,
    if_given,
    method_option,
    networks_option,
    number_option,
    strict_option,
)
from lakit.cli.terminal import say
from lakit.cli.trainer_options import timeout_scale_option, trainer_options
from lakit.codec import RELEASES, Transport
from lakit.codec.releases import DEFAULT_RELEASE
from lakit.codec.text import counted, printable
from lakit.conformance.launching.target import Target
from lakit.conformance.reports import join_command, lakit_program
from lakit.files import FileError, check_writable
from lakit.fuzz.campaign.reproduction import (
    build_reproduction,
    check_conversation,
    holds_whole,
    read_reproduction,
    save_reproduction,
)
from lakit.fuzz.campaign.search import Campaign, Failure, Progress, reproduce, run_campaign
from lakit.fuzz.campaign.traits import in_words
from lakit.fuzz.conversation import Conversation
from lakit.inspection.game_files import GameFiles

_LOG_EVERY_S = 10.0
_SEARCH_ONLY = ("seed", "seconds", "most", "shrink_seconds", "wide", "hostile", "keep_going", "method")


def _duration_option(name: str, default: float, help: str) -> Callable[[Any], Any]:
    return number_option(
        name, fits=lambda s: s >= 0, wanted="at least 0", default=default, metavar="N", help=help
    )


@click.command(short_help="Try generated conversations on a trainer, and shrink those that fail.")
@trainer_options()
@click.option(
    "--engine",
    metavar=ReleaseType.name,
    help=f"The engine release, or a fork.  [default: {DEFAULT_RELEASE.name}]",
)
@method_option
@config_option("Keep to this game")
@networks_option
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

    Exits with 0 if nothing fails, 1 for a failure, 2 for bad usage and 3 for a fault in lakit.
    """
    context = click.get_current_context()
    given = {name: value for name, value in options.items() if value is not None}
    campaign = Campaign(target, transport=transports[0], **{"seed": random.randrange(10**6), **given})
    if engine:
        campaign = replace(campaign, release=ReleaseType().convert(engine))
    files = None
    if config_files or network_files:
        files = GameFiles(config_files, network_files or (), [campaign.release])
        files.check_method(if_given("method", campaign.method))
    if replay:
        for parameter in context.command.params:
            name = parameter.name or ""
            if name in _SEARCH_ONLY and context.get_parameter_source(name) is ParameterSource.COMMANDLINE:
                raise BadInput(f"--replay holds one given conversation, so {parameter.opts[0]} has no use")
        conversation = read_reproduction(replay, campaign.release if engine else None)
        if files and not conversation.real_game:
            raise BadInput(f"{replay} describes a made-up game, so --config has no use")
        if files:
            conversation = replace(conversation, real_game=files.game(conversation.release))
            check_conversation(conversation)
        if conversation.transport not in transports:
            raise BadInput(f"{replay} is a conversation over {conversation.transport}, not {transports[0]}")
        click.echo(f"Replaying on {_setting(campaign, conversation)}: {in_words(conversation)}")
        screen = _Screen(campaign, engine, None)
        screen.show(reproduce(campaign, conversation))
    else:
        if files:
            game = files.game(campaign.release if if_given("engine", engine) else files.config.release)
            campaign = replace(campaign, release=game.config.release, method=game.config.method, game=game)
            for note in game.origin.notes if game.origin else ():
                say(note)
        try:
            check_writable(output / "reproduction.json")
        except FileError as error:
            raise BadInput(
                f"cannot write to {output}: {error.strerror}; choose another with --output"
            ) from None
        click.echo(f"Fuzzing {_setting(campaign, campaign)} with --seed {campaign.seed}")
        screen = _Screen(campaign, engine, output)
        try:
            run_campaign(campaign, screen.show)
        except KeyboardInterrupt:
            screen.finish()
            raise
    return screen.finish()


def _setting(campaign: Campaign, of: Campaign | Conversation) -> str:
    return printable(f"{campaign.target} (engine {of.release.name}, {of.method}, {of.transport})")


class _Screen:
    """Failures go to standard output as they are found. Progress goes to standard error."""

    def __init__(self, campaign: Campaign, engine: str | None, folder: Path | None) -> None:
        self._campaign, self._engine, self._folder = campaign, engine, folder
        self._progress = Progress()
        self._failures = self._notes = self._status_width = 0
        self._logged_at, self._logged_shrinking = 0.0, ""

    def show(self, progress: Progress) -> None:
        self._progress = progress
        for failure in progress.failures[self._failures :]:
            self._say("\n".join(["", *map(printable, [*failure.lines(), *self._save(failure)]), ""]))
        for note in progress.notes[self._notes :]:
            self._say(f"Note: {printable(note)}")
        self._failures, self._notes = len(progress.failures), len(progress.notes)
        status = self._counts() + (f"; shrinking {progress.shrinking}" if progress.shrinking else "")
        if sys.stderr.isatty():
            self._status(status)
        elif (
            progress.seconds - self._logged_at >= _LOG_EVERY_S or progress.shrinking > self._logged_shrinking
        ):
            self._logged_at = progress.seconds
            click.echo(status, err=True)
        self._logged_shrinking = progress.shrinking

    def finish(self) -> ExitCode:
        failing = sum(failure.counts for failure in self._progress.failures)
        warnings = len(self._progress.failures) - failing
        verdict = counted(failing, "failure") if failing else "no failure"
        self._say(f"{self._counts()}: {verdict}" + (f", {counted(warnings, 'warning')}" if warnings else ""))
        return ExitCode.FINDINGS if failing else ExitCode.FINE

    def _counts(self) -> str:
        held = counted(self._progress.conversations, "conversation")
        return f"{held} and {counted(self._progress.buffers, 'buffer')} in {self._progress.seconds:.0f} s"

    def _save(self, failure: Failure) -> list[str]:
        if not self._folder:
            return []
        try:
            path = save_reproduction(failure, self._folder)
        except FileError as error:
            text = " ".join(build_reproduction(failure).decode().split())
            return [f"  Unsaved:  {error}. It would hold: {text}"]
        campaign = self._campaign
        words = [*lakit_program(), "fuzz", "--replay", str(path), *["--strict"] * campaign.strict]
        if self._engine and self._engine not in RELEASES:
            words += ["--engine", self._engine]
        if campaign.game and not holds_whole(campaign.game):
            words += campaign.game.origin.as_arguments() if campaign.game.origin else []
        if campaign.timeout_scale != 1:
            words += ["--timeout-scale", f"{campaign.timeout_scale:g}"]
        return [f"  Replay:   {join_command([*words, *campaign.target.as_arguments()])}"]

    def _say(self, text: str) -> None:
        self._status("")
        click.echo(text)

    def _status(self, text: str) -> None:
        if text or self._status_width:
            click.echo(f"\r{text:<{self._status_width}}" + "\r" * (not text), err=True, nl=False)
        self._status_width = len(text)
