"""`lakit fuzz`: generated conversations against a trainer."""

import random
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
from lakit.codec import RELEASES, Transport
from lakit.codec.releases import DEFAULT_RELEASE
from lakit.codec.text import counted
from lakit.conformance.judge.findings import Verdict
from lakit.conformance.launching.target import Target
from lakit.conformance.reports.results import INTERRUPTED, BaseCase, Report, Result
from lakit.conformance.reports.shells import lakit_command
from lakit.conformance.reports.terminal import Terminal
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

    Exits with 0 if nothing fails, 1 for a failure, 2 for bad usage and 3 for a fault in lakit.
    """
    context = click.get_current_context()
    given = {name: value for name, value in options.items() if value is not None}
    campaign = Campaign(target, transport=transports[0], **{"seed": random.randrange(10**6), **given})
    if engine:
        campaign = replace(campaign, release=ReleaseType().convert(engine))
    check_outputs(reports.names, [replay or "", *config_files, *(network_files or ()), *target.command])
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
        screen = _Screen(campaign, conversation, engine, None, reports.terminal())
        screen.terminal.announce(replace(screen.report(), notes=(in_words(conversation),)), "Replaying to")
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
        screen = _Screen(campaign, campaign, engine, output, reports.terminal())
        screen.terminal.announce(screen.report(), "Fuzzing")
        try:
            with screen.terminal.status() as screen.status:
                run_campaign(campaign, screen.show)
        except KeyboardInterrupt:
            screen.finish(INTERRUPTED)
            raise
    report = screen.finish()
    reports.write(report)
    return exit_code(report)


class _Screen:
    """Shows each failure as it is found, and saves its reproduction in `folder`, if there is one."""

    def __init__(
        self,
        campaign: Campaign,
        game: Campaign | Conversation,
        engine: str | None,
        folder: Path | None,
        terminal: Terminal,
    ) -> None:
        self.terminal = terminal
        self.status: Callable[[str, bool], None] = lambda line, for_log: None
        self._campaign, self._game, self._engine, self._folder = campaign, game, engine, folder
        self._progress, self._results = Progress(), list[Result]()
        self._notes, self._logged_at, self._shrinking = 0, 0.0, ""

    def show(self, progress: Progress) -> None:
        self._progress = progress
        for failure in progress.failures[len(self._results) :]:
            self._results.append(self._saved(failure, failure.result(len(self._results) + 1)))
            self.terminal.explain(self._results[-1:])
        for note in progress.notes[self._notes :]:
            self.terminal.remark(f"Note: {note}")
        for_log = progress.seconds - self._logged_at >= _LOG_EVERY_S or progress.shrinking > self._shrinking
        if for_log:
            self._logged_at = progress.seconds
        self._notes, self._shrinking = len(progress.notes), progress.shrinking
        self.status(
            self._counts() + (f"; shrinking {progress.shrinking}" if progress.shrinking else ""), for_log
        )

    def report(self) -> Report:
        campaign, game, results = self._campaign, self._game, self._results
        if self._progress.conversations and not results:
            results = [
                Result(BaseCase("fuzz.search", "REPLY-EACH", self._counts()), game.transport, Verdict.PASS)
            ]
        settings = {
            "engine": game.release.name,
            "method": game.method.name.lower(),
            "transports": [game.transport.value],
            "seed": campaign.seed if self._folder else None,
            "strict": campaign.strict,
            "wide": campaign.wide,
            "hostile": campaign.hostile,
            "patience": campaign.timeout_scale,
        }
        notes, seconds = tuple(self._progress.notes), self._progress.seconds
        return Report("lakit fuzz", str(campaign.target), results, settings, notes, seconds=seconds)

    def finish(self, cut_short: str = "") -> Report:
        report = replace(self.report(), cut_short=cut_short)
        self.terminal.remark(f"Held {self._counts()}.")
        self.terminal.conclude(report)
        return report

    def _counts(self) -> str:
        held = counted(self._progress.conversations, "conversation")
        return f"{held} and {counted(self._progress.buffers, 'buffer')}"

    def _saved(self, failure: Failure, result: Result) -> Result:
        """The result with the command that replays it."""
        if not self._folder:
            return result
        try:
            path = save_reproduction(failure, self._folder)
        except FileError as error:
            text = " ".join(build_reproduction(failure).decode().split())
            self.terminal.remark(f"The reproduction is not saved: {error}. It would hold: {text}")
            return result
        campaign = self._campaign
        words = ["fuzz", "--replay", str(path), *["--strict"] * campaign.strict]
        if self._engine and self._engine not in RELEASES:
            words += ["--engine", self._engine]
        if campaign.game and not holds_whole(campaign.game):
            words += campaign.game.origin.as_arguments() if campaign.game.origin else []
        if campaign.timeout_scale != 1:
            words += ["--timeout-scale", f"{campaign.timeout_scale:g}"]
        return replace(result, rerun=lakit_command([*words, *campaign.target.as_arguments()]))
