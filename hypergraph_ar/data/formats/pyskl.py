"""The annotation pickles of pyskl and mmaction2."""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from mmap import ACCESS_READ, mmap
from pathlib import Path
from typing import Any

import numpy as np

from hypergraph_ar.data.dataset import ClipCollection, Split
from hypergraph_ar.data.formats import ntu
from hypergraph_ar.data.formats.arrays import from_array
from hypergraph_ar.data.formats.registry import Format, Source
from hypergraph_ar.data.formats.toolkit_clips import (
    create_metadata,
    create_recording,
    identify_dataset,
    parse_clip_name,
)
from hypergraph_ar.data.parsers.restricted_pickle import read_pickle
from hypergraph_ar.data.recording import Recording
from hypergraph_ar.data.splits import parse_part
from hypergraph_ar.errors import InputError, wrap_read_errors
from hypergraph_ar.layouts import Layout


def _is_pyskl(path: Path) -> bool:
    """Return whether a pickle has pyskl's keys. Pose tools also write unrelated pickles."""
    with (
        suppress(ValueError),
        path.open("rb") as file,
        mmap(file.fileno(), 0, access=ACCESS_READ) as content,
    ):
        return any(content.find(key) >= 0 for key in (b"frame_dir", b"total_frames"))
    return False


def read_pyskl(source: Source) -> Iterator[Recording]:
    content = read_pickle(source.path)
    if isinstance(content, np.ndarray):
        yield from_array(np.asarray(content), source.layout)
        return
    if isinstance(content, dict) and "keypoint" in content:  # mmaction2's script for one video.
        content = [content]
    if isinstance(content, list):  # Early mmaction2 has one list for each split.
        content = {"annotations": content}
    if not (isinstance(content, dict) and "annotations" in content):
        raise InputError(
            "it contains no `annotations`. Provide a pyskl or mmaction2 annotation file."
        )
    splits = content.get("split") or {}
    parts = defaultdict(list)
    for split, names in splits.items():
        for name in names:
            parts[parse_clip_name(name)].append(parse_part(split))
    remaining_bytes = 2**26 + 2 * source.path.stat().st_size
    for index, entry in enumerate(content["annotations"]):
        with wrap_read_errors(f"annotation {index}"):
            name = parse_clip_name(entry.get("frame_dir", entry.get("filename", index)))
            recording = _parse_annotation(entry, source.layout)
            if (remaining_bytes := remaining_bytes - entry["keypoint"].nbytes) < 0:
                raise InputError(
                    "the clips declare more data than the file contains. Save it again."
                )
            in_splits = parts[name] if splits else [parse_part(source.path.stem)]
            metadata = create_metadata(name, entry.get("label"), *in_splits)
        yield replace(recording, metadata=metadata)


def _parse_annotation(entry: dict[str, Any], layout: Layout | None) -> Recording:
    joints, scores = entry.get("keypoint"), entry.get("keypoint_score")
    if joints is None:
        raise InputError(
            "it has no `keypoint`. Provide an annotation file that contains the poses."
        )
    if not isinstance(joints, np.ndarray) or joints.ndim != 4 or joints.shape[3] not in (2, 3):
        raise InputError("`keypoint` must be an array of (people, frames, joints, coords).")
    if scores is not None and getattr(scores, "shape", None) != joints.shape[:3]:
        raise InputError("`keypoint_score` must be an array of (people, frames, joints).")
    return create_recording(np.asarray(joints), layout, scores)


def list_folds(data: ClipCollection) -> list[Split]:
    """List the file's splits if they are all numbered folds, such as ``fold1`` or ``train1``."""
    names = sorted((name for name in data.protocols if name[-4:] != "-val"), key=len)
    are_folds = len(names) > 1 and all(re.fullmatch(r"(fold|split)[_ -]?\d+", n) for n in names)
    return [data.protocols[name] for name in names] if are_folds else []


_PATTERN = r".*\.(pkl|pickle)"
FORMAT = Format(
    "pyskl",
    _PATTERN,
    read_pyskl,
    _is_pyskl,
    fallback=True,
    bulk=True,
    protocols=list_folds,
    folded=True,
    side_neutral_ids=ntu.NAME,
    identify=identify_dataset,
)
PICKLE = Format("pickle", _PATTERN, read_pyskl, guess=True)
