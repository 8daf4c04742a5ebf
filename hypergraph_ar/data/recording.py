"""What a reader returns, and the one way in which it becomes a clip."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from hypergraph_ar.config import UpAxis
from hypergraph_ar.data.clip import Clip
from hypergraph_ar.data.ingest.tracking import (
    MAX_ACTORS,
    compute_radii,
    select_actors,
    track_people,
)
from hypergraph_ar.data.people import select_from_crowd, separate_people
from hypergraph_ar.data.poses import Poses, check_size, make_empty_clip_error
from hypergraph_ar.layouts import Layout
from hypergraph_ar.layouts.matching import match_layout

MIN_CONFIDENCE = 0.05
MAX_COORDINATE = 1e9


@dataclass(frozen=True, slots=True, kw_only=True)
class ClipMetadata:
    """What is known of a clip besides its joints.

    Args:
        id: The dataset's name for the clip. The default is its directory and file name.
        rank: The class's number, where classes have an order.
        parts: The splits that the clip is in, as (protocol, ``train``, ``val`` or ``test``).
    """

    id: str | None = None
    label: str | None = None
    rank: int = 0
    subject: str | None = None
    parts: tuple[tuple[str, str], ...] = ()


@dataclass(frozen=True, slots=True)
class Recording:
    """One clip as its file has it.

    Args:
        layout: The layout that the format fixes or that the file names, if any.
        exact: Zero is a value like any other, and never marks a missing joint.
        notes: Warnings for the user, each without a full stop.
        up_axis: The axis that points up after ``axis_scale``, where the format defines it.
        frame_rate: Frames per second, where the file states it.
    """

    poses: Poses
    layout: Layout | None = None
    metadata: ClipMetadata = ClipMetadata()
    axis_scale: tuple[float, ...] | None = None
    exact: bool = False
    notes: tuple[str, ...] = ()
    up_axis: UpAxis | None = None
    frame_rate: float | None = None


def make_clip(recording: Recording, name: str, layout: Layout | None) -> tuple[Clip, list[str]]:
    """Reorder the joints to ``layout``, mask the missing ones and select the main actors."""
    poses, source = recording.poses, recording.layout
    if not poses.joints.size:
        raise make_empty_clip_error()
    # A requested layout may list the joints of several people as those of one.
    if source and not (layout and len(layout.joints) == len(source.joints)):
        is_version_1 = layout is not None and layout.reader_version == 1
        poses, source = (poses, source) if is_version_1 else separate_people(poses, source)
    _, count, coords = poses.joints.shape
    layout, columns, note = match_layout(source, layout, count, coords)
    if not layout.is_skeleton:
        full_mask = np.ones((1, poses.length, count), bool)
        return Clip(name, recording.metadata.label, poses.joints[None], full_mask, layout), []
    check_size(MAX_ACTORS, poses.length, count, coords)
    check_size(people=int(np.bincount(poses.frame).max()))
    order = slice(None) if columns == tuple(range(count)) else list(columns)
    joints = poses.joints[:, order]

    is_observed = _reduce_all_coords(np.abs(joints) <= MAX_COORDINATE)
    if poses.confidence is not None:
        is_observed &= ~(poses.confidence[:, order] < MIN_CONFIDENCE)  # An empty one says nothing.
    if not recording.exact:
        is_observed &= ~mask_zero_joints(joints, is_observed, layout)
    rows = np.flatnonzero(is_observed.any(1))
    if not rows.size:
        raise make_empty_clip_error()
    joints, is_observed, frame = joints[rows], is_observed[rows], poses.frame[rows]
    joints[~is_observed] = 0

    scaled = joints * np.array(recording.axis_scale or 1.0)
    scaled[~is_observed] = np.nan
    tracks = track_people(scaled, frame, None if poses.person is None else poses.person[rows])
    selected = select_from_crowd(scaled, tracks, layout) if layout.reader_version > 1 else tracks
    actors, notes = select_actors(scaled, selected)
    if len(selected) < len(tracks):
        notes.append(f"Only the {MAX_ACTORS} most active people were kept")
    clip_joints = np.zeros((len(actors), poses.length, *joints.shape[1:]), np.float32)
    mask = np.zeros(clip_joints.shape[:3], bool)
    for slot, actor in enumerate(actors):
        clip_joints[slot, frame[actor]] = joints[actor]
        mask[slot, frame[actor]] = is_observed[actor]
    if not mask.all():
        notes.append("Missing joints or frames are masked")
    conventions = recording.axis_scale, recording.up_axis, recording.frame_rate
    clip = Clip(name, recording.metadata.label, clip_joints, mask, layout, *conventions)
    return clip, [*recording.notes, *filter(None, [note]), *notes]


def _reduce_all_coords(flags: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Compute ``flags.all(-1)``, several times faster than NumPy does over a short last axis."""
    return np.logical_and.reduce(np.ascontiguousarray(flags.transpose(2, 0, 1)))


def mask_zero_joints(
    joints: NDArray[np.float32], is_observed: NDArray[np.bool_], layout: Layout
) -> NDArray[np.bool_]:
    """Return a mask of the joints at exactly zero, except a trunk joint used as the origin."""
    zero = _reduce_all_coords(joints == 0)
    rows = np.flatnonzero(zero.any(1) & (is_observed & ~zero).any(1))
    if not rows.size:
        return zero
    rest = np.where((is_observed & ~zero)[rows, :, None], joints[rows], np.nan)
    nearest = np.nanmin(np.linalg.norm(rest, axis=2), axis=1)
    around_origin = (nearest < 1.5 * compute_radii(rest)) & (rest < 0).any((1, 2))

    trunk = np.zeros(zero.shape[1], bool)
    trunk[[0, layout.root or 0, *layout.find_joints("hip_centre", "pelvis")]] = True
    if len(layout.torso) == 1:
        trunk[layout.torso] = True
    elif layout.root is None:  # No joint is declared central, so trust the one that never moves.
        trunk |= zero.all(0)
    candidates = zero[rows] & trunk
    is_centered = around_origin & candidates.any(1)
    center = (candidates * zero.sum(0)).argmax(1)
    zero[rows[is_centered], center[is_centered]] = False
    return zero
