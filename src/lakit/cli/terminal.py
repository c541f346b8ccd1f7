"""Standard output and standard error. One that is full or closed never ends a run, which may hold a game."""

import errno
import io
import os
import sys
from collections.abc import Iterable, Sequence
from typing import Any

import click

from lakit.codec.text import printable


class Outlet(io.FileIO):
    """Drops what it cannot write."""

    problem: str | None = None
    """Why output was lost. A reader that has left, as `head` does, wanted no more."""

    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except OSError as error:
            if error.errno not in (errno.EPIPE, errno.EINVAL):  # the second is Windows's word for the first
                self.problem = error.strerror
            return len(data)


def guard(name: str) -> Outlet | None:
    """Put an `Outlet` under `sys.stdout` or `sys.stderr`."""
    stream = getattr(sys, name)
    if sys.platform == "win32" and stream and stream.isatty():  # a console is no file
        stream.reconfigure(errors="backslashreplace")
        return None
    outlet = Outlet(stream.fileno(), "w", closefd=False) if stream else Outlet(os.devnull, "w")
    encoding = stream.encoding if stream else "utf-8"
    # A Windows pipe cannot encode every name.
    text = io.TextIOWrapper(io.BufferedWriter(outlet), encoding, "backslashreplace", line_buffering=True)
    setattr(sys, name, text)
    return outlet


def say(text: str) -> None:
    """A remark of lakit's own, apart from the results."""
    click.echo(f"lakit: {printable(text)}", err=True)


def show_trainer_output(output: str, *, err: bool = True) -> None:
    if lines := "".join(f"\n  | {line}" for line in output.splitlines()):
        click.echo(f"The trainer's last output:{lines}", err=err)


def show_columns(rows: Iterable[Sequence[str]]) -> None:
    """With no heading, so that the lines can be searched and cut."""
    rows = list(rows)
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    click.echo("\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows))
