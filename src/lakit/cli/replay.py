"""`lakit replay`."""

import functools
import itertools
import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from lakit.cli.exits import BadInput, ExitCode
from lakit.cli.options import limits_option, release_option, seconds_option, strict_option
from lakit.cli.report_files import STDOUT, check_outputs, write_output
from lakit.cli.terminal import show_trainer_output
from lakit.cli.trainer_options import trainer_options
from lakit.codec import Limits, ProtocolError, Release, Transport
from lakit.codec.text import counted, printable
from lakit.conformance.launching.target import Target
from lakit.conformance.recording import Replay, ReplayResult, Script, open_recording
from lakit.conformance.recording.replay import Exchange
from lakit.files import FileError
from lakit.spec import Level

JSON_FORMAT = 1
TOLERANCE = 1e-5
_ROW = "{:>6}  {:>8}  {:>7}  {:<8}  {:>10}  {:>8}"


class _TwoLists(click.Command):
    """Files stand before `--` and the trainer after it, which click cannot tell apart."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        split = args.index("--") if "--" in args else len(args)
        rest = super().parse_args(ctx, args[:split])
        ctx.params["more_files"] = ctx.params.get("trainer", ())
        ctx.params["trainer"] = tuple(args[split + 1 :])
        return rest


@click.command(cls=_TwoLists, short_help="Play a recorded game to a trainer, and judge the replies.")
@click.argument("recording")
@trainer_options(attach=True)
@release_option("--engine", "release", "Play as this release or fork.  [default: the recorded one]")
@release_option(
    "--recorded-as", "recorded_as", "Read the recording as this one.  [default: as its config shows]"
)
@click.option(
    "--connection", type=click.IntRange(1), metavar="N", help="Play this one.  [default: the first game]"
)
@click.option("--compare", is_flag=True, help="Fail if a reply differs from the recorded one.")
@click.option(
    "--tolerance",
    type=float,
    metavar="X",
    help=f"Compare, and let a weight w differ by X * max(1, |w|).  [default: {TOLERANCE:g}]",
)
@seconds_option("--timeout", None, "How long the trainer may be silent.  [default: as the engine]")
@seconds_option("--max-wait", 600.0, "How long to wait for an answer, pings or not.")
@strict_option
@click.option("--json", "json_file", metavar="FILE", help="Write the results here. - is standard output.")
@limits_option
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

    Exits with 1 if the trainer breaks a MUST, or a compared reply differs.
    """
    if tolerance is not None and not 0 <= tolerance < math.inf:
        raise BadInput(f"--tolerance needs a number from 0, not {tolerance:g}")
    if compare and tolerance is None:
        tolerance = TOLERANCE
    try:
        paths = _paths(recording, *more_files)
        check_outputs({"json": json_file}, [*paths, *target.command])
        script = Script(open_recording(paths, recorded_as, limits), connection)
    except FileError:
        raise
    except OSError as error:
        raise BadInput(f"cannot read {error.filename or recording}: {error.strerror}") from None
    except ProtocolError as error:
        # Here --engine says what to play as, and it is the reading that went wrong.
        problem = str(error).replace("try --engine", "try --recorded-as")
        raise BadInput(f"{' + '.join([recording, *more_files])}: {problem}") from None
    replay = Replay(script, release or script.config.release, transports[0], tolerance, timeout, max_wait)
    say = functools.partial(click.echo, err=json_file == STDOUT)
    if script.cut:
        click.echo(f"lakit: warning: playing only what comes before this: {printable(script.cut)}", err=True)
    heading = f"{script.config.method}, engine {replay.release.name}, {replay.transport}: {target}"
    say(printable(f"{counted(script.buffers, 'buffer')} of {heading}"))
    columns = "buffer", "episodes", "steps", "answer", "turnaround", "distance" * (tolerance is not None)
    say(_ROW.format(*columns).rstrip())
    numbers = itertools.count(1)
    result = replay.run(target, lambda exchange: say(_row(next(numbers), exchange)))
    failures = [f for f in result.findings if strict or f.level is Level.MUST]
    passed = not (failures or result.differences or result.broken_off)
    show_trainer_output(result.trainer_output, err=json_file == STDOUT)
    for line in _problems(result, [finding.requirement for finding in failures]):
        say(printable(line))
    say(f"{'Passed' if passed else 'Failed'}: {len(result.exchanges)} of {script.buffers} answered.")
    if json_file is not None:
        write_output(json_file, json.dumps(_document(replay, result, passed), indent=2) + "\n")
    return ExitCode.FINE if passed else ExitCode.FINDINGS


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


def _problems(result: ReplayResult, failed: list[str]) -> Iterator[str]:
    for finding in result.findings:
        yield f"{'FAIL' if finding.requirement in failed else 'warning'} {finding.requirement}: {finding}"
    yield from (f"DIFFERS {difference}" for difference in result.differences)


def _document(replay: Replay, result: ReplayResult, passed: bool) -> dict[str, Any]:
    return {
        "format": JSON_FORMAT,
        "passed": passed,
        "release": replay.release.name,
        "transport": replay.transport,
        "tolerance": replay.tolerance,
        "cut": replay.script.cut,
        "exchanges": [
            {
                "episodes": e.episodes,
                "steps": e.steps,
                "answer": e.answer,
                "turnaround_s": e.turnaround_s,
                "distance": e.distance.value if e.distance and e.distance.value < math.inf else None,
            }
            for e in result.exchanges
        ],
        "findings": [finding.to_json() for finding in result.findings],
        "differences": result.differences,
    }
