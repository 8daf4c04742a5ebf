"""The ``demo`` command."""

import logging
import shlex
from importlib.metadata import entry_points
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from hypergraph_ar.cli.options import Json
from hypergraph_ar.cli.output import print_json, print_table
from hypergraph_ar.cli.plugins import load_entry_point
from hypergraph_ar.errors import InputError
from hypergraph_ar.utils.formatting import format_accuracy

if TYPE_CHECKING:
    from hypergraph_ar.data.dataset import Dataset
    from hypergraph_ar.runs.scores import Scores

log = logging.getLogger(__name__)

#: An entry point is called as ``extend(data, run, out, options)``, and returns results that
#: include ``pictures`` (paths), a ``table`` (rows of text, header first) and its ``caption``.
ENTRY_POINTS = "hypergraph_ar.demo"
DEFAULT_DIRECTORY = "demo-run"
DATASET_SIZE = {"train": 12, "test": 6, "takes": 2}
OPTIONS: dict[str, Any] = {"epochs": 10, "batch_size": 16}
_POSE_COUNT = 5


def run_command(
    out: Annotated[
        Path | None,
        typer.Option(help=f"The run directory to create.  [default: {DEFAULT_DIRECTORY}[-N]]"),
    ] = None,
    as_json: Json = False,
) -> None:
    """Generate synthetic motions, train 3Mformer, and test it on unseen performers."""
    out = _resolve_output_directory(out)
    extensions = {point.name: load_entry_point(point) for point in entry_points(group=ENTRY_POINTS)}
    data = out / "synthetic-data"
    log.info(f"Generating synthetic motions in {data}.")
    from hypergraph_ar.data import synthetic

    synthetic.write_dataset(data, **DATASET_SIZE)
    from hypergraph_ar.data.loading import load
    from hypergraph_ar.inference.plotting import draw_confusion
    from hypergraph_ar.training.train import train

    dataset = load(data)
    run = train(dataset, out, **OPTIONS)
    scores, plot_paths = (
        run.directory.held_out_scores,
        [out / "predictions.png", out / "confusion.png"],
    )
    _draw_predictions(dataset, scores, plot_paths[0])
    draw_confusion(scores, plot_paths[1])
    experiments = {
        name: extend(data, out, out / name, OPTIONS) for name, extend in extensions.items()
    }
    for results in experiments.values():
        plot_paths += results["pictures"]
    summary = {"synthetic": True, "run": str(out), "data": str(data), **run.metrics, **experiments}
    if as_json:
        print_json(summary | {"pictures": list(map(str, plot_paths))})
        return
    chance = 1 / len(run.classes)
    print(f"{format_accuracy('test', run.metrics['test'])} Chance is {chance:.1%}.")
    print(
        "The {test} test performers are not among the {train} in training.".format(**DATASET_SIZE)
    )
    print("The data is synthetic, so these scores say nothing about real recordings.\n")
    for results in experiments.values():
        header, *rows = results["table"]
        print(results["caption"])
        print_table(header, rows)
    print("\nPlots:", *plot_paths, sep="\n  ")
    _print_next_steps(out, data)


def _resolve_output_directory(out: Path | None) -> Path:
    if out is None:
        names = (Path(DEFAULT_DIRECTORY + (f"-{n}" if n > 1 else "")) for n in count(1))
        return next(name for name in names if not (name.exists() or name.is_symlink()))
    out = out.expanduser()
    if out.exists() and not (out.is_dir() and not any(out.iterdir())):
        raise InputError(f"{out} exists and is not an empty directory. Pass another --out.")
    return out


def _print_next_steps(out: Path, data: Path) -> None:
    steps = [
        ["inspect", data],
        ["evaluate", out],
        ["predict", out, min(data.glob("test/throw/*.npy"))],
    ]
    print("\nTry next:")
    for arguments in steps:
        print(f"  hypergraph-ar {shlex.join(map(str, arguments))}")


def _draw_predictions(data: Dataset, scores: Scores, path: Path) -> None:
    """Draw the first test clip of each class as a row of poses, with its prediction."""
    import numpy as np
    from matplotlib.collections import LineCollection

    from hypergraph_ar.data.synthetic import ACTIONS, LAYOUT
    from hypergraph_ar.utils.plotting import create_figure

    bones, hips = np.array(LAYOUT.bones), LAYOUT.find_joints("left_hip", "right_hip")
    prefixes = [LAYOUT.joints[joint].partition("_")[0] for joint in bones[:, 1]]
    colors = [{"left": "C0", "right": "C1"}.get(prefix, "0.3") for prefix in prefixes]
    with create_figure(path, 10, 2.9) as figure:
        figure.suptitle("3Mformer on synthetic motions of a performer it has not seen")
        panels = figure.subplots(2, len(ACTIONS) // 2, sharex=True, sharey=True).T.flat
        for axes, action in zip(panels, ACTIONS, strict=True):
            row = int(np.argmax(scores.labels == scores.classes.index(action)))
            joints = data[data.find_index(scores.ids[row])].joints[0]
            x, _, z = (joints[:, hips[0]] - joints[:, hips[1]]).mean(0)
            view = np.arctan2(z, x) + np.radians(50)  # A three-quarter view.
            poses = joints[np.linspace(0, len(joints) - 1, _POSE_COUNT).round().astype(int)]
            poses = poses @ np.array([[np.cos(view), 0], [0, 1], [np.sin(view), 0]])
            for step, pose in enumerate(poses - poses[:, LAYOUT.ankles].mean(1, keepdims=True)):
                pose[:, 0] += 0.95 * step
                axes.add_collection(LineCollection(pose[bones], colors=colors, capstyle="round"))
                axes.plot(*pose[LAYOUT.index("head")], "o", color="0.3", markersize=4)
            best = scores.probabilities[row].argmax()
            predicted = scores.classes[best]
            axes.set_title(
                f"{action}: predicted {predicted}, {scores.probabilities[row, best]:.0%}",
                color="black" if predicted == action else "C3",
                fontsize=9,
            )
            axes.set_aspect("equal")
            axes.set_axis_off()
