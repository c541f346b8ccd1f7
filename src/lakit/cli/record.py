"""`lakit record`."""

import os
import socket
from pathlib import Path

import click

from lakit.artifacts.recording import Recording
from lakit.cli import BadInput, ExitCode, Failed
from lakit.cli.options import (
    GroupedCommand,
    detected_engine_option,
    heading,
    limits_option,
    method_option,
    seconds_option,
    strict_option,
)
from lakit.cli.terminal import say, show_trainer_output
from lakit.cli.trainer_options import trainer_options
from lakit.codec import Limits, Method, Release, Transport
from lakit.codec.text import counted, printable
from lakit.codec.words import DEFAULT_HOST, DEFAULT_PORT
from lakit.conformance.recording.recorder import Recorder
from lakit.conformance.recording.transcript import transcribe
from lakit.conformance.target import Target
from lakit.files import check_writable
from lakit.inspection.recordings import failures, summary
from lakit.spec import Level
from lakit.transport.launch import parse_address
from lakit.transport.sockets import exposure, game_switches, is_listening_at, listen


@click.command(cls=GroupedCommand, short_help="Record what a game and a trainer say, and judge both.")
@click.argument("recording", type=click.Path(dir_okay=False, path_type=Path))
@heading("The trainer")
@trainer_options()
@method_option
@seconds_option("--timeout", 60.0, "How long the trainer may take to accept a game's connection.")
@heading("The game")
@click.option(
    "--listen",
    "address",
    metavar="HOST:PORT",
    default=f"{DEFAULT_HOST}:{DEFAULT_PORT}",
    show_default=True,
    help="Where the game connects. Port 0 takes a free one.",
)
@detected_engine_option
@click.option(
    "--keep-waiting", is_flag=True, help="Wait for more games after the last has gone, until Ctrl-C."
)
@heading("The recording")
@click.option("--force", is_flag=True, help="Replace RECORDING at the end. Until then, write RECORDING.new.")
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

    Exits with 1 if either side has broken a MUST, or a launched trainer has failed.
    """
    if Transport.SOCKET not in transports:
        raise BadInput("only a socket can be recorded; lakit replay can play that over shared memory")
    if os.path.lexists(recording) and not force:
        raise BadInput(f"{recording} exists already; choose another name, or add --force")
    if os.path.lexists(recording) and not recording.is_file():
        raise BadInput(f"{recording} is not an ordinary file")
    check_writable(recording, make_folders=False)
    with listen(*parse_address(address)) as listener:
        if target.connect and is_listening_at(listener, *target.connect):
            raise BadInput(f"--connect and --listen are both {target}; give the trainer another port")
        recorder = Recorder(recording, target, release, method, keep_waiting, timeout, say)
        recorder.run(listener, lambda: _announce(listener, target))
    show_trainer_output(recorder.trainer_output)
    if recorder.problem:
        raise Failed(f"nothing was recorded: {recorder.trainer_failure or recorder.problem}")
    if recorder.write_problem:
        raise BadInput(recorder.write_problem)
    code = _judge(Recording(recording, release=release, limits=limits), strict)
    if recorder.trainer_failure:
        raise Failed(recorder.trainer_failure)
    return code


def _announce(listener: socket.socket, target: Target) -> None:
    if warning := exposure(listener):
        say(f"warning: {warning}")
    say("listening on {}:{}, for the trainer {}".format(*listener.getsockname(), target))
    say(f"start the game with {' '.join(game_switches(listener))}")
    say("in an open editor, turn on bUseExternalTrainingProcess; in 5.5, skip the spawn node")


def _judge(recording: Recording, strict: bool) -> ExitCode:
    try:
        transcript = transcribe(recording)
    except OSError as error:
        raise BadInput(f"cannot read {recording.path} back: {error.strerror}") from None
    warnings, findings = list(transcript.problems(Level.SHOULD)), failures(transcript)
    for conversation in transcript.conversations:
        click.echo(summary(conversation))
    for word, lines in (("warning", warnings), ("FAIL", findings)):
        for line in lines:
            click.echo(f"{word} {line}")
    counts = f"{counted(len(findings), 'failure')} and {counted(len(warnings), 'warning')}"
    if not any(conversation.seen.buffers for conversation in transcript.conversations):
        counts += ", but no game sent a buffer, so there is nothing to replay"
    click.echo(printable(f"Recorded in {recording.path}, with {counts}."))
    return ExitCode.FINDINGS if findings or (strict and warnings) else ExitCode.FINE
