"""The ``export`` command."""

from pathlib import Path
from typing import Annotated

import typer

from hypergraph_ar.cli.options import Force, Handedness, Json, RunPath, UpAxis
from hypergraph_ar.cli.output import print_json


def run_command(
    run: RunPath,
    out: Annotated[Path, typer.Option(help="The .onnx file to write.")],
    up_axis: UpAxis = None,
    handedness: Handedness = None,
    force: Force = False,
    as_json: Json = False,
) -> None:
    """Write a run as one ONNX file, with its preprocessing and class names inside."""
    from hypergraph_ar.inference.onnx_export import export
    from hypergraph_ar.runs.run import load_run

    loaded = load_run(run, "cpu", up_axis=up_axis, handedness=handedness)
    difference = export(loaded, out, overwrite=force)
    size = out.expanduser().stat().st_size
    if as_json:
        print_json({"out": str(out), "bytes": size, "largest_difference": difference})
    else:
        print(
            f"Wrote {out} ({size / 1e6:.1f} MB). In onnxruntime, its scores were within "
            f"{difference:.0e} of the run's."
        )
