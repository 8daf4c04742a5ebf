"""MMPose's results for a video: a list of frames with their ``instances``."""

from collections.abc import Iterator
from typing import Any

from hypergraph_ar.data.formats.coco import assume_coco_layout
from hypergraph_ar.data.formats.registry import Format, Source
from hypergraph_ar.data.parsers.json_poses import has_keys, parse_items, read_json
from hypergraph_ar.data.poses import Detection, Poses, to_float32
from hypergraph_ar.data.recording import Recording
from hypergraph_ar.errors import InputError
from hypergraph_ar.layouts import Layout


def _parse_body(instance: dict[str, Any]) -> Detection:
    joints, scores = to_float32(instance["keypoints"]), instance.get("keypoint_scores")
    if joints.ndim != 2 or joints.shape[1] not in (2, 3):
        raise InputError(f"`keypoints` has shape {joints.shape}. Provide (joints, coords).")
    person = instance.get("track_id")
    return Detection(
        joints, None if scores is None else to_float32(scores), None if person == -1 else person
    )


def read_recordings(source: Source) -> Iterator[Recording]:
    content = read_json(source.path)
    frames = content["instance_info"] if isinstance(content, dict) else content
    meta = content.get("meta_info", {}) if isinstance(content, dict) else {}
    numbers = parse_items("frame", frames, lambda frame: frame.get("frame_id"))
    poses = Poses.from_frames(
        range(len(frames)) if set(numbers) == {None} else numbers,
        parse_items("frame", frames, lambda frame: list(map(_parse_body, frame["instances"]))),
    )
    layout = assume_coco_layout(poses, source.layout)
    if names := meta.get("keypoint_id2name"):
        joints = tuple(str(names[key]) for key in sorted(names, key=int))
        bones = tuple((int(a), int(b)) for a, b in meta.get("skeleton_links") or ())
        mirror = tuple((i, int(j)) for i, j in enumerate(meta.get("flip_indices") or ()) if i < j)
        layout = Layout(str(meta.get("dataset_name", "mmpose")), joints, bones, mirror=mirror)
    yield Recording(poses, layout, up_axis="-y" if poses.joints.shape[2] == 2 else None)


FORMAT = Format(
    "mmpose", r".*\.json", read_recordings, has_keys("instances|instance_info|meta_info")
)
