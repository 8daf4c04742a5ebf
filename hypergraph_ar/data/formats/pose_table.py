"""Plain tables: wide (a row for each frame), long (a row for each joint) or bare numbers."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import cache, partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hypergraph_ar.data.formats.arrays import from_array
from hypergraph_ar.data.formats.mediapipe import infer_image_scale
from hypergraph_ar.data.formats.registry import FileGroups, Format, Source
from hypergraph_ar.data.formats.sheets import read_each_sheet
from hypergraph_ar.data.ingest import manifest
from hypergraph_ar.data.parsers.column_names import (
    Columns,
    find_joint_columns,
    group_columns,
    parse_axis,
)
from hypergraph_ar.data.parsers.delimited_text import (
    SEPARATORS,
    Row,
    Table,
    fill_gaps,
    find_column,
    has_header,
    open_table,
    open_tables,
)
from hypergraph_ar.data.parsers.time_columns import (
    estimate_frame_rate,
    index_frames_by_time,
    parse_seconds,
)
from hypergraph_ar.data.parsers.workbooks import is_workbook
from hypergraph_ar.data.poses import (
    Poses,
    check_size,
    clear_unreported_confidence,
    compute_frame_rate,
    normalize_frame_numbers,
    to_float32,
)
from hypergraph_ar.data.recording import ClipMetadata, Recording
from hypergraph_ar.errors import InputError, wrap_read_errors
from hypergraph_ar.layouts import Layout
from hypergraph_ar.utils.io import make_natural_sort_key

_JOINT_WORDS = ("joint", "keypoint", "landmark", "bodypart", "marker", "part", "node")
_JOINT_SUFFIXES = ("name", "", "s", "id", "index", "idx")
_JOINT = " ".join(word + suffix for suffix in _JOINT_SUFFIXES for word in _JOINT_WORDS) + " name"
_NUMBERS = {
    "frame": "frame frameid frameindex frameidx framenumber framenum frameno frames",
    "width": "imagewidth framewidth width",
    "height": "imageheight frameheight height",
}
_TEXTS = {
    "clip": "clip clipid video videoid videoname sequence sequenceid recording trial file filename",
    "label": manifest.LABEL,
    "subject": manifest.SUBJECT,
    "split": manifest.SPLIT,
    "person": "person personid track trackid individual body bodyid",
    "time": "time timestamp t seconds times timems timestampms",
}
# Further headings, which reader version 1 does not read.
_MORE_TEXTS = {
    "image": "image imagename imagepath imagefile img",
    "label": "behaviour sign target posename actionname actionlabel classlabel activitylabel "
    "classid labelid actionid activityid gestureid classno",
    "person": "instance instanceid animal animalid hand handedness",
    "time": "timesec timeseconds timestamps timestampsec timestampus timestampusec timestampns",
    "rate": "fps framerate",
}
_IMAGE_NAME = re.compile(r"\.(jpe?g|png|bmp)$", re.I)
_MAX_NAMED_COLUMNS = 5


def _is_long(row: Row) -> bool:
    return {"x", "y"} <= set(map(parse_axis, row)) and find_column(row, _JOINT) is not None


def _is_header(row: Row) -> bool:
    if "x" not in "".join(row).lower():
        return False
    return _is_long(row) or {"x", "y"} <= {axis for _, _, axis in find_joint_columns(row)}


def _has_joints(path: Path) -> bool:
    return has_header(path, _is_header)


def _is_numbers(row: Row) -> bool:
    cells = (cell.strip() for cell in row)
    return len(row) > 3 and all(re.fullmatch(r"[-+\d.,e]*|nan", cell, re.I) for cell in cells)


def _has_numbers(path: Path) -> bool:
    return has_header(path, _is_numbers, SEPARATORS + " ")


def _find_columns(header: Row, roles: dict[str, str]) -> dict[str, int]:
    columns = {role: find_column(header, names) for role, names in roles.items()}
    return {role: column for role, column in columns.items() if column is not None}


def read_recordings(source: Source) -> Iterator[Recording]:
    if tables := open_tables(source.path, _is_header):
        yield from read_each_sheet(source.path, tables, partial(_read_table, source))
    else:
        yield _read_bare(source)


def _describe_unread_columns(header: Row, used: set[int]) -> tuple[str, ...]:
    names = [cell.strip() for i, cell in enumerate(header) if cell.strip() and i not in used]
    more = ", …" * (len(names) > _MAX_NAMED_COLUMNS)
    note = f"These columns were not read: {', '.join(names[:_MAX_NAMED_COLUMNS])}{more}"
    return (f"{note}; a column of classes must be named `label`",) * bool(names)


def _read_table(source: Source, table: Table) -> Iterator[Recording]:
    header, numeric, textual = table.header, _find_columns(table.header, _NUMBERS), dict(_TEXTS)
    if source.reader_version > 1:
        textual |= {role: f"{_TEXTS.get(role, '')} {more}" for role, more in _MORE_TEXTS.items()}
    if _is_long(header):
        textual["joint"] = _JOINT
        named = [(i, "joint", axis) for i, cell in enumerate(header) if (axis := parse_axis(cell))]
    else:
        named = find_joint_columns(header)
    columns, text_columns = group_columns(named), _find_columns(header, textual)
    used = {*numeric.values(), *text_columns.values(), *(column for column, _, _ in named)}
    lines, values, texts = table.read(
        [*numeric.values(), *columns.columns], [*text_columns.values()]
    )
    cells = dict(zip(text_columns, zip(*texts, strict=True), strict=True))
    cells |= {role: _fill_merged_cells(cells[role]) for role in cells.keys() - {"joint", "time"}}
    roles = [role for role in ("image", "clip") if role in cells]
    if image_roles := [role for role in roles if _IMAGE_NAME.search(cells[role][0])]:
        images = cells.pop(image_roles[-1])  # Each row names its frame's image.
        cells["time"] = images
        if source.reader_version > 1 and "frame" not in numeric:
            ordered = sorted(set(images), key=make_natural_sort_key)
            ranks = {image: str(rank) for rank, image in enumerate(ordered)}
            cells["time"] = tuple(map(ranks.__getitem__, images))
        text_columns.pop("time", None)
    points = to_float32(values[:, len(numeric) :]).reshape(len(lines), -1, len(columns.axes))

    for metadata, rows in _group_clip_rows(source.path, lines, cells):
        numbers = dict(zip(numeric, values[rows].T, strict=False))
        part = {role: [column[row] for row in rows] for role, column in cells.items()}
        seconds = None
        if "time" in text_columns:
            seconds = parse_seconds(header[text_columns["time"]], part["time"])
        row_lines = [lines[row] for row in rows]
        times = seconds if source.reader_version > 1 else None
        poses, joints, frame = _create_poses(row_lines, points[rows], columns, numbers, part, times)
        if source.reader_version > 1 and poses.confidence is not None:
            confidence = clear_unreported_confidence(poses.joints, poses.confidence)
            poses = replace(poses, confidence=confidence)
        size = [numbers[key][0] if key in numbers else None for key in ("width", "height")]
        scale, notes = infer_image_scale(poses, size)
        notes += _describe_unread_columns(header, used)
        frame_rate = None if seconds is None else estimate_frame_rate(seconds, frame)
        if "rate" in part:
            frame_rate = compute_frame_rate(part["rate"][0], numbers.get("frame", ())) or frame_rate
        layout = Layout("table", joints, ())
        yield Recording(poses, layout, metadata, scale, notes=notes, frame_rate=frame_rate)


def _fill_merged_cells(column: tuple[str, ...]) -> tuple[str, ...]:
    """Fill down a column of merged cells, which are saved as a value above empty cells."""
    if not column[0] or any(map(all, pairwise(column))):
        return column
    return tuple(fill_gaps(column))


def _group_clip_rows(
    path: Path, lines: list[int], cells: dict[str, tuple[str, ...]]
) -> list[tuple[ClipMetadata, list[int]]]:
    """Group rows into clips. A clip starts wherever the clip, label or subject changes."""
    roles = [role for role in ("clip", "label", "subject", "split") if role in cells]
    columns = [map(cache(manifest.NameCanonicalizer()), cells[role]) for role in roles]
    keys = list(zip(*columns, strict=True)) or [()] * len(lines)
    groups = defaultdict(list)
    run = 0
    for row, (before, key) in enumerate(pairwise([keys[0], *keys])):
        run += "clip" not in cells and key != before
        groups[key, run].append(row)
    clips = []
    for number, ((key, _), rows) in enumerate(groups.items(), 1):
        fields = dict(zip(roles, key, strict=True))
        name = f"{path.parent.name}/{path.stem}/{fields.get('clip') or number}"
        with wrap_read_errors(f"line {lines[rows[0]]}"):
            parts = manifest.parse_split(fields["split"]) if "split" in fields else ()
        metadata = ClipMetadata(
            label=fields.get("label") or None, subject=fields.get("subject") or None, parts=parts
        )
        clips.append((replace(metadata, id=name) if len(groups) > 1 else metadata, rows))
    return clips


def _encode_names(cells: list[str]) -> tuple[NDArray[np.intp], tuple[str, ...]]:
    """Return an integer code for each cell, and the names. Letter case is ignored."""
    numbers: dict[str, int] = {}
    names = map(cache(manifest.NameCanonicalizer()), cells)
    return np.array([numbers.setdefault(name, len(numbers)) for name in names]), tuple(numbers)


def _create_poses(
    lines: list[int],
    points: NDArray[np.float32],
    columns: Columns,
    numbers: dict[str, NDArray[np.float64]],
    cells: dict[str, list[str]],
    seconds: NDArray[np.float64] | None,
) -> tuple[Poses, tuple[str, ...], NDArray[np.intp]]:
    """Return a clip's poses, joint names and each row's frame.

    ``points`` is ``(rows, joints per row, axes)``.
    """
    zeros = np.zeros(len(lines), np.intp)
    person = _encode_names(cells["person"])[0] if "person" in cells else zeros
    joint, names = _encode_names(cells["joint"]) if "joint" in cells else (zeros, columns.joints)
    if "" in names:
        raise InputError(f"line {lines[joint.tolist().index(names.index(''))]}: no joint. Name it.")
    order = numbers.get("frame")
    if order is None and "time" in cells:
        order = _parse_times(cells["time"])
        if "joint" not in cells and "person" not in cells and len(set(order)) < len(order):
            order = None  # A clock that is coarser than the frames.
    if order is None:
        frame = _count_prior_duplicates(person * len(names) + joint)
    elif (bad := ~np.isfinite(order)).any():
        raise InputError(f"line {lines[bad.argmax()]}: the frame is empty. Fill it in.")
    elif "frame" in numbers and not (order % 1).any():
        frame = normalize_frame_numbers(order)
    elif "frame" not in numbers and seconds is not None:
        frame = index_frames_by_time(seconds)
    else:
        frame = np.unique(order, return_inverse=True)[1]
    check_size(1, int(frame.max()) + 1, len(names))
    bodies, body = np.unique(frame * len(lines) + person, return_inverse=True)
    if (repeats := _count_prior_duplicates(body * len(names) + joint)).any():
        raise InputError(
            f"line {lines[(repeats > 0).argmax()]}: an earlier row has the same frame and joints. "
            "Remove one, or add a `person` or `clip` column that distinguishes them."
        )
    row_frames = frame
    if "joint" in cells:
        check_size(coords=len(bodies) * len(names) * len(columns.axes))
        dense = np.full((len(bodies), len(names), len(columns.axes)), np.nan, np.float32)
        dense[body, joint] = points[:, 0]
        points, (frame, person) = dense, np.divmod(bodies, len(lines))
    # MediaPipe leaves the visibility of hand landmarks at zero.
    confidence = points[..., -1] if "c" in columns.axes and (points[..., -1] > 0).any() else None
    poses = Poses(points[..., : columns.coords], frame, int(frame.max()) + 1, person, confidence)
    return poses, names, row_frames


def _parse_times(cells: list[str]) -> NDArray[Any]:
    """Return times as numbers; or, for clock times and names, their order of appearance."""
    try:
        return np.array([float(cell.replace(",", ".")) for cell in cells])
    except ValueError:
        return _encode_names(cells)[0]


def _count_prior_duplicates(keys: NDArray[np.intp]) -> NDArray[np.intp]:
    """Count the equal keys that precede each key."""
    order = np.argsort(keys, kind="stable")
    counts = np.empty_like(order)
    counts[order] = np.arange(len(keys)) - np.searchsorted(keys[order], keys[order])
    return counts


def _read_bare(source: Source) -> Recording:
    table = open_table(source.path, _is_numbers, SEPARATORS + " ")
    if table is None or source.layout is None:
        raise InputError(
            "header: no columns of joints were found. Name them like `nose_x`, `nose_y`, or have "
            "`frame`, `joint`, `x` and `y` columns, or give bare numbers and pass --layout. "
            "A manifest needs `file` and `label` columns."
        )
    if table.above and len(table.above[-1]) == len(table.header):
        raise InputError("header: its names are not understood. Name them like `nose_x`, `nose_y`.")
    width, joints = len(table.header), len(source.layout.joints)
    width -= bool(width % joints and not table.header[-1])  # A separator ends each line.
    counted = width % joints == 1  # The first column counts frames, or pandas numbered the rows.
    bare = Table(table.text, table.separator, ["value"] * width, table.line - 1, [])
    values = bare.read(range(width))[1]
    if np.array_equal(values[0, counted:], np.arange(width - counted)):  # pandas' column numbers
        values = values[1:]
    if counted and source.reader_version > 1:
        _check_frame_counter(values)
    return from_array(values[:, counted:], source.layout)


def _check_frame_counter(values: NDArray[np.float64]) -> None:
    """Raise ``InputError`` unless the one column that is no coordinate is a leading counter."""
    first, last = values[:, 0], values[:, -1]
    is_first_integer, is_last_integer = (bool((column % 1 == 0).all()) for column in (first, last))
    is_first_rising, is_last_rising = (bool((np.diff(c) > 0).all()) for c in (first, last))
    if not (is_first_rising and (is_first_integer or not (is_last_integer or is_last_rising))):
        column = len(values[0]) if is_last_integer and not is_first_integer else 1
        raise InputError(
            f"column {column}: one column is not a coordinate, and the first does not count "
            "frames, so it may be a class, a person or a time. Add a header such as "
            "`label,x0,y0,x1,y1,…` that names it."
        )


def group_files(files: list[str]) -> FileGroups:
    """Exclude a workbook that has a text copy, so that one recording cannot span a split."""
    workbooks = {file for file in files if is_workbook(Path(file))}
    stems = {file.rpartition(".")[0] for file in files if file not in workbooks}
    copies = (file for file in sorted(workbooks) if file.rpartition(".")[0] in stems)
    excluded = dict.fromkeys(copies, "its text copy is read instead")
    return [(file,) for file in files if file not in excluded], excluded


_PATTERN = r".*\.(csv|tsv|txt|xlsx|xlsm)"
FORMAT = Format("csv", _PATTERN, read_recordings, _has_joints, fallback=True, gather=group_files)
BARE_CSV = Format("bare csv", r".*\.(csv|tsv)", read_recordings, guess=True)
BARE_TEXT = Format("bare text", r".*\.txt", read_recordings, _has_numbers, guess=True)
