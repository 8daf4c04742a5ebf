"""Atomic writes, size-checked reads and text decoding."""

import json
import math
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any

import charset_normalizer

from hypergraph_ar.errors import InputError

MAX_TEXT_BYTES = 2**30


@contextmanager
def open_atomic(
    path: Path, temporary_path: Path | None = None, mode: int = 0o666
) -> Iterator[IO[bytes]]:
    """Open a temporary file that replaces ``path`` on success. A failure leaves ``path`` as is.

    A caller that holds a lock passes a fixed ``temporary_path``, which the next writer reuses if
    the process is killed. The file is created with the permissions ``mode``, less the umask.
    """
    temporary_path = temporary_path or path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        temporary_path.unlink(missing_ok=True)  # An existing file would keep its permissions.
        with open(temporary_path, "wb", opener=partial(os.open, mode=mode)) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def write_bytes(path: Path, content: bytes) -> None:
    """Write ``content`` to ``path`` atomically."""
    with open_atomic(path) as file:
        file.write(content)


def write_json(path: Path, value: Any) -> None:
    """Write ``value`` as indented UTF-8 JSON."""
    write_bytes(path, (json.dumps(value, indent=1, ensure_ascii=False) + "\n").encode())


def make_natural_sort_key(name: str) -> list[str | int]:
    """Return a sort key that puts ``2`` before ``10``."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", name))]


def format_names(names: Sequence[str], limit: int = 5) -> str:
    """Join the first ``limit`` names, followed by the number of the others."""
    more = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + more


def check_file_size(path: Path, limit: float) -> int:
    """Return the size of a file that is neither empty nor larger than ``limit``."""
    size = path.stat().st_size
    if not size:
        raise InputError("line 1: the file is empty. Export it again, or remove it.")
    if size > limit:
        raise InputError(f"{size:,} bytes is over the limit of {limit:,}. Split the file.")
    return size


def read_bytes(path: Path, limit: int = MAX_TEXT_BYTES) -> bytes:
    """Read a non-empty file of at most ``limit`` bytes."""
    check_file_size(path, limit)
    return path.read_bytes()


def decode_text(content: bytes, errors: str = "strict") -> str:
    """Decode UTF-8, or UTF-16 with a byte-order mark. ``errors`` applies to any other content."""
    # Numeric tables do not resemble prose, so the plausibility threshold is disabled.
    match = charset_normalizer.from_bytes(
        content, steps=1, chunk_size=16, threshold=math.inf, cp_isolation=["utf_8", "utf_16"]
    ).best()
    return content.decode("utf-8-sig", errors) if match is None else str(match)


def read_text(path: Path, limit: int = MAX_TEXT_BYTES) -> str:
    """Read a text file of at most ``limit`` bytes."""
    return decode_text(read_bytes(path, limit))


def read_text_prefix(path: Path, size: int) -> str:
    """Read the first ``size`` bytes as text, for format detection. Invalid bytes are replaced."""
    with path.open("rb") as file:
        return decode_text(file.read(size), "replace")


def check_no_overwrite(path: Path, overwrite: bool) -> None:
    """Raise ``InputError`` if ``path`` is a directory, or exists and ``overwrite`` is false."""
    if path.expanduser().is_dir():
        raise InputError(f"{path} is a directory. Provide the name of a file.")
    if path.expanduser().exists() and not overwrite:
        raise InputError(
            f"{path} exists. Choose another name, or add --force (in Python, overwrite=True)."
        )
