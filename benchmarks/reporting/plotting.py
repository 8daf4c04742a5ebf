"""The experiments' plots."""

import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import CenteredNorm
from matplotlib.figure import Figure
from matplotlib.ticker import LogFormatter, StrMethodFormatter

from benchmarks.reporting.tables import Entries
from hypergraph_ar.layouts import Layout
from hypergraph_ar.layouts.plotting import compute_rest_pose, draw_skeleton
from hypergraph_ar.utils.plotting import create_figure

MAP_COLUMNS = 4
#: The most entries whose interval bands can be told apart.
MAX_BAND_COUNT = 4
#: The most classes whose names, and whose cells' values, fit a confusion matrix.
MAX_NAMED_CLASSES, MAX_ANNOTATED_CLASSES = 40, 12
_MARKERS = "osD^vP*"


def _to_percentages(estimates: Entries) -> Any:
    return 100 * np.array([[row[key] for row in estimates] for key in ("mean", "low", "high")])


def _add_legend(figure: Figure, handles: Sequence[Any], entries: Entries) -> None:
    labels = [textwrap.fill(entry["name"], 28) for entry in entries]
    figure.legend(handles, labels, loc="outside right upper", frameon=False)


def draw_accuracy(entries: Entries, path: Path) -> None:
    """Plot each entry's top-1 with its interval, and a tick for each seed."""
    mean, low, high = _to_percentages([entry["top1"] for entry in entries])
    with create_figure(path, 6.5, 0.9 + 0.35 * len(entries)) as figure:
        axes, positions = figure.subplots(), range(len(entries))
        axes.errorbar(mean, positions, xerr=[mean - low, high - mean], fmt="o", capsize=3)
        for index, entry in enumerate(entries):
            seeds = 100 * np.array(entry["top1"]["by_seed"])
            axes.plot(seeds, np.full_like(seeds, index + 0.22), "|", color="0.3")
        axes.set_yticks(positions, [textwrap.fill(entry["name"], 36) for entry in entries])
        axes.set(xlabel="top-1 accuracy, %", ylim=(len(entries) - 0.5, -0.5))
        axes.grid(axis="x", color="0.92")


def draw_accuracy_against_time(entries: Entries, path: Path) -> None:
    """Plot each entry's top-1 with its interval against the training time of one run."""
    seconds = np.array([entry["training_seconds"] for entry in entries]).clip(min=1e-3)
    with create_figure(path, 6.5, 3.4) as figure:
        axes, handles = figure.subplots(), []
        for index, entry in enumerate(entries):
            mean, low, high = _to_percentages([entry["top1"]])
            marker, errors = _MARKERS[index % len(_MARKERS)], [mean - low, high - mean]
            handles.append(
                axes.errorbar(seconds[index], mean, errors, fmt=marker, elinewidth=0.8)[0]
            )
        if seconds.max() > 10 * seconds.min():
            axes.set_xscale("log")
            axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,g}"))
            axes.xaxis.set_minor_formatter(LogFormatter(labelOnlyBase=True))
        else:
            axes.set_xlim(0, 1.1 * seconds.max())
        axes.set(xlabel="training time per run, s", ylabel="top-1 accuracy, %")
        axes.grid(color="0.92")
        _add_legend(figure, handles, entries)


def draw_confusion_matrices(entries: Entries, path: Path) -> None:
    """Plot one confusion matrix per entry, in percent of each true class."""
    classes = [name if len(name) <= 24 else f"{name[:23]}…" for name in entries[0]["per_class"]]
    size = float(np.clip(0.28 * len(classes), 2, 5))
    columns = min(len(entries), 3 if size < 3 else 2)
    rows = -(-len(entries) // columns)
    with create_figure(path, 2 + size * columns, 1 + (size + 0.3) * rows) as figure:
        for index, entry in enumerate(entries):
            axes, counts = (
                figure.add_subplot(rows, columns, index + 1),
                np.array(entry["confusion"]),
            )
            percentages = 100 * counts / counts.sum(1, keepdims=True).clip(min=1)
            image = axes.imshow(percentages, cmap="Blues", vmin=0, vmax=100, interpolation="none")
            _annotate_confusion_matrix(axes, percentages, classes)
            axes.set_title(textwrap.fill(entry["name"], int(14 * size)), fontsize=9)
            is_left, is_bottom = index % columns == 0, index + columns >= len(entries)
            axes.tick_params(labelleft=is_left, labelbottom=is_bottom, labelsize=7, length=2)
            axes.set(ylabel="true class" * is_left, xlabel="predicted class" * is_bottom)
        figure.colorbar(image, ax=figure.axes, shrink=0.7 / rows, label="% of the true class")


def _annotate_confusion_matrix(axes: Axes, percentages: Any, classes: Sequence[str]) -> None:
    axes.spines[:].set(visible=True, color="0.7")
    if len(classes) <= MAX_NAMED_CLASSES:
        axes.set_xticks(range(len(classes)), classes, rotation=90)
        axes.set_yticks(range(len(classes)), classes)
    if len(classes) <= MAX_ANNOTATED_CLASSES:
        for row, column in np.argwhere(percentages >= 0.5):
            value = percentages[row, column]
            color = "white" if value > 55 else "black"
            axes.text(column, row, f"{value:.0f}", ha="center", va="center", color=color, size=7)


def draw_curves(entries: Entries, levels: Sequence[float], axis: str, path: Path) -> None:
    """Plot top-1 against the corruption level, with interval bands if there are few entries."""
    with create_figure(path, 6.5, 3.4) as figure:
        axes, lines = figure.subplots(), []
        for index, entry in enumerate(entries):
            mean, low, high = _to_percentages(entry["top1"])
            lines += axes.plot(levels, mean, marker=_MARKERS[index % len(_MARKERS)], markersize=4)
            if len(entries) <= MAX_BAND_COUNT:
                axes.fill_between(levels, low, high, color=lines[-1].get_color(), alpha=0.13, lw=0)
        _add_legend(figure, lines, entries)
        axes.set(xlabel=axis, ylabel="top-1 accuracy, %")
        axes.set_xticks(levels, [f"{level:g}" for level in levels])
        axes.grid(axis="y", color="0.92")


def draw_sensitivity(entries: Entries, layout: Layout, path: Path) -> None:
    """Plot one skeleton per entry on a common diverging scale, naming its most sensitive joint."""
    losses = 100 * np.array([list(entry["sensitivity"].values()) for entry in entries])
    pose, scale = compute_rest_pose(layout), CenteredNorm(0, max(abs(losses).max(), 0.1))
    x, y = pose.T
    columns, rows = min(len(entries), MAP_COLUMNS), -(-len(entries) // MAP_COLUMNS)
    with create_figure(path, 1 + 2.2 * columns, 3.2 * rows) as figure:
        for index, (entry, loss) in enumerate(zip(entries, losses, strict=True), 1):
            axes = figure.add_subplot(rows, columns, index)
            draw_skeleton(axes, layout, pose)
            dots = axes.scatter(x, y, s=80, c=loss, cmap="RdBu_r", norm=scale, ec="0.3", zorder=3)
            joint = layout.joints[loss.argmax()][:24].replace("_", " ")
            subtitle = f"most: {joint}" if loss.max() > 0 else "no loss"
            axes.set_title(f"{textwrap.fill(entry['name'], 28)}\n{subtitle}", fontsize=9)
        figure.colorbar(dots, ax=figure.axes, shrink=0.7, label="probability lost, points")
