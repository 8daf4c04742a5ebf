"""A manifest's ``start`` and ``end`` columns, in frames or in time."""

import math
import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from hypergraph_ar.data.parsers.delimited_text import Row, parse_number
from hypergraph_ar.errors import InputError
from hypergraph_ar.layouts.layout import normalize_joint_name

_BOUNDARIES = {"start": ("start", "begin", "onset"), "end": ("end", "stop", "offset")}
# Seconds per unit. Frames have none, and a later entry overrides an earlier one: `time (ms)`.
_UNITS = {
    **dict.fromkeys(("time", "t", "s", "sec", "secs", "second", "seconds"), 1.0),
    **dict.fromkeys(("ms", "msec", "milliseconds"), 1e-3),
    **dict.fromkeys(("min", "minutes"), 60.0),
    **dict.fromkeys(("frame", "frames", "index", "idx"), None),
}
_HEADING = "(?:{unit})*(?:{names})(?:{unit})*"
_TIME_CODE = re.compile(r"(?:(\d+):)?(\d+):(\d+(?:[.,]\d+)?)")


class Span(NamedTuple):
    """The interval from ``start`` to ``end`` (exclusive), in seconds or else in frames."""

    start: float
    end: float
    in_seconds: bool


def _split_words(heading: str) -> list[str]:
    return normalize_joint_name(heading.strip()).split("_")


def find_span_columns(header: Row) -> dict[str, int]:
    """Return the columns ``start`` and ``end``, if both exist. Frames are preferred to times."""
    columns = {}
    for role, names in _BOUNDARIES.items():
        heading_pattern = _HEADING.format(unit="|".join(_UNITS), names="|".join(names))
        matches = [
            index
            for index, heading in enumerate(header)
            if re.fullmatch(heading_pattern, "".join(_split_words(heading)))
        ]
        if not matches:
            return {}
        columns[role] = min(matches, key=lambda index: "frame" not in header[index].lower())
    return columns


def _find_unit(heading: str) -> str | None:
    """Return the key of ``_UNITS`` that a heading names, if any."""
    names = "|".join(name for names in _BOUNDARIES.values() for name in names)
    rest = re.sub(names, "", "".join(_split_words(heading)), count=1)
    units = re.findall("|".join(sorted(_UNITS, key=len, reverse=True)), rest)
    return max(units, key=list(_UNITS).index, default=None)


def parse_frame_rate(cell: str) -> float | None:
    """Return the frames per second in a cell, or ``None`` if it is empty."""
    if not cell:
        return None
    if re.fullmatch(r"\d+([.,]\d+)?", cell) and (rate := float(cell.replace(",", "."))):
        return rate
    raise InputError(f"the frame rate is {cell!r}. Write a number of frames per second above 0.")


class SpanParser:
    """Parses each row's span, in the one unit and decimal mark of the whole manifest.

    The unit is that of the headings. Without one, whole numbers are frames, and fractions or time
    codes are seconds.

    Args:
        headings: The heading of each column that the manifest has, by role.
        rows: Every row's cells, by role.
    """

    def __init__(
        self, headings: Mapping[str, str], rows: Iterable[Mapping[str, str]], separator: str
    ) -> None:
        cells = [row[role] for row in rows for role in _BOUNDARIES]
        has_decimal_comma = any(re.search(r",(\d\d?|\d{4,})$|^0,", cell) for cell in cells)
        self._decimal = "," if has_decimal_comma else "."
        units = {_UNITS[unit] for role in _BOUNDARIES if (unit := _find_unit(headings[role]))}
        if len(units) > 1:
            raise InputError(
                f"columns {headings['start']!r} and {headings['end']!r} have different units. "
                "Use one."
            )
        marks = {mark for cell in cells for mark in re.findall("[.,]", cell)}
        if marks == {","} and not has_decimal_comma and units != {None}:
            if separator != ";":  # Spreadsheets write semicolons where the comma is decimal.
                raise InputError(
                    f"{next(cell for cell in cells if ',' in cell)!r} may have a decimal comma or "
                    "a thousands separator. Save `start` and `end` without commas."
                )
            self._decimal = ","
        fraction = re.compile(rf":|{re.escape(self._decimal)}\d*[1-9]\d*$")
        has_times = any(map(fraction.search, cells))
        if not (units or has_times) and "frame_rate" in headings:
            raise InputError(
                "with a frame rate, `start` and `end` may be frames or seconds. Name them "
                "`start_frame` and `end_frame`, or `start_s` and `end_s`."
            )
        self._seconds_per_unit = units.pop() if units else 1.0 if has_times else None

    def parse_span(self, cells: Mapping[str, str]) -> Span | None:
        """Return a row's span, or ``None`` for the whole file if both of its cells are empty."""
        if not (cells["start"] or cells["end"]):
            return None
        start, end = (self._parse_boundary(role, cells[role]) for role in _BOUNDARIES)
        if end <= start:
            raise InputError(
                f"the segment from {cells['start']} to {cells['end']} is "
                f"{'empty' if end == start else 'reversed'}. `end` is exclusive, and must be "
                "greater than `start`."
            )
        return Span(start, end, self._seconds_per_unit is not None)

    def _parse_boundary(self, role: str, cell: str) -> float:
        if self._seconds_per_unit and (match := _TIME_CODE.fullmatch(cell)):
            hours, minutes, seconds = (float(part.replace(",", ".")) for part in match.groups("0"))
            return 3600 * hours + 60 * minutes + seconds
        try:
            value = parse_number(cell, self._decimal)
        except ValueError:
            value = math.nan
        if not 0 <= value < math.inf or (value % 1 and not self._seconds_per_unit):
            expected = "a time" if self._seconds_per_unit else "a whole number of frames"
            raise InputError(f"`{role}` is {cell!r}. Write {expected}, from 0.")
        return value * (self._seconds_per_unit or 1)
