"""ST-GCN's ``train_data.npy`` and ``train_label.pkl``, and the same for other subsets."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from hypergraph_ar.data.formats import kinetics, ntu
from hypergraph_ar.data.formats.registry import FileGroups, Format, Source
from hypergraph_ar.data.formats.toolkit_clips import (
    create_metadata,
    create_recording,
    decode_label,
    identify_dataset,
    parse_clip_name,
    remove_padding,
)
from hypergraph_ar.data.parsers.array_files import map_npy
from hypergraph_ar.data.parsers.restricted_pickle import read_pickle
from hypergraph_ar.data.poses import Poses, check_size
from hypergraph_ar.data.recording import Recording
from hypergraph_ar.data.splits import MARKED_PROTOCOL
from hypergraph_ar.errors import InputError, wrap_read_errors
from hypergraph_ar.layouts import BUILTIN

_STGCN_DATA = r"(?P<subset>train|val|test)_data(?P<stream>_\w+)?\.npy"
_STGCN_LABELS = r"(train|val|test)_labels?\.(pkl|npy)"


def _list_label_paths(path: Path) -> list[Path]:
    subset = path.name.partition("_")[0]
    return [path.with_name(f"{subset}_{name}") for name in ("label.pkl", "label.npy", "labels.npy")]


def _read_labels(path: Path) -> tuple[Any, Any]:
    """Return the clips' names and labels."""
    file = next(filter(Path.is_file, _list_label_paths(path)), _list_label_paths(path)[0])
    with wrap_read_errors(file.name):
        if file.suffix == ".pkl":
            names, labels = read_pickle(file)
            return list(map(parse_clip_name, names)), list(labels)
        labels = [decode_label(np.asarray(label)) for label in map_npy(file)]
        return [f"{path.parent.name}/{path.stem}/{n}" for n in range(len(labels))], labels


def read_stgcn(source: Source) -> Iterator[Recording]:
    name = re.fullmatch(_STGCN_DATA, source.path.name, re.I)
    if not name:
        raise InputError(
            "it contains only labels. Provide its directory, or the data file beside it."
        )
    clips = map_npy(source.path)
    if clips.ndim != 5 or clips.shape[1] not in (2, 3) or 0 in clips.shape[1:]:
        raise InputError(
            f"its shape is {clips.shape}. Provide (clips, coords, frames, joints, people)."
        )
    check_size(clips.shape[4], clips.shape[2], clips.shape[3], clips.shape[1])
    names, labels = _read_labels(source.path)
    if not len(names) == len(labels) == len(clips):
        raise InputError(
            f"it has {len(clips)} clips and {len(labels)} labels. Use a matching pair."
        )
    directory = source.path.parent.name.lower()
    protocol = directory if directory in ("xsub", "xview", "xset", "xsetup") else MARKED_PROTOCOL
    part = protocol, name["subset"].lower()
    for clip, clip_name, label in zip(clips, names, labels, strict=True):
        joints = remove_padding(clip.transpose(3, 1, 2, 0))
        metadata = create_metadata(clip_name.removesuffix(".json"), label, part)
        # Kinetics has x, y and a score, with the people in order of score.
        if joints.shape[2:] == (18, 3) and np.abs(joints).max() < 2:
            poses = Poses.from_array(joints[..., :2], joints[..., 2], tracked=False)
            layout, scale = BUILTIN["openpose18"], kinetics.IMAGE_SIZE
            yield Recording(poses, layout, metadata, scale, exact=True, up_axis="-y")
        else:
            yield replace(create_recording(joints, source.layout), metadata=metadata)


def gather_stgcn(files: list[str]) -> FileGroups:
    data = [file for file in files if re.fullmatch(_STGCN_DATA, Path(file).name, re.I)]
    reason = "it is computed from the joints, which are read instead"
    excluded = {file: reason for file in data if re.search("bone|motion", Path(file).name, re.I)}
    return [(file,) for file in data if file not in excluded], excluded


FORMAT = Format(
    "st-gcn",
    f"{_STGCN_DATA}|{_STGCN_LABELS}",
    read_stgcn,
    gather=gather_stgcn,
    needs=_list_label_paths,
    bulk=True,
    side_neutral_ids=ntu.NAME,
    identify=identify_dataset,
)
