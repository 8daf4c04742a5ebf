"""COCO keypoint results, as AlphaPose writes them for a video: one entry per detection."""

from collections import defaultdict
from collections.abc import Iterator

from hypergraph_ar.data.formats.registry import Format, Source
from hypergraph_ar.data.parsers.frame_names import parse_image_numbers
from hypergraph_ar.data.parsers.json_poses import from_triples, has_keys, parse_items, read_json
from hypergraph_ar.data.poses import Poses
from hypergraph_ar.data.recording import Recording
from hypergraph_ar.layouts import Layout
from hypergraph_ar.layouts.matching import assume_layout

_LAYOUTS = {(17, 2): "coco17", (26, 2): "halpe26", (133, 2): "coco-wholebody"}


def assume_coco_layout(poses: Poses, requested: Layout | None) -> Layout | None:
    """Return the layout of the COCO family that has the shape of ``poses``."""
    return assume_layout(_LAYOUTS.get((poses.joints.shape[1], poses.joints.shape[2])), requested)


def read_recordings(source: Source) -> Iterator[Recording]:
    content = read_json(source.path)
    entries = content["annotations"] if isinstance(content, dict) else content
    images = defaultdict(list)
    for image, body in parse_items(
        "entry",
        entries,
        lambda entry: (
            str(entry["image_id"]).strip().removesuffix(".0"),
            from_triples(entry["keypoints"], entry.get("idx", entry.get("track_id"))),
        ),
    ):
        images[image].append(body)
    poses = Poses.from_frames(parse_image_numbers(list(images)), list(images.values()))
    yield Recording(poses, assume_coco_layout(poses, source.layout), up_axis="-y")


FORMAT = Format("coco", r".*\.json", read_recordings, has_keys("image_id", "keypoints"))
