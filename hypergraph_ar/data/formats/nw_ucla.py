"""Northwestern-UCLA: one JSON file of Kinect v1 joints for each clip."""

import re
from collections.abc import Iterator

from hypergraph_ar.data.dataset import ClipCollection, Split
from hypergraph_ar.data.formats.registry import Format, Source
from hypergraph_ar.data.parsers.json_poses import has_keys, read_json, stack_frames
from hypergraph_ar.data.poses import Poses
from hypergraph_ar.data.recording import ClipMetadata, Recording
from hypergraph_ar.data.splits import parse_id_numbers, split_by_key
from hypergraph_ar.errors import InputError
from hypergraph_ar.layouts import BUILTIN

CLASSES = (
    *("pick up (one hand)", "pick up (two hands)", "drop trash", "walk around", "sit down"),
    *("stand up", "donning", "doffing", "throw", "carry"),
)
_NAME = r"a\d\d_s(?P<subject>\d\d)_e\d\d_v(?P<view>\d\d)"


def read_recordings(source: Source) -> Iterator[Recording]:
    fields = read_json(source.path)
    joints = stack_frames(fields["skeletons"])
    if joints.size and joints.shape[1:] != (20, 3):
        raise InputError(
            f"frame 0: its shape is {joints.shape[1:]}, and layout 'kinect-v1' has 20 joints of "
            "x, y, z. Copy the file again."
        )
    rank = int(float(fields.get("label") or 0))
    name = re.fullmatch(_NAME, source.path.stem, re.I)
    metadata = ClipMetadata(
        id=name[0].lower() if name else None,
        label=CLASSES[rank - 1] if 1 <= rank <= len(CLASSES) else str(rank) if rank else None,
        rank=rank,
        subject=name["subject"] if name else None,
    )
    poses = Poses.from_array(joints.reshape(-1, 20, 3))
    yield Recording(poses, BUILTIN["kinect-v1"], metadata, up_axis="y")


def iter_protocols(data: ClipCollection) -> Iterator[Split]:
    views = parse_id_numbers(data, _NAME, "view")
    description = "Northwestern-UCLA cross-view: train on views 1 and 2, test on view 3."
    yield split_by_key("xview", description, views, train={1, 2}, published=(1020, 464))
    for train, test in ((1, 2), (2, 1)):
        description = (
            f"For tuning: train on view {train}, test on view {test}, and leave view 3 unread."
        )
        yield split_by_key(
            f"view{train}-view{test}", description, views, train={train}, test={test}
        )


FORMAT = Format(
    "nw-ucla",
    r".*\.json",
    read_recordings,
    sniff=has_keys("skeletons"),
    protocols=iter_protocols,
    side_neutral_ids=_NAME,
)
