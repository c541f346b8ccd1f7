"""`lakit fuzz`: generated conversations against a trainer."""

import hashlib
import math
import random
import sys
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from lakit.cli.exits import BadInput, ExitCode
from lakit.cli.options import ReleaseType, method_option
from lakit.cli.trainer_options import timeout_scale_option, trainer_options
from lakit.codec import DEFAULT_RELEASE, RELEASES, ProtocolError, Transport, printable
from lakit.conformance.launching import Target
from lakit.conformance.reports import join_command, lakit_program
from lakit.fuzz import Conversation
from lakit.fuzz.campaign import (
    Campaign,
    Failure,
    Progress,
    build_reproduction,
    parse_reproduction,
    reproduce,
    run_campaign,
)
from lakit.fuzz.campaign.reproduction import LARGEST_FILE
from lakit.fuzz.campaign.supply import caches_elsewhere
from lakit.fuzz.campaign.traits import in_words, traits

_LOG_EVERY_S = 10.0
_OUTPUT_LINES = 6
_SEARCH_ONLY = ("seed", "seconds", "most", "shrink_seconds", "wide", "hostile", "keep_going", "method")


def _between(least: float, most: float = math.inf) -> Callable[..., float]:
    def check(context: click.Context, parameter: click.Parameter, value: float) -> float:
        if not least <= value <= most:  # click's FloatRange lets nan through
            limit = f"at least {least:g}" if math.isinf(most) else f"between {least:g} and {most:g}"
            raise click.BadParameter(f"{value:g} is not {limit}")
        return value

    return check


@click.command(short_help="Try generated conversations on a trainer, and shrink those that fail.")
@trainer_options()
@click.option(
    "--engine",
    metavar=ReleaseType.name,
    help=f"The engine release, or a fork.  [default: {DEFAULT_RELEASE.name}]",
)
@method_option
@click.option("--seed", type=int, metavar="N", help="Picks the conversations.  [default: a random one]")
@click.option(
    "--seconds",
    metavar="N",
    default=Campaign.seconds,
    show_default=True,
    callback=_between(0),
    help="How long to search.",
)
@click.option("--conversations", "most", type=click.IntRange(min=1), metavar="N", help="Stop after so many.")
@click.option(
    "--shrink-seconds",
    metavar="N",
    default=Campaign.shrink_seconds,
    show_default=True,
    callback=_between(0),
    help="How long to shrink each failure.",
)
@click.option("--wide", is_flag=True, help="Add what only custom engine code or a shipping build sends.")
@click.option("--hostile", is_flag=True, help="Add malformed conversations, on which it may not hang.")
@click.option("--strict", is_flag=True, help="A broken SHOULD fails too.")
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
    **options: Any,
) -> ExitCode:
    """Try generated conversations on a trainer, and shrink one that fails to the plainest that does.

    TRAINER is launched for each conversation, as `lakit check` launches it. The transport is the socket
    unless --transport says otherwise.

    \b
      lakit fuzz -- python train.py
      lakit fuzz --seconds 600 --keep-going --transport shm -- python train.py
      lakit fuzz --replay lakit-output/fuzz/reply-each-1a2b3c4d.json -- python train.py

    Exits with 0 if nothing fails, 1 for a failure, 2 for bad usage and 3 for a fault in lakit.
    """
    context = click.get_current_context()
    given = {name: value for name, value in options.items() if value is not None}
    campaign = Campaign(target, transport=transports[0], **{"seed": random.randrange(10**6), **given})
    if engine:
        campaign = replace(campaign, release=ReleaseType().convert(engine, None, context))
    if replay:
        for parameter in context.command.params:
            name = parameter.name or ""
            if name in _SEARCH_ONLY and context.get_parameter_source(name) is ParameterSource.COMMANDLINE:
                raise BadInput(f"--replay holds one given conversation, so {parameter.opts[0]} has no use")
        conversation = _read(replay, campaign if engine else None, transports)
        click.echo(f"Replaying on {_setting(campaign, conversation)}: {in_words(conversation)}")
        screen = _Screen(campaign, engine, None)
        screen.show(reproduce(campaign, conversation))
    else:
        _check_writable(output)
        click.echo(f"Fuzzing {_setting(campaign, campaign)} with --seed {campaign.seed}")
        screen = _Screen(campaign, engine, output)
        try:
            with caches_elsewhere():
                run_campaign(campaign, screen.show)
        except KeyboardInterrupt:
            screen.finish()
            raise
    return screen.finish()


def _setting(campaign: Campaign, of: Campaign | Conversation) -> str:
    return printable(f"{campaign.target} (engine {of.release.name}, {of.method}, {of.transport})")


def _read(path: Path, campaign: Campaign | None, transports: tuple[Transport, ...]) -> Conversation:
    try:
        with path.open("rb") as file:
            conversation = parse_reproduction(
                file.read(LARGEST_FILE + 1), campaign.release if campaign else None
            )
    except (OSError, ProtocolError) as error:
        raise BadInput(f"cannot replay {path}: {getattr(error, 'strerror', error)}") from None
    if conversation.transport not in transports:
        raise BadInput(f"{path} is a conversation over {conversation.transport}, not {transports[0]}")
    return conversation


def _check_writable(folder: Path) -> None:
    """Now instead of after the search, and without making a folder that may stay empty."""
    try:
        nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise BadInput(f"cannot write to {folder}: {error.strerror}; choose another with --output") from None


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
            self._say("\n".join(["", *map(printable, self._explain(failure)), ""]))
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
        verdict = _many(failing, "failure") if failing else "no failure"
        self._say(f"{self._counts()}: {verdict}" + (f", {_many(warnings, 'warning')}" if warnings else ""))
        return ExitCode.FINDINGS if failing else ExitCode.FINE

    def _counts(self) -> str:
        p = self._progress
        return (
            f"{_many(p.conversations, 'conversation')} and {_many(p.buffers, 'buffer')} in {p.seconds:.0f} s"
        )

    def _explain(self, failure: Failure) -> list[str]:
        finding = failure.finding
        label = "Smallest:" if failure.smallest else "Sent:"
        lines = [
            f"{'FAIL' if failure.counts else 'WARN'} {failure.requirement} ({failure.level})",
            f"  {label:<10}{failure.words}",
            f"  Expected: {finding.expected}",
            f"  Got:      {finding.got}",
            f"  Then:     {finding.consequence}",
        ]
        cited = dict.fromkeys(t.requirement for t in traits(failure.conversation) if t.requirement)
        if failure.smallest and (others := [id for id in cited if id != failure.requirement]):
            lines.append(f"  See also: {', '.join(others)}")
        for index, line in enumerate(failure.output.splitlines()[-_OUTPUT_LINES:]):
            lines.append(f"  {'' if index else 'Output:':<10}| {line}")
        if self._folder:
            lines.append(self._save(failure, self._folder))
        return lines

    def _save(self, failure: Failure, folder: Path) -> str:
        data = build_reproduction(failure)
        path = folder / f"{failure.requirement.lower()}-{hashlib.sha256(data).hexdigest()[:8]}.json"
        try:
            folder.mkdir(parents=True, exist_ok=True)
            path.write_bytes(data)
        except OSError as error:
            return (
                f"  Cannot write {path} ({error.strerror}). It would hold: {' '.join(data.decode().split())}"
            )
        campaign, target = self._campaign, self._campaign.target
        flags = {
            "--engine": self._engine not in RELEASES and self._engine,
            "--timeout-scale": campaign.timeout_scale != 1 and f"{campaign.timeout_scale:g}",
            "--trainer-path": target.trainer_path,
            "--trainer-module": target.trainer_module,
        }
        words = [*lakit_program(), "fuzz", "--replay", str(path), *["--strict"] * campaign.strict]
        words += [word for flag, value in flags.items() if value for word in (flag, str(value))]
        words += ["--", *target.command] if target.command else ["--connect", str(target)]
        return f"  Replay:   {join_command(words)}"

    def _say(self, text: str) -> None:
        self._status("")
        click.echo(text)

    def _status(self, text: str) -> None:
        if text or self._status_width:
            click.echo(f"\r{text:<{self._status_width}}" + "\r" * (not text), err=True, nl=False)
        self._status_width = len(text)


def _many(count: int, thing: str) -> str:
    return f"{count} {thing}{'s' * (count != 1)}"
