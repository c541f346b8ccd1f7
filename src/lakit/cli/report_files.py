"""`--json`, `--junit` and `--html`, and any other output that may be a file or standard output."""

import contextlib
import functools
import os
import sys
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click

from lakit.cli.exits import BadInput, ExitCode
from lakit.codec.text import printable
from lakit.conformance.cases import Verdict
from lakit.conformance.reports import Report, Terminal, html_report, json_report, junit_report
from lakit.files import FileError, check_writable, is_stream, write_file

Callback = Callable[..., Any]

STDOUT = "-"
_FORMATS = {
    "json": (json_report, "Write the results as JSON. A FILE of - is standard output."),
    "junit": (junit_report, "Write them as JUnit XML."),
    "html": (html_report, "Write them as one page, with a timeline of each exchange."),
}


def check_outputs(names: Mapping[str, str | None], inputs: Iterable[str | Path] = ()) -> None:
    """Refuses now instead of after the run, and changes nothing. `names` go by option; `inputs` stay."""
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
        """It makes way for a report that goes to standard output."""
        return Terminal(sys.stderr if STDOUT in self.names.values() else sys.stdout)

    def write(self, report: Report) -> None:
        """One file that fails does not cost the others."""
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
    """Gives the command `files`, a `ReportFiles`."""

    @functools.wraps(callback)
    def with_files(**arguments: Any) -> Any:
        names = {format: arguments.pop(format) for format in _FORMATS}
        return callback(files=ReportFiles({f: n for f, n in names.items() if n is not None}), **arguments)

    decorated: Callback = with_files
    for format, (_, help) in reversed(_FORMATS.items()):
        decorated = click.option(f"--{format}", metavar="FILE", help=help)(decorated)
    return decorated


def exit_code(report: Report) -> ExitCode:
    if Verdict.ERROR in report.counts:
        return ExitCode.FAULT
    return ExitCode.FINDINGS if Verdict.FAIL in report.counts else ExitCode.FINE


def _identity(name: str | Path) -> str:
    return os.path.normcase(os.path.realpath(name))
