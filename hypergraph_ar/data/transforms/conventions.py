"""The up axis, handedness and frame rate of a source, and conversion between sources."""

from dataclasses import dataclass, replace
from typing import get_args

import numpy as np
import torch
from torch import Tensor

from hypergraph_ar.config import Handedness, UpAxis
from hypergraph_ar.data.clip import Clip
from hypergraph_ar.errors import InputError

UP_AXES: tuple[UpAxis, ...] = get_args(UpAxis)
#: Frame rates that differ by a smaller factor count as equal.
FRAME_RATE_TOLERANCE = 1.1
MAX_UPSAMPLING = 100


@dataclass(frozen=True)
class Conventions:
    """The conventions of a source. ``None`` means unknown.

    Args:
        overridden_up_axis: The axis that the source's files state in error for ``up_axis``.
    """

    up_axis: UpAxis | None = None
    handedness: Handedness | None = None
    frame_rate: float | None = None
    overridden_up_axis: UpAxis | None = None


def check_up_axis(up_axis: UpAxis | None, coords: int) -> None:
    """Raise ``InputError`` unless clips with ``coords`` coordinates can have ``up_axis``."""
    if up_axis and (coords not in (2, 3) or UP_AXES.index(up_axis) >= 2 * coords):
        raise InputError(f"up_axis={up_axis} does not apply to {coords}D clips. Omit it.")


def create_upright_transforms(coords: int) -> Tensor:
    """Create, for each of ``UP_AXES`` that exists, the matrix that maps it to +y.

    Each is a rotation, except that y is reflected in an image, whose y axis points down.
    """
    if coords not in (2, 3):
        return torch.eye(coords).expand(len(UP_AXES), -1, -1)
    x, y, z = torch.eye(3)
    inverted = (x, -y, -z)
    rows = [(-y, x, z), (y, -x, z), (x, y, z), inverted, (x, z, -y), (x, -z, y)]
    return torch.stack([torch.stack(row) for row in rows])[: 2 * coords, :coords, :coords]


def convert_clip(clip: Clip, stated: Conventions, target: Conventions) -> Clip:
    """Convert a clip to the ``target`` conventions, from ``stated`` ones or else its own."""
    coords, target_axis = clip.joints.shape[3], target.up_axis or "y"
    clip_axis = None if clip.up_axis == target.overridden_up_axis else clip.up_axis
    up_axis = (target.up_axis and (stated.up_axis or clip_axis)) or target_axis
    is_reflected = coords == 3 and stated.handedness not in (None, target.handedness)
    if up_axis != target_axis or is_reflected:
        check_up_axis(up_axis, coords)
        transforms = create_upright_transforms(coords).numpy()
        source, destination = (transforms[UP_AXES.index(a)] for a in (up_axis, target_axis))
        reflection = np.diag([1, 1, -1]) if is_reflected else np.eye(coords)
        matrix = (destination.T @ reflection @ source) * (clip.axis_scale or 1)
        with np.errstate(invalid="ignore", over="ignore"):  # `collate` masks what is not finite.
            joints = np.asarray(clip.joints @ matrix.T, np.float32)
        clip = replace(clip, joints=joints, axis_scale=None, up_axis=target.up_axis)
    frame_rate = stated.frame_rate or clip.frame_rate
    if frame_rate and target.frame_rate and clip.mask.any():
        clip = _convert_frame_rate(clip, frame_rate, target.frame_rate)
    return clip


def _convert_frame_rate(clip: Clip, source_rate: float, target_rate: float) -> Clip:
    """Skip frames, or insert masked ones for the pipeline to interpolate."""
    step = source_rate / target_rate
    if 1 / FRAME_RATE_TOLERANCE <= step <= FRAME_RATE_TOLERANCE:
        return clip
    if step < 1 / MAX_UPSAMPLING:
        raise InputError(
            f"Clip {clip.id!r} has frame_rate={source_rate:g}, below 1/{MAX_UPSAMPLING} of the "
            f"run's {target_rate:g}. State frame_rate in frames per second."
        )
    first = int(clip.mask.any((0, 2)).argmax())
    times = np.arange(0, clip.mask.shape[1] - first - 0.5, max(step, 1))
    sources, slots = (np.floor(t + 0.5).astype(int) for t in (first + times, times / step))
    shape = len(clip.joints), slots[-1] + 1, *clip.joints.shape[2:]
    joints, mask = np.zeros(shape, np.float32), np.zeros(shape[:3], bool)
    joints[:, slots], mask[:, slots] = clip.joints[:, sources], clip.mask[:, sources]
    return replace(clip, joints=joints, mask=mask, frame_rate=target_rate)
