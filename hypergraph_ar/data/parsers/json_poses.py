"""JSON parsing that several pose formats share."""

import json
import math
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hypergraph_ar.data.poses import Detection, check_size, to_float32
from hypergraph_ar.errors import InputError, wrap_read_errors
from hypergraph_ar.utils.io import read_bytes, read_text_prefix


def read_json(path: Path) -> Any:
    """Return a pose file's JSON, with keys in lower case."""
    return json.loads(
        read_bytes(path),
        object_hook=lambda fields: {key.strip().lower(): value for key, value in fields.items()},
    )


def parse_items[T](kind: str, items: Any, parse: Callable[[Any], T]) -> list[T]:
    """Parse each item of a JSON list. An error says which, as in ``frame 12``."""
    if not isinstance(items, list):
        raise InputError(f"a list with an item for each {kind} is missing. Export the file again.")
    parsed: list[T] = []
    try:
        for item in items:
            parsed.append(parse(item))
    except Exception:
        with wrap_read_errors(f"{kind} {len(parsed)}"):
            raise
    return parsed


def stack_frames(frames: list[Any]) -> NDArray[np.float32]:
    """Stack frames of one shape into an array. An empty frame becomes NaN."""
    arrays = parse_items("frame", frames, lambda frame: to_float32(frame or []))
    shape = next((array.shape for array in arrays if array.size), (0,))
    check_size(frames=len(arrays), coords=math.prod(shape))
    for index, array in enumerate(arrays):
        if array.size and array.shape != shape:
            raise InputError(
                f"frame {index}: its shape is {array.shape}, but the first has {shape}. "
                "Use the same joints in every frame."
            )
    return to_float32([array if array.size else np.full(shape, np.nan) for array in arrays])


def read_json_prefix(path: Path) -> str:
    """Return the start of a JSON file."""
    return read_text_prefix(path, 2**16)


def has_keys(*keys: str) -> Callable[[Path], bool]:
    """Return a test for JSON files that have each key (a regular expression) near their start."""
    patterns = [re.compile(rf'"\s*(?:{key})\s*"\s*:', re.I) for key in keys]

    def sniff(path: Path) -> bool:
        start = read_json_prefix(path)
        return all(pattern.search(start) for pattern in patterns)

    return sniff


def from_triples(values: Any, person: Any = None) -> Detection:
    """Return a body from a flat list of x, y and confidence. An id may be wrapped in a list."""
    triples = to_float32(values)
    if triples.size % 3:
        raise InputError(f"{triples.size} values are not x, y, confidence triples. Correct them.")
    triples = triples.reshape(-1, 3)
    identity = None if person in (None, -1, [-1], []) else str(person)
    return Detection(triples[:, :2], triples[:, 2], identity)


def concatenate_parts(parts: list[Detection], counts: list[int]) -> Detection:
    """Join a person's body, face and hands, of ``counts`` joints. An empty part is missing."""
    coords = max(part.joints.shape[1] for part in parts if part.joints.size)
    joints, confidence = [], []
    for part, count in zip(parts, counts, strict=True):
        if part.joints.size and part.joints.shape != (count, coords):
            raise InputError(
                f"a body, face or hand has joints of shape {part.joints.shape}, but "
                f"{(count, coords)} is expected. Export the file again."
            )
        joints.append(part.joints if part.joints.size else np.full((count, coords), np.nan))
        has_confidence = part.joints.size and part.confidence is not None
        confidence.append(np.asarray(part.confidence) if has_confidence else np.ones(count))
    return Detection(np.concatenate(joints), np.concatenate(confidence), parts[0].person)
