"""Ultralytics YOLO pose results: ``Results.summary()`` as JSON, and the files of ``save_txt``."""

import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hypergraph_ar.data.formats.coco import assume_coco_layout
from hypergraph_ar.data.formats.registry import Format, Source
from hypergraph_ar.data.parsers.frame_names import group_frame_files, split_frame_file_name
from hypergraph_ar.data.parsers.json_poses import parse_items, read_json, read_json_prefix
from hypergraph_ar.data.parsers.numeric_text import parse_rows
from hypergraph_ar.data.poses import Detection, Poses, to_float32
from hypergraph_ar.data.recording import ClipMetadata, Recording
from hypergraph_ar.errors import InputError, wrap_read_errors
from hypergraph_ar.utils.io import read_text, read_text_prefix

# A line of a label file starts with the class and the box's center, width and height.
_BOX_VALUES = 5


def _parse_detection(entry: dict[str, Any]) -> Detection:
    keypoints = entry["keypoints"]
    scores = keypoints.get("visible")
    joints = to_float32([keypoints["x"], keypoints["y"]]).T
    return Detection(joints, None if scores is None else to_float32(scores), entry.get("track_id"))


def _group_detections(content: list[Any]) -> dict[int, list[Any]]:
    """Return the detections by frame, from a list of frames or from entries with a ``frame``."""
    if all(isinstance(item, list) for item in content):
        return dict(enumerate(content))
    frames: dict[int, list[Any]] = defaultdict(list)
    for index, entry in enumerate(content):
        if "frame" not in entry:
            raise InputError(
                f"entry {index} has no `frame`. Save a list with the `summary()` of each frame."
            )
        lists = [value for value in entry.values() if isinstance(value, list)]
        frames[entry["frame"]] += [entry] if "keypoints" in entry else lists[0]
    return frames


def read_summaries(source: Source) -> Iterator[Recording]:
    frames = _group_detections(read_json(source.path))
    bodies = parse_items("frame", [*frames.values()], lambda f: list(map(_parse_detection, f)))
    poses = Poses.from_frames(list(frames), bodies)
    yield Recording(poses, assume_coco_layout(poses, source.layout), up_axis="-y")


def _is_summary(path: Path) -> bool:
    return bool(
        re.search(r'"keypoints"\s*:\s*{\s*"(x|y|visible)"\s*:\s*\[', read_json_prefix(path), re.I)
    )


def _is_label_file(path: Path) -> bool:
    """Return whether each line is a class that is no frame counter, then fractions of an image."""
    rows = [line.split() for line in read_text_prefix(path, 2**16).splitlines()[:4] if line.strip()]
    if not rows or not all(len(row) > _BOX_VALUES + 4 and row[0].isdecimal() for row in rows):
        return False
    try:
        values = [np.array(row[1:-1], float) for row in rows]
    except ValueError:
        return False
    is_counter = len(rows) > 1 and all(int(a[0]) < int(b[0]) for a, b in pairwise(rows))
    return not is_counter and all(v[:4].all() and ((v >= 0) & (v <= 2)).all() for v in values)


def _infer_keypoint_shape(width: int, source: Source) -> tuple[int, int]:
    """Return the joint count and the values per joint. A score and a track id may follow them."""
    counts = [len(source.layout.joints)] if source.layout else []
    for count in (*counts, 17):
        for values in (3, 2):
            if 0 <= width - _BOX_VALUES - count * values <= 2:
                return count, values
    raise InputError(
        f"line 1: {width} values are not a class, a box and {(*counts, 17)[0]} keypoints. Pass "
        "--layout with the model's keypoints."
    )


def _parse_label_row(row: NDArray[np.float64], count: int, values: int) -> Detection:
    end = _BOX_VALUES + count * values
    keypoints = row[_BOX_VALUES:end].reshape(count, values)
    track_id = row[-1] if len(row) > end and row[-1].is_integer() else None
    return Detection(keypoints[:, :2], keypoints[:, 2] if values == 3 else None, track_id)


def read_label_files(source: Source) -> Iterator[Recording]:
    frames = []
    for file in source.files:
        with wrap_read_errors(file):
            text = read_text(Path(file))
            width = len(text.lstrip().splitlines()[0].split())
            shape = _infer_keypoint_shape(width, source)
            frames.append([_parse_label_row(row, *shape) for row in parse_rows(text, width)])
    videos, numbers = zip(*map(split_frame_file_name, source.files), strict=True)
    poses = Poses.from_frames(numbers, frames)
    yield Recording(
        poses,
        assume_coco_layout(poses, source.layout),
        ClipMetadata(id=f"{source.path.parent.name}/{videos[0]}".rstrip("/")),
        notes=("x and y are fractions of an image of unknown size, so it is taken as square",),
        up_axis="-y",
    )


SUMMARIES = Format("ultralytics", r".*\.json", read_summaries, _is_summary)
LABELS = Format(
    "ultralytics labels", r".*\d\.txt", read_label_files, _is_label_file, gather=group_frame_files
)
