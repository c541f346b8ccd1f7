"""`lakit record`."""

import io
import math
import os
import socket
import threading
from pathlib import Path

import click

from lakit.artifacts.recording import Kind
from lakit.cli.exits import BadInput, ExitCode, Failed
from lakit.cli.options import (
    detected_engine_option,
    limits_option,
    method_option,
    seconds_option,
    strict_option,
)
from lakit.cli.terminal import say, show_trainer_output
from lakit.cli.trainer_options import trainer_options
from lakit.codec import Limits, Method, Release, Transport
from lakit.codec.releases import DEFAULT_RELEASE
from lakit.codec.text import counted, printable
from lakit.codec.words import DEFAULT_HOST, DEFAULT_PORT
from lakit.conformance.engine_check.listening import exposure, is_listening_at
from lakit.conformance.judge import events
from lakit.conformance.judge.thresholds import EXIT_S
from lakit.conformance.launching.launch import NoConnection, TrainerLaunch
from lakit.conformance.launching.target import Target
from lakit.conformance.recording import Recording
from lakit.conformance.recording.events import event_data
from lakit.conformance.recording.proxy import Proxy
from lakit.conformance.recording.writer import Writer
from lakit.files import GrowingFile, check_writable
from lakit.inspection.recordings import recording_report, summary
from lakit.transport.launch import parse_address
from lakit.transport.sockets import game_switches, listen

_LATE_S = 0.2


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
@click.option("--force", is_flag=True, help="Replace RECORDING at the end. Until then, write RECORDING.new.")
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
    recording_existed = os.path.lexists(recording)
    if recording_existed and not force:
        raise BadInput(f"{recording} exists already; choose another name, or add --force")
    if recording_existed and not recording.is_file():
        raise BadInput(f"{recording} is not an ordinary file")
    check_writable(recording, make_folders=False)
    with listen(*parse_address(address)) as listener:
        if target.connect and is_listening_at(listener, *target.connect):
            raise BadInput(f"--connect and --listen are both {target}; give the trainer another port")
        with TrainerLaunch(target, release or DEFAULT_RELEASE, Transport.SOCKET, method) as launch:
            ready = _await_launched(launch, timeout)
            file = GrowingFile(recording)
            writer = Writer(
                io.BufferedWriter(file), release.name if release else None, lazy=recording_existed
            )
            proxy = Proxy(listener, lambda: ready.pop() if ready else launch.connect(timeout), writer)
            watcher = threading.Thread(target=_note_exit, args=(launch, writer), daemon=True)
            try:
                if warning := exposure(listener):
                    say(f"warning: {warning}")
                say("listening on {}:{}, for the trainer {}".format(*listener.getsockname(), target))
                say(f"start the game with {' '.join(game_switches(listener))}")
                process = launch.process
                if process:
                    writer.add(Kind.EVENT, data=event_data(events.Started(False, not keep_waiting, True)))
                    watcher.start()
                proxy.serve(
                    keep_waiting=keep_waiting,
                    give_up=lambda: bool(process and not process.alive),
                    on_notice=say,
                )
                if process and proxy.has_served:
                    watcher.join(EXIT_S + _LATE_S)  # it may be saving its work
            except KeyboardInterrupt:
                say("interrupted; judging what was recorded")
            finally:
                proxy.stop()
                writer.close()
                if not proxy.has_served:
                    file.discard()
                elif not writer.problem:
                    file.keep()
            _see_off(launch, proxy)
    if not proxy.has_served:
        raise Failed("no game began training, so nothing was recorded")
    if writer.problem:
        raise BadInput(f"{file.path} is incomplete: {writer.problem}")
    return _conclude(Recording(recording, release=release, limits=limits), strict)


def _await_launched(launch: TrainerLaunch, timeout: float) -> list[socket.socket]:
    """The first game's connection. A game that waited behind the proxy would use up its timeout."""
    if launch.process is None:
        return []
    try:
        return [launch.connect(timeout)]
    except NoConnection as error:
        show_trainer_output(launch.process.output_tail())
        raise Failed(str(error)) from None


def _note_exit(launch: TrainerLaunch, writer: Writer) -> None:
    if launch.process and launch.process.wait(math.inf):
        writer.add(Kind.EVENT, data=event_data(events.Exited(launch.process.exit_code)))


def _see_off(launch: TrainerLaunch, proxy: Proxy) -> None:
    """Shows the last lines of a launched trainer that has failed."""
    if launch.process is None:
        return
    code = launch.process.exit_code
    if code is None or (code == 0 and proxy.has_served):
        return
    show_trainer_output(launch.process.output_tail())
    say(f"the trainer exited with code {code}")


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
