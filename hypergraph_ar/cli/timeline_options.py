"""The timeline options of ``predict`` and ``evaluate``. This module must not import torch."""

from typing import Annotated, Any

import typer

Window = Annotated[
    int | None, typer.Option(help="Frames in a window; by default, as in a training clip.")
]
Stride = Annotated[
    int | None, typer.Option(help="Frames between windows; by default, a sixth of one.")
]
Threshold = Annotated[float | None, typer.Option(help="Minimum probability for a segment's label.")]
Smoothing = Annotated[
    int | None, typer.Option(help="Frames over which the windows' scores are averaged.")
]
MinDuration = Annotated[int | None, typer.Option(help="Frames below which a detection is dropped.")]
KeepUnfamiliar = Annotated[
    bool,
    typer.Option("--keep-unfamiliar", help="Also label input unlike the training data."),
]


def select_given_options(**options: Any) -> dict[str, Any]:
    """Return the options that are on the command line."""
    return {name: v for name, v in options.items() if v is not None and v is not False}
