"""Converted clips in one memory-mapped file.

A store is a line with its source's path, each clip's joints and mask in turn, a JSON index, and
the index's offset.
"""

import json
import mmap
import sys
from collections.abc import Callable, Sequence
from dataclasses import fields
from io import BytesIO
from pathlib import Path
from typing import IO, Any, overload

import numpy as np

from hypergraph_ar.data.clip import Clip
from hypergraph_ar.layouts import Layout

# Raise this whenever the same files would give other clips or another index.
VERSION = 8
_END = b"har-end\n"
_MAX_HEADER_BYTES = 2**16
_ATTRIBUTES = tuple(
    field for field in fields(Clip) if field.name not in ("id", "label", "joints", "mask", "layout")
)

Index = dict[str, Any]
Builder = Callable[[IO[bytes]], Index]


def serialize_attributes(clip: Clip) -> str:
    """Return the optional fields that ``clip`` sets, as JSON for the index's ``attributes``."""
    values = ((field, getattr(clip, field.name)) for field in _ATTRIBUTES)
    attributes = {field.name: value for field, value in values if value != field.default}
    return sys.intern(json.dumps(attributes, default=float))  # Most clips have the same.


def write_clip(file: IO[bytes], clip: Clip) -> tuple[int, int, int]:
    """Append a clip, and return its entry for the index's ``locations``: offset, people, frames."""
    offset = file.tell()
    file.write(clip.joints.tobytes() + clip.mask.tobytes() + bytes(-clip.mask.size % 4))
    return offset, clip.mask.shape[0], clip.mask.shape[1]


def read_source_path(path: Path) -> Path:
    """Read the path that a store was built from. Raise ``ValueError`` if it records none."""
    with path.open("rb") as file:
        return Path(str(json.loads(file.readline(_MAX_HEADER_BYTES))))


def write_store(file: IO[bytes], build: Builder, source: Path | None = None) -> None:
    """Write the clips and the index that ``build`` produces from ``source``."""
    header = json.dumps(str(source)).encode()
    file.write(header + b" " * (-(len(header) + 1) % 8) + b"\n")  # Aligns the arrays.
    index = build(file)
    offset = file.tell()
    file.writelines(chunk.encode() for chunk in json.JSONEncoder().iterencode(index))
    file.write(offset.to_bytes(8, "little") + _END)


class Store(Sequence[Clip]):
    """Clips whose arrays are read-only views of a store's file or bytes."""

    def __init__(self, origin: Path | bytes) -> None:
        self._origin = origin
        self._buffer: bytes | mmap.mmap
        if isinstance(origin, bytes):
            self._buffer = origin
        else:
            with origin.open("rb") as file:
                self._buffer = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        if self._buffer[-8:] != _END:
            raise ValueError("The store is truncated.")
        start = int.from_bytes(self._buffer[-16:-8], "little")
        self.contents: Index = json.loads(self._buffer[start:-16])
        self.layout = Layout.from_dict(self.contents["layout"])

    def __reduce__(self) -> tuple[Any, ...]:
        is_evicted = isinstance(self._origin, Path) and not self._origin.exists()
        return Store, (bytes(self._buffer) if is_evicted else self._origin,)

    @property
    def notes(self) -> tuple[str, ...]:
        """The readers' warnings, such as people or files that were left out."""
        return tuple(self.contents["notes"])

    def __len__(self) -> int:
        return len(self.contents["ids"])

    @overload
    def __getitem__(self, index: int) -> Clip: ...
    @overload
    def __getitem__(self, index: slice) -> list[Clip]: ...
    def __getitem__(self, index: int | slice) -> Clip | list[Clip]:
        if isinstance(index, slice):
            return [self[position] for position in range(len(self))[index]]
        contents = self.contents
        offset, people, frames = contents["locations"][index]
        shape = (people, frames, len(self.layout.joints))
        joints = np.ndarray((*shape, contents["coords"]), np.float32, self._buffer, offset)
        mask = np.ndarray(shape, np.bool_, self._buffer, offset + joints.nbytes)
        serialized = contents["attributes"][contents["attribute_indices"][index]]
        attributes: dict[str, Any] = {
            name: tuple(value) if isinstance(value, list) else value
            for name, value in json.loads(serialized).items()
        }
        name, label = contents["ids"][index], contents["labels"][index]
        return Clip(name, label, joints, mask, self.layout, **attributes)


def build_memory_store(build: Builder) -> Store:
    """Build a store that leaves nothing on disk."""
    file = BytesIO()
    write_store(file, build)
    return Store(file.getvalue())
