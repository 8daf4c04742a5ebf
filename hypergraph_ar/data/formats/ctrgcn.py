"""CTR-GCN's ``.npz`` files of ``x_train``, ``y_train``, ``x_test`` and ``y_test``."""

import math
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import IO, Any
from zipfile import ZipFile

import numpy as np
from numpy.typing import NDArray

from hypergraph_ar.data.formats.arrays import from_array
from hypergraph_ar.data.formats.registry import Format, Source
from hypergraph_ar.data.formats.toolkit_clips import (
    create_metadata,
    decode_label,
    identify_dataset,
    remove_padding,
)
from hypergraph_ar.data.parsers.array_files import read_header
from hypergraph_ar.data.poses import Poses, check_size
from hypergraph_ar.data.recording import Recording
from hypergraph_ar.data.splits import MARKED_PROTOCOL
from hypergraph_ar.errors import InputError, wrap_read_errors
from hypergraph_ar.layouts import BUILTIN

_PROTOCOLS = {"cs": "xsub", "csub": "xsub", "cv": "xview", "cset": "xset"}


def _is_ctrgcn(path: Path) -> bool:
    with suppress(Exception), ZipFile(path) as archive:  # The plain reader reports any damage.
        return "x_train.npy" in archive.namelist()
    return False


def _iter_rows(file: IO[bytes], size: int) -> Iterator[NDArray[Any]]:
    """Yield the rows of a ``.npy`` stream, which can be tens of gigabytes long."""
    shape, fortran_order, dtype = read_header(file, size)
    check_size(coords=math.prod(shape[1:]))
    if dtype.hasobject:
        raise InputError("it contains Python objects, which could run code. Save a numeric array.")
    if fortran_order or 0 in shape[1:]:
        raise InputError(f"its {shape} array is empty or in Fortran order. Save it in C order.")
    row_bytes = math.prod(shape[1:]) * dtype.itemsize
    for _ in range(shape[0]):
        yield np.frombuffer(file.read(row_bytes), dtype).reshape(shape[1:])


def read_ctrgcn(source: Source) -> Iterator[Recording]:
    stem = source.path.stem
    protocol = _PROTOCOLS.get(stem.lower().rpartition("_")[2], MARKED_PROTOCOL)
    with ZipFile(source.path) as archive:
        sizes = {member.filename: member.file_size for member in archive.infolist()}
        for subset in ("train", "test"):
            x, y = f"x_{subset}.npy", f"y_{subset}.npy"
            with (
                wrap_read_errors(f"x_{subset} and y_{subset}"),
                archive.open(x) as clips,
                archive.open(y) as labels,
            ):
                pairs = zip(_iter_rows(clips, sizes[x]), _iter_rows(labels, sizes[y]), strict=True)
                for index, (clip, label) in enumerate(pairs):
                    metadata = create_metadata(
                        f"{stem}/{subset}/{index}", decode_label(label), (protocol, subset)
                    )
                    if clip.shape[1:] not in ((75,), (150,)):
                        yield replace(from_array(clip, source.layout), metadata=metadata)
                        continue
                    if metadata.label and re.match(r"ntu\d+_", stem, re.I):
                        metadata = replace(metadata, label=f"A{metadata.rank + 1:03}")
                    joints = remove_padding(clip.reshape(len(clip), -1, 25, 3).swapaxes(0, 1))
                    # CTR-GCN's NTU-120 script copies a single person into the second slot.
                    if source.reader_version > 1 and np.array_equal(joints[0], joints[-1]):
                        joints = joints[:1]
                    yield Recording(Poses.from_array(joints), BUILTIN["ntu"], metadata)


FORMAT = Format(
    "ctr-gcn",
    r".*\.npz",
    read_ctrgcn,
    _is_ctrgcn,
    bulk=True,
    side_neutral_ids=r"NTU\d+_.*",
    identify=identify_dataset,
)
