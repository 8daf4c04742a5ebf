"""Map a table's headings to each joint's x, y, z and confidence columns."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from hypergraph_ar.data.parsers.delimited_text import Row, strip_unit
from hypergraph_ar.errors import InputError
from hypergraph_ar.layouts.layout import normalize_joint_name

_CONFIDENCE = "confidence|likelihood|visibility|score|conf|prob|vis"
_AXIS = rf"(?P<axis>[xyzcv]|{_CONFIDENCE})"
_HEADING_PATTERNS = [
    re.compile(pattern, re.I)
    for pattern in (
        rf"(?P<joint>.+?)[\W_]+(?:pos(?:ition)?[\W_]*)?{_AXIS}",  # nose_x, Nose position X
        rf"{_AXIS}(?:[\W_]+|(?=\d))(?P<joint>.+)",  # x_nose, x12
        rf"(?P<joint>.+?){_AXIS}",  # NoseX
    )
]
_NOT_JOINTS = ("bbox", "box", "image")


class Columns(NamedTuple):
    """``columns`` has, for each joint in turn, its column for each axis (``c`` is confidence)."""

    joints: tuple[str, ...]
    axes: str
    columns: list[int]

    @property
    def coords(self) -> int:
        return len(self.axes.rstrip("c"))


def parse_axis(heading: str) -> str | None:
    """Return ``x``, ``y``, ``z`` or ``c`` if ``heading`` is only an axis or a confidence."""
    word = strip_unit(heading).lower()
    return (word if word in "xyz" else "c") if re.fullmatch(_AXIS, word) else None


def find_joint_columns(header: Row) -> list[tuple[int, str, str]]:
    """Return the column, joint and axis of each heading such as ``nose_x``."""
    matches = []
    for index, heading in enumerate(map(strip_unit, header)):
        for level, pattern in enumerate(_HEADING_PATTERNS):
            if (parts := pattern.fullmatch(heading)) and not parse_axis(heading):
                matches.append((index, parts["joint"], parse_axis(parts["axis"]) or "", level < 2))
                break
    # "index" and "activity" end like coordinates, so a loose match needs both an x and a y.
    axes = {(normalize_joint_name(joint), axis) for _, joint, axis, _ in matches}
    strict_names = {
        normalize_joint_name(joint)
        for _, joint, axis, is_strict in matches
        if is_strict and axis != "c"
    }
    return [
        (index, joint, axis)
        for index, joint, axis, _ in matches
        if (key := normalize_joint_name(joint)) not in _NOT_JOINTS
        and (key in strict_names or {(key, "x"), (key, "y")} <= axes)
    ]


def group_columns(named: Iterable[tuple[int, str, str]]) -> Columns:
    """Order (column, joint, axis) by joint, and check that every joint has the same axes."""
    names: dict[str, str] = {}
    column_indices: dict[tuple[str, str], int] = {}
    for index, joint, axis in named:
        name = names.setdefault(normalize_joint_name(joint), joint)
        if column_indices.setdefault((name, axis), index) != index and axis != "c":
            raise InputError(f"column {index + 1}: {axis} of {name!r} is given twice. Keep one.")
    used = {"x", "y", *(axis for _, axis in column_indices)}
    axes = "".join(axis for axis in "xyzc" if axis in used)
    for name in names.values():
        for axis in axes:
            if (name, axis) not in column_indices:
                axis_name = "confidence" if axis == "c" else axis
                raise InputError(f"header: joint {name!r} has no {axis_name} column. Add it.")
    joints = tuple(names.values())
    return Columns(joints, axes, [column_indices[name, axis] for name in joints for axis in axes])
