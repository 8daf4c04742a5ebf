"""Plot an explanation's scores on the skeleton, and its attention maps."""

import textwrap
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import CenteredNorm
from matplotlib.figure import SubFigure
from numpy.typing import NDArray

from hypergraph_ar.data.plotting import project_front_view
from hypergraph_ar.explainability.attention_maps import AttentionMap
from hypergraph_ar.explainability.explanation import Explanation, argsort_descending
from hypergraph_ar.hypergraphs.plotting import draw_hypergraph
from hypergraph_ar.inference.plotting import truncate_label
from hypergraph_ar.layouts import Layout
from hypergraph_ar.layouts.plotting import compute_rest_pose, draw_skeleton
from hypergraph_ar.utils.plotting import create_figure

PLOT_FILES = "joints.png", "moments.png", "hyperedges.png", "attention.png"
NAMED_JOINTS = 12
DRAWN_HYPEREDGES = 12
MAX_TICKS = 30
_POSITIVE_COLOR, _NEGATIVE_COLOR = "#c0392b", "#2e6da4"
_SCORE_LABEL = "log-odds decrease when masked"
_AXIS_LABELS = {
    "channel": "channel",
    "hyperedge": "channels of the top hyperedges",
    "joint": "channels of each joint (order)",
    "block": "channels of each temporal block",
}


def _format_title(explanation: Explanation) -> str:
    clip_id, label = (truncate_label(text, 50) for text in (explanation.clip.id, explanation.label))
    return f"{clip_id}: {label} ({explanation.probability:.1%})"


def _draw_joint_scores(
    axes: Axes, layout: Layout, pose: NDArray[Any], scores: Any, size: float
) -> None:
    """Draw a skeleton whose joints grow with their score, which lies between -1 and 1."""
    draw_skeleton(axes, layout, pose)
    style: dict[str, Any] = {"cmap": "RdBu_r", "norm": CenteredNorm(0, 1.15), "zorder": 3}
    axes.scatter(
        pose[:, 0], pose[:, 1], size * np.abs(scores), scores, ec="0.3", linewidths=0.4, **style
    )


def _normalize_scores(scores: NDArray[np.float32]) -> NDArray[np.float32]:
    return scores / (np.abs(scores).max() or 1)


def _get_colors(scores: NDArray[np.float32]) -> list[str]:
    return [_POSITIVE_COLOR if score > 0 else _NEGATIVE_COLOR for score in scores]


def draw_joints(explanation: Explanation, path: Path) -> None:
    """Draw each joint's score on the rest pose, and the top scores as bars."""
    layout, top = (
        explanation.hypergraph.layout,
        argsort_descending(explanation.joints)[:NAMED_JOINTS],
    )
    with create_figure(path, 8, 4.5) as figure:
        body, bars = figure.subplots(1, 2)
        _draw_joint_scores(
            body, layout, compute_rest_pose(layout), _normalize_scores(explanation.joints), 500
        )
        names = [truncate_label(layout.joints[joint]) for joint in top]
        scores = explanation.joints[top]
        bars.barh(range(len(top)), scores, color=_get_colors(scores), tick_label=names)
        bars.invert_yaxis()
        bars.set_xlabel(_SCORE_LABEL)
        figure.suptitle(_format_title(explanation))


def draw_time_spans(explanation: Explanation, path: Path) -> None:
    """Draw each span's middle pose with its joint scores, above the span's score."""
    layout, count = explanation.hypergraph.layout, len(explanation.spans)
    poses = project_front_view(explanation.clip, layout)[:, (explanation.spans.sum(1) - 1) // 2]
    with create_figure(path, max(1.6 * count, 6), 5) as figure:
        upper: SubFigure
        upper, lower = figure.subfigures(2, height_ratios=[2, 1.1])  # type: ignore[misc]
        panels = upper.subplots(1, count, squeeze=False, sharex=True, sharey=True)[0]
        for span_index, scores in enumerate(_normalize_scores(explanation.joint_moments)):
            for pose in poses[:, span_index]:
                _draw_joint_scores(panels[span_index], layout, pose, scores, 220)
        bars = lower.subplots()
        names = [
            f"{start}–{end - 1}" if end - start > 1 else start for start, end in explanation.spans
        ]
        bars.bar(
            range(count),
            explanation.moments,
            0.6,
            color=_get_colors(explanation.moments),
            tick_label=names,
        )
        bars.axhline(0, color="0.3", linewidth=0.8)
        bars.set(xlabel="frames", ylabel=textwrap.fill(_SCORE_LABEL, 18), xlim=(-0.5, count - 0.5))
        figure.suptitle(_format_title(explanation))


def draw_hyperedges(explanation: Explanation, path: Path) -> None:
    """Draw the top hyperedges per order, since higher orders have smaller individual scores."""
    graph, ranked = explanation.hypergraph, argsort_descending(explanation.hyperedges)
    top: list[int] = []
    for order in graph.counts:
        of_order = [index for index in ranked if len(graph.edges[index]) == order]
        top += of_order[: DRAWN_HYPEREDGES // len(graph.counts) or 1]
    draw_hypergraph(
        graph.select(top),
        path,
        explanation.hyperedges[top].tolist(),
        title=f"{_format_title(explanation)}. The top hyperedges of each order",
        score_label="integrated gradient (log-odds)",
    )


def draw_attention(explanation: Explanation, path: Path) -> None:
    """Draw the attention matrices in a grid, as in Figure 2 of the 3Mformer paper."""
    columns = min(len(explanation.attention), 2)
    rows = -(-len(explanation.attention) // columns)
    with create_figure(path, 7 * columns, 6 * rows) as figure:
        for index, (name, attention) in enumerate(explanation.attention.items(), 1):
            _draw_map(figure.add_subplot(rows, columns, index), name, attention)
        figure.suptitle(f"{_format_title(explanation)}. Rows are queries, and columns are keys.")


def _draw_map(axes: Axes, name: str, attention: AttentionMap) -> None:
    weights, groups = attention.weights, attention.groups
    # A few extreme weights would otherwise span the entire color scale.
    low, high = np.quantile(weights, [0.005, 0.995]).tolist()
    image = axes.imshow(weights, "magma", vmin=low, vmax=high)
    axes.figure.colorbar(image, ax=axes, shrink=0.7, extend="both")
    step, width = -(-len(groups) // MAX_TICKS), len(weights) / len(groups)
    ticks = (np.arange(0, len(groups), step) + 0.5) * width - 0.5
    labels = [truncate_label(group, 40) for group in groups[::step]]
    axes.set_xticks(ticks, labels, rotation=90 * (max(map(len, labels)) > 2), size=7)
    axes.set_yticks(ticks, labels, size=7)
    axes.set_ylabel(_AXIS_LABELS[attention.group_kind])
    part = f"{len(weights):,} of " if len(weights) < attention.tokens else ""
    axes.set_title(f"{name}: {part}{attention.tokens:,} tokens")


def draw_explanation(explanation: Explanation, directory: Path) -> list[Path]:
    """Draw the plots that the model supports into ``directory``, and return their paths."""
    draw_functions = draw_joints, draw_time_spans, draw_hyperedges, draw_attention
    availability = True, True, len(explanation.hyperedges), explanation.attention
    paths = []
    for name, draw, is_available in zip(PLOT_FILES, draw_functions, availability, strict=True):
        if is_available:
            paths.append(directory / name)
            draw(explanation, paths[-1])
        else:
            (directory / name).unlink(missing_ok=True)  # Stale, from an earlier explanation.
    return paths
