"""Kinetics-Skeleton: OpenPose's 18 joints over the image size, one JSON file for each clip."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from hypergraph_ar.data.dataset import ClipCollection, Split
from hypergraph_ar.data.formats.registry import FileGroups, Format, Source
from hypergraph_ar.data.ingest.manifest import normalize_name
from hypergraph_ar.data.parsers.json_poses import has_keys, parse_items, read_json
from hypergraph_ar.data.poses import Detection, Poses, to_float32
from hypergraph_ar.data.recording import ClipMetadata, Recording
from hypergraph_ar.errors import InputError, wrap_read_errors
from hypergraph_ar.layouts import BUILTIN
from hypergraph_ar.utils.io import read_bytes

IMAGE_SIZE = (340.0, 256.0)
_LABEL_FIELDS = re.compile(rb'("label"\s*:[^{}\[\]]*})\s*$')
_TAIL_BYTES = 512
_is_clip, _is_index = has_keys("data", "skeleton|label_index"), has_keys("has_skeleton")


def read_recordings(source: Source) -> Iterator[Recording]:
    fields = read_json(source.path)
    frames = parse_items(
        "frame",
        fields["data"],
        lambda frame: [
            Detection(to_float32(body["pose"]).reshape(-1, 2), to_float32(body["score"]))
            for body in frame["skeleton"]
        ],
    )
    numbers = parse_items("frame", fields["data"], lambda frame: frame["frame_index"])
    poses = Poses.from_frames(numbers, frames)
    index = fields.get("label_index")
    rank = -1 if index in (None, "") else int(index)
    label = None if rank < 0 else normalize_name(str(fields.get("label") or rank))
    metadata = ClipMetadata(id=source.path.stem, label=label, rank=rank)
    yield Recording(poses, BUILTIN["openpose18"], metadata, IMAGE_SIZE, up_axis="-y")


def _read_label_fields(path: Path) -> dict[str, Any]:
    """Read a clip's label, from the end of the file if it is there, as in the published files."""
    with path.open("rb") as file:
        file.seek(max(path.stat().st_size - _TAIL_BYTES, 0))
        tail = _LABEL_FIELDS.search(file.read())
    fields = json.loads(b"{" + tail[1]) if tail else {}
    return fields if "label_index" in fields else read_json(path)


def _check_label(file: str, entry: dict[str, Any], index_file: str) -> None:
    """Raise ``InputError`` if a clip and its ``entry`` in the label file give different classes."""
    fields: dict[str, Any] = {}
    with suppress(ValueError, OSError, RecursionError):  # The reader reports a damaged clip.
        fields = _read_label_fields(Path(file))
    classes = [(item.get("label"), item.get("label_index")) for item in (fields, entry)]
    for values in zip(*classes, strict=True):
        if len({normalize_name(str(v)).casefold() for v in values if v not in (None, "", -1)}) > 1:
            in_clip, in_index = (f"{label!r} (label_index {index})" for label, index in classes)
            raise InputError(
                f"{file}: its class is {in_clip}, but {Path(index_file).name} gives {in_index}. "
                "Correct one of them."
            )


def group_files(files: list[str]) -> FileGroups:
    indexes = [file for file in files if file.lower().endswith("_label.json")]
    indexes = [file for file in indexes if _is_index(Path(file))]
    empty = set()
    for file in indexes:
        with wrap_read_errors(file):
            listed = json.loads(read_bytes(Path(file)))
            empty |= {name for name, entry in listed.items() if not entry["has_skeleton"]}
        directory = file[: -len("_label.json")]
        for clip in files:
            name = Path(clip).stem
            if name in listed and name not in empty and clip.startswith(directory):
                _check_label(clip, listed[name], file)
    reason = "the label file says that it has no skeleton"
    excluded = {file: reason for file in files if Path(file).stem in empty}
    return [(file,) for file in files if file not in excluded and file not in indexes], excluded


def iter_protocols(data: ClipCollection) -> Iterator[Split]:
    for split in data.protocols.values():
        yield replace(split, published=(240_436, 19_796))


FORMAT = Format(
    "kinetics",
    r".*\.json",
    read_recordings,
    sniff=lambda path: _is_clip(path) or _is_index(path),
    gather=group_files,
    protocols=iter_protocols,
    side_neutral_ids=r"[\w-]{11}",  # YouTube's ids.
)
