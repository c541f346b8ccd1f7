"""Printing. A full or closed output never ends a command, since a game may be waiting for that command."""

import errno
import io
import os
import sys
from collections.abc import Iterable, Sequence
from typing import Any

import click

from lakit.codec.text import printable


class ForgivingFile(io.FileIO):
    """A file that drops what it cannot write."""

    problem: str | None = None
    """Why output was lost. A pipe whose reader has left, as `head` does, is no problem."""

    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except OSError as error:
            if error.errno not in (errno.EPIPE, errno.EINVAL):  # Windows gives EINVAL for a closed pipe
                self.problem = error.strerror
            return len(data)


def guard_stream(name: str) -> ForgivingFile | None:
    """Make `sys.stdout` or `sys.stderr` write UTF-8, into the `ForgivingFile` that is returned."""
    stream = getattr(sys, name)
    if sys.platform == "win32" and stream and stream.isatty():  # a console is no file, and takes any text
        stream.reconfigure(errors="backslashreplace")
        return None
    file = ForgivingFile(stream.fileno(), "w", closefd=False) if stream else ForgivingFile(os.devnull, "w")
    text = io.TextIOWrapper(io.BufferedWriter(file), "utf-8", "backslashreplace", line_buffering=True)
    setattr(sys, name, text)
    return file


def say(text: str) -> None:
    """Print a remark on standard error, where it stays apart from the results."""
    click.echo(f"lakit: {printable(text)}", err=True)


def show_trainer_output(output: str, *, err: bool = True) -> None:
    if lines := "".join(f"\n  | {line}" for line in output.splitlines()):
        click.echo(f"The trainer's last output:{lines}", err=err)


def show_columns(rows: Iterable[Sequence[str]]) -> None:
    """Print aligned columns with no heading and no wrapping, so that each line can be searched for."""
    rows = list(rows)
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    click.echo("\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows))
