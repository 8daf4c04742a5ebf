"""MSRAction3D: 20 lines for each frame, in meters or in screen coordinates."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from hypergraph_ar.data.dataset import ClipCollection, Split
from hypergraph_ar.data.formats.registry import FileGroups, Format, Source
from hypergraph_ar.data.parsers.numeric_text import read_rows
from hypergraph_ar.data.poses import Poses
from hypergraph_ar.data.recording import ClipMetadata, Recording
from hypergraph_ar.data.splits import parse_id_numbers, split_by_key
from hypergraph_ar.errors import InputError
from hypergraph_ar.layouts import BUILTIN

CLASSES = (
    *("high arm wave", "horizontal arm wave", "hammer", "hand catch", "forward punch"),
    *("high throw", "draw x", "draw tick", "draw circle", "hand clap", "two hand wave"),
    *("side boxing", "bend", "forward kick", "side kick", "jogging", "tennis swing"),
    *("tennis serve", "golf swing", "pick up and throw"),
)
_DROPPED = (
    *("a02_s03_e02", "a04_s03_e01", "a07_s04_e01", "a13_s09_e01", "a13_s09_e02"),
    *("a13_s09_e03", "a14_s03_e01", "a20_s07_e01", "a20_s07_e03", "a20_s10_e03"),
)
_NAME = r"a(?:0[1-9]|1\d|20)_s(?P<subject>\d\d)_e\d\d"
_FOCAL_PIXELS = 285  # Kinect v1's nominal focal length at 320 x 240.
_DEPTH_PER_METRE = 250


def _get_clip_name(file: str) -> str:
    return Path(file).name[:11].lower()


def _is_metric(file: str) -> bool:
    return file.lower().endswith("3d.txt")


def read_recordings(source: Source) -> Iterator[Recording]:
    rows = read_rows(source.path, 4)
    if len(rows) % 20:
        raise InputError(
            f"line {len(rows)}: the file ends inside a frame of 20 joints. Copy it again."
        )
    joints = rows.reshape(-1, 20, 4)[..., :3]  # Good joints have confidence 0 too, so it is unused.
    scale = None
    if not _is_metric(source.files[0]) and (depths := rows[rows[:, 2] > 0, 2]).size:
        pixel = float(np.median(depths)) / _DEPTH_PER_METRE / _FOCAL_PIXELS
        scale = (pixel, -pixel, 1 / _DEPTH_PER_METRE)
    name = _get_clip_name(source.files[0])
    action, subject, _ = re.findall(r"\d+", name)
    metadata = ClipMetadata(
        id=name, label=CLASSES[int(action) - 1], rank=int(action), subject=subject
    )
    yield Recording(Poses.from_array(joints), BUILTIN["msr"], metadata, scale, up_axis="y")


def group_files(files: list[str]) -> FileGroups:
    metric_names = {_get_clip_name(file) for file in files if _is_metric(file)}
    excluded = {}
    for file in files:
        if _get_clip_name(file) in _DROPPED:
            excluded[file] = "the standard protocol drops this clip as too noisy"
        elif _get_clip_name(file) in metric_names and not _is_metric(file):
            excluded[file] = "the same clip is there in meters"
    return [(file,) for file in files if file not in excluded], excluded


def iter_protocols(data: ClipCollection) -> Iterator[Split]:
    description = (
        "MSRAction3D cross-subject: train on subjects 1, 3, 5, 7 and 9, test on the others."
    )
    subjects = parse_id_numbers(data, _NAME, "subject")
    yield split_by_key("xsub", description, subjects, train={1, 3, 5, 7, 9}, published=(284, 273))


_PATTERN = _NAME + r"_skeleton(3d)?\.txt"
FORMAT = Format(
    "msraction3d", _PATTERN, read_recordings, gather=group_files, protocols=iter_protocols
)
