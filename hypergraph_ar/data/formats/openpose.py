"""OpenPose: a JSON file for each frame, ``<video>_<frame>_keypoints.json``, or all in one file."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from hypergraph_ar.data.formats.registry import FileGroups, Format, Source
from hypergraph_ar.data.parsers.frame_names import parse_image_numbers
from hypergraph_ar.data.parsers.json_poses import (
    concatenate_parts,
    from_triples,
    has_keys,
    parse_items,
    read_json,
    read_json_prefix,
)
from hypergraph_ar.data.poses import Detection, Poses
from hypergraph_ar.data.recording import ClipMetadata, Recording
from hypergraph_ar.errors import wrap_read_errors
from hypergraph_ar.layouts import BUILTIN, Layout
from hypergraph_ar.layouts.builtin import HAND_JOINT_COUNT, extend_layout
from hypergraph_ar.layouts.matching import assume_layout, is_covered_by

_FRAME = re.compile(r"(.*?)_?(\d+)(?:_keypoints)?\.json", re.I | re.S)
_PARTS = ("pose", "face", "hand_left", "hand_right")
# The wrong one of BODY_25 and BODY_25B joins distant joints, so its bones are this much longer.
_MIN_BONE_LENGTH_RATIO = 1.25
_has_people = has_keys("people")

# Each person's detection of each of ``_PARTS``, and whether the frame has 3D keypoints.
Frame = tuple[list[list[Detection]], bool]


def _parse_video_and_frame(file: str) -> tuple[str, int]:
    match = _FRAME.fullmatch(file.rpartition(os.sep)[2])
    return (match[1], int(match[2])) if match else (Path(file).stem, 0)


def _parse_person(person: dict[str, Any]) -> list[Detection]:
    body = person["pose_keypoints" if "pose_keypoints" in person else "pose_keypoints_2d"]
    others = (person.get(f"{p}_keypoints_2d") or person.get(f"{p}_keypoints") for p in _PARTS[1:])
    return [from_triples(body, person.get("person_id")), *(from_triples(v or []) for v in others)]


def _parse_frame(fields: dict[str, Any]) -> Frame:
    people = parse_items("person", fields["people"], _parse_person)
    has_3d = any(person.get("pose_keypoints_3d") for person in fields["people"])
    return [parts for parts in people if parts[0].joints.size], has_3d


def _compute_mean_bone_length(poses: Poses, layout: Layout) -> float:
    first, second = np.array(layout.bones).T
    is_observed = poses.joints.all(2) & np.isfinite(poses.joints).all(2)
    joints = np.where(is_observed[..., None], poses.joints, 0).astype(float)
    lengths = np.linalg.norm(joints[:, first] - joints[:, second], axis=2)
    weights = is_observed[:, first] & is_observed[:, second]
    return float(lengths[weights].mean()) if weights.any() else np.nan


def _infer_body_layout(poses: Poses, source: Source) -> tuple[str | None, tuple[str, ...]]:
    """Return the name of the body model, and notes. Two models write 25 joints."""
    if poses.joints.shape[1] != 25:
        return {18: "openpose18"}.get(poses.joints.shape[1]), ()
    if source.reader_version == 1:
        return "body25", ()
    lengths = {n: _compute_mean_bone_length(poses, BUILTIN[n]) for n in ("body25", "body25b")}
    for name, other in (("body25", "body25b"), ("body25b", "body25")):
        if lengths[other] > _MIN_BONE_LENGTH_RATIO * lengths[name]:
            return name, ()
    if source.layout:
        return "body25b" if source.layout.find_joints("upper_neck") else "body25", ()
    return "body25", ("Layout 'body25' was assumed; for BODY_25B, pass --layout body25b",)


def _create_recording(
    source: Source, numbers: Iterable[int], frames: list[Frame], metadata: ClipMetadata
) -> Recording:
    numbers, people = list(numbers), [frame for frame, _ in frames]
    poses = Poses.from_frames(numbers, [[parts[0] for parts in frame] for frame in people])
    name, notes = _infer_body_layout(poses, source)
    notes += ("3D keypoints were not read",) * any(has_3d for _, has_3d in frames)
    layout = assume_layout(name, source.layout)
    recording = Recording(poses, layout, metadata, notes=notes, up_axis="-y")
    sizes = np.max([[len(p.joints) for p in parts] for frame in people for parts in frame], axis=0)
    face_count, has_hands = int(sizes[1]), bool(sizes[2:].any())
    if not (face_count or has_hands) or (layout and is_covered_by(source.layout, layout)):
        return recording
    if layout is None:
        return replace(recording, notes=(*notes, "Face and hand keypoints were not read"))
    counts = [len(layout.joints), face_count, *[HAND_JOINT_COUNT * has_hands] * 2]
    bodies = parse_items("frame", people, lambda f: [concatenate_parts(p, counts) for p in f])
    name = layout.name + "-face" * bool(face_count) + "-hands" * has_hands
    layout = extend_layout(name, layout, face_count, has_hands)
    return replace(recording, poses=Poses.from_frames(numbers, bodies), layout=layout)


def read_recordings(source: Source) -> Iterator[Recording]:
    frames = []
    for file in source.files:
        with wrap_read_errors(file):
            frames.append(_parse_frame(read_json(Path(file))))
    videos, numbers = zip(*map(_parse_video_and_frame, source.files), strict=True)
    clip_id = f"{source.path.parent.name}/{videos[0]}".rstrip("/")
    yield _create_recording(source, numbers, frames, ClipMetadata(id=clip_id))


def read_list(source: Source) -> Iterator[Recording]:
    """Read a list of frames, or AlphaPose's object of frames by image name."""
    content = read_json(source.path)
    is_named = isinstance(content, dict)
    frames = parse_items("frame", list(content.values()) if is_named else content, _parse_frame)
    numbers = parse_image_numbers(list(content)) if is_named else range(len(frames))
    yield _create_recording(source, numbers, frames, ClipMetadata())


def group_files(files: list[str]) -> FileGroups:
    videos = defaultdict(list)
    for file in files:
        videos[file.rpartition(os.sep)[0], _parse_video_and_frame(file)[0]].append(file)
    return list(map(tuple, videos.values())), {}


def sniff_file(path: Path) -> bool:
    """Detect a frame by name or content, so that a corrupt one is reported with its clip."""
    return bool(re.search(r"\d{12}_keypoints", path.name)) or _has_people(path)


def _is_list(path: Path) -> bool:
    start = re.match(r'\s*(\[|{\s*"[^"]*\d[^"]*"\s*:\s*{)', read_json_prefix(path))
    return bool(start) and _has_people(path)


FRAME_LIST = Format("openpose list", r".*\.json", read_list, _is_list)
FORMAT = Format("openpose", r".*\.json", read_recordings, sniff_file, gather=group_files)
