"""Arguments that the commands share. This module must not import torch or numpy."""

from pathlib import Path
from typing import Annotated

import typer

Data = Annotated[Path, typer.Argument(metavar="DATA", help="A dataset: a directory or a file.")]
RunPath = Annotated[Path, typer.Argument(metavar="RUN", help="The directory of a trained run.")]
Json = Annotated[bool, typer.Option("--json", help="Print the results as JSON.")]
Force = Annotated[bool, typer.Option("--force", help="Overwrite existing output files.")]
PlotPath = Annotated[
    Path | None, typer.Option("--picture", help="Plot the hypergraph into a PNG, SVG or PDF file.")
]
LayoutName = Annotated[
    str | None, typer.Option("--layout", help="A built-in layout's name, or a layout file.")
]
Pattern = Annotated[
    str | None,
    typer.Option(
        "--pattern",
        help="Take {label}, {subject} and {split} from paths, as in 'a{label}_s{subject}_t{take}'.",
    ),
]
UpAxis = Annotated[
    str | None,
    typer.Option("--up-axis", help="The clips' axis that points up: x, y, z, -x, -y or -z."),
]
Handedness = Annotated[
    str | None, typer.Option("--handedness", help="Of the clips' coordinates: right or left.")
]
FrameRate = Annotated[
    float | None, typer.Option("--frame-rate", help="The clips' frames per second.")
]
Protocol = Annotated[str | None, typer.Option(help="The train/test split; `inspect` lists them.")]
Preset = Annotated[str | None, typer.Option(help="A named set of options, such as `paper`.")]
Epochs = Annotated[int | None, typer.Option(help="Passes over the training clips.")]
Validation = Annotated[
    float | None,
    typer.Option(help="Score on this fraction of the training split; test clips stay unread."),
]
Views = Annotated[
    bool | None,
    typer.Option(
        help="Average over cropped and mirrored views of each clip: slower, often better."
    ),
]
Settings = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Set any option; repeatable.")
]
