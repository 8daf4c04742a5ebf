"""MATLAB files of version 4 to 7.3, with axes in MATLAB's order."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hypergraph_ar.data.parsers.hdf5 import get_member, open_hdf5, read_dataset
from hypergraph_ar.data.poses import check_size

NUMERIC_CLASSES = ("double", "single", "int", "uint", "logical")
CONTAINER_CLASSES = ("cell", "struct")


def _is_hdf5(path: Path) -> bool:
    from scipy.io import matlab

    return matlab.matfile_version(path)[0] == 2


def _get_class(member: Any) -> str:
    name = member.attrs.get("MATLAB_class", "")
    return name.decode() if isinstance(name, bytes) else str(name)


def list_variables(path: Path) -> list[tuple[str, tuple[int, ...], str]]:
    """List each variable's name, shape and MATLAB class, without reading its values."""
    from scipy.io import whosmat

    if not _is_hdf5(path):
        return whosmat(path)
    with open_hdf5(path) as file:
        members = {name: get_member(file, name) for name in file if not name.startswith("#")}
        return [
            (name, getattr(member, "shape", (1, 1))[::-1], _get_class(member))
            for name, member in members.items()
        ]


def read_variable(path: Path, name: str) -> Any:
    """Return numbers as an array, text as ``str``, cells as an object array, a struct as a dict."""
    from scipy.io import loadmat

    if not _is_hdf5(path):
        return _convert_scipy_value(loadmat(path, variable_names=[name])[name])
    with open_hdf5(path) as file:
        return _Hdf5Reader().read(get_member(file, name))


def _convert_scipy_value(value: Any) -> Any:
    value = np.asarray(value)
    if value.dtype.names and value.size == 1:
        return {name: _convert_scipy_value(value.flat[0][name]) for name in value.dtype.names}
    if value.dtype.names:  # A struct array, which is read as one cell array for each field.
        return {name: _convert_scipy_value(value[name]) for name in value.dtype.names}
    if value.dtype.kind == "O":
        return _create_cells(map(_convert_scipy_value, value.flat), value.shape)
    return "".join(value.flat) if value.dtype.kind == "U" else value


def _create_cells(items: Iterator[Any], shape: tuple[int, ...]) -> NDArray[np.object_]:
    return np.fromiter(items, object, math.prod(shape)).reshape(shape)


class _Hdf5Reader:
    """Reads one variable. Cells are references, which can repeat, so their total is limited."""

    def __init__(self) -> None:
        self._value_count = self._member_count = 0

    def read(self, member: Any) -> Any:
        self._value_count += getattr(member, "size", 0)
        self._member_count += 1
        check_size(frames=self._member_count)
        check_size(coords=self._value_count)
        if not hasattr(member, "dtype"):
            return {name: self.read(get_member(member, name)) for name in member}
        if member.attrs.get("MATLAB_empty"):
            return np.zeros((0, 0))
        values = read_dataset(member).T
        if values.dtype.kind == "O":
            return _create_cells((self.read(member.file[ref]) for ref in values.flat), values.shape)
        return "".join(map(chr, values.flat)) if _get_class(member) == "char" else values
