"""`lakit export`: a trained agent as ONNX."""

from pathlib import Path
from zipfile import is_zipfile

import click

from lakit.cli.exits import BadInput, ExitCode, Failed
from lakit.cli.options import limits_option
from lakit.codec import Config, Limits, Snapshot
from lakit.codec.text import printable
from lakit.files import write_file
from lakit.inspection.inputs import read_networks
from lakit.reference_trainer import read_checkpoint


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

    SOURCE is an output folder of `lakit train` or its checkpoint; or the networks' files, in any order:
    POLICY [CRITIC] ENCODER DECODER, or DENOISER ENCODER DECODER.
    """
    if output.suffix.lower() != ".onnx":  # so that a slip cannot overwrite a checkpoint or a snapshot
        raise BadInput(f"the output's name must end in .onnx, unlike {output}")
    networks, config = _read(sources, limits)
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


def _read(sources: tuple[Path, ...], limits: Limits) -> tuple[dict[str, Snapshot], Config | None]:
    first = sources[0]
    if len(sources) == 1 and (
        first.is_dir() or first.suffix == ".zip" or (first.is_file() and is_zipfile(first))
    ):
        checkpoint = read_checkpoint(first, limits)
        return checkpoint.networks, checkpoint.config
    return read_networks(sources, limits), None
