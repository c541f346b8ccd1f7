"""`lakit check`: run the conformance cases against a trainer."""

from dataclasses import replace
from pathlib import Path

import click

from lakit.cli.exits import ExitCode
from lakit.cli.options import (
    ReleaseType,
    config_option,
    if_given,
    method_option,
    networks_option,
    only_option,
    skip_option,
    strict_option,
)
from lakit.cli.report_files import ReportFiles, check_outputs, exit_code, report_options
from lakit.cli.terminal import say, show_columns
from lakit.cli.trainer_options import timeout_scale_option, trainer_options
from lakit.codec import Method, Transport
from lakit.codec.releases import DEFAULT_RELEASE
from lakit.conformance.cases import (
    Case,
    Check,
    KnownFailures,
    Selection,
    all_cases,
    read_known_failures,
)
from lakit.conformance.cases.check import DEFAULT_JOBS
from lakit.conformance.launching.target import Target
from lakit.conformance.reports.checks import CheckRun, Invocation
from lakit.engine.game import Game
from lakit.files import check_writable
from lakit.inspection.game_files import selections_for


@click.command(short_help="Run the conformance cases against a trainer.")
@trainer_options()
@click.option(
    "--engine",
    "engines",
    metavar=f"{ReleaseType.name}|all",
    multiple=True,
    default=[DEFAULT_RELEASE.name],
    show_default=True,
    help="The engine release, or a fork. Repeatable.",
)
@method_option
@config_option("Check against this game")
@networks_option
@only_option
@skip_option
@click.option("--list", "only_list", is_flag=True, help="Show the cases, and launch nothing.")
@strict_option
@click.option("--learning", is_flag=True, help="Add the cases that judge what is learned.")
@click.option("--soak", is_flag=True, help="Add the cases that take minutes: a long run, and a paused game.")
@click.option(
    "--known-failures",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="Cases that are expected to fail. One that passes fails the run.",
)
@click.option(
    "--jobs",
    type=click.IntRange(min=1),
    metavar="N",
    default=DEFAULT_JOBS,
    show_default=True,
    help="How many trainers run at once.",
)
@click.option("--fail-fast", is_flag=True, help="Skip the rest after the first failure.")
@click.option(
    "--record",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="Keep each failing conversation here, for lakit inspect and lakit replay.",
)
@timeout_scale_option
@report_options
def command(
    target: Target,
    transports: tuple[Transport, ...],
    engines: tuple[str, ...],
    method: Method,
    config_files: tuple[Path, ...],
    network_files: tuple[Path, ...] | None,
    only: tuple[str, ...],
    skip: tuple[str, ...],
    only_list: bool,
    strict: bool,
    learning: bool,
    soak: bool,
    known_failures: Path | None,
    jobs: int,
    fail_fast: bool,
    record: Path | None,
    timeout_scale: float,
    files: ReportFiles,
) -> ExitCode:
    """Run the conformance cases against a trainer, over both transports.

    TRAINER is launched as the engine would launch it, with the engine's arguments appended. If it holds
    {address}, {port}, {task_dir} or {guid}, those are filled and nothing is appended. With no trainer,
    the reference trainer is checked, or the minimal one if torch is not installed.

    \b
      lakit check -- python train.py
      lakit check --config MyProject -- python train.py
      lakit check --engine 5.6 --engine 5.8 -- python train.py
      lakit check --only "reply.*" --html report.html -- ./trainer --port "{port}"
      lakit check --connect 127.0.0.1:48491 --timeout-scale 100

    Exits with 0 if nothing fails, 1 if a case fails, 2 for bad usage and 3 for a fault in lakit.
    """
    context = click.get_current_context()
    releases = {
        name: None if name == "all" else ReleaseType().convert(name, None, context)
        for name in if_given("engines", engines) or ()
    }
    base = Selection(transports=transports, only=only, skip=skip, learning=learning, soak=soak)
    selections = selections_for(base, releases, if_given("method", method), config_files, network_files or ())
    known = read_known_failures(known_failures) if known_failures else KnownFailures()
    known.check_against(all_cases())
    terminal = files.terminal()
    check = Check(
        target,
        strict=strict,
        known_failures=known,
        jobs=jobs,
        fail_fast=fail_fast,
        timeout_scale=timeout_scale,
        record=record,
        on_progress=terminal.remark,
    )
    run = CheckRun(
        [
            Invocation(replace(check, selection=s), name, str(known_failures or ""))
            for name, s in selections.items()
        ]
    )
    if only_list:
        _list(run.cases, run.invocations[0].check.selection.game)
        if files.names:
            say("--list runs nothing, so no report is written")
        return ExitCode.FINE
    check_outputs(files.names, [known_failures or "", *config_files, *(network_files or ()), *target.command])
    if record:
        check_writable(record / "case.lakit")
    terminal.announce(run.report())
    try:
        with terminal.progress(len(run.cases)) as advance:
            report = run.run(advance)
    except KeyboardInterrupt:
        # No file is written: a part of a run could be taken for a run that passed.
        terminal.show(run.report(), interrupted=True)
        raise
    terminal.show(report)
    files.write(report)
    return exit_code(report)


def _list(chosen: list[tuple[Case, Transport]], game: Game | None) -> None:
    transports: dict[Case, list[str]] = {}
    for case, transport in dict.fromkeys(chosen):
        transports.setdefault(case, []).append(transport)

    def words(case: Case) -> str:
        misfit = case.script.misfit(game)
        return f"skipped: {misfit}" if misfit else case.sends

    show_columns((c.id, c.level, c.requirement, ",".join(own), words(c)) for c, own in transports.items())
