"""Where results go: the terminal, `--json`, `--junit` and `--html`, and the exit code."""

import contextlib
import functools
import os
import sys
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import click

from lakit.cli import BadInput, ExitCode
from lakit.cli.terminal import say
from lakit.codec.text import printable
from lakit.conformance.judge.findings import Verdict
from lakit.conformance.reports.formats import html_report, json_report, junit_report
from lakit.conformance.reports.results import EXPLAINED, Report
from lakit.conformance.reports.terminal import Terminal, log_report
from lakit.files import FileError, check_writable, is_stream, write_file

Callback = Callable[..., Any]

STDOUT = "-"
LOG = Path("lakit-output", "check.log")
_FORMATS = {
    "json": (json_report, "Write the results as JSON. A FILE of - is standard output."),
    "junit": (junit_report, "Write them as JUnit XML."),
    "html": (html_report, "Write them as one page, with a timeline of each exchange."),
}


def check_outputs(names: Mapping[str, str | None], inputs: Iterable[str | Path] = ()) -> None:
    """Refuses, before the run, a file that cannot be written or that is one of `inputs`.

    `names` has each option's file.
    """
    taken = {_identity(name) for name in inputs if os.path.isfile(name)}  # noqa: PTH113 (never raises)
    for option, name in names.items():
        if name is None:
            continue
        if not name or name.startswith("--"):
            raise BadInput(f"--{option} needs the name of a file")
        if _identity(name) in taken:
            raise BadInput(f"{name} is named twice, so --{option} would overwrite it")
        taken.add(_identity(name))
        if name != STDOUT:
            check_writable(Path(name))


def write_output(name: str, text: str) -> None:
    if name == STDOUT:
        click.echo(text, nl=False)
    else:
        write_file(Path(name), text.encode())


@dataclass(frozen=True)
class ReportFiles:
    names: Mapping[str, str]
    """The file of each format that was asked for."""

    def terminal(self) -> Terminal:
        """Prints to standard error if a report file goes to standard output."""
        return Terminal(sys.stderr if STDOUT in self.names.values() else sys.stdout)

    def write(self, report: Report) -> None:
        """Writes every file that can be written, and then raises for those that could not."""
        failures = []
        for format, name in self.names.items():
            try:
                write_output(name, _FORMATS[format][0](report))
                if name != STDOUT:
                    click.echo(printable(f"Wrote {name}"), err=True)
            except FileError as error:
                failures.append(str(error))
        if failures:
            raise BadInput("; ".join(failures))

    def write_draft(self, report: Report) -> None:
        """For a run that may be killed before `write`, which also reports whatever goes wrong here."""
        for format, name in self.names.items():
            if name != STDOUT and not is_stream(Path(name)):
                with contextlib.suppress(FileError):
                    write_output(name, _FORMATS[format][0](report))


def report_options(callback: Callback) -> Callback:
    """Gives the command `reports`, a `ReportFiles`."""

    @functools.wraps(callback)
    def with_files(**arguments: Any) -> Any:
        names = {format: arguments.pop(format) for format in _FORMATS}
        return callback(reports=ReportFiles({f: n for f, n in names.items() if n is not None}), **arguments)

    decorated: Callback = with_files
    for format, (_, help) in reversed(_FORMATS.items()):
        decorated = click.option(f"--{format}", metavar="FILE", help=help)(decorated)
    return decorated


def write_log(report: Report) -> Report:
    """Saves the findings in full, since the terminal abridges them. The report then names the file."""
    if not any(result.verdict in EXPLAINED for result in report.results):
        return report
    try:
        write_file(LOG, log_report(report).encode())
    except FileError as error:
        say(f"the findings are not saved: {error}")
        return report
    return replace(report, log=str(LOG))


def exit_code(report: Report) -> ExitCode:
    return {Verdict.ERROR: ExitCode.FAULT, Verdict.FAIL: ExitCode.FINDINGS}.get(report.verdict, ExitCode.FINE)


def _identity(name: str | Path) -> str:
    return os.path.normcase(os.path.realpath(name))
