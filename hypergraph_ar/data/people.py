"""Separate the people that share a row of a file, and rank the bodies of a crowd."""

import math
import re
import warnings
from collections import defaultdict
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from hypergraph_ar.data.ingest.tracking import MAX_ACTORS, Indices, Joints, compute_radii
from hypergraph_ar.data.poses import Poses
from hypergraph_ar.layouts import Layout

_PERSON_WORDS = (
    "inst|instance|track|id|individual|ind|person|p|subject|actor|player|body|skeleton|"
    "animal|mouse|rat|fly|fish"
)
_PERSON_PREFIX = re.compile(rf"((?:{_PERSON_WORDS})[\W_]?\d+[\W_]+|[^:]+:)(.+)", re.I)
# A body is implausible if it differs from the second-best body by more than one of these.
_MIN_RELATIVE_RADIUS = 0.45
_MAX_EXCESS_SHAPE_ERROR = 0.3
_MAX_EXCESS_BONE_JITTER = 0.15
# The weight of travel, relative to a change of pose, in a body's activity.
_TRAVEL_WEIGHT = 0.1


@lru_cache(maxsize=64)
def _group_joints_by_person(names: tuple[str, ...]) -> list[dict[str, int]]:
    """Return each person's columns by joint name, or nothing unless all have the same joints."""
    people: dict[str, dict[str, int]] = defaultdict(dict)
    for column, name in enumerate(names):
        if not (match := _PERSON_PREFIX.fullmatch(name)):
            return []
        people[match[1].lower()][match[2]] = column
    groups = list(people.values())
    return groups if len(groups) > 1 and all(g.keys() == groups[0].keys() for g in groups) else []


def separate_people(poses: Poses, layout: Layout) -> tuple[Poses, Layout]:
    """Split joints such as ``inst0.head`` and ``inst1.head`` into one row for each person."""
    if layout.bones or not (groups := _group_joints_by_person(layout.joints)):
        return poses, layout
    names, count = tuple(groups[0]), len(groups)
    columns = np.array([[group[name] for name in names] for group in groups])
    person = None if poses.person is None else poses.person[:, None] * count + np.arange(count)
    separated = Poses(
        poses.joints[:, columns].reshape(-1, len(names), poses.joints.shape[2]),
        np.repeat(poses.frame, count),
        poses.length,
        None if person is None else person.ravel(),
        None if poses.confidence is None else poses.confidence[:, columns].reshape(-1, len(names)),
    )
    return separated, Layout(layout.name, names, ())


def select_from_crowd(joints: Joints, tracks: list[Indices], layout: Layout) -> list[Indices]:
    """Return the ``MAX_ACTORS`` most active plausible bodies, if more than that many persist.

    Otherwise return ``tracks``. ``joints`` is ``(rows, joints, coords)``, with NaN if missing.
    """
    longest = max(map(len, tracks))
    persistent = [rows for rows in tracks if 4 * len(rows) >= longest]
    if len(persistent) <= MAX_ACTORS:
        return tracks
    bodies = [joints[rows] for rows in persistent]
    # A joint that is never observed gives NaN, which the statistics skip.
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        radii = np.array([np.median(compute_radii(body)) for body in bodies])
        is_implausible = _mark_implausible(bodies, radii, layout)
        activity = np.nan_to_num(list(map(_compute_activity, bodies, radii, strict=True)))
    return [persistent[index] for index in np.lexsort((-activity, is_implausible))[:MAX_ACTORS]]


def _mark_implausible(bodies: list[Joints], radii: Joints, layout: Layout) -> NDArray[np.bool_]:
    """Mark the bodies that are far smaller, worse proportioned or less rigid than the others."""

    def compute_excess(errors: Joints) -> Joints:
        return errors - np.sort(errors)[MAX_ACTORS - 1]

    is_implausible = radii < _MIN_RELATIVE_RADIUS * np.sort(radii)[-MAX_ACTORS]
    if layout.bones:
        first, second = np.array(layout.bones).T
        lengths = [np.log(np.linalg.norm(b[:, first] - b[:, second], axis=2)) for b in bodies]
        shapes = np.array([np.nanmedian(values, 0) for values in lengths])
        shapes -= np.nanmedian(shapes, 1, keepdims=True)
        shape_errors = np.nanmean(np.abs(shapes - np.nanmedian(shapes, 0)), 1)
        jitter = np.array([np.nanmedian(np.abs(np.diff(values, axis=0))) for values in lengths])
        is_implausible |= compute_excess(shape_errors) > _MAX_EXCESS_SHAPE_ERROR
        is_implausible |= compute_excess(jitter) > _MAX_EXCESS_BONE_JITTER
    return is_implausible


def _compute_activity(body: Joints, radius: float) -> float:
    """Compute a score that grows with the frame count, the size and the motion beyond jitter."""

    def compute_deviation(values: Joints) -> float:
        return float(np.sqrt(np.nanmean(np.nanvar(values, 0).sum(-1))))

    centers = np.nanmean(body, 1, keepdims=True)
    # The second difference of white noise has 6 times its variance.
    differences = np.linalg.norm(np.diff(body, 2, 0), axis=2)
    jitter = float(np.nan_to_num(np.nanmedian(differences))) / math.sqrt(6)
    motion = max(compute_deviation(body - centers) - jitter, 0.0) + 1e-3 * radius
    motion += _TRAVEL_WEIGHT * min(compute_deviation(centers), radius)
    return len(body) * radius * motion / (motion + radius)
