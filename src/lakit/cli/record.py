"""`lakit record`."""

import contextlib
import ipaddress
import os
import socket
from pathlib import Path
from typing import BinaryIO

import click

from lakit.cli.exits import BadInput, ExitCode, Failed
from lakit.cli.limits import limits_option
from lakit.cli.options import method_option
from lakit.cli.recording_options import detected_engine_option, seconds_option, strict_option
from lakit.cli.trainer_options import trainer_options
from lakit.codec import (
    DEFAULT_HOST,
    DEFAULT_PORT,
    DEFAULT_RELEASE,
    Limits,
    Method,
    Release,
    Transport,
    printable,
    quoted,
)
from lakit.conformance.engine_check.listening import exposure, game_switches, listen
from lakit.conformance.inspection.recordings import counted, recording_report, summary
from lakit.conformance.launching import NoConnection, Target, TrainerLaunch, TrainerProcess
from lakit.conformance.recording import Recording
from lakit.conformance.recording.proxy import Proxy
from lakit.conformance.recording.writer import Writer
from lakit.transport import parse_address

_GRACE_S = 5.0


@click.command(short_help="Record what a game and a trainer say to each other, and judge both.")
@click.argument("recording", type=click.Path(dir_okay=False, path_type=Path))
@trainer_options()
@click.option(
    "--listen",
    "address",
    metavar="HOST:PORT",
    default=f"{DEFAULT_HOST}:{DEFAULT_PORT}",
    show_default=True,
    help="Where the game connects. Port 0 takes a free one.",
)
@detected_engine_option
@method_option
@click.option("--force", is_flag=True, help="Replace RECORDING if it exists.")
@click.option(
    "--keep-waiting", is_flag=True, help="Wait for more games after the last has gone, until Ctrl-C."
)
@seconds_option("--timeout", 60.0, "How long the trainer may take to accept a game's connection.")
@strict_option
@limits_option
def command(
    recording: Path,
    target: Target,
    transports: tuple[Transport, ...],
    address: str,
    release: Release | None,
    method: Method,
    force: bool,
    keep_waiting: bool,
    timeout: float,
    strict: bool,
    limits: Limits,
) -> ExitCode:
    """Stand between a game and a trainer, and write all that they send to RECORDING.

    It ends when the last game has left, or on Ctrl-C, and then judges both sides. --method only chooses
    the module in a launched trainer's arguments.

    \b
      lakit record run.lakit --connect 127.0.0.1:48492
      lakit record run.lakit --engine 5.6 -- python train.py

    Exits with 1 if either side has broken a MUST.
    """
    if Transport.SOCKET not in transports:
        raise BadInput("only a socket can be recorded; lakit replay can play that over shared memory")
    if os.path.lexists(recording) and not force:
        raise BadInput(f"{recording} exists already; choose another name, or add --force")
    if os.path.lexists(recording) and not recording.is_file():
        raise BadInput(f"{recording} is not an ordinary file")
    if not recording.parent.is_dir():
        raise BadInput(f"cannot write {recording}: there is no such folder")
    with listen(*parse_address(address)) as listener:
        _refuse_loop(listener, target)
        with TrainerLaunch(target, release or DEFAULT_RELEASE, Transport.SOCKET, method) as launch:
            ready = _await_launched(launch, timeout)
            file, previous = _create(recording, force)
            writer = Writer(file, release.name if release else None)
            proxy = Proxy(listener, lambda: ready.pop() if ready else launch.connect(timeout), writer)
            try:
                _announce(listener, target)
                process = launch.process
                proxy.serve(
                    keep_waiting=keep_waiting,
                    give_up=lambda: bool(process and not process.alive),
                    on_notice=_say,
                )
            except KeyboardInterrupt:
                _say("interrupted; judging what was recorded")
            finally:
                proxy.stop()
                writer.close()
                _settle(recording, previous, keep_new=proxy.has_served)
            _see_off(launch, proxy)
    if writer.problem:
        raise BadInput(f"{recording} is incomplete: {writer.problem}")
    if not proxy.has_served:
        raise Failed("no game began training, so nothing was recorded")
    return _conclude(Recording(recording, release=release, limits=limits), strict)


def _refuse_loop(listener: socket.socket, target: Target) -> None:
    if target.connect is None:
        return
    try:
        theirs = ipaddress.ip_address(socket.gethostbyname(target.connect[0]))
    except (OSError, UnicodeError):
        raise BadInput(f"the host {quoted(target.connect[0])} has no IPv4 address") from None
    host, port = listener.getsockname()
    ours = ipaddress.ip_address(host)
    same_host = theirs == ours or theirs.is_unspecified or (ours.is_unspecified and theirs.is_loopback)
    if same_host and port == target.connect[1]:
        raise BadInput(f"--connect and --listen are both {target}; give the trainer another port")


def _await_launched(launch: TrainerLaunch, timeout: float) -> list[socket.socket]:
    """The first game's connection. A game that waited behind the proxy would use up its timeout."""
    if launch.process is None:
        return []
    try:
        return [launch.connect(timeout)]
    except NoConnection as error:
        _show_output(launch.process)
        raise Failed(str(error)) from None


def _show_output(process: TrainerProcess) -> None:
    if lines := "".join(f"\n  | {line}" for line in process.output_tail().splitlines()):
        click.echo(f"The trainer's last output:{lines}", err=True)


def _create(path: Path, force: bool) -> tuple[BinaryIO, Path | None]:
    """Also gives the file that is replaced, which is kept until there is something to replace it with."""
    previous = None
    try:
        if force and path.exists():
            previous = path.rename(path.with_name(f"{path.name}.{os.getpid()}.previous"))
        return path.open("xb"), previous
    except OSError as error:
        if previous:
            previous.replace(path)
        raise BadInput(f"cannot write {path}: {error.strerror}") from None


def _settle(path: Path, previous: Path | None, *, keep_new: bool) -> None:
    with contextlib.suppress(OSError):
        if not keep_new:
            path.unlink()
            if previous:
                previous.replace(path)
        elif previous:
            previous.unlink()


def _announce(listener: socket.socket, target: Target) -> None:
    if warning := exposure(listener):
        _say(f"warning: {warning}")
    _say("listening on {}:{}, for the trainer {}".format(*listener.getsockname(), target))
    _say(f"start the game with {' '.join(game_switches(listener))}")


def _see_off(launch: TrainerLaunch, proxy: Proxy) -> None:
    """Shows the last lines of a launched trainer that has failed."""
    if launch.process is None:
        return
    with contextlib.suppress(KeyboardInterrupt):
        launch.process.wait(_GRACE_S * proxy.has_served)  # it may be saving its work
    code = launch.process.exit_code
    if code is None or (code == 0 and proxy.has_served):
        return
    _show_output(launch.process)
    _say(f"the trainer exited with code {code}")


def _conclude(recording: Recording, strict: bool) -> ExitCode:
    try:
        report = recording_report(recording)
    except OSError as error:
        raise BadInput(f"cannot read {recording.path} back: {error.strerror}") from None
    for conversation in report.transcript.conversations:
        click.echo(summary(conversation))
    for word, lines in (("warning", report.warnings), ("FAIL", report.findings)):
        for line in lines:
            click.echo(f"{word} {line}")
    counts = f"{counted(len(report.findings), 'failure')} and {counted(len(report.warnings), 'warning')}"
    click.echo(printable(f"Recorded in {recording.path}, with {counts}."))
    return ExitCode.FINDINGS if report.findings or (strict and report.warnings) else ExitCode.FINE


def _say(text: str) -> None:
    with contextlib.suppress(OSError):  # a closed pipe must not end the game's run
        click.echo(f"lakit: {printable(text)}", err=True)
