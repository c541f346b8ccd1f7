"""`lakit check`: run the conformance cases against a trainer."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from lakit.cli import BadInput, ExitCode
from lakit.cli.options import (
    ReleaseType,
    config_option,
    heading,
    look_in_working_folder,
    networks_option,
    only_option,
    skip_option,
    strict_option,
)
from lakit.cli.report_files import STDOUT, ReportFiles, check_outputs, exit_code, report_options, write_log
from lakit.cli.terminal import say, show_columns
from lakit.cli.trainer_options import VerdictCommand, timeout_scale_option, trainer_options
from lakit.codec import Transport
from lakit.codec.releases import DEFAULT_RELEASE
from lakit.codec.words import METHODS
from lakit.conformance.cases.case import Case
from lakit.conformance.checking import CheckRun
from lakit.conformance.options import DEFAULT_JOBS, CheckOptions
from lakit.conformance.reports.results import INTERRUPTED
from lakit.conformance.target import Target
from lakit.files import check_writable


@click.command(cls=VerdictCommand, short_help="Run the conformance cases against a trainer.")
@heading("The trainer")
@trainer_options()
@heading("The game")
@click.option(
    "--engine",
    metavar=f"{ReleaseType.name}|all",
    multiple=True,
    help=f"The engine release, or a fork. Repeatable.  [default: {DEFAULT_RELEASE.name}]",
)
@click.option(
    "--method",
    type=click.Choice(list(METHODS)),
    help="The training method. With flow, the engine is 5.8.  [default: ppo]",
)
@config_option("Check against this game")
@networks_option
@heading("Which cases")
@only_option
@skip_option
@click.option(
    "--quick", is_flag=True, help="Leave out the long waits, and the cases that need a launch of their own."
)
@click.option("--learning", is_flag=True, help="Add the slower cases on what is learned.")
@click.option("--soak", is_flag=True, help="Add the cases that take minutes: a long run, and a paused game.")
@click.option("--list", "only_list", is_flag=True, help="Show the cases, and launch nothing.")
@heading("Verdicts")
@strict_option
@click.option(
    "--known-failures",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="Cases that are expected to fail. One that passes fails the run.",
)
@click.option(
    "--write-baseline",
    type=click.Path(),
    metavar="FILE",
    help="Store the verdicts, and what the trainer computes from fixed buffers.",
)
@click.option(
    "--baseline", type=click.Path(), metavar="FILE", help="Fail only on what differs from that baseline."
)
@click.option("--fail-fast", is_flag=True, help="Skip the rest after the first failure.")
@heading("Pace")
@click.option(
    "--jobs",
    type=click.IntRange(min=1),
    metavar="N",
    default=DEFAULT_JOBS,
    show_default=True,
    help="How many trainers run at once.",
)
@timeout_scale_option
@heading("Reports")
@report_options
@click.option(
    "--record",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="Keep each failing conversation here, for lakit inspect and lakit replay.",
)
def command(
    target: Target,
    transports: tuple[Transport, ...],
    config_files: tuple[Path, ...],
    network_files: tuple[Path, ...] | None,
    only_list: bool,
    reports: ReportFiles,
    **options: Any,
) -> ExitCode:
    """Run the conformance cases against a trainer, over both transports.

    TRAINER is launched as the engine would launch it, with the engine's arguments appended. If it holds
    {address}, {port}, {task_dir} or {guid}, those are filled and nothing is appended. With no trainer,
    the reference trainer is checked, or the minimal one if torch is not installed.

    \b
      lakit check -- python train.py
      lakit check --config MyProject -- python train.py
      lakit check --write-baseline baseline.json -- python train.py
      lakit check --baseline baseline.json -- python edited.py
      lakit check --engine 5.6 --engine 5.8 -- python train.py
      lakit check --only "reply.*" --html report.html -- ./trainer --port "{port}"
      lakit check --connect 127.0.0.1:48491 --timeout-scale 100

    Exits with 0 if nothing fails, 1 if a case fails or none could be judged, 2 for bad usage and 3 for a
    fault in lakit.
    """
    for engine in options["engine"]:
        look_in_working_folder(engine)
    networks = network_files or ()
    options |= {"config": config_files, "networks": networks}
    run = CheckRun(target, transports, CheckOptions(**options), listing=only_list)
    if only_list:
        _list(run)
        if reports.names:
            say("--list runs nothing, so no report is written")
        return ExitCode.FINE
    inputs = [options["known_failures"], options["baseline"], *config_files, *networks, *target.command]
    if options["write_baseline"] == STDOUT:
        raise BadInput("--write-baseline needs the name of a file")
    check_outputs({**reports.names, "write-baseline": options["write_baseline"]}, filter(None, inputs))
    if options["record"]:
        check_writable(options["record"] / "case.lakit")
    terminal = reports.terminal()
    terminal.announce(run.report())
    try:
        with terminal.progress(len(run.cases)) as advance:
            report = run.run(
                advance,
                on_progress=terminal.remark,
                on_waiting=lambda: terminal.waiting(run.results, len(run.cases)),
            )
    except KeyboardInterrupt:
        terminal.show(replace(run.report(), cut_short=INTERRUPTED))  # earlier report files stay as they are
        raise
    terminal.show(write_log(report))
    reports.write(report)
    if options["write_baseline"] and run.write_baseline(terminal.say):
        return ExitCode.FINE
    return exit_code(report)


def _list(run: CheckRun) -> None:
    game = next(iter(run.checks.values())).game
    transports: dict[Case, list[str]] = {}
    for case, transport in dict.fromkeys(run.cases):
        transports.setdefault(case, []).append(transport)

    def words(case: Case) -> str:
        misfit = case.script.misfit(game)
        return f"skipped: {misfit}" if misfit else case.sends

    show_columns((c.id, c.level, c.requirement, ",".join(own), words(c)) for c, own in transports.items())
