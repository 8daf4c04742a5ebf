"""Segments and timelines, and their CSV form. This module does not import torch."""

import csv
import io
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from hypergraph_ar.utils.formatting import escape_csv_text
from hypergraph_ar.utils.io import write_bytes


@dataclass(frozen=True)
class Segment:
    """Frames ``start`` to ``end - 1``, and the mean probability of their class.

    An unlabeled segment has ``label=None`` and ``probability=0``.
    """

    start: int
    end: int
    label: str | None
    probability: float


@dataclass(frozen=True)
class Timeline:
    """The predicted ``segments`` of recording ``id``, which cover all its frames.

    Args:
        annotated: The true segments, where they are known. All other frames are background.
    """

    id: str
    segments: Sequence[Segment]
    frame_rate: float | None = None
    annotated: Sequence[Segment] = ()

    def to_rows(self) -> list[dict[str, Any]]:
        """Return the fields of each segment and, with a frame rate, its times in seconds."""
        rows = list(map(asdict, self.segments))
        if rate := self.frame_rate:
            for row in rows:
                row.update(start_seconds=row["start"] / rate, end_seconds=row["end"] / rate)
        return rows


def write_timelines_csv(timelines: Sequence[Timeline], files: Sequence[str], path: Path) -> None:
    """Write one row for each segment. ``files`` has the source file of each timeline."""
    columns = ["file", "clip", "start", "end", "label", "probability"]
    if any(timeline.frame_rate for timeline in timelines):
        columns += ["start_seconds", "end_seconds"]
    text = io.StringIO()
    writer = csv.DictWriter(text, columns)
    writer.writeheader()
    for file, timeline in zip(files, timelines, strict=True):
        for row in timeline.to_rows():
            cells = {"file": file, "clip": timeline.id, **row}
            writer.writerow({name: _format_cell(value) for name, value in cells.items()})
    # Without a byte-order mark, spreadsheets decode the file in the system's code page.
    write_bytes(path, text.getvalue().encode("utf-8-sig", "backslashreplace"))


def _format_cell(value: Any) -> Any:
    if isinstance(value, str):
        return escape_csv_text(value)
    return round(value, 4) if isinstance(value, float) else value
