"""`lakit export`: a trained agent as ONNX."""

import contextlib
from pathlib import Path

import click

from lakit.artifacts.loading import load_networks
from lakit.artifacts.runs import BEST_SNAPSHOTS, CheckpointError, read_saved_run
from lakit.cli import BadInput, ExitCode, Failed
from lakit.cli.options import limits_option
from lakit.cli.terminal import say
from lakit.codec import Limits
from lakit.codec.text import printable
from lakit.files import write_file


@click.command()
@click.argument(
    "sources", metavar="SOURCE...", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path)
)
@click.option(
    "-o", "--output", type=click.Path(dir_okay=False, path_type=Path), default="agent.onnx", show_default=True
)
@click.option(
    "--flow-steps",
    type=click.IntRange(1, 100),
    default=8,
    show_default=True,
    help="Flow matching's steps from noise to action.",
)
@limits_option
def command(sources: tuple[Path, ...], output: Path, flow_steps: int, limits: Limits) -> ExitCode:
    """Write an agent's networks as one ONNX model.

    SOURCE is an output folder of `lakit train`, a checkpoint or a folder of snapshots; or the networks'
    files, in any order: POLICY [CRITIC] ENCODER DECODER, or DENOISER ENCODER DECODER.
    """
    if output.suffix.lower() != ".onnx":  # so that a slip cannot overwrite a checkpoint or a snapshot
        raise BadInput(f"the output's name must end in .onnx, unlike {output}")
    networks, config = load_networks(sources, limits, say)
    try:
        from lakit.reference_trainer.export import ExportError, export_onnx
    except ImportError as error:
        advice = 'in a clone of lakit, run: pip install -c constraints.txt ".[onnx]"'
        raise BadInput(f"exporting needs {error.name}; {advice}") from None
    try:
        data, difference = export_onnx(networks, config, flow_steps)
    except ExportError as error:
        raise Failed(str(error)) from None
    write_file(output, data)
    with contextlib.suppress(CheckpointError):  # the source is no run
        click.echo(printable(_describe_run(sources[0], limits)))
    click.echo(
        printable(f"Wrote {output}. In onnxruntime it differs from the networks by at most {difference:.1g}.")
    )
    return ExitCode.FINE


def _describe_run(run: Path, limits: Limits) -> str:
    """Say which of a run's networks were taken: the latest need not be the best, or trained at all."""
    if not (updates := read_saved_run(run, limits).state["updates"]):
        return f"{run} has made no update, so these are the networks that it started with."
    best = run / BEST_SNAPSHOTS
    taken = f"These are the networks of update {updates:,}."
    return f"{taken} The best are in {best}." if best.is_dir() else taken
