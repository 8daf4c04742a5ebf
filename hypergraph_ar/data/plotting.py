"""A clip as a strip of frames or as an animation."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from matplotlib.animation import PillowWriter
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray

from hypergraph_ar.data.clip import Clip
from hypergraph_ar.errors import InputError
from hypergraph_ar.layouts import Layout
from hypergraph_ar.layouts.non_skeleton import GRID_SIZE
from hypergraph_ar.utils.io import write_bytes
from hypergraph_ar.utils.plotting import PLOT_SUFFIXES, create_figure

_STRIP_FRAMES = 8
_ANIMATION_FRAMES = 100
_FRAMES_PER_SECOND = 14


def draw_clip(clip: Clip, path: Path) -> None:
    """Draw evenly spaced frames as an image, or as an animation if ``path`` is a ``.gif``."""
    if path.suffix.lower() not in (*PLOT_SUFFIXES, ".gif"):
        raise InputError(
            f"Cannot draw into {path}. End its name in {', '.join(PLOT_SUFFIXES)} or .gif."
        )
    layout = clip.layout
    assert layout is not None
    values = project_front_view(clip, layout) if layout.is_skeleton else clip.joints
    title = clip.id if clip.label is None else f"{clip.id}: {clip.label}"
    if path.suffix.lower() == ".gif":
        _write_animation(layout, values, _sample_frames(clip, _ANIMATION_FRAMES), title, path)
        return
    frames = _sample_frames(clip, _STRIP_FRAMES)
    with create_figure(path, max(1.6 * len(frames), 4), 3) as figure:
        figure.suptitle(title)
        panels = figure.subplots(1, len(frames), squeeze=False)[0]
        for axes, frame in zip(panels, frames, strict=True):
            _draw_frame(axes, layout, values, frame)


def project_front_view(clip: Clip, layout: Layout) -> NDArray[np.floating]:
    """Return upright ``(people, frames, joints, 2)`` positions, with NaN where masked."""
    joints = np.where(clip.mask[..., None], clip.joints * np.array(clip.axis_scale or 1), np.nan)
    coords = joints.shape[-1]
    top = layout.find_joints("head", "nose", "neck", "left_shoulder", "right_shoulder")
    bottom = layout.find_joints("left_hip", "right_hip", "left_ankle", "right_ankle")
    rises = joints[:, :, list(top), None] - joints[:, :, None, list(bottom)]
    rise = np.nansum(rises.reshape(-1, coords), axis=0)
    if not rise.any():
        rise[1] = -1 if coords == 2 else 1  # An image's y points down.
    up = 1 if coords == 2 else int(np.abs(rise).argmax())
    right = 0 if up else 1
    return np.stack([joints[..., right], joints[..., up] * (-1 if rise[up] < 0 else 1)], axis=-1)


def _sample_frames(clip: Clip, count: int) -> list[int]:
    """Return up to ``count`` frame indices, from the first non-empty frame to the last."""
    occupied = np.flatnonzero(clip.mask.any((0, 2)))
    return np.unique(np.linspace(occupied[0], occupied[-1], count).round().astype(int)).tolist()


def _draw_frame(axes: Axes, layout: Layout, values: NDArray[np.floating], frame: int) -> None:
    axes.set(xticks=[], yticks=[])
    axes.spines[:].set_color("0.85")  # Without a border, adjacent frames run together.
    axes.set_title(f"frame {frame}", fontsize=8)
    if layout.kind == "pixels":
        axes.imshow(values[0, frame].reshape(GRID_SIZE, GRID_SIZE), cmap="gray", vmin=0, vmax=1)
    elif not layout.is_skeleton:
        axes.imshow(values[0, frame])
    else:
        bones = np.array(layout.bones, int).reshape(-1, 2)
        for person, pose in enumerate(values[:, frame]):
            lines = np.insert(pose[bones], 2, np.nan, axis=1).reshape(-1, 2)  # NaN ends a line.
            axes.plot(*lines.T, color=f"C{person}", linewidth=1.5)
            axes.plot(*pose.T, ".", color=f"C{person}", markersize=4)
        # Every frame shows the same region, so that translation is visible.
        axes.update_datalim([np.nanmin(values, (0, 1, 2)), np.nanmax(values, (0, 1, 2))])
        axes.set_aspect("equal")


def _write_animation(
    layout: Layout, values: NDArray[np.floating], frames: list[int], title: str, path: Path
) -> None:
    figure = Figure((4, 4), dpi=90)
    figure.suptitle(title, fontsize=9, parse_math=False)
    axes, writer = figure.subplots(), PillowWriter(fps=_FRAMES_PER_SECOND)
    with TemporaryDirectory() as directory:  # PillowWriter needs a path, and is not atomic.
        temporary_path = Path(directory, "clip.gif")
        with writer.saving(figure, temporary_path, figure.dpi):
            for frame in frames:
                axes.clear()
                _draw_frame(axes, layout, values, frame)
                writer.grab_frame()
        path.parent.mkdir(parents=True, exist_ok=True)
        write_bytes(path, temporary_path.read_bytes())
