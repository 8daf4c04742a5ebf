"""Marker trajectories from optical motion capture, in C3D and TRC files."""

import math
import re
import warnings
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from hypergraph_ar.data.formats.registry import FileGroups, Format, Source
from hypergraph_ar.data.parsers.delimited_text import Row, Table, open_table
from hypergraph_ar.data.poses import Poses, check_size, compute_frame_rate
from hypergraph_ar.data.recording import Recording
from hypergraph_ar.errors import InputError, wrap_read_errors
from hypergraph_ar.layouts import Layout
from hypergraph_ar.utils.io import check_file_size

# The parameters of POINT that list a model's outputs, which C3D stores as if they were markers.
_NOT_POSITIONS = ("ANGLES", "FORCES", "MOMENTS", "POWERS", "SCALARS", "REACTIONS")
_UNLABELED = re.compile(r"(\*\d+)?")


def _read_c3d(path: Path) -> Recording:
    import c3d

    size = check_file_size(path, math.inf)
    # The library warns of parameters that a file need not have, such as those of analog data.
    with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
        with wrap_read_errors("header"):
            reader = c3d.Reader(file)
            count, length = int(reader.point_used), int(reader.frame_count)
        check_size(1, length, count, 3)
        words = 4 * count + int(reader.analog_used) * int(reader.analog_per_frame)
        end = (int(reader.header.data_block) - 1) * 512
        end += length * words * (4 if reader.point_scale < 0 else 2)
        if end > size:
            raise InputError(
                f"the header declares {length:,} frames, which end at byte {end:,}, but the file "
                f"ends at byte {size:,}. Copy it again."
            )
        points = np.array([frame[1] for frame in reader.read_frames()]).reshape(-1, count, 5)

    def list_names(*keys: str) -> list[str]:
        parameters = filter(None, (reader.get(f"POINT:{key}") for key in keys))
        return [str(name).strip() for entry in parameters for name in entry.string_array]

    names = list_names("LABELS", *(f"LABELS{number}" for number in range(2, 10)))[:count]
    outputs = set(list_names(*_NOT_POSITIONS))
    indices = [
        i for i, name in enumerate(names) if not (name in outputs or _UNLABELED.fullmatch(name))
    ]
    if not indices:
        raise InputError("header: POINT:LABELS names no marker. Label them and export it again.")
    joints = np.where(
        points[:, indices, 3:4] < 0, np.nan, points[:, indices, :3]
    )  # The residual is -1.
    note = "Unlabeled points and model outputs such as angles were left out"
    return Recording(
        Poses.from_array(joints),
        Layout("c3d", tuple(names[index] for index in indices), ()),
        notes=(note,) * (len(indices) < count),
        frame_rate=compute_frame_rate(reader.point_rate),
    )


def _is_axis_row(row: Row) -> bool:
    return bool(re.match(r"x\d*y\d*z", "".join(row).replace(" ", ""), re.I))


def _parse_trc_fields(table: Table) -> dict[str, str]:
    """Return the header's values, such as ``datarate``, by name in lower case."""
    for keys, values in zip(table.above, table.above[1:], strict=False):
        if keys[0].strip().lower() == "datarate":
            pairs = zip(keys, values, strict=False)
            return {key.strip().lower(): value.strip().replace(",", ".") for key, value in pairs}
    return {}


def _read_trc(path: Path) -> Recording:
    table = open_table(path, _is_axis_row)
    if not table or not table.above:
        raise InputError("header: the marker names above X1, Y1, Z1 are missing. Export it again.")
    name_rows = (row for row in table.above if row[0].strip().lower() in ("frame#", "frame"))
    names = tuple(filter(None, map(str.strip, next(name_rows, table.above[-1])[2:])))
    axis_count = sum(bool(cell.strip()) for cell in table.header)
    if axis_count != 3 * len(names):
        raise InputError(
            f"line {table.line}: {len(names)} markers need {3 * len(names)} columns, got "
            f"{axis_count}. Export the file again."
        )
    header = ["Frame#", "Time", *(f"{name} {axis}" for name in names for axis in "XYZ")]
    lines, values, _ = replace(table, header=header).read([0, *range(2, len(header))])
    fields = _parse_trc_fields(table)
    declared = fields.get("numframes", "").removesuffix(".0")
    is_short = declared.isdecimal() and len(lines) < int(declared)
    if is_short and not table.text.endswith(("\n", "\r")):
        raise InputError(
            f"line {lines[-1]}: the file ends inside frame {len(lines)} of {declared}. "
            "Copy it again."
        )
    poses = Poses.from_numbered_array(values[:, 0], values[:, 1:].reshape(len(lines), 1, -1, 3))
    return Recording(
        poses,
        Layout("trc", names, ()),
        notes=("The file has fewer frames than its header declares",) * is_short,
        frame_rate=compute_frame_rate(fields.get("datarate"), values[:, 0]),
    )


def read_recordings(source: Source) -> Iterator[Recording]:
    yield (_read_c3d if source.path.suffix.lower() == ".c3d" else _read_trc)(source.path)


def group_files(files: list[str]) -> FileGroups:
    """Exclude a C3D file that has a TRC export, so that one trial cannot span a split."""
    exported = {file[:-4] for file in files if file.lower().endswith(".trc")}
    copies = [file for file in files if file.lower().endswith(".c3d") and file[:-4] in exported]
    excluded = dict.fromkeys(copies, "its TRC export is read instead")
    return [(file,) for file in files if file not in excluded], excluded


FORMAT = Format("markers", r".*\.(c3d|trc)", read_recordings, gather=group_files)
