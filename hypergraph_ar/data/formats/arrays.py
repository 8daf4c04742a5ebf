"""One clip as a bare array, in a ``.npy``, ``.npz`` or ``.json`` file."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import permutations
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hypergraph_ar.data.formats.holistic_arrays import FACE_COUNTS, from_vectors
from hypergraph_ar.data.formats.registry import Format, Source
from hypergraph_ar.data.parsers.array_files import Arrays, open_arrays
from hypergraph_ar.data.parsers.json_poses import read_json, read_json_prefix, stack_frames
from hypergraph_ar.data.poses import (
    Poses,
    check_size,
    clear_unreported_confidence,
    compute_frame_rate,
    to_float32,
)
from hypergraph_ar.data.recording import Recording
from hypergraph_ar.errors import InputError
from hypergraph_ar.layouts import Layout

_IMAGE_LAYOUTS = ("coco17", "openpose18", "body25", "body25b", "halpe26", "coco-wholebody")
_USUAL_NAMES = ("joints", "keypoints", "keypoint", "skeleton", "poses", "pose", "frames", "data")
_CONFIDENCE_NAMES = r"(keypoints?_)?(scores?|conf|confidences?|visibility|mask)"
_FRAME_RATE_NAMES = r"fps|(mocap_)?frame_?rate"
_MAX_CONFIDENCE = 2  # COCO's "visible". Heat-map peaks pass 1 too.
_VALUES = (2, 3, 4)


def from_array(
    array: NDArray[Any], layout: Layout | None, confidence: NDArray[Any] | None = None
) -> Recording:
    """Convert ``([people,] frames, joints, values)`` or ``(frames, joints × values)``."""
    if array.dtype.kind not in "fiu":
        raise InputError(f"it contains {array.dtype} values. Save the joints as real numbers.")
    is_holistic = array.ndim == 2 and len(array) and array.shape[1] in FACE_COUNTS
    if is_holistic and not (layout and array.shape[1] / len(layout.joints) in _VALUES):
        return from_vectors(array, np.arange(len(array)))
    array, notes = _reorder_axes(array, layout)
    if confidence is not None and (notes or array.shape[-1] == 4):
        raise InputError("its confidences do not fit. Save (people, frames, joints, coords).")
    return from_values(array, layout, confidence, notes)


def from_values(
    array: NDArray[Any],
    layout: Layout | None,
    confidence: NDArray[Any] | None,
    notes: tuple[str, ...] = (),
) -> Recording:
    """Return a clip from axes in the usual order. A joint's last value may be its confidence."""
    check_size(*(1, *array.shape)[-4:])
    array = to_float32(array)
    if confidence is None and _has_confidence_column(array, layout):
        array, confidence = array[..., :-1], array[..., -1]
        if layout is None or layout.reader_version > 1:
            confidence = clear_unreported_confidence(array, confidence)
        notes += ("The last value of each joint was read as its confidence",)
    return Recording(Poses.from_array(array, confidence), notes=notes)


def _reorder_axes(
    array: NDArray[Any], layout: Layout | None
) -> tuple[NDArray[Any], tuple[str, ...]]:
    """Return ``array`` in the standard axis order, if its shape is unambiguous, and notes."""
    shape, joints = array.shape, len(layout.joints) if layout else 0
    if array.ndim == 2 and joints and shape[1] / joints in _VALUES:
        return array.reshape(len(array), joints, -1), ()
    if array.ndim == 4 and shape[-1] in _VALUES and shape[0] > 4 >= shape[1]:
        return array.swapaxes(0, 1), ("The axes were read as (frames, people, joints, coords)",)
    if array.ndim in (3, 4) and shape[-1] in _VALUES:
        return array, ()
    if array.ndim == 3:
        views = [array.transpose(order) for order in permutations(range(3))]
        fitting = [view for view in views if view.shape[1] == joints and view.shape[2] in _VALUES]
        if len(fitting) == 1:
            return fitting[0], ("The axes were reordered to (frames, joints, coords)",)
    expected = f" and the {joints} joints of layout {layout.name!r}" if layout else ""
    raise InputError(
        f"its shape is {shape}. Save a clip as (frames, joints, coords) or (people, frames, "
        f"joints, coords), with 2 or 3 coords{expected}."
        + ("" if layout else " Other shapes, such as (frames, joints × coords), need --layout.")
    )


def _has_confidence_column(array: NDArray[np.float32], layout: Layout | None) -> bool:
    values = array[np.isfinite(array).all(-1)]  # (observed joints, values)
    if values.shape[1] == 2 or not values.size:
        return values.shape[1] == 4
    in_range = bool(values[:, -1].min() >= 0 and values[:, -1].max() <= _MAX_CONFIDENCE)
    if values.shape[1] == 4:
        if not in_range:
            raise InputError("the fourth value of each joint is no confidence. Save x, y, z only.")
        return True
    if not (in_range and values[:, 2].any()):
        return False
    joints = array.shape[-2]
    # Pixels beside a value under 2: no body is that flat.
    if np.abs(values[:, :2]).max() > 20:
        return True
    if values[:, 2].max() > 1.2:
        return False
    if layout is None and joints == 25 and values.min() >= 0:
        raise InputError(
            "its third values may be depths or confidences. Pass --layout ntu or --layout body25."
        )
    return layout.name in _IMAGE_LAYOUTS if layout else joints in (17, 18)


def _select_array_name(shapes: Mapping[str, tuple[int, ...]]) -> str:
    """Return the name of the one array that contains the clip."""
    for names in (
        [name for name in shapes if name.lower() in _USUAL_NAMES and len(shapes[name]) > 2],
        [name for name, shape in shapes.items() if len(shape) > 2],
        [name for name, shape in shapes.items() if sum(size > 1 for size in shape) > 1],
        list(shapes),
    ):
        if len(names) == 1:
            return names[0]
    raise InputError(
        f"its arrays of numbers are {dict(shapes)}. Save the clip as one array named `joints`."
    )


def from_arrays(arrays: Arrays, layout: Layout | None) -> Recording:
    """Convert the one clip among ``arrays``, with its confidences and frame rate."""
    name = _select_array_name(arrays.shapes)
    confidences = [
        arrays.read(other)
        for other, shape in arrays.shapes.items()
        if re.fullmatch(_CONFIDENCE_NAMES, other, re.I) and shape == arrays.shapes[name][:-1]
    ]
    rates = [
        compute_frame_rate(arrays.read(other).item())
        for other, shape in arrays.shapes.items()
        if re.fullmatch(_FRAME_RATE_NAMES, other, re.I) and set(shape) <= {1}
    ]
    recording = from_array(arrays.read(name), layout, confidences[0] if confidences else None)
    return replace(recording, frame_rate=rates[0] if rates else None)


def read_recordings(source: Source) -> Iterator[Recording]:
    yield from_arrays(open_arrays(source.path), source.layout)


def _has_nested_lists(path: Path) -> bool:
    return bool(re.search(r"\[\s*\[\s*\[\s*[-\dnN]", read_json_prefix(path)))


def read_nested_lists(source: Source) -> Iterator[Recording]:
    content = read_json(source.path)
    fields = content if isinstance(content, dict) else {"joints": content}
    arrays = {
        name: stack_frames(value)
        for name, value in fields.items()
        if (name in _USUAL_NAMES or re.fullmatch(_CONFIDENCE_NAMES, name))
        and isinstance(value, list)
        and any(isinstance(item, list) for item in value)
    }
    if not arrays or "bones" in fields:
        raise InputError(
            "its fields are not those of OpenPose, COCO results, MMPose, MediaPipe, Kinetics or "
            "N-UCLA. Save the clip in one of these, or as lists of frames, joints and coords."
        )
    for name, value in fields.items():
        if re.fullmatch(_FRAME_RATE_NAMES, name) and isinstance(value, int | float):
            arrays[name] = to_float32(value)
    shapes = {name: array.shape for name, array in arrays.items()}
    yield from_arrays(Arrays(shapes, arrays.__getitem__), source.layout)


NPY = Format("npy", r".*\.npy", read_recordings, fallback=True)
NPZ = Format("npz", r".*\.npz", read_recordings, fallback=True)
JSON = Format("json", r".*\.json", read_nested_lists, _has_nested_lists, fallback=True)
OTHER_JSON = Format("other json", r".*\.json", read_nested_lists, guess=True)
