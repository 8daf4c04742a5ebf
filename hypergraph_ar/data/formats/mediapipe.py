"""MediaPipe landmarks as JSON. MediaPipe writes no files itself, so the usual dumps are read.

The clip is a list of frames, or frames by number, alone or under ``frames``. A frame is one body, a
list of bodies, or an object that has either under a key such as ``landmarks``. A body is a list of
landmarks, or landmarks by name. A landmark is an object with ``x`` and ``y``, or a list of numbers.
A frame of Holistic has the face and each hand under keys of their own.
"""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from hypergraph_ar.data.formats.registry import Format, Source
from hypergraph_ar.data.parsers.frame_names import parse_image_numbers
from hypergraph_ar.data.parsers.json_poses import (
    concatenate_parts,
    has_keys,
    parse_items,
    read_json,
)
from hypergraph_ar.data.poses import (
    Detection,
    Poses,
    clear_unreported_confidence,
    compute_frame_rate,
    to_float32,
)
from hypergraph_ar.data.recording import Recording
from hypergraph_ar.errors import InputError
from hypergraph_ar.layouts import BUILTIN, Layout
from hypergraph_ar.layouts.builtin import HAND_JOINT_COUNT, extend_layout
from hypergraph_ar.layouts.matching import assume_layout, is_covered_by, match_layout

_WORLD = ("pose_world_landmarks", "world_landmarks", "worldlandmarks", "poseworldlandmarks")
_IMAGE = ("pose_landmarks", "landmarks", "poselandmarks", "landmark", "keypoints", "joints", "pose")
_FRAME = ("frame", "frame_index", "frame_idx", "frame_id", "frame_number", "frameindex")
_CONFIDENCE = ("visibility", "score", "confidence", "v")
_FRAME_RATE = ("fps", "frame_rate", "framerate")


def _list_spellings(*keys: str) -> tuple[str, ...]:
    """List each key as Python and as JavaScript spell it, in lower case."""
    return tuple(spelling for key in keys for spelling in (key, key.replace("_", "")))


_HANDS = _list_spellings(
    "multi_hand_world_landmarks", "hand_world_landmarks", "multi_hand_landmarks", "hand_landmarks"
)
_HOLISTIC_PARTS = [
    _list_spellings(f"{part}_landmarks", part) for part in ("face", "left_hand", "right_hand")
]
_NO_LANDMARKS = Detection(np.zeros((0, 3)))


def _get_first(fields: Any, keys: tuple[str, ...]) -> Any:
    present = (key for key in keys if key in fields) if isinstance(fields, dict) else ()
    return next((fields[key] for key in present), None)


def _is_point(value: Any) -> bool:
    if isinstance(value, list):
        return 2 <= len(value) <= 5 and isinstance(value[0], int | float)
    return isinstance(value, dict) and "x" in value


def _parse_bodies(frame: Any, names: dict[str, int]) -> list[Detection]:
    """Return the bodies in a frame. ``names`` collects the index of each landmark that is named."""
    if not frame:
        return []
    if isinstance(frame, dict):
        if any(key in frame for key in (*_WORLD, *_IMAGE, "poses", "people")):
            inner = _get_first(frame, _WORLD) or _get_first(frame, (*_IMAGE, "poses", "people"))
            return _parse_bodies(inner, names)
        if hands := next(filter(None, map(frame.get, _HANDS)), None):
            return _parse_bodies(hands, names)
        named = {name: point for name, point in frame.items() if _is_point(point)}
    elif not any(map(_is_point, frame)):
        people = parse_items("person", frame, lambda person: _parse_bodies(person, names))
        return [body for bodies in people for body in bodies]
    else:
        keys = [_get_first(point, ("name", "id", "index")) for point in frame]
        if None in keys or len(set(keys)) < len(keys):
            return [_parse_body(frame)]
        named = dict(zip(map(str, keys), frame, strict=True))
    for name in named:
        names.setdefault(name, len(names))
    return [_parse_body([named.get(name) for name in names])] if named else []


def _parse_body(points: list[Any]) -> Detection:
    """Parse a body's landmarks. A landmark that is ``None`` is missing."""
    if isinstance(first := next(filter(None, points)), list):
        values = to_float32([point or [np.nan] * len(first) for point in points])
        return Detection(values[:, :3], values[:, 3] if values[:, 3:].any() else None)
    axes = "xyz" if "z" in first else "xy"
    confidence = [_get_first(point, _CONFIDENCE) for point in points]
    return Detection(
        to_float32([[point[axis] if point else None for axis in axes] for point in points]),
        to_float32(confidence) if any(confidence) else None,  # Hand landmarks leave it at zero.
    )


def _pad_body(body: Detection, count: int) -> Detection:
    """Return ``body`` with the landmarks that only later frames name, as missing."""
    padding = (0, max(count - len(body.joints), 0))
    joints = np.pad(body.joints, (padding, (0, 0)), constant_values=np.nan)
    return Detection(joints, None if body.confidence is None else np.pad(body.confidence, padding))


def _is_in_unit_square(poses: Poses) -> bool:
    flat = poses.joints[..., :2]
    return bool(((flat > 0) & (flat < 2)).sum() > 0.8 * (abs(flat) > 0).sum())


def infer_image_scale(poses: Poses, size: Any) -> tuple[tuple[float, ...] | None, tuple[str, ...]]:
    """Return ``axis_scale`` and notes for joints that may be over the image's (width, height).

    Such joints lie mostly inside the unit square. MediaPipe's depth has the unit of x.
    """
    if not _is_in_unit_square(poses):
        return None, ()
    if None in size:
        note = "x and y look like fractions of an image whose `width` and `height` are not given"
        is_mediapipe = poses.joints.shape[1] in (33, 75, 543)
        return None, (f"{note}, so it is taken as square",) if is_mediapipe else ()
    width, height = map(float, size)
    if not (0 < width < 1e6 and 0 < height < 1e6):
        raise InputError(f"the image size is {width} × {height}. Provide it in pixels.")
    return (width, height, width)[: poses.joints.shape[2]], ()


def _extract_frames(content: Any) -> tuple[list[Any], Any]:
    inner = _get_first(content, ("frames", "data", *_WORLD, *_IMAGE))
    frames = inner if isinstance(inner, list | dict) else content
    if not isinstance(frames, dict):
        numbers = parse_items("frame", frames, lambda frame: _get_first(frame, _FRAME))
        return list(range(len(frames))) if None in numbers else numbers, frames
    keys = [re.fullmatch(r"(?:frame)?[\W_]*(\d+)", key) for key in frames]
    if all(re.search(r"\d\.(jpe?g|png|bmp)$", key) for key in frames):
        return parse_image_numbers(list(frames)), list(frames.values())
    if not all(keys):
        raise KeyError("frames")
    return [int(key[1]) for key in keys if key], list(frames.values())


def _has_any(frames: list[Any], keys: tuple[str, ...]) -> bool:
    """Return whether a frame has one of ``keys``, even if it detected nothing there."""
    return any(isinstance(frame, dict) and not frame.keys().isdisjoint(keys) for frame in frames)


def _is_holistic(frame: Any) -> bool:
    """Return whether a frame has a key for a face or hand that is not one joint of that name."""
    return isinstance(frame, dict) and any(
        key in frame and (key.endswith("landmarks") or (frame[key] and not _is_point(frame[key])))
        for keys in _HOLISTIC_PARTS
        for key in keys
    )


def _parse_holistic_parts(frame: Any) -> list[Detection]:
    """Return the pose, face, left hand and right hand, which share only the image's coordinates."""
    if _get_first(frame, _WORLD) and not _get_first(frame, _IMAGE):
        raise InputError(
            "the pose is in world coordinates, and the hands and face are in the image's. Save "
            "`pose_landmarks` too, or pass --layout mediapipe to read the pose alone."
        )
    parts = []
    for keys in (_IMAGE, *_HOLISTIC_PARTS):
        names: dict[str, int] = {}
        bodies = _parse_bodies(_get_first(frame, keys), names)
        if len(bodies) > 1:
            raise InputError(f"`{keys[0]}` has {len(bodies)} people. Save one for each frame.")
        parts.append(_order_landmarks(bodies[0], tuple(names)) if bodies else _NO_LANDMARKS)
    return parts


def _order_landmarks(part: Detection, names: tuple[str, ...]) -> Detection:
    """Put the landmarks of a pose, face or hand in MediaPipe's order, if they have ``names``."""
    if not names:
        return part
    usual = {33: BUILTIN["mediapipe"], HAND_JOINT_COUNT: BUILTIN["mediapipe-hand"]}.get(len(names))
    numbered = Layout("face", tuple(map(str, range(len(names)))), ())
    source = Layout("landmarks", names, ())
    order = list(match_layout(source, usual or numbered, *part.joints.shape).columns)
    confidence = None if part.confidence is None else part.confidence[order]
    return Detection(part.joints[order], confidence)


def create_holistic_layout(face_count: int) -> Layout:
    """Return the layout of the pose, ``face_count`` face landmarks and both hands."""
    names = {0: "mediapipe-pose-hands", 468: "mediapipe-holistic"}
    name = names.get(face_count, f"mediapipe-holistic-{face_count}")
    return extend_layout(name, BUILTIN["mediapipe"], face_count)


def _read_holistic(numbers: list[Any], frames: list[Any]) -> tuple[Poses, Layout]:
    parsed = parse_items("frame", frames, _parse_holistic_parts)
    # All clips of a dataset need one layout, also those in which no face was detected.
    face_count = max(len(parts[1].joints) for parts in parsed)
    if not face_count and _has_any(frames, _HOLISTIC_PARTS[0]):
        face_count = 468
    counts = [33, face_count, HAND_JOINT_COUNT, HAND_JOINT_COUNT]
    bodies = parse_items(
        "frame",
        parsed,
        lambda parts: (
            [concatenate_parts(parts, counts)] if any(part.joints.size for part in parts) else []
        ),
    )
    return Poses.from_frames(numbers, bodies), create_holistic_layout(face_count)


def _read_bodies(
    numbers: list[Any], frames: list[Any], source: Source
) -> tuple[Poses, Layout | None]:
    names: dict[str, int] = {}
    bodies = parse_items("frame", frames, lambda frame: _parse_bodies(frame, names))
    if names:
        bodies = [[_pad_body(body, len(names)) for body in frame] for frame in bodies]
    poses = Poses.from_frames(numbers, bodies)
    if source.reader_version > 1 and poses.confidence is not None:
        confidence = clear_unreported_confidence(poses.joints, poses.confidence)
        poses = replace(poses, confidence=confidence)
    count = poses.joints.shape[1]
    is_hand = count == HAND_JOINT_COUNT and _has_any(frames, (*_HANDS, "handedness"))
    if names and not (is_hand and tuple(names) == tuple(map(str, range(count)))):
        return poses, Layout("landmarks", tuple(names), ())
    name = "mediapipe-hand" if is_hand else "mediapipe" if count == 33 else None
    return poses, assume_layout(name, source.layout)


def read_recordings(source: Source) -> Iterator[Recording]:
    content = read_json(source.path)
    numbers, frames = _extract_frames(content)
    layout: Layout | None
    needs_parts = source.reader_version > 1 and not is_covered_by(
        source.layout, BUILTIN["mediapipe"]
    )
    if needs_parts and any(map(_is_holistic, frames)):
        poses, layout = _read_holistic(numbers, frames)
    else:
        poses, layout = _read_bodies(numbers, frames, source)
    scopes = (content, _get_first(content, ("metadata", "meta", "video_info")), frames[0])

    def find_field(*keys: str) -> Any:
        return next(filter(None, (_get_first(scope, keys) for scope in scopes)), None)

    size = [find_field(key, f"image_{key}", f"frame_{key}") for key in ("width", "height")]
    scale, notes = infer_image_scale(poses, size)
    # MediaPipe's y points down, in the image and in the world.
    is_y_down = _has_any(frames, _WORLD) or (
        layout in BUILTIN.values() and _is_in_unit_square(poses)
    )
    yield Recording(
        poses,
        layout,
        axis_scale=scale,
        notes=notes,
        up_axis="-y" if is_y_down else None,
        frame_rate=compute_frame_rate(find_field(*_FRAME_RATE), numbers),
    )


_sniff_file = has_keys(r"\w*landmarks?|visibility|x")
FORMAT = Format("mediapipe", r".*\.json", read_recordings, _sniff_file, fallback=True)
