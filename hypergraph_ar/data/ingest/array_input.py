"""Convert arrays in memory to clips, as their files would be converted."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from hypergraph_ar.data.clip import Clip
from hypergraph_ar.data.formats.arrays import from_array
from hypergraph_ar.data.ingest.index_builder import reorder_joints_to_match
from hypergraph_ar.data.poses import Poses
from hypergraph_ar.data.recording import Recording, make_clip
from hypergraph_ar.errors import InputError
from hypergraph_ar.layouts import Layout, get_layout

# A longer first axis of four is more probably a batch of clips than the people of one.
_MAX_PEOPLE = 4


def convert_array(
    array: Any, layout: str | Path | Layout | None, name: str, label: str | None
) -> tuple[Clip, list[str]]:
    """Return the clip of an array, tensor or nested list, and the reader's notes."""
    layout = get_layout(layout) if layout else None
    try:
        values = array.detach().cpu().double() if hasattr(array, "detach") else array
        values = np.ma.filled(np.ma.asarray(values, np.float64), np.nan)
        clip, notes = make_clip(_create_recording(values, layout), name, layout)
    except InputError as error:
        raise InputError(f"Clip {name!r}: {error}") from error
    except (TypeError, ValueError) as error:
        raise InputError(
            f"Clip {name!r} must be an array of numbers with shape (frames, joints, coords), got "
            f"a {type(array).__name__}: {error}"
        ) from error
    return replace(clip, label=label), notes


def _create_recording(values: Any, layout: Layout | None) -> Recording:
    if layout and not layout.is_skeleton:
        size = len(layout.joints)
        expected = (size, size if layout.kind == "matrix" else 1)
        if values.shape[-2:] != expected:
            raise InputError(f"its shape is {values.shape}. Provide one that ends in {expected}.")
        return Recording(Poses.from_array(values.reshape(-1, *expected)), layout)
    if values.ndim == 4 and min(values.shape[:2]) > _MAX_PEOPLE:
        raise InputError(
            f"the first axis of its shape {values.shape} may be clips or people. Pass "
            f"list(array) for several clips, or at most {_MAX_PEOPLE} people for one."
        )
    return from_array(values, layout)


def convert_arrays(
    arrays: Sequence[Any], layout: str | Path | Layout | None, labels: Sequence[str | None]
) -> tuple[list[Clip], list[str]]:
    """Return clips of one layout, with their indices as ids, and notes. A ``Clip`` keeps its id."""
    if not arrays:
        raise InputError("clips is empty. Provide at least one array.")
    layout = get_layout(layout) if layout else None
    clips: list[Clip] = []
    note_counts: Counter[str] = Counter()
    for index, (array, label) in enumerate(zip(arrays, labels, strict=True)):
        if isinstance(array, Clip):
            clip = replace(array, label=label, layout=array.layout or layout)
            if clip.layout is None or (layout and clip.layout.joints != layout.joints):
                raise InputError(f"clips[{index}] has another layout, or none. Pass its layout.")
        else:
            clip, notes = convert_array(array, layout, str(index), label)
            note_counts.update(notes)
        first = clips[0] if clips else clip
        clips.append(reorder_joints_to_match(f"clips[{index}]", clip, "clips[0]", first))
    return clips, [
        f"{note} ({count:,} of {len(clips):,} clips)." for note, count in note_counts.items()
    ]


def convert_names(parameter: str, values: Iterable[Any] | None, count: int) -> list[str | None]:
    """Convert one label or subject per clip to text. ``None``, NaN and ``""`` give ``None``."""
    if values is None:
        return [None] * count
    items = list(values.tolist() if hasattr(values, "tolist") else values)
    if isinstance(values, str) or len(items) != count or any(map(np.ndim, items)):
        raise InputError(
            f"{parameter} must be a flat sequence with one value for each of the {count:,} clips, "
            f"got a {type(values).__name__} of {len(items):,}."
        )
    return [None if item is None or item != item else str(item) or None for item in items]
