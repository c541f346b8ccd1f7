"""`lakit check`: run the conformance cases against a trainer."""

import time
from pathlib import Path

import click

from lakit.aliases.arguments import renamed_flag
from lakit.cli.exits import BadInput, ExitCode
from lakit.cli.options import ReleaseType, method_option
from lakit.cli.report_files import ReportFiles, exit_code, report_options
from lakit.cli.trainer_options import trainer_options
from lakit.codec import DEFAULT_RELEASE, Method, Transport
from lakit.conformance.cases import (
    Case,
    Check,
    KnownFailures,
    KnownFailuresError,
    Result,
    Selection,
    SelectionError,
    all_cases,
    read_known_failures,
    run_check,
)
from lakit.conformance.cases.runner import default_jobs
from lakit.conformance.launching import Target
from lakit.conformance.reports import Invocation
from lakit.conformance.reports.checks import MOST_TIMEOUT_SCALE


def _timeout_scale(context: click.Context, parameter: click.Parameter, factor: float) -> float:
    if not 1 <= factor <= MOST_TIMEOUT_SCALE:  # click's FloatRange lets nan through
        raise click.BadParameter(f"{factor:g} is not between 1 and {MOST_TIMEOUT_SCALE}")
    return factor


@click.command(short_help="Run the conformance cases against a trainer.")
@trainer_options()
@click.option(
    "--engine",
    metavar=ReleaseType.name,
    default=DEFAULT_RELEASE.name,
    show_default=True,
    help="The engine release, or a fork.",
)
@method_option
@click.option(
    "--only", metavar="GLOB", multiple=True, help="Run only the cases whose id matches. Repeatable."
)
@click.option("--skip", metavar="GLOB", multiple=True, help="Leave out those that match. Repeatable.")
@click.option("--list", "only_list", is_flag=True, help="Show the cases, and launch nothing.")
@click.option("--strict", is_flag=True, help="A broken SHOULD fails too.")
@click.option("--learning", is_flag=True, help="Add the cases that judge what is learned.")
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
    default=default_jobs,
    help="How many trainers run at once.  [default: 6 to 12, by the number of cores]",
)
@click.option("--fail-fast", is_flag=True, help="Skip the rest after the first failure.")
@renamed_flag("--patience", "--timeout-scale")
@click.option(
    "--timeout-scale",
    metavar="FACTOR",
    default=1.0,
    callback=_timeout_scale,
    help="Multiply every time limit, for a trainer in a debugger or on an emulator. At least 1.",
)
@report_options
def command(
    target: Target,
    transports: tuple[Transport, ...],
    engine: str,
    method: Method,
    only: tuple[str, ...],
    skip: tuple[str, ...],
    only_list: bool,
    strict: bool,
    learning: bool,
    known_failures: Path | None,
    jobs: int,
    fail_fast: bool,
    timeout_scale: float,
    files: ReportFiles,
) -> ExitCode:
    """Run the conformance cases against a trainer, over both transports.

    TRAINER is launched as the engine would launch it, with the engine's arguments appended. If it holds
    {address}, {port}, {task_dir} or {guid}, those are filled and nothing is appended. With no trainer,
    the reference trainer is checked, or the minimal one if torch is not installed.

    \b
      lakit check -- python train.py
      lakit check --only "reply.*" --html report.html -- ./trainer --port "{port}"
      lakit check --connect 127.0.0.1:48491 --timeout-scale 100

    Exits with 0 if nothing fails, 1 if a case fails, 2 for bad usage and 3 for a fault in lakit.
    """
    release = ReleaseType().convert(engine, None, click.get_current_context())
    selection = Selection(release, transports, method, only, skip, learning)
    try:
        chosen = selection.cases()
        known = read_known_failures(known_failures) if known_failures else KnownFailures()
        known.check_against(all_cases())
    except (SelectionError, KnownFailuresError) as error:
        raise BadInput(str(error)) from None
    if only_list:
        _list(chosen)
        if files.names:
            click.echo("lakit: --list runs nothing, so no report is written", err=True)
        return ExitCode.FINE
    files.check_writable([known_failures or "", *target.command])
    check = Check(
        target,
        selection,
        strict=strict,
        known_failures=known,
        jobs=jobs,
        fail_fast=fail_fast,
        timeout_scale=timeout_scale,
    )
    return _run(Invocation(check, engine, str(known_failures or "")), files)


def _run(invocation: Invocation, files: ReportFiles) -> ExitCode:
    terminal, began = files.terminal(), time.perf_counter()
    so_far: list[Result] = []
    terminal.announce(invocation.report([]))
    try:
        with terminal.progress(len(invocation.check.selection.cases())) as advance:

            def on_result(result: Result) -> None:
                so_far.append(result)
                advance(invocation.entry(result))

            results = run_check(invocation.check, on_result)
    except KeyboardInterrupt:
        # No file is written: a part of a run could be taken for a run that passed.
        terminal.show(invocation.report(so_far, time.perf_counter() - began), interrupted=True)
        raise
    report = invocation.report(results, time.perf_counter() - began)
    terminal.show(report)
    files.write(report)
    return exit_code(report)


def _list(chosen: list[tuple[Case, Transport]]) -> None:
    """One line for each case, with no heading, so that it can be searched and cut."""
    transports: dict[Case, list[str]] = {}
    for case, transport in chosen:
        transports.setdefault(case, []).append(transport)
    rows = [(case.id, case.level, case.requirement, ",".join(own)) for case, own in transports.items()]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    click.echo(
        "\n".join(
            "  ".join([*map(str.ljust, row, widths), case.sends])
            for row, case in zip(rows, transports, strict=True)
        )
    )
