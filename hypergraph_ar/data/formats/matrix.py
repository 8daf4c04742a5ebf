"""Precomputed symmetric matrices, such as covariances, one in each ``.npy`` or ``.mat`` file."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from hypergraph_ar.data.dataset import ClipCollection, Split
from hypergraph_ar.data.formats.arrays import from_array
from hypergraph_ar.data.formats.registry import Format, Source
from hypergraph_ar.data.parsers.array_files import open_arrays
from hypergraph_ar.data.poses import Poses, to_float32
from hypergraph_ar.data.recording import Recording
from hypergraph_ar.data.sampled_protocols import SAMPLED, iter_cambridge_gesture_splits
from hypergraph_ar.errors import InputError
from hypergraph_ar.layouts.non_skeleton import create_matrix_layout

# Of the largest entry. Rounding in single precision stays well below it.
_ASYMMETRY = 1e-4


def _find_square_array(shapes: dict[str, tuple[int, ...]]) -> str | None:
    """Return the name of the square array, if the file has no other but scalars and vectors."""
    wide = [name for name, shape in shapes.items() if sum(size > 1 for size in shape) > 1]
    return wide[0] if len(wide) == 1 and shapes[wide[0]] == shapes[wide[0]][:1] * 2 else None


def sniff_file(path: Path) -> bool:
    with suppress(Exception):  # The reader of plain arrays reports any damage.
        return _find_square_array(open_arrays(path).shapes) is not None
    return False


def read_recordings(source: Source) -> Iterator[Recording]:
    arrays = open_arrays(source.path)
    name = _find_square_array(arrays.shapes) or ""
    layout, matrix = create_matrix_layout(arrays.shapes[name][0]), to_float32(arrays.read(name))
    with np.errstate(all="ignore"):
        differences = np.abs(matrix - matrix.T)
    symmetric = differences.max() <= _ASYMMETRY * np.abs(matrix).max()
    if not symmetric and source.layout and source.layout.is_skeleton:
        yield from_array(matrix, source.layout)  # As many frames as values in a frame.
        return
    if not np.isfinite(matrix).all():
        row, column = np.argwhere(~np.isfinite(matrix))[0]
        raise InputError(
            f"row {row}, column {column}: the matrix contains {matrix[row, column]}, and NaN and "
            "infinity are not allowed. Compute it again, or remove the file."
        )
    if not symmetric:
        row, column = np.unravel_index(differences.argmax(), differences.shape)
        raise InputError(
            f"row {row}, column {column}: the matrix is not symmetric ({matrix[row, column]:g} "
            f"against {matrix[column, row]:g}). Provide a covariance; for a clip, pass --layout."
        )
    yield Recording(Poses.from_array(matrix[None]), layout)


def iter_protocols(data: ClipCollection) -> Iterator[Split]:
    if (len(data.layout.joints), len(data.classes)) == (63, 45):  # FPHA's covariances.
        yield from (replace(split, published=(600, 575)) for split in data.protocols.values())
    yield from iter_cambridge_gesture_splits(data)


FORMAT = Format(
    "matrix",
    r".*\.(npy|mat)",
    read_recordings,
    sniff_file,
    strict=True,
    protocols=iter_protocols,
    other_protocols=SAMPLED,
)
