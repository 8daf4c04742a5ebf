"""BVH motion capture. The file's hierarchy is the layout, and its rotations become positions."""

import re
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hypergraph_ar.data.formats.registry import Format, Source
from hypergraph_ar.data.parsers.numeric_text import parse_rows
from hypergraph_ar.data.poses import Poses, check_size, compute_frame_rate
from hypergraph_ar.data.recording import Recording
from hypergraph_ar.errors import InputError, wrap_read_errors
from hypergraph_ar.layouts import BUILTIN, Layout
from hypergraph_ar.layouts.matching import match_layout
from hypergraph_ar.utils.io import read_text

_JOINT = re.compile(r"\b(?:ROOT|JOINT)[ \t]+([^{\r\n]+)")
_MOTION = re.compile(r"^[ \t]*MOTION\s+Frames:\s*(\d+)\s+Frame Time:(.*)", re.M | re.I)
_CHANNELS = re.compile(r"3(\s+[XYZ]rotation){3}|6(\s+[XYZ]position){3}(\s+[XYZ]rotation){3}")
_END_SITE_SUFFIX = "_end"


class _Rig(NamedTuple):
    """``positions`` is ``(frames, joints, 3)``. The first joint is the root, and has no parent."""

    names: tuple[str, ...]
    parents: list[int]
    positions: NDArray[np.float64]

    def create_layout(self) -> Layout:
        bones = tuple((parent, child) for child, parent in enumerate(self.parents) if child)
        return Layout("bvh", self.names, bones, 0, (0,))


def read_recordings(source: Source) -> Iterator[Recording]:
    text = "\n".join(read_text(source.path).splitlines())
    if not (motion := _MOTION.search(text)):
        last = text.count("\n") + 1
        raise InputError(f"line {last}: the file ends with no MOTION section. Export it again.")
    hierarchy, declared = text[: motion.start()], int(motion[1])
    # Exporters put the rig's name before each joint's, as in "mixamorig:Hips".
    names = tuple(name.strip().rpartition(":")[2] for name in _JOINT.findall(hierarchy))
    check_size(1, declared, len(names), 3)
    line = text.count("\n", 0, motion.end()) + 1
    rows = parse_rows(text[motion.end() :], _count_channels(hierarchy), line)
    if len(rows) < max(declared - 1, 1):  # Some exporters count one frame too many.
        raise InputError(
            f"line {line + len(rows)}: the file ends after {len(rows)} of its {declared} frames. "
            "Copy it again."
        )
    check_size(1, len(rows), len(names), 3)
    with wrap_read_errors("hierarchy"):
        rig = _compute_rig(hierarchy, names, rows)
    joints_only = _Rig(names, rig.parents[: len(names)], rig.positions[:, : len(names)])
    if source.layout is None:
        matched = match_layout(joints_only.create_layout(), None, len(names), 3).layout
        needs_end_sites = matched not in BUILTIN.values()
    else:
        needs_end_sites = bool(source.layout.find_joints(*rig.names[len(names) :]))
    if not needs_end_sites:
        rig = joints_only
    elif not (source.layout and source.layout.find_joints(names[0])):
        rig = _remove_reference_joints(rig)
    with wrap_read_errors(f"line {line}"):
        frame_time = float(motion[2].strip().replace(",", ".") or 0)
    frame_rate = compute_frame_rate(frame_time and 1 / frame_time)
    poses = Poses.from_array(rig.positions)
    yield Recording(poses, rig.create_layout(), exact=True, frame_rate=frame_rate)


def _remove_reference_joints(rig: _Rig) -> _Rig:
    """Remove each root that marks the scene's origin, so that the root is on the body.

    Such a root has one child, which is the hips, or moves away while the root stays in place.
    """
    while rig.parents[1:].count(0) == 1 and len(rig.names) > 2:
        root, child = rig.positions[:, 0], rig.positions[:, 1]
        distances = np.linalg.norm(child - root, axis=1)
        is_hips = rig.parents.count(1) > 2 or rig.names[1].lower() in ("hips", "hip", "pelvis")
        is_detached = not np.ptp(root, axis=0).any() and np.ptp(distances) > 1e-4 * distances.max()
        if not (is_hips or is_detached):
            break
        rig = _Rig(rig.names[1:], [parent - 1 for parent in rig.parents[1:]], rig.positions[:, 1:])
    return rig


def _count_channels(hierarchy: str) -> int:
    count = 0
    for number, line in enumerate(hierarchy.splitlines(), 1):
        if channels := line.partition("CHANNELS")[2].strip():
            if not _CHANNELS.fullmatch(channels):
                raise InputError(
                    f"line {number}: a joint must have three rotations, after three positions or "
                    "none. Export the file with those channels."
                )
            count += int(channels[0])
    return count


def _compute_rig(hierarchy: str, names: tuple[str, ...], rows: NDArray[np.float64]) -> _Rig:
    """Compute the positions of the joints ``names``, followed by those of the End Sites."""
    from pymotion.io.bvh import BVH
    from pymotion.ops.skeleton import fk

    # PyMotion reads only files, with braces on lines of their own and no keyword inside a name.
    normalized = re.sub(r"[{}]", r"\n\g<0>\n", _JOINT.sub("JOINT joint", hierarchy))
    normalized = re.sub("end site", "End Site", normalized, flags=re.I)
    motion = BVH()
    with TemporaryDirectory() as directory, np.errstate(all="ignore"):
        path = Path(directory, "tidy.bvh")
        header = f"{normalized}\nFrames: {len(rows)}\nFrame Time: 1"
        np.savetxt(path, rows, "%.9g", header=header, comments="")
        motion.load(str(path))
        rotations, offsets, parents, _, end_offsets, end_parents = motion.get_data()
        positions, matrices = fk(rotations, offsets[:, 0], offsets, parents)
        # An End Site shows the rotation of a leaf joint, unless it lies on that joint.
        ends = {
            int(parent): positions[:, parent] + matrices[:, parent] @ offset
            for parent, offset in zip(end_parents, end_offsets, strict=True)
            if np.any(offset) and names[parent] + _END_SITE_SUFFIX not in names
        }
    return _Rig(
        (*names, *(names[parent] + _END_SITE_SUFFIX for parent in ends)),
        [*map(int, parents), *ends],
        np.concatenate([positions, *(end[:, None] for end in ends.values())], axis=1),
    )


FORMAT = Format("bvh", r".*\.bvh", read_recordings)
