"""`lakit export`: a trained agent as ONNX."""

from pathlib import Path

import click

from lakit.artifacts.loading import load_networks
from lakit.cli.exits import BadInput, ExitCode, Failed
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
    click.echo(
        printable(f"Wrote {output}. In onnxruntime it differs from the networks by at most {difference:.1g}.")
    )
    return ExitCode.FINE
