"""Cut a recording into the segments that a manifest lists, and the background between them."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from hypergraph_ar.data.clip import Clip
from hypergraph_ar.data.collection import BACKGROUND
from hypergraph_ar.data.ingest.manifest import ManifestRow
from hypergraph_ar.data.segment_clips import slice_frames
from hypergraph_ar.errors import InputError, wrap_read_errors

#: A gap shorter than this fraction of the recording's median segment gives no background clip.
MIN_BACKGROUND_FRACTION = 0.25


class Cut(NamedTuple):
    """One clip of a recording: frames ``start`` to ``end`` (exclusive)."""

    start: int
    end: int
    label: str
    subject: str | None
    digest: str


def cut_recording(recording: Clip, rows: list[ManifestRow]) -> list[Cut]:
    """Return the segments of ``rows`` and the background clips, in order of time."""
    names: dict[tuple[int, int], tuple[str, str | None]] = {}
    for row in rows:
        label = row.metadata.label or BACKGROUND
        label = BACKGROUND if label.casefold() == BACKGROUND else label
        with wrap_read_errors(row.location):
            frames = _resolve_frames(recording, row)
            if names.setdefault(frames, (label, row.metadata.subject))[0] != label:
                raise InputError(
                    f"frames {frames[0]} to {frames[1]} are listed before with another label. "
                    "Keep one."
                )
    for start, end in list(_iter_background(sorted(names), recording.mask.shape[1])):
        if recording.mask[:, start:end].any():
            names[start, end] = BACKGROUND, None
    return [
        Cut(start, end, *names[start, end], slice_frames(recording, start, end).digest)
        for start, end in sorted(names)
    ]


def _resolve_frames(recording: Clip, row: ManifestRow) -> tuple[int, int]:
    frame_count = recording.mask.shape[1]
    if row.span is None:
        return 0, frame_count
    rate, unit = 1.0, ""
    if row.span.in_seconds:
        if not recording.frame_rate:
            raise InputError(
                f"the segment is in seconds, and {recording.id} states no frame rate. Add an "
                "`fps` column, or give `start` and `end` in whole frames."
            )
        rate, unit = recording.frame_rate, f" s at {recording.frame_rate:g} frames a second"
    start, end = round(row.span.start * rate), round(row.span.end * rate)
    segment = f"the segment from {row.span.start:.10g} to {row.span.end:.10g}{unit}"
    if row.span.in_seconds and start < frame_count == end - 1:
        end = frame_count  # A rounded duration can exceed the recording by a frame.
    if end > frame_count:
        raise InputError(
            f"{segment} ends after {recording.id}, which has {frame_count:,} frames. Correct "
            "`start` and `end`, which count from the file's first frame as 0."
        )
    if not recording.mask[:, start:end].any():
        raise InputError(
            f"{segment} is empty: {recording.id} has no frame with a body there. Correct it, or "
            "remove the row."
        )
    return start, end


def _iter_background(spans: list[tuple[int, int]], frame_count: int) -> Iterator[tuple[int, int]]:
    """Divide the gaps around the sorted ``spans`` into pieces of about their median length."""
    median_length = float(np.median([end - start for start, end in spans]))
    position = 0
    for start, end in [*spans, (frame_count, frame_count)]:
        if (gap := start - position) >= max(MIN_BACKGROUND_FRACTION * median_length, 2):
            piece_count = max(round(gap / max(median_length, 2)), 1)
            yield from pairwise(position + gap * n // piece_count for n in range(piece_count + 1))
        position = max(position, end)
