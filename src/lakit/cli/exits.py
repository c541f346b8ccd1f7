"""How a command ends: it returns an `ExitCode`, or raises `Failed`, `BadInput` or an `InputError`."""

from enum import IntEnum

import click


class ExitCode(IntEnum):
    FINE = 0
    FINDINGS = 1
    BAD_INPUT = 2
    FAULT = 3
    INTERRUPTED = 130


class Failed(click.ClickException):
    """The peer misbehaved, or training failed."""

    exit_code = ExitCode.FINDINGS


class BadInput(click.ClickException):
    """An argument or a file cannot be used."""

    exit_code = ExitCode.BAD_INPUT
