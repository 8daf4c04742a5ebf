"""The ``train`` command."""

from pathlib import Path
from typing import Annotated

import typer

from hypergraph_ar.cli.options import (
    Data,
    Epochs,
    Json,
    LayoutName,
    Pattern,
    Preset,
    Protocol,
    Settings,
    UpAxis,
    Validation,
)
from hypergraph_ar.cli.output import print_json
from hypergraph_ar.utils.formatting import format_accuracy


def run_command(
    data: Data,
    out: Annotated[Path, typer.Option(help="The run directory to create.")],
    model: Annotated[
        str | None,
        typer.Option(
            help="3mformer (default), stgcn, hgcn, ctrgcn, stgcnpp, hypergcn, ddnet, spdnet, "
            "tangent, or msnet, the default for matrices and videos."
        ),
    ] = None,
    protocol: Protocol = None,
    layout: LayoutName = None,
    pattern: Pattern = None,
    up_axis: UpAxis = None,
    hypergraph: Annotated[
        str | None, typer.Option(help="Builders or files, joined by +, such as bones+parts.")
    ] = None,
    preset: Preset = None,
    epochs: Epochs = None,
    seed: Annotated[int | None, typer.Option(help="Seeds the weights and the batches.")] = None,
    validation: Validation = None,
    settings: Settings = None,
    init: Annotated[
        str | None,
        typer.Option(metavar="RUN", help="Fine-tune this run, on the same classes or new ones."),
    ] = None,
    tensorboard: Annotated[
        bool, typer.Option("--tensorboard", help="Log the loss into the run directory.")
    ] = False,
    resume: Annotated[bool, typer.Option("--resume", help="Continue the run in --out.")] = False,
    as_json: Json = False,
) -> None:
    """Train a model, and score its final weights on the test clips."""
    from hypergraph_ar.config import Config, parse_options

    options = parse_options(
        settings,
        model=model,
        protocol=protocol,
        hypergraph=hypergraph,
        preset=preset,
        epochs=epochs,
        seed=seed,
        validation=validation,
        init=init,
        up_axis=up_axis,
    )
    # Report invalid options before importing torch, unless the model may declare additional ones.
    if not resume and options.keys().isdisjoint(("model", "init")):
        Config.from_options(options)
    from hypergraph_ar.training.distributed import DistributedContext
    from hypergraph_ar.training.train import train

    run = train(
        data, out, layout=layout, pattern=pattern, resume=resume, tensorboard=tensorboard, **options
    )
    if not DistributedContext.get_current().is_global_zero:
        return
    if as_json:
        print_json({"run": str(out), **run.metrics})
    else:
        split_name = run.directory.evaluation_split
        print(f"{format_accuracy(split_name, run.metrics[split_name])} The run is in {out}.")
