"""DeepLabCut's CSV and HDF5, and any table with a row of joint names above x, y, ... headings."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hypergraph_ar.data.formats.registry import FileGroups, Format, Source
from hypergraph_ar.data.formats.sheets import read_each_sheet
from hypergraph_ar.data.parsers.column_names import Columns, group_columns, parse_axis
from hypergraph_ar.data.parsers.delimited_text import Row, Table, fill_gaps, has_header, open_tables
from hypergraph_ar.data.parsers.hdf5 import open_hdf5, sniff_hdf5
from hypergraph_ar.data.parsers.pandas_hdf5 import list_data_frames, read_data_frame
from hypergraph_ar.data.parsers.time_columns import estimate_frame_rate, parse_seconds
from hypergraph_ar.data.poses import Poses, compute_frame_rate, to_float32
from hypergraph_ar.data.recording import Recording
from hypergraph_ar.errors import InputError, wrap_read_errors
from hypergraph_ar.layouts import Layout

# Of the files of one video, text is preferred, then a filtered file, then this order.
_SUFFIXES = (".csv", ".tsv", ".txt", ".h5", ".hdf5", ".xlsx", ".xlsm")


def _is_header(row: Row) -> bool:
    axes = list(map(parse_axis, row)) if "x" in "".join(row).lower() else []
    return "x" in axes and (axes.count("x") > 1 or row[0].strip().lower() == "coords")


def _is_hdf5(path: Path) -> bool:
    return path.suffix.lower() in (".h5", ".hdf5")


def _fill_merged_cells(row: Row, width: int) -> Row:
    """Copy each name into the empty cells to its right, which is how merged cells are saved."""
    return fill_gaps([cell.strip() for cell in row] + [""] * (width - len(row)))


def _group_by_individual(owners: Row, parts: Row, header: Row) -> tuple[list[Columns], list[str]]:
    """Return each individual's columns, and notes, from the three rows of headings."""
    named = [(i, parts[i], axis) for i, axis in enumerate(map(parse_axis, header)) if axis]
    people = list(dict.fromkeys(owners[index] for index, _, _ in named))
    notes = []
    if len(people) > 1 and (single := [name for name in people if name.lower() == "single"]):
        people.remove(single[0])
        notes.append("Parts that belong to no individual (`single`) were left out")
    groups = [group_columns(cell for cell in named if owners[cell[0]] == name) for name in people]
    if not groups:
        raise InputError("header: no column is x or y. Provide DeepLabCut's output.")
    if any(group[:2] != groups[0][:2] for group in groups):
        raise InputError("header: the individuals have different parts. Keep one kind.")
    return groups, notes


def _create_recording(
    groups: list[Columns], values: NDArray[Any], numbers: Any, notes: list[str]
) -> Recording:
    """Convert ``values``, which has the columns of ``groups`` in order."""
    first = groups[0]
    rows = to_float32(values).reshape(len(values), len(groups), len(first.joints), len(first.axes))
    confidence = rows[..., -1] if "c" in first.axes else None
    with wrap_read_errors("column 1"):
        numbers = np.arange(len(rows)) if numbers is None else numbers
        poses = Poses.from_numbered_array(numbers, rows[..., : first.coords], confidence)
    layout = Layout("deeplabcut", first.joints, ())
    return Recording(poses, layout, notes=tuple(notes), up_axis="-y" if first.coords == 2 else None)


def _read_table(table: Table) -> Iterator[Recording]:
    if not table.above:
        raise InputError("line 1: the row of joint names above x and y is missing. Add it.")
    width = len(table.header)
    titles = [row[0].strip().lower() for row in table.above]
    owners = table.above[titles.index("individuals")] if "individuals" in titles else []
    groups, notes = _group_by_individual(
        _fill_merged_cells(owners, width), _fill_merged_cells(table.above[-1], width), table.header
    )
    first = () if parse_axis(table.header[0]) else (0,)
    _, values, index = table.read([column for group in groups for column in group.columns], first)
    cells, numbers = [cell for row in index for cell in row], None
    if first and all(cell.removesuffix(".0").isdecimal() for cell in cells):
        numbers = list(map(float, cells))
    elif first:
        notes.append("Rows have no frame numbers, and were read as consecutive frames")
    recording = _create_recording(groups, values, numbers, notes)
    frame_rate = None
    if "trajectories" in titles[:-1]:  # Vicon writes the frame rate below this title.
        frame_rate = compute_frame_rate(titles[titles.index("trajectories") + 1], numbers or ())
    elif first and not numbers and (seconds := parse_seconds(table.header[0], cells)) is not None:
        frame_rate = estimate_frame_rate(seconds, np.arange(len(seconds)))
    up_axis = recording.up_axis if "bodyparts" in titles else None
    yield replace(recording, up_axis=up_axis, frame_rate=frame_rate)


def _read_hdf5(path: Path) -> Recording:
    with open_hdf5(path) as file:
        if len(frames := list_data_frames(file)) != 1:
            raise InputError(f"it contains {len(frames)} tables. Save one in each file.")
        columns, values, index = read_data_frame(frames[0])
    owners = [names[-3] if len(names) > 3 else "" for names in columns]
    parts, header = ([names[level] for names in columns] for level in (-2, -1))
    groups, notes = _group_by_individual(owners, parts, header)
    order = [column for group in groups for column in group.columns]
    return _create_recording(groups, values[:, order], index, notes)


def read_recordings(source: Source) -> Iterator[Recording]:
    if _is_hdf5(source.path):
        yield _read_hdf5(source.path)
    else:
        yield from read_each_sheet(source.path, open_tables(source.path, _is_header), _read_table)


def sniff_file(path: Path) -> bool:
    if _is_hdf5(path):
        return sniff_hdf5(path, lambda file: bool(list_data_frames(file)), if_damaged=True)
    return has_header(path, _is_header)


def group_files(files: list[str]) -> FileGroups:
    """Read one file of each video, the filtered one if any, so that it cannot span a split."""
    copies = defaultdict(list)
    for file in files:
        stem, _, suffix = file.rpartition(".")
        order = _SUFFIXES.index(f".{suffix.lower()}")
        rank = order >= _SUFFIXES.index(".h5"), not stem.endswith("_filtered"), order
        copies[stem.removesuffix("_filtered")].append((rank, file))
    excluded = {}
    for (_, best), *others in map(sorted, copies.values()):
        for _, file in others:
            copy = "its filtered copy" if "_filtered." in best else Path(best).name
            excluded[file] = f"{copy} is read instead"
    return [(file,) for file in files if file not in excluded], excluded


_PATTERN = rf".*\.({'|'.join(suffix[1:] for suffix in _SUFFIXES)})"
FORMAT = Format("deeplabcut", _PATTERN, read_recordings, sniff_file, gather=group_files)
