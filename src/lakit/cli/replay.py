"""`lakit replay`."""

import functools
import itertools
import json
import math
from pathlib import Path

import click

from lakit.artifacts.loading import load_recording
from lakit.artifacts.source import naming
from lakit.cli import BadInput, ExitCode
from lakit.cli.options import (
    GroupedCommand,
    heading,
    limits_option,
    release_option,
    seconds_option,
    strict_option,
)
from lakit.cli.report_files import STDOUT, check_outputs, write_output
from lakit.cli.terminal import say
from lakit.cli.trainer_options import show_outcome, trainer_options
from lakit.codec import Limits, ProtocolError, Release, Transport
from lakit.codec.text import counted, printable
from lakit.conformance.probe.base import MAX_WAIT_S
from lakit.conformance.recording.recorded_game import RecordedGame
from lakit.conformance.recording.replay import Exchange, Replay
from lakit.conformance.target import Target
from lakit.files import blamed

TOLERANCE = 1e-5
_ROW = "{:>6}  {:>8}  {:>7}  {:<8}  {:>10}  {:>8}"


class _TwoLists(GroupedCommand):
    """Files stand before `--` and the trainer after it, which click cannot tell apart."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        split = args.index("--") if "--" in args else len(args)
        rest = super().parse_args(ctx, args[:split])
        ctx.params["more_files"] = ctx.params.get("trainer", ())
        ctx.params["trainer"] = tuple(args[split + 1 :])
        return rest


@click.command(cls=_TwoLists, short_help="Play a recorded game to a trainer, and judge the replies.")
@click.argument("recording")
@heading("The trainer")
@trainer_options(attach=True)
@seconds_option("--timeout", None, "How long to wait for a silent trainer.  [default: as the engine]")
@seconds_option("--max-wait", MAX_WAIT_S, "How long to wait for an answer, pings or not.")
@heading("The game")
@release_option("--engine", "release", "Play as this release or fork.  [default: the recorded one]")
@release_option(
    "--recorded-as", "recorded_as", "Read the recording as this one.  [default: as its config shows]"
)
@click.option(
    "--connection", type=click.IntRange(1), metavar="N", help="Play this one.  [default: the first game]"
)
@limits_option
@heading("Results")
@click.option("--compare", is_flag=True, help="Fail if a reply differs from the recorded one.")
@click.option(
    "--tolerance",
    type=float,
    metavar="X",
    help=f"Compare, and let a weight w differ by X * max(1, |w|).  [default: {TOLERANCE:g}]",
)
@strict_option
@click.option("--json", "json_file", metavar="FILE", help="Write the results here. - is standard output.")
def command(
    recording: str,
    more_files: tuple[str, ...],
    target: Target,
    transports: tuple[Transport, ...],
    release: Release | None,
    recorded_as: Release | None,
    connection: int | None,
    compare: bool,
    tolerance: float | None,
    timeout: float | None,
    max_wait: float,
    strict: bool,
    json_file: str | None,
    limits: Limits,
) -> ExitCode:
    """Play the game's side of RECORDING to a trainer, and judge the replies.

    RECORDING is a file of lakit record, or two raw streams, or a folder that holds just those two.

    \b
      lakit replay run.lakit --compare -- python train.py
      lakit replay engine-to-trainer.bin trainer-to-engine.bin --engine 5.8 --transport shm

    Exits with 1 if the trainer breaks a MUST or fails, or a compared reply differs.
    """
    if tolerance is not None and not 0 <= tolerance < math.inf:
        raise BadInput(f"--tolerance needs a number from 0, not {tolerance:g}")
    if compare and tolerance is None:
        tolerance = TOLERANCE
    with blamed("read", Path(recording)):
        paths = _paths(recording, *more_files)
    check_outputs({"json": json_file}, [*paths, *target.command])
    source = load_recording(paths, limits, recorded_as)
    with naming(paths):
        recorded = RecordedGame(source.with_its_fork(release), connection)
    replay = Replay(recorded, release or recorded.config.release, transports[0], tolerance, timeout, max_wait)
    show = functools.partial(click.echo, err=json_file == STDOUT)
    if recorded.cut:
        say(f"warning: playing only what comes before this: {recorded.cut}")
    title = f"{recorded.config.method}, engine {replay.release.name}, {replay.transport}: {target}"
    show(printable(f"{counted(recorded.buffers, 'buffer')} of {title}"))
    columns = "buffer", "episodes", "steps", "answer", "turnaround", "" if tolerance is None else "distance"
    show(_ROW.format(*columns).rstrip())
    numbers = itertools.count(1)
    replay.run(target, lambda exchange: show(_row(next(numbers), exchange)))
    show_outcome(replay.outcome, replay.transport, strict, err=json_file == STDOUT)
    for difference in replay.differences:
        show(printable(f"DIFFERS {difference}"))
    show(_last_line(replay, strict))
    if json_file is not None:
        write_output(json_file, json.dumps(replay.to_json(strict), indent=2) + "\n")
    return ExitCode.FINE if replay.passed(strict) else ExitCode.FINDINGS


def _paths(*names: str) -> list[Path]:
    if len(names) > 2:
        raise ProtocolError("expected one recording or two raw streams; put -- before the trainer's command")
    paths = list(map(Path, names))
    if len(paths) == 1 and paths[0].is_dir():
        return list(itertools.islice(sorted(paths[0].glob("*.bin")), 3))
    return paths


def _row(number: int, exchange: Exchange) -> str:
    apart = f"{exchange.distance.value:.2g}" if exchange.distance else ""
    figures = exchange.episodes, exchange.steps, exchange.answer, f"{exchange.turnaround_s:.2f} s", apart
    return _ROW.format(number, *figures).rstrip()


def _last_line(replay: Replay, strict: bool) -> str:
    """The verdict, with whatever the replay did not look at."""
    parts = [f"{len(replay.exchanges)} of {replay.recorded.buffers} answered"]
    if replay.recorded.cut:
        parts.append("the rest of the recording could not be played")
    if replay.outcome.trainer_failure:
        parts.append(replay.outcome.trainer_failure)
    elif replay.tolerance is None and replay.passed(strict):
        parts.append("without --compare, the weights were not compared")
    return f"{'Passed' if replay.passed(strict) else 'Failed'}: {'; '.join(parts)}."
