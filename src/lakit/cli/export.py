"""`lakit export`: a trained agent as ONNX."""

import zipfile
from pathlib import Path

import click

from lakit.cli.exits import BadInput, ExitCode, Failed
from lakit.cli.options import limits_option
from lakit.codec import ROLES, Config, Limits, Snapshot, printable
from lakit.conformance.inspection.inputs import read_networks
from lakit.files import write_file
from lakit.reference_trainer import read_checkpoint


@click.command()
@click.argument(
    "sources", metavar="SOURCE...", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path)
)
@click.option(
    "-o", "--output", type=click.Path(dir_okay=False, path_type=Path), default="agent.onnx", show_default=True
)
@limits_option
def command(sources: tuple[Path, ...], output: Path, limits: Limits) -> ExitCode:
    """Write encoder, policy and decoder as one ONNX model.

    SOURCE is an output folder of `lakit train` or its checkpoint; or the networks' files, in any order:
    POLICY [CRITIC] ENCODER DECODER.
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
        data, difference = export_onnx(networks, config)
    except ExportError as error:
        raise Failed(str(error)) from None
    write_file(output, data)
    click.echo(
        printable(f"Wrote {output}. In onnxruntime it differs from the networks by at most {difference:.1g}.")
    )
    return ExitCode.FINE


def _read(sources: tuple[Path, ...], limits: Limits) -> tuple[dict[str, Snapshot], Config | None]:
    if len(sources) == 1 and (
        sources[0].is_dir() or (sources[0].is_file() and zipfile.is_zipfile(sources[0]))
    ):
        checkpoint = read_checkpoint(sources[0], limits)
        return checkpoint.networks, checkpoint.config
    if len(sources) not in map(len, ROLES.values()):
        raise BadInput(
            "give an output folder or a whole checkpoint, or the files POLICY [CRITIC] ENCODER DECODER"
        )
    return read_networks(sources, limits), None
