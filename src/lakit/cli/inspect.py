"""`lakit inspect`."""

import glob
import json
from pathlib import Path

import click

from lakit.artifacts.recording import Conversation
from lakit.cli import BadInput, ExitCode
from lakit.cli.options import limits_option, release_option
from lakit.cli.terminal import say
from lakit.codec import Limits, Release
from lakit.conformance.recording.pcap import PCAP_MAGIC, write_pcap
from lakit.files import replacing, write_file
from lakit.inspection.comparison import Comparison
from lakit.inspection.files import Inspection, inspect_files
from lakit.inspection.runs import RunReport


@click.command("inspect", short_help="Say what a config, network, run or log holds, and what is wrong.")
@click.argument("files", metavar="FILE...", nargs=-1, required=True)
@click.option("--json", "as_json", is_flag=True, help="Print JSON instead of text.")
@release_option("--engine", "release", "Read files as this release or fork.  [default: as the config shows]")
@click.option(
    "--pcap",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Also write the conversation for Wireshark.",
)
@click.option(
    "--html", type=click.Path(dir_okay=False, path_type=Path), help="Also draw the runs, on one page."
)
@limits_option
def command(
    files: tuple[str, ...],
    as_json: bool,
    release: Release | None,
    pcap: Path | None,
    html: Path | None,
    limits: Limits,
) -> ExitCode:
    """Say what each FILE holds, and what is wrong with it.

    A FILE is a config, a snapshot, a bare model, a .uasset, a run, a checkpoint, an editor's log, an export,
    a .record file, a recording, a raw stream of a socket, a project, or a folder with some of these.
    Several runs are compared in one table.
    Networks are compared with a config that is given too, or else with each other.

    Exits with 1 if there are findings, and with 2 if a file cannot be read.
    """
    inspection = inspect_files([path for name in files for path in _expand(name)], limits, release)
    if pcap and not inspection.errors:
        _write_pcap(inspection, pcap)
    if html and not inspection.errors:
        _write_page(inspection, html)
    for note in inspection.notes:
        say(note)
    if output := json.dumps(inspection.to_json(), indent=2) if as_json else inspection.to_text():
        click.echo(output)
    for error in inspection.errors:
        say(error)
    if inspection.errors:
        return ExitCode.BAD_INPUT
    return ExitCode.FINDINGS if inspection.findings else ExitCode.FINE


def _write_pcap(inspection: Inspection, path: Path) -> None:
    found = [file.recording for file in inspection.artifacts if isinstance(file, Conversation)]
    if len(found) != 1:
        raise BadInput(f"--pcap needs one recording or one pair of raw streams, and there are {len(found)}")
    with replacing(path) as output:
        if _holds_other_than(PCAP_MAGIC, path):
            raise BadInput(f"{path} exists and is no pcap file, so --pcap does not replace it")
        write_pcap(found[0], output)


def _write_page(inspection: Inspection, path: Path) -> None:
    runs = [report for report in inspection.reports if isinstance(report, RunReport)]
    if not runs:
        raise BadInput("--html draws runs; name the output folder of one or more")
    if path.suffix.lower() not in (".html", ".htm") and _holds_other_than(b"<!doctype", path):
        raise BadInput(f"{path} exists and is no page, so --html does not replace it")
    write_file(path, Comparison(runs).page().encode())


def _holds_other_than(opening: bytes, path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(opening)).lower() not in (b"", opening.lower())


def _expand(name: str) -> list[Path]:
    """Windows shells leave wildcards to the program. A file that has the very name comes first."""
    matches = glob.glob(glob.escape(name)) or glob.glob(name)  # noqa: PTH207 (Path.glob needs a relative pattern)
    return [Path(match) for match in sorted(matches) or [name]]
