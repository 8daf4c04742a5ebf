"""Track people through a clip and select its main actors, in the same way for every format.

Joints are ``(rows, joints, coords)`` in one unit, with NaN where a joint is missing.
"""

import numpy as np
from numpy.typing import NDArray

from hypergraph_ar.data.poses import MAX_PEOPLE_IN_FRAME

MAX_ACTORS = 2
# A body extends a track if its joints lie within this many body radii of the track's last.
_MAX_MATCH_DISTANCE = 2.0
# A spurious track has at most this many frames, and under a quarter as many as the longest.
_FLICKER_FRAMES = 11

Joints = NDArray[np.floating]
Indices = NDArray[np.intp]


def _compute_nanmean(values: Joints, axis: int) -> Joints:
    """Compute ``np.nanmean`` without its warning for all-NaN slices."""
    is_observed = ~np.isnan(values)
    with np.errstate(invalid="ignore"):
        return np.where(is_observed, values, 0).sum(axis) / is_observed.sum(axis)


def _compute_variance(joints: Joints, axis: int) -> Joints:
    """Return the mean squared distance from the mean along ``axis``."""
    offsets = joints - np.expand_dims(_compute_nanmean(joints, axis), axis)
    return _compute_nanmean(np.einsum("rjc,rjc->rj", offsets, offsets), axis)


def compute_radii(joints: Joints) -> Joints:
    """Return each body's size: the root mean square distance of its joints from their center."""
    return np.sqrt(_compute_variance(joints, 1))


def track_people(joints: Joints, frame: Indices, person: Indices | None) -> list[Indices]:
    """Return the rows of each person.

    A tracklet is the rows of one id, or a single row if the file has no ids. Each one extends the
    nearest ended track within ``_MAX_MATCH_DISTANCE``, and otherwise starts a track.
    """
    in_time = np.argsort(frame, kind="stable")
    if person is None:
        if np.diff(frame[in_time]).all():  # Never two at once.
            return [in_time]
        tracklets = list(in_time[:, None])
    else:
        by_person = in_time[np.argsort(person[in_time], kind="stable")]
        tracklets = np.split(by_person, np.flatnonzero(np.diff(person[by_person])) + 1)
        if min(frame[rows[-1]] for rows in tracklets) >= max(frame[rows[0]] for rows in tracklets):
            return tracklets
    starting: dict[int, list[Indices]] = {}
    for rows in tracklets:
        starting.setdefault(frame[rows[0]], []).append(rows)

    size = compute_radii(joints)
    tracks: list[list[Indices]] = []
    recent: list[list[Indices]] = []
    for start, new in sorted(starting.items()):
        recent = sorted(recent, key=lambda track: frame[track[-1][-1]])[-MAX_PEOPLE_IN_FRAME:]
        ended = [track for track in recent if frame[track[-1][-1]] < start]
        last, first = [track[-1][-1] for track in ended], [rows[0] for rows in new]
        partners = _match_bodies(
            joints[first], joints[last], np.maximum.outer(size[first], size[last])
        )
        for index, rows in enumerate(new):
            if index in partners:
                ended[partners[index]].append(rows)
            else:
                tracks.append([rows])
                recent.append(tracks[-1])
    return [np.concatenate(track) for track in tracks]


def _match_bodies(new: Joints, old: Joints, size: Joints) -> dict[int, int]:
    """Match ``new`` bodies to ``old`` ones greedily, up to ``_MAX_MATCH_DISTANCE``."""
    steps = new[:, None] - old
    distance = _compute_nanmean(np.sqrt(np.einsum("nojc,nojc->noj", steps, steps)), 2)
    near = np.argwhere(distance <= _MAX_MATCH_DISTANCE * size)
    partners: dict[int, int] = {}
    for body, track in near[np.argsort(distance[*near.T], kind="stable")].tolist():
        if body not in partners and track not in partners.values():
            partners[body] = track
    return partners


def select_actors(joints: Joints, tracks: list[Indices]) -> tuple[list[Indices], list[str]]:
    """Return the main actors' rows, the most active first, and notes on who was left out.

    Activity grows with the frame count, the body's size and its motion. Motion counts for less
    beyond the body's own size, so that a small passer-by does not outrank a large actor.
    """
    if len(tracks) == 1:
        return tracks, []
    longest = max(map(len, tracks))
    stable = [rows for rows in tracks if len(rows) > _FLICKER_FRAMES or 4 * len(rows) >= longest]

    def compute_activity(rows: Indices) -> tuple[float, float]:
        size = float(compute_radii(joints[rows]).mean())
        motion = float(np.sqrt(_compute_nanmean(_compute_variance(joints[rows], 0), 0)))
        return len(rows) * size * motion / (motion + size or 1), len(rows) * size

    notes = []
    if len(stable) < len(tracks):
        notes.append("Bodies that flicker in for a few frames were left out")
    if len(stable) > MAX_ACTORS:
        notes.append(f"Only the {MAX_ACTORS} most active people were kept")
    return sorted(stable, key=compute_activity, reverse=True)[:MAX_ACTORS], notes
