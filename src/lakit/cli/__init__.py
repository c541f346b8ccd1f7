"""The command line. Each subcommand is the `command` of the module named after it.

A command returns an `ExitCode`, or raises `Failed`, `BadInput` or an `InputError`.
"""

import importlib
import signal
import sys
import traceback
from collections.abc import Sequence
from enum import IntEnum
from typing import NoReturn

import click

from lakit import __version__
from lakit.cli.terminal import guard_stream, say
from lakit.codec.errors import InputError
from lakit.files import FileError

COMMANDS = {
    "Test a trainer": ("check", "fuzz", "play"),
    "Train agents": ("install", "doctor", "train", "inspect", "export"),
    "Work on the protocol": ("spec", "check-engine", "record", "replay"),
}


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


class LazyGroup(click.Group):
    """Imports only the subcommand that runs: a launched trainer has to listen within moments."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return [name for names in COMMANDS.values() for name in names]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        command: click.Command = importlib.import_module(f"lakit.cli.{cmd_name.replace('-', '_')}").command
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, self.list_commands(ctx)))
        for purpose, names in COMMANDS.items():
            commands = {name.ljust(width): self.get_command(ctx, name) for name in names}
            with formatter.section(purpose):
                formatter.write_dl([(name, c.get_short_help_str(200)) for name, c in commands.items() if c])


@click.group(cls=LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="lakit")
def lakit() -> None:
    """Check, fuzz and run trainers for Unreal Engine's Learning Agents, without an editor."""


def run(arguments: Sequence[str] | None = None) -> int:
    """Run one command and return its exit code."""
    try:
        # Windows would otherwise expand `--only "reply.*"` and a trainer's arguments as file patterns.
        code = lakit.main(arguments, prog_name="lakit", standalone_mode=False, windows_expand_args=False)
    except click.UsageError as error:
        if "\n" not in error.format_message():
            return _complain(error.format_message(), ExitCode.BAD_INPUT)
        error.show()  # the help, for a group that was given no command
        return ExitCode.BAD_INPUT
    except click.ClickException as error:
        return _complain(error.format_message(), error.exit_code)
    except (InputError, FileError) as error:
        return _complain(str(error), ExitCode.BAD_INPUT)
    except MemoryError as error:
        return _complain(f"memory ran out: {error}".removesuffix(": "), ExitCode.BAD_INPUT)
    except (click.Abort, KeyboardInterrupt):
        return _complain("interrupted", ExitCode.INTERRUPTED)
    except Exception:
        traceback.print_exc()
        return _complain(
            "this is a fault in lakit itself; please report it with the text above", ExitCode.FAULT
        )
    return int(code or ExitCode.FINE)


def main() -> NoReturn:
    # These unwind like Ctrl-C, so that launched trainers and regions are cleaned up. nohup stays in force.
    for name in ("SIGTERM", "SIGHUP", "SIGBREAK"):
        if hasattr(signal, name) and signal.getsignal(getattr(signal, name)) is signal.SIG_DFL:
            signal.signal(getattr(signal, name), signal.default_int_handler)
    output, _ = guard_stream("stdout"), guard_stream("stderr")
    code = run()
    sys.stdout.flush()
    if output and output.problem:
        code = _complain(f"cannot write standard output: {output.problem}", max(code, ExitCode.BAD_INPUT))
    sys.exit(code)


def _complain(message: str, code: int) -> int:
    say(message)
    return code
