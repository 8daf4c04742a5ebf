"""SLEAP's projects and predictions (``.slp``), and its Analysis HDF5 export."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hypergraph_ar.data.formats.registry import FileGroups, Format, Source
from hypergraph_ar.data.parsers.hdf5 import (
    decode_strings,
    get_member,
    open_hdf5,
    read_member,
    sniff_hdf5,
)
from hypergraph_ar.data.poses import (
    Poses,
    check_size,
    make_empty_clip_error,
    normalize_frame_numbers,
    to_float32,
)
from hypergraph_ar.data.recording import ClipMetadata, Recording
from hypergraph_ar.errors import InputError
from hypergraph_ar.layouts import Layout

_USER_INSTANCE = 0
_SYMMETRY_EDGE = 2
_ANALYSIS_AXES = ("track", "xy", "node", "frame")


def _read_in_axis_order(file: Any, name: str, axes: tuple[str, ...]) -> NDArray[Any]:
    """Read a dataset whose ``dims`` attribute names its axes. Without one, they are ``axes``."""
    stored = get_member(file, name).attrs.get("dims")
    stored_axes = list(axes) if stored is None else json.loads(stored)
    return read_member(file, name).transpose([stored_axes.index(axis) for axis in axes])


def _read_analysis(file: Any) -> Recording:
    names = tuple(decode_strings(read_member(file, "node_names")))
    tracks = _read_in_axis_order(file, "tracks", _ANALYSIS_AXES)
    if tracks.shape[1:3] != (2, len(names)):
        raise InputError(
            f"`tracks` has shape {tracks.shape}, but (tracks, 2, {len(names)} nodes, frames) is "
            "expected. Export the file again."
        )
    # A fragmented video has many tracks, each present in few frames.
    person, frame = np.nonzero(np.isfinite(tracks).any((1, 2)))
    confidence = None
    if "point_scores" in file:
        scores = _read_in_axis_order(file, "point_scores", ("track", "node", "frame"))
        confidence = to_float32(scores[person, :, frame])
    joints = to_float32(tracks[person, :, :, frame].swapaxes(1, 2))
    edges = read_member(file, "edge_inds").tolist() if "edge_inds" in file else []
    layout = Layout("sleap", names, tuple((int(first), int(second)) for first, second in edges))
    return Recording(
        Poses(joints, frame, tracks.shape[3], person, confidence), layout, up_axis="-y"
    )


def _parse_skeleton(metadata: dict[str, Any], index: int) -> Layout:
    """Parse a skeleton. Its edge types are in jsonpickle's notation, which is read as data."""
    graph = metadata["skeletons"][index]
    graph = graph.get("nx_graph", graph)
    node_ids = [node["id"] for node in graph["nodes"]]
    edge_types: list[int] = []
    bones: dict[frozenset[int], tuple[int, int]] = {}
    mirror: dict[frozenset[int], tuple[int, int]] = {}
    for link in graph["links"]:
        if "py/reduce" in link["type"]:
            edge_types.append(edge_type := link["type"]["py/reduce"][1]["py/tuple"][0])
        else:
            edge_type = edge_types[link["type"]["py/id"] - 1]
        pair = node_ids.index(link["source"]), node_ids.index(link["target"])
        (mirror if edge_type == _SYMMETRY_EDGE else bones).setdefault(frozenset(pair), pair)
    names = tuple(metadata["nodes"][node_id]["name"] for node_id in node_ids)
    return Layout("sleap", names, tuple(bones.values()), mirror=tuple(mirror.values()))


def _select_instances(instances: NDArray[Any]) -> NDArray[Any]:
    """Remove each prediction that a user's instance corrects, by its origin or by its track."""
    is_user = instances["instance_type"] == _USER_INSTANCE
    keys = instances["frame_id"].astype(np.int64) << 32 | instances["track"] & 0x7FFFFFFF
    is_corrected = np.isin(instances["instance_id"], instances["from_predicted"][is_user])
    is_corrected |= (instances["track"] >= 0) & np.isin(keys, keys[is_user])
    return instances[is_user | ~is_corrected]


def _read_points(file: Any, instances: NDArray[Any], node_count: int) -> NDArray[np.float32]:
    """Read ``(instances, nodes, 3)``: x, y and the score, with NaN for an invisible point."""
    check_size(coords=len(instances) * node_count * 3)
    points = np.ones((len(instances), node_count, 3), np.float32)
    is_user = instances["instance_type"] == _USER_INSTANCE
    for name, rows in (("points", is_user), ("pred_points", ~is_user)):
        if rows.any():
            starts = instances["point_id_start"][rows].astype(np.intp)
            table = read_member(file, name)[starts[:, None] + np.arange(node_count)]
            scores = table["score"] if name == "pred_points" else np.ones(table.shape)
            values = np.stack([table["x"], table["y"], scores], axis=-1)
            points[rows] = to_float32(np.where(table["visible"][..., None], values, np.nan))
    return points


def _read_project(file: Any, path: Path) -> Iterator[Recording]:
    """Yield one recording for each video that has instances."""
    attributes = get_member(file, "metadata").attrs
    frames, instances = (
        read_member(file, "frames"),
        _select_instances(read_member(file, "instances")),
    )
    if not len(instances):
        raise make_empty_clip_error()
    if len(skeletons := np.unique(instances["skeleton"])) > 1:
        raise InputError(f"its instances have {len(skeletons)} skeletons. Keep one in each file.")
    layout = _parse_skeleton(json.loads(attributes["json"]), int(skeletons[0]))
    points = _read_points(file, instances, len(layout.joints))
    if attributes["format_id"] < 1.1:  # The origin was the first pixel's corner, not its center.
        points[..., :2] -= 0.5
    instance_frames = frames[instances["frame_id"].astype(np.intp)]
    videos = np.unique(instance_frames["video"])
    for video in videos:
        rows = instance_frames["video"] == video
        frame = normalize_frame_numbers(instance_frames["frame_idx"][rows])
        person = instances["track"][rows].astype(np.intp)
        is_tracked = person.min() >= 0 and len(set(zip(frame, person, strict=True))) == len(frame)
        poses = Poses(
            points[rows, :, :2],
            frame,
            int(frame.max()) + 1,
            person if is_tracked else None,
            points[rows, :, 2],
        )
        clip_id = f"{path.parent.name}/{path.stem}/{video}" if len(videos) > 1 else None
        yield Recording(poses, layout, ClipMetadata(id=clip_id), up_axis="-y")


def read_recordings(source: Source) -> Iterator[Recording]:
    with open_hdf5(source.path) as file:
        if source.path.suffix.lower() == ".slp":
            yield from _read_project(file, source.path)
        else:
            yield _read_analysis(file)


def sniff_file(path: Path) -> bool:
    """Accept any ``.slp`` or ``.analysis.h5`` by name, so that a damaged one is reported."""
    return path.name.lower().endswith((".slp", ".analysis.h5")) or sniff_hdf5(
        path, lambda file: "tracks" in file and "node_names" in file
    )


def group_files(files: list[str]) -> FileGroups:
    """Exclude a project that has an analysis export, so that one video cannot span a split."""
    projects = {file for file in files if file.lower().endswith(".slp")}
    exports = [file for file in files if file not in projects]
    copies = (p for p in projects if any(export.startswith(p[:-3]) for export in exports))
    excluded = dict.fromkeys(sorted(copies), "its analysis export is read instead")
    return [(file,) for file in files if file not in excluded], excluded


FORMAT = Format("sleap", r".*\.(slp|h5|hdf5)", read_recordings, sniff_file, gather=group_files)
