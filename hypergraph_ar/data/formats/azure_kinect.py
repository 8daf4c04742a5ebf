"""The JSON of the Azure Kinect Body Tracking SDK's offline processor."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from hypergraph_ar.data.formats.registry import Format, Source
from hypergraph_ar.data.parsers.json_poses import has_keys, parse_items, read_json
from hypergraph_ar.data.parsers.time_columns import estimate_frame_rate
from hypergraph_ar.data.poses import Detection, Poses, normalize_frame_numbers, to_float32
from hypergraph_ar.data.recording import Recording
from hypergraph_ar.layouts import BUILTIN, Layout
from hypergraph_ar.layouts.synonyms import find_joints_by_synonym


def _parse_bodies(frame: dict[str, Any]) -> list[Detection]:
    return [
        Detection(to_float32(body["joint_positions"]), person=body.get("body_id"))
        for body in frame.get("bodies") or ()
    ]


def _create_layout(content: dict[str, Any]) -> Layout:
    """Return the built-in layout, unless the file has other joints, as before SDK 1.0."""
    named = Layout("k4abt", tuple(content["joint_names"]), ())
    if find_joints_by_synonym(named, BUILTIN["azure-kinect"]) == list(range(len(named.joints))):
        return BUILTIN["azure-kinect"]
    bones = tuple(
        (named.index(parent), named.index(child)) for child, parent in content["bone_list"]
    )
    return Layout(named.name, named.joints, bones)


def read_recordings(source: Source) -> Iterator[Recording]:
    content = read_json(source.path)
    frames = content["frames"]
    numbers = parse_items("frame", frames, lambda frame: frame["frame_id"])
    poses = Poses.from_frames(numbers, parse_items("frame", frames, _parse_bodies))
    seconds = np.array([frame.get("timestamp_usec", 0) for frame in frames]) / 1e6
    frame_rate = estimate_frame_rate(seconds, normalize_frame_numbers(numbers))
    yield Recording(poses, _create_layout(content), up_axis="-y", frame_rate=frame_rate)


_sniff_file = has_keys("frames", "bone_list|k4abt_sdk_version")
FORMAT = Format("azure-kinect", r".*\.json", read_recordings, _sniff_file)
