"""Plots of a hypergraph on its skeleton."""

import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LinearSegmentedColormap, Normalize, to_rgba
from matplotlib.patches import Polygon
from numpy.typing import NDArray
from scipy.spatial import ConvexHull

from hypergraph_ar.hypergraphs.protocol import HypergraphLike
from hypergraph_ar.layouts.plotting import compute_rest_pose, draw_skeleton
from hypergraph_ar.utils import plotting

MAX_PANELS = 24
MAX_OVERVIEW_HYPEREDGES = 6
MAX_NAMED_JOINTS = 70
_ROWS = 3
_COLORS = [f"C{number}" for number in range(10) if number != 7]  # C7, gray, is for the bones.
# Zero is gray instead of white, so that a hyperedge without a score stays visible.
_SCORE_COLORS = LinearSegmentedColormap.from_list("score", ["#2166ac", "0.6", "#c0281b"])
#: The distance of a hull from its members, as a fraction of the skeleton's extent.
_HULL_MARGIN = 0.035
_ANGLES = np.linspace(0, 2 * np.pi, 32, endpoint=False)


def draw_hypergraph(
    graph: HypergraphLike,
    path: Path,
    scores: Sequence[float] | None = None,
    *,
    title: str | None = None,
    score_label: str = "score",
) -> None:
    """Draw the top hyperedges as hulls: each in a panel, and the first few on one skeleton.

    They are ranked by ``scores``, which also set their colors, or by weight. Named hyperedges win
    ties. Without ``scores``, the joints are colored by their degree in the whole hypergraph.
    """
    rank = graph.weights if scores is None else scores
    indices = graph.rank_edges(list(zip(rank, map(bool, graph.names), strict=True)))[:MAX_PANELS]
    indices.sort(key=lambda index: (-rank[index], index))
    pose, columns = compute_rest_pose(graph.layout), max(-(-len(indices) // _ROWS), 1)
    margin = _HULL_MARGIN * (np.ptp(pose, axis=0).max() or 1)
    # Single joints say least about a hypergraph's structure, so they come last unless scored.
    by_priority = sorted(indices, key=lambda i: scores is None and len(graph.edges[i]) == 1)
    overview_indices = by_priority[:MAX_OVERVIEW_HYPEREDGES]
    with plotting.create_figure(path, 6.5 + 1.4 * columns, 7.5) as figure:
        halves = figure.add_gridspec(1, 2, width_ratios=[6.5, 1.4 * columns])
        left, right = figure.add_subfigure(halves[0]), figure.add_subfigure(halves[1])
        overview, grid = left.subplots(), right.add_gridspec(_ROWS, columns)
        draw_skeleton(overview, graph.layout, pose)
        _draw_joint_names(overview, graph.layout.joints, pose, margin)
        scale = _draw_degrees(overview, graph, pose) if scores is None else _create_scale(scores)
        label = "joint degree" if scores is None else score_label
        left.colorbar(scale, ax=overview, location="bottom", shrink=0.5, label=label)
        for panel_index, index in enumerate(indices):
            panel, members = right.add_subplot(grid[panel_index]), pose[list(graph.edges[index])]
            x, y = members.T
            color: Any = _COLORS[panel_index % len(_COLORS)]
            if scores is not None:
                color = scale.to_rgba(np.array([scores[index]]))[0]
            draw_skeleton(panel, graph.layout, pose)
            panel.update_datalim([pose.min(0) - margin, pose.max(0) + margin])
            _draw_hull(panel, members, margin * 1.3, color)
            panel.scatter(x, y, s=30, color=color, ec="black", linewidths=0.5, zorder=4)
            if index in overview_indices:  # Unequal margins keep the outlines apart.
                radius = margin * (0.6 + 0.2 * overview_indices.index(index))
                _draw_hull(overview, members, radius, color)
                size = 90 * (1 + overview_indices.index(index) / 2)
                overview.scatter(x, y, s=size, fc="none", ec=color, linewidths=1.5, zorder=4)
            lines = textwrap.wrap(graph.get_label(index), 20, max_lines=3, placeholder=" …")
            value = [f"{rank[index]:.3g}"] if len(set(rank)) > 1 else []
            panel.set_title("\n".join(lines + value), fontsize=7)
        suffix = f"; {len(indices)} are drawn" if len(indices) < len(graph.edges) else ""
        title = title or f"{graph.layout.name}: {graph.summary()}{suffix}"
        figure.suptitle(textwrap.fill(title, 90 + 16 * columns))


def _create_scale(scores: Sequence[float]) -> ScalarMappable:
    """Create a scale that is gray at zero, and has a negative half only if a score is negative."""
    limit = max(map(abs, scores), default=0) or 1
    if min(scores, default=0) < 0:
        return ScalarMappable(Normalize(-limit, limit), _SCORE_COLORS)
    colors = LinearSegmentedColormap.from_list("positive", _SCORE_COLORS([0.5, 1.0]))
    return ScalarMappable(Normalize(0, limit), colors)


def _draw_degrees(axes: Axes, graph: HypergraphLike, pose: NDArray[np.float64]) -> ScalarMappable:
    degrees = graph.joint_degrees().numpy()
    scale = Normalize(0, degrees.max() or 1)
    x, y = pose.T
    return axes.scatter(x, y, s=30, c=degrees, cmap="Greys", norm=scale, ec="black", zorder=5)


def _draw_joint_names(
    axes: Axes, names: Sequence[str], pose: NDArray[np.float64], margin: float
) -> None:
    """Draw the names in two evenly spaced columns, with a leader line to each joint."""
    if len(names) > MAX_NAMED_JOINTS:
        return
    axes.update_datalim([pose.min(0) - 2 * margin, pose.max(0) + 2 * margin])
    axes.set_aspect("equal", adjustable="datalim")  # The columns then span the figure's height.
    axes.margins(0.02)
    halves = np.array_split(np.argsort(pose[:, 0], kind="stable"), 2)
    for joints, x, alignment in zip(halves, (0, 1), ("right", "left"), strict=True):
        heights = (np.arange(len(joints)) + 0.5) / max(len(joints), 1)
        line = {"arrowstyle": "-", "color": "0.8", "lw": 0.5, "relpos": (1 - x, 0.5)}
        style: dict[str, Any] = {"ha": alignment, "va": "center", "size": 8, "zorder": 0}
        style |= {"textcoords": "axes fraction", "arrowprops": line}
        for joint, y in zip(joints[np.argsort(pose[joints, 1])], heights, strict=True):
            axes.annotate(names[joint][:24], pose[joint], (x, y), **style)


def _draw_hull(axes: Axes, members: NDArray[np.float64], radius: float, color: Any) -> None:
    """Draw the convex hull of circles around the members."""
    circle = radius * np.column_stack([np.cos(_ANGLES), np.sin(_ANGLES)])
    points = (members[:, None] + circle).reshape(-1, 2)
    outline = points[ConvexHull(points).vertices]
    axes.add_patch(Polygon(outline, fc=to_rgba(color, 0.12), ec=color, lw=1.2, zorder=3))
