"""`--json`, `--junit` and `--html`, for the commands that give verdicts."""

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
from lakit.codec import printable
from lakit.conformance.cases import Verdict
from lakit.conformance.reports import Report, Terminal, html_report, json_report, junit_report

Callback = Callable[..., Any]

_STDOUT = "-"
_FORMATS = {
    "json": (json_report, "Write the results as JSON. A FILE of - is standard output."),
    "junit": (junit_report, "Write them as JUnit XML."),
    "html": (html_report, "Write them as one page, with a timeline of each exchange."),
}


@dataclass(frozen=True)
class ReportFiles:
    names: Mapping[str, str]
    """The file of each format that was asked for."""

    def terminal(self) -> Terminal:
        """It makes way for a report that goes to standard output."""
        return Terminal(sys.stderr if _STDOUT in self.names.values() else sys.stdout)

    def check_writable(self, inputs: Iterable[str | Path] = ()) -> None:
        """Raises BadInput now instead of after the run, and changes nothing. `inputs` must be kept."""
        taken = {_identity(name) for name in inputs if os.path.isfile(name)}  # noqa: PTH113 (never raises)
        for format, name in self.names.items():
            if not name or name.startswith("--"):
                raise BadInput(f"--{format} needs the name of a file")
            if _identity(name) in taken:
                raise BadInput(f"{name} is named twice, so --{format} would overwrite it")
            taken.add(_identity(name))
            try:
                if name != _STDOUT:
                    _try_writing(Path(name))
            except OSError as error:
                raise BadInput(f"cannot write {name}: {error.strerror}") from None

    def write(self, report: Report) -> None:
        """One file that fails does not cost the others."""
        failures = []
        for format, name in self.names.items():
            text = _FORMATS[format][0](report)
            try:
                if name == _STDOUT:
                    click.echo(text, nl=False)
                else:
                    Path(name).parent.mkdir(parents=True, exist_ok=True)
                    Path(name).write_bytes(text.encode())
                    click.echo(printable(f"Wrote {name}"), err=True)
            except OSError as error:
                failures.append(f"cannot write {name}: {error.strerror}")
        if failures:
            raise BadInput("; ".join(failures))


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


def _try_writing(path: Path) -> None:
    if path.is_fifo():  # its reader would take our closing for the end
        return
    if path.exists():
        path.open("ab").close()
        return
    path = Path(os.path.realpath(path))
    with contextlib.ExitStack() as undo:
        for folder in reversed(path.parents):
            if not folder.exists():
                folder.mkdir(exist_ok=True)
                undo.callback(_remove_if_empty, folder)
        path.open("ab").close()
        path.unlink()


def _remove_if_empty(folder: Path) -> None:
    with contextlib.suppress(OSError):  # another run may have put its report there
        folder.rmdir()
