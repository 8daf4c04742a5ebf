"""MATLAB files: one clip as an array, or a cell array of frames or of clips, also in a struct."""

import math
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hypergraph_ar.data.formats.arrays import from_array, from_arrays
from hypergraph_ar.data.formats.registry import Format, Source
from hypergraph_ar.data.parsers.array_files import Arrays, open_arrays
from hypergraph_ar.data.parsers.matlab import CONTAINER_CLASSES, list_variables, read_variable
from hypergraph_ar.data.poses import check_size
from hypergraph_ar.data.recording import ClipMetadata, Recording
from hypergraph_ar.errors import InputError, wrap_read_errors
from hypergraph_ar.layouts import BUILTIN

_UTD_FILE_NAME = r"a\d+_s\d+_t\d+_skeleton"
_LABEL_NAMES = r"(action_?|class_?)?labels?|class(es)?|actions?"
_SUBJECT_NAMES = r"subjects?(_?(labels?|ids?))?"


def _is_wide(shape: tuple[int, ...]) -> bool:
    return sum(size > 1 for size in shape) > 1


def _is_numeric(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind in "fiub"


def _is_pose_cells(value: Any) -> bool:
    is_cells = isinstance(value, np.ndarray) and value.dtype.kind == "O"
    return is_cells and any(_is_numeric(cell) and _is_wide(cell.shape) for cell in value.flat)


def _is_utd(source: Source, arrays: Arrays) -> bool:
    """Return whether the file is UTD-MHAD's. A layout overrides the variable's name alone."""
    is_published = re.fullmatch(_UTD_FILE_NAME, source.path.stem, re.I)
    is_fixed = source.layout is None or (is_published and source.reader_version > 1)
    return bool(is_fixed) and arrays.shapes.get("d_skel", ())[:2] == (20, 3)


def read_recordings(source: Source) -> Iterator[Recording]:
    arrays = open_arrays(source.path)
    if _is_utd(source, arrays):
        joints = np.atleast_3d(arrays.read("d_skel")).transpose(2, 0, 1)
        yield replace(from_array(joints, BUILTIN["utd"]), layout=BUILTIN["utd"], up_axis="y")
    elif any(map(_is_wide, arrays.shapes.values())):
        yield from_arrays(arrays, source.layout)
    else:
        yield from _read_containers(source, {name: arrays.read(name) for name in arrays.shapes})


def _read_containers(source: Source, variables: dict[str, Any]) -> Iterator[Recording]:
    """Read the file's cell arrays and structs, given its other ``variables``."""
    for name, shape, kind in list_variables(source.path):
        if kind in CONTAINER_CLASSES:
            check_size(frames=math.prod(shape))
            value = read_variable(source.path, name)
            variables |= value if isinstance(value, dict) else {name: value}
    names = [name for name, value in variables.items() if _is_pose_cells(value)]
    if len(names) > 1:
        raise InputError(f"the cell arrays {', '.join(names)} may each hold joints. Keep one.")
    if not names:
        shapes = {name: value.shape for name, value in variables.items() if _is_numeric(value)}
        yield from_arrays(Arrays(shapes, variables.__getitem__), source.layout)
        return
    cells = variables[names[0]]
    shapes_in_cells = {np.shape(cell) for cell in cells.flat if np.size(cell)}
    if all(len(shape) == 2 and min(shape) <= 4 for shape in shapes_in_cells):
        yield from_array(_stack_frames(cells, shapes_in_cells), source.layout)
        return
    labels, subjects = (
        _find_annotations(variables, pattern, cells.size)
        for pattern in (_LABEL_NAMES, _SUBJECT_NAMES)
    )
    for index, cell in enumerate(cells.ravel("F")):
        if np.size(cell):
            with wrap_read_errors(f"{names[0]}{{{index + 1}}}"):
                recording = from_array(np.asarray(cell), source.layout)
            clip_id = f"{source.path.parent.name}/{source.path.stem}/{index + 1}"
            metadata = ClipMetadata(id=clip_id, label=labels[index], subject=subjects[index])
            yield replace(recording, metadata=metadata)


def _stack_frames(cells: NDArray[np.object_], shapes: set[tuple[int, ...]]) -> NDArray[Any]:
    """Stack a vector of ``(joints, coords)`` or ``(coords, joints)``. An empty cell becomes NaN."""
    if len(shapes) > 1 or _is_wide(cells.shape):
        raise InputError(
            f"its cell array of shape {cells.shape} has cells of shapes {sorted(shapes)}. Save a "
            "vector of frames of one shape, or cells of (frames, joints, coords)."
        )
    (shape,) = shapes
    check_size(frames=cells.size, coords=math.prod(shape))
    frames = np.stack([cell if np.size(cell) else np.full(shape, np.nan) for cell in cells.flat])
    return frames if shape[1] <= 4 else frames.swapaxes(1, 2)


def _find_annotations(variables: dict[str, Any], pattern: str, count: int) -> list[str | None]:
    """Return each clip's value in the variable whose name matches ``pattern``, if there is one."""
    for name, value in variables.items():
        if re.fullmatch(pattern, name, re.I) and np.size(value) == count:
            items = (np.asarray(item) for item in np.ravel(value, "F"))
            return [str(item.item()).removesuffix(".0") if item.size else None for item in items]
    return [None] * count


FORMAT = Format("mat", r".*\.mat", read_recordings, fallback=True)
