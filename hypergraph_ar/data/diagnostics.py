"""Signs that a dataset's joints are wrong: outlier frames, and bones that do not fit the layout."""

import warnings
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from hypergraph_ar.data.clip import Clip
from hypergraph_ar.layouts import BUILTIN, Layout
from hypergraph_ar.utils.io import format_names

# Lengths are in body sizes: the median, over a clip, of the body's largest extent on an axis.
MAX_FRAME_EXTENT = 5.0
MAX_FRAME_DISPLACEMENT = 20.0
#: A bone is unstable if its length's interdecile range exceeds this in a quarter of the clips.
MAX_LENGTH_RANGE = 0.18
#: Another layout fits better if its mean bone length is at most this fraction.
MAX_MEAN_LENGTH_RATIO = 0.85
_SAMPLE_CLIPS = 100
_SAMPLE_FRAMES = 100

Values = NDArray[np.floating]


def find_outlier_frames(clip: Clip) -> NDArray[np.intp]:
    """Return the frames in which a body is far too large, is one point, or is displaced."""
    is_outlier = np.zeros(clip.mask.shape[1], bool)
    for joints, mask in zip(clip.joints, clip.mask, strict=True):
        frames = np.flatnonzero(mask.sum(1) > 2)
        if not frames.size:
            continue
        low, high = _compute_bounds(_to_positions(clip, joints[frames], mask[frames]))
        extents, centers = (high - low).max(1), (high + low) / 2
        size, travel = np.median(extents), np.abs(centers - np.median(centers, 0)).max(1)
        is_displaced = travel > MAX_FRAME_DISPLACEMENT * size + 10 * np.median(travel)
        is_outlier[frames] |= (extents > MAX_FRAME_EXTENT * size) | (extents == 0) | is_displaced
    return np.flatnonzero(is_outlier)


def iter_layout_warnings(clips: Sequence[Clip], layout: Layout) -> Iterator[str]:
    """Yield the signs, in a sample of ``clips``, that joints are not in ``layout``'s order."""
    indices = np.unique(np.linspace(0, len(clips) - 1, _SAMPLE_CLIPS).round().astype(int))
    poses = [pose for index in indices if (pose := _sample_poses(clips[index])) is not None]
    if not (poses and layout.bones):
        return
    # A projection shortens bones, so only 3D lengths are expected to be constant.
    if poses[0].shape[2] == 3 and (bones := _find_unstable_bones(poses, layout)):
        yield (
            f"Bone lengths vary implausibly within clips: {format_names(bones)}. Check that the "
            f"files' joints are in the order of layout {layout.name!r}; --draw shows a clip."
        )
    if better := _find_better_layout(np.concatenate(poses), layout):
        yield (
            f"The bones of layout {layout.name!r} are implausibly long, and the joints fit layout "
            f"{better!r}. Pass --layout {better}."
        )


def _to_positions(clip: Clip, joints: Values, mask: NDArray[np.bool_]) -> Values:
    return np.where(mask[..., None], joints * np.array(clip.axis_scale or 1.0), np.nan)


def _compute_bounds(positions: Values) -> tuple[Values, Values]:
    return np.fmin.reduce(positions, axis=1), np.fmax.reduce(positions, axis=1)


def _sample_poses(clip: Clip) -> Values | None:
    """Return the first person's ``(frames, joints, coords)`` in body sizes, without outliers."""
    frames = np.setdiff1d(np.flatnonzero(clip.mask[0].sum(1) > 2), find_outlier_frames(clip))
    if not frames.size:
        return None
    frames = frames[:: len(frames) // _SAMPLE_FRAMES + 1]
    positions = _to_positions(clip, clip.joints[0, frames], clip.mask[0, frames])
    low, high = _compute_bounds(positions)
    return positions / np.median((high - low).max(1))


def _compute_bone_lengths(poses: Values, layout: Layout) -> Values:
    first, second = np.array(layout.bones).T
    return np.linalg.norm(poses[:, first] - poses[:, second], axis=2)


def _find_unstable_bones(poses: list[Values], layout: Layout) -> list[str]:
    """Return the names of the bones whose length varies too much, the most variable first."""
    lengths = (_compute_bone_lengths(clip_poses, layout) for clip_poses in poses)
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # A bone is never seen.
        ranges = [np.ptp(np.nanquantile(values, (0.1, 0.9), axis=0), axis=0) for values in lengths]
        variation = np.nanquantile(ranges, 0.75, axis=0)
    return [
        " to ".join(layout.joints[joint] for joint in layout.bones[index])
        for index in np.argsort(-variation)
        if variation[index] > MAX_LENGTH_RANGE
    ]


def _find_better_layout(poses: Values, layout: Layout) -> str | None:
    """Return the built-in layout of the same size whose bones are much shorter, if any.

    Bones connect neighboring joints, so the right order is close to the shortest.
    """

    def compute_mean_length(candidate: Layout) -> float:
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            return float(np.nanmean(np.nanmedian(_compute_bone_lengths(poses, candidate), axis=0)))

    limit = MAX_MEAN_LENGTH_RATIO * compute_mean_length(layout)
    lengths = {
        name: length
        for name, other in BUILTIN.items()
        if len(other.joints) == len(layout.joints) and other.bones
        if layout.find_joints(*other.joints) != tuple(range(len(other.joints)))
        if (length := compute_mean_length(other)) < limit
    }
    return min(lengths, key=lengths.__getitem__, default=None)
