"""Clip conversion shared by the pyskl, CTR-GCN and ST-GCN formats."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hypergraph_ar.data.dataset import ClipCollection
from hypergraph_ar.data.formats import ntu
from hypergraph_ar.data.formats.arrays import from_values
from hypergraph_ar.data.recording import ClipMetadata, Recording
from hypergraph_ar.errors import InputError
from hypergraph_ar.layouts import BUILTIN, Layout


def parse_clip_name(name: Any) -> str:
    if not isinstance(name, str | int):
        raise InputError(f"a clip's name is a {type(name).__name__}. Name clips with text.")
    return str(name)


def create_metadata(name: str, label: Any, *parts: tuple[str, str] | None) -> ClipMetadata:
    """Create a clip's metadata. Classes are named by number, unless ``name`` is an NTU name."""
    metadata = ntu.parse_file_name(name)
    value = label.tolist() if isinstance(label, np.ndarray) else label
    value = value[0] if isinstance(value, list | tuple) and len(value) == 1 else value
    if not isinstance(value, str | int | float | None):
        raise InputError("its label is not one number or name. Provide one for each clip.")
    if isinstance(value, str) or value is None or value < 0:
        metadata = replace(metadata, label=value if isinstance(value, str) else None)
    elif metadata.rank != value + 1:
        metadata = replace(metadata, label=str(value).removesuffix(".0"), rank=int(value))
    return replace(metadata, id=metadata.id or name, parts=tuple(filter(None, parts)))


def remove_padding(joints: NDArray[Any]) -> NDArray[Any]:
    """Remove the trailing zero or looped frames of ``(people, frames, ...)``."""
    frames = joints.swapaxes(0, 1).reshape(joints.shape[1], -1)
    used = np.flatnonzero(frames.any(1))
    length = used[-1] + 1 if used.size else 1
    if length == len(frames) > 2 and (frames[0] != frames[1]).any():
        repeat_starts = np.flatnonzero((frames[: length - 1] == frames[0]).all(1))[1:]
        length = next((n for n in repeat_starts if np.array_equal(frames[n:], frames[:-n])), length)
    return joints[:, :length]


def create_recording(joints: NDArray[Any], layout: Layout | None, scores: Any = None) -> Recording:
    """Convert ``(people, frames, joints, values)``. 25 joints in 3D default to NTU's layout."""
    assumed_layout = layout or (BUILTIN["ntu"] if joints.shape[2:] == (25, 3) else None)
    recording = from_values(joints, assumed_layout, scores)
    if recording.poses.joints.shape[2] == 3:
        return recording
    # Image poses are in the detector's order, which can change from frame to frame.
    return replace(recording, poses=replace(recording.poses, person=None), up_axis="-y")


def decode_label(label: NDArray[Any]) -> Any:
    """Return the class in a number or a one-hot row."""
    return label if label.size == 1 else int(label.argmax()) if label.any() else None


def identify_dataset(data: ClipCollection) -> str | None:
    """Return the published dataset that has the layout, and the ids or classes, of ``data``."""
    is_kinetics = data.layout.name in ("openpose18", "coco17") and len(data.classes) == 400
    return "kinetics" if is_kinetics else ntu.identify_dataset(data)
