"""`lakit check-engine`: act as the trainer, and check a game."""

import contextlib
import subprocess
from dataclasses import replace

import click

from lakit.cli import BadInput, ExitCode, Failed
from lakit.cli.options import (
    GroupedCommand,
    detected_engine_option,
    heading,
    limits_option,
    only_option,
    seconds_option,
    skip_option,
    strict_option,
)
from lakit.cli.report_files import ReportFiles, check_outputs, exit_code, report_options
from lakit.cli.terminal import say, show_columns
from lakit.codec import Limits, Release, Transport
from lakit.codec.words import DEFAULT_HOST, DEFAULT_PORT
from lakit.conformance.engine_check.cases import select_cases
from lakit.conformance.engine_check.peers import Options, Peer, SharedMemoryPeer, SocketPeer
from lakit.conformance.engine_check.runner import EngineCheck
from lakit.conformance.launch import ScratchFolder
from lakit.transport.launch import Launch, parse_address, parse_launch
from lakit.transport.sockets import exposure


@click.command(
    "check-engine",
    cls=GroupedCommand,
    short_help="Be the trainer, and check a game.",
    # From the first other word on, everything is the engine's.
    context_settings={"allow_interspersed_args": False},
)
@click.argument("engine_arguments", nargs=-1, type=click.UNPROCESSED, metavar="[ENGINE ARGS]")
@heading("The game")
@click.option(
    "--listen",
    "address",
    metavar="HOST:PORT",
    help=f"Where the game connects. Port 0 takes a free one.  [default: {DEFAULT_HOST}:{DEFAULT_PORT}]",
)
@click.option(
    "--transport",
    type=click.Choice([transport.value for transport in Transport]),
    help="With shm, create controls for a game to attach to.  [default: socket]",
)
@detected_engine_option
@seconds_option("--wait", Options.wait_s, "How long the game may take to begin, and to fill a buffer.")
@seconds_option("--timeout", Options.timeout_s, "The game's own timeout, which pings have to carry it past.")
@limits_option
@heading("Cases")
@only_option
@skip_option
@click.option("--list", "only_list", is_flag=True, help="Show the cases, and wait for no game.")
@click.option("--risky", is_flag=True, help="Add the cases that can crash a real editor or fail its run.")
@strict_option
@heading("Reports")
@report_options
def command(
    engine_arguments: tuple[str, ...],
    address: str | None,
    transport: str | None,
    release: Release | None,
    only: tuple[str, ...],
    skip: tuple[str, ...],
    only_list: bool,
    risky: bool,
    strict: bool,
    wait: float,
    timeout: float,
    reports: ReportFiles,
    limits: Limits,
) -> ExitCode:
    """Be the trainer for one run of a game, and check the game against spec/engine.md.

    Start training in the game, and let it run until the check ends it, after six buffers at most. The
    game only ever gets its own networks back. ENGINE ARGS are those that a game gives the trainer that
    it launches; lakit's own options go before them.

    \b
      lakit check-engine
      lakit check-engine --transport shm --json report.json
      lakit play cartpole -- lakit check-engine --risky --json report.json

    Exits with 0 if nothing fails, and with 1 if a case fails or the game leaves before it could be judged.
    """
    options = Options(release, limits, wait, timeout, max(Options.reaction_s, 2 * timeout))
    launch = _launch(engine_arguments, address, transport)
    cases = select_cases(launch.transport, only, skip)
    if only_list:
        show_columns(
            (c.id, c.level, c.requirement, f"{c.sends} (--risky)" if c.risky else c.sends) for c in cases
        )
        return ExitCode.FINE
    if not risky and all(case.risky for case in cases):
        raise BadInput("the chosen cases can crash an editor or fail its run, so they need --risky")
    check_outputs(reports.names)
    with contextlib.ExitStack() as stack:
        report = EngineCheck(
            _open(launch, options, stack),
            cases,
            risky,
            strict,
            on_step=lambda case: say(f"{case.id}: {case.sends}"),
            before_ending=reports.write_draft,
            only=only,
        ).run()
    try:
        reports.write(report)  # first, since a game that has launched us may kill us at any moment
    finally:
        terminal = reports.terminal()
        terminal.announce(report)
        terminal.show(report)
    if report.incomplete:
        raise Failed(f"the check is incomplete: {report.incomplete}")
    return exit_code(report)


def _launch(arguments: tuple[str, ...], address: str | None, transport: str | None) -> Launch:
    if arguments and (address or transport):
        raise BadInput("the engine's arguments say where the game is, so leave out --listen and --transport")
    if transport == Transport.SHARED_MEMORY:
        if address:
            raise BadInput("--listen is for --transport socket")
        return Launch(Transport.SHARED_MEMORY, create_controls=True)
    if address:
        host, port = parse_address(address)
        return Launch(host=host, port=port)
    return parse_launch(arguments)


def _open(launch: Launch, options: Options, stack: contextlib.ExitStack) -> Peer:
    peer: Peer
    if launch.transport is Transport.SOCKET:
        peer = SocketPeer(launch, options)
        if warning := exposure(peer.listener):
            say(f"warning: {warning}")
    else:
        folder = launch.folder or stack.enter_context(ScratchFolder()).path
        peer = SharedMemoryPeer(replace(launch, folder=folder), options)
    say(f"listening on {peer.place}")
    if not launch.by_engine:
        say(f"start the game with {subprocess.list2cmdline(peer.game_switches)}")
    return peer
