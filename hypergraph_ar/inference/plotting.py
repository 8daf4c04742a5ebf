"""Plot a run's results."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Patch

from hypergraph_ar.inference.segments import Timeline
from hypergraph_ar.runs.scores import Scores
from hypergraph_ar.utils.plotting import create_figure

MAX_NAMED_CLASSES = 120
MAX_COUNTED_CLASSES = 30
MAX_LABEL_LENGTH = 28
MAX_TIMELINES, MAX_TIMELINE_ROWS, MAX_OUTLINED_SEGMENTS = 12, 60, 200
_COLORS = {"annotated": "0.65", "predicted": "tab:blue"}


def truncate_label(name: str, limit: int = MAX_LABEL_LENGTH) -> str:
    """Truncate ``name`` to ``limit`` characters."""
    return name if len(name) <= limit else f"{name[: limit - 1]}…"


def draw_confusion(scores: Scores, path: Path) -> None:
    """Draw the confusion matrix, with colors normalized per true class."""
    counts, class_count = scores.confusion(), len(scores.classes)
    fractions = counts / counts.sum(1, keepdims=True).clip(min=1)
    height = min(3.5 + 0.22 * class_count, 18)
    with create_figure(path, height + 0.8, height) as figure:
        axes = figure.subplots()
        figure.colorbar(axes.imshow(fractions, "Blues", vmin=0, vmax=1), shrink=0.6)
        title = f"Top-1 {scores.is_correct().mean():.1%} on {len(scores.ids):,} clips"
        axes.set(xlabel="predicted class", ylabel="true class", title=title)
        if class_count <= MAX_NAMED_CLASSES:
            names = list(map(truncate_label, scores.classes))
            axes.set_xticks(
                range(class_count), names, rotation=45, ha="right", rotation_mode="anchor"
            )
            axes.set_yticks(range(class_count), names)
        if class_count <= MAX_COUNTED_CLASSES:
            for row, column in np.argwhere(counts):
                color = "white" if fractions[row, column] > 0.5 else "black"
                axes.text(column, row, counts[row, column], color=color, ha="center", va="center")


def draw_timelines(timelines: Sequence[Timeline], path: Path) -> None:
    """Draw the first ``MAX_TIMELINES`` timelines, each with one row for each of its classes."""
    shown = timelines[:MAX_TIMELINES]
    labels = [
        sorted({s.label for s in (*timeline.segments, *timeline.annotated) if s.label is not None})
        for timeline in shown
    ]
    heights = [0.75 + 0.2 * min(max(len(row), 1), MAX_TIMELINE_ROWS) for row in labels]
    with create_figure(path, 10, sum(heights) + 0.5) as figure:
        ratios = [height - 0.6 for height in heights]
        grid = figure.subplots(len(shown), squeeze=False, height_ratios=ratios)
        for axes, timeline, row in zip(grid[:, 0], shown, labels, strict=True):
            _draw_timeline(axes, timeline, row)
        if any(timeline.annotated for timeline in shown):
            handles = [Patch(color=color, label=name) for name, color in _COLORS.items()]
            figure.legend(handles=handles, loc="outside lower right", ncols=2, frameon=False)
        if len(shown) < len(timelines):
            figure.suptitle(f"The first {len(shown)} of {len(timelines):,} recordings")


def _draw_timeline(axes: Axes, timeline: Timeline, labels: Sequence[str]) -> None:
    rate = timeline.frame_rate or 1
    height = 0.4 if timeline.annotated else 0.8
    for segments, top, color in (
        (timeline.annotated, -0.4, _COLORS["annotated"]),
        (timeline.segments, 0.4 - height, _COLORS["predicted"]),
    ):
        for row, label in enumerate(labels):
            spans = [
                (s.start / rate, (s.end - s.start) / rate) for s in segments if s.label == label
            ]
            # A white edge separates segments that touch, but would hide narrow ones.
            linewidth = 0.8 if len(segments) < MAX_OUTLINED_SEGMENTS else 0
            axes.broken_barh(spans, (row + top, height), fc=color, ec="white", lw=linewidth)
    step = math.ceil(max(len(labels), 1) / MAX_TIMELINE_ROWS)
    axes.set_yticks(range(0, len(labels), step), list(map(truncate_label, labels[::step])))
    axes.set(xlim=(0, timeline.segments[-1].end / rate), ylim=(max(len(labels), 1) - 0.5, -0.5))
    axes.set_xlabel("seconds" if timeline.frame_rate else "frames", loc="right", labelpad=1)
    axes.set_title(truncate_label(timeline.id, 80), loc="left", fontsize="medium")
