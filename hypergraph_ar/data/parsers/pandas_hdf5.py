"""A DataFrame of numbers with multi-level columns, as pandas saves it in HDF5.

pandas and PyTables unpickle a file's attributes, which can run code, so neither is used. The
column names are parsed as plain values, and nothing that they name is imported.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from hypergraph_ar.data.parsers.hdf5 import decode_strings, get_member, read_member
from hypergraph_ar.data.parsers.restricted_pickle import parse_pickle
from hypergraph_ar.errors import InputError


def list_data_frames(file: Any) -> list[Any]:
    """List the groups of ``file`` that contain a DataFrame."""
    members = (get_member(file, name) for name in file)
    return [member for member in members if "pandas_type" in member.attrs]


def read_data_frame(group: Any) -> tuple[list[tuple[str, ...]], NDArray[Any], NDArray[Any] | None]:
    """Return each column's names by level, the values, and the index if it is integers."""
    columns: list[tuple[str, ...]] = []
    if "table" in group:
        table, attributes = read_member(group, "table"), get_member(group, "table").attrs
        fields = [name for name in table.dtype.names if name.startswith("values_block_")]
        for field in fields:
            columns += parse_pickle(bytes(attributes[f"{field}_kind"]))
        blocks, index = [table[field].reshape(len(table), -1) for field in fields], table["index"]
    else:
        prefixes = [f"block{number}" for number in range(min(group.attrs["nblocks"], len(group)))]
        for prefix in prefixes:
            columns += _read_multi_index(group, f"{prefix}_items")
        blocks = [read_member(group, f"{prefix}_values") for prefix in prefixes]
        index = read_member(group, "axis1") if "axis1" in group else np.zeros(0)
    has_levels = all(isinstance(names, tuple) and len(names) > 1 for names in columns)
    if not (columns and has_levels and all(block.dtype.kind in "fiu" for block in blocks)):
        raise InputError(
            "its table is not numbers under the column levels `bodyparts` and `coords`. Provide "
            "DeepLabCut's output."
        )
    values = np.concatenate(blocks, axis=1)
    return (
        [tuple(map(str, c)) for c in columns],
        values,
        index if index.dtype.kind in "iu" else None,
    )


def _read_multi_index(group: Any, key: str) -> list[tuple[str, ...]]:
    levels = []
    for level in range(group.attrs.get(f"{key}_nlevels", 0)):
        names = decode_strings(read_member(group, f"{key}_level{level}"))
        levels.append([names[code] for code in read_member(group, f"{key}_label{level}")])
    return list(zip(*levels, strict=True))
