"""`lakit inspect`."""

import glob
import json
from pathlib import Path

import click

from lakit.cli.exits import ExitCode
from lakit.cli.limits import limits_option
from lakit.codec import Limits
from lakit.conformance.inspection import inspect_files


@click.command("inspect", short_help="Say what a config or network holds, and what is wrong with it.")
@click.argument("files", metavar="FILE...", nargs=-1, required=True)
@click.option("--json", "as_json", is_flag=True, help="Print JSON instead of text.")
@limits_option
def command(files: tuple[str, ...], as_json: bool, limits: Limits) -> ExitCode:
    """Say what each FILE holds, and what is wrong with it.

    A FILE is a config, a snapshot, a bare model or a .uasset. Given one config and some networks, it also
    says whether they fit. Exits with 1 if there are findings, and with 2 if a file cannot be read.
    """
    inspection = inspect_files([path for name in files for path in _expand(name)], limits)
    if output := json.dumps(inspection.to_json(), indent=2) if as_json else inspection.to_text():
        click.echo(output)
    for error in inspection.errors:
        click.echo(f"lakit: {error}", err=True)
    if inspection.errors:
        return ExitCode.BAD_INPUT
    return ExitCode.FINDINGS if inspection.findings else ExitCode.FINE


def _expand(name: str) -> list[Path]:
    """Windows shells leave wildcards to the program. A file that has the very name comes first."""
    matches = glob.glob(glob.escape(name)) or glob.glob(name)  # noqa: PTH207 (Path.glob needs a relative pattern)
    return [Path(match) for match in sorted(matches) or [name]]
