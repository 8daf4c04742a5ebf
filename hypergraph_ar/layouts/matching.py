"""Decide which layout a file's joints are in, and where each of its joints lies in the file."""

import re
from functools import lru_cache
from typing import NamedTuple

from hypergraph_ar.errors import InputError
from hypergraph_ar.layouts.builtin import BUILTIN, CANONICAL
from hypergraph_ar.layouts.layout import Layout
from hypergraph_ar.layouts.synonyms import find_joints_by_synonym

# By (joints, coords). Left out as doubtful: 20 joints (two Kinect orders), 21 (several hand
# orders) and 17 in 3D (Human3.6M).
_BY_SHAPE = {
    (25, 3): "ntu",
    (15, 3): "sbu",
    (17, 2): "coco17",
    (18, 2): "openpose18",
    (25, 2): "body25",
    (33, 2): "mediapipe",
    (33, 3): "mediapipe",
}
_NUMBERED = re.compile(r"(?:j|joint|kpt?|keypoint|lm|landmark|p|point|pose)?[\W_]*(\d+)", re.I)


class Match(NamedTuple):
    """A layout, the file's column for each of its joints, and a warning for the user."""

    layout: Layout
    columns: tuple[int, ...]
    note: str = ""


def match_layout(
    source: Layout | None, requested: Layout | None, joints: int, coords: int
) -> Match:
    """Match a file's ``source`` layout, if it declares one, to the ``requested`` layout."""
    is_version_1 = requested is not None and requested.reader_version == 1
    match = _match_layout(source, requested, joints, coords, is_version_1)
    # Layouts that differ only in `reader_version` are equal, and so share a cache entry.
    return match._replace(layout=requested or match.layout)


@lru_cache(maxsize=64)
def _match_layout(
    source: Layout | None, requested: Layout | None, joints: int, coords: int, is_version_1: bool
) -> Match:
    in_order = tuple(range(joints))
    if not all(layout.is_skeleton for layout in (source, requested) if layout):
        if source and requested in (None, source):
            return Match(source, in_order)
        assert requested is not None
        kind = f"layout {source.name!r}" if source else "a skeleton"
        raise InputError(
            f"it contains {kind} of size {joints}, but layout {requested.name!r} of size "
            f"{len(requested.joints)} is expected. Use data and a layout that agree."
        )
    if source is None:
        return _match_by_shape(requested, in_order, coords)
    if len(source.joints) != joints:
        raise InputError(
            f"it has {joints} joints, but this format's layout {source.name!r} has "
            f"{len(source.joints)}. Export the file again."
        )
    builtin = source in BUILTIN.values()
    if requested == source or (requested is None and builtin):
        return Match(source, in_order)
    if requested and (indices := match_by_name(source, requested)):
        return _select_joints(source, requested, indices)
    numbered = _sort_numbered_columns(source)
    if numbered and (requested or (joints, coords) in _BY_SHAPE):
        return _match_by_shape(requested, numbered, coords)
    if requested is None:
        return _match_builtin_by_name(source)
    is_custom = builtin and requested not in BUILTIN.values() and len(requested.joints) == joints
    if is_custom and is_version_1:
        return Match(requested, in_order)
    synonyms = find_joints_by_synonym(source, requested)
    absent = [joint for joint, i in zip(requested.joints, synonyms, strict=True) if i is None]
    if not absent:
        return _select_joints(source, requested, tuple(i for i in synonyms if i is not None))
    # A layout that numbers the format's joints, or renames a minority of them, keeps their order.
    is_renamed = 2 * len(absent) < joints and all(j in (i, None) for i, j in enumerate(synonyms))
    if is_custom and (is_renamed or _sort_numbered_columns(requested)):
        return Match(requested, in_order)
    more = f" and {len(absent) - 5} more" if len(absent) > 5 else ""
    raise InputError(
        f"its layout is {_match_builtin_by_name(source).layout.name!r} ({joints} joints), but "
        f"layout {requested.name!r} ({len(requested.joints)} joints) is expected. Joints are "
        f"matched by name, and it lacks {', '.join(absent[:5])}{more}. Use data and a layout "
        "that agree."
    )


def _select_joints(source: Layout, requested: Layout, indices: tuple[int, ...]) -> Match:
    unused = [joint for index, joint in enumerate(source.joints) if index not in indices]
    more = f" and {len(unused) - 12} more" if len(unused) > 12 else ""
    note = f"Joints outside layout {requested.name!r} were left out: {', '.join(unused[:12])}{more}"
    return Match(requested, indices, note if unused else "")


@lru_cache(maxsize=64)
def match_by_name(source: Layout, target: Layout) -> tuple[int, ...]:
    """Return the index in ``source`` of each joint of ``target``; empty if any is missing."""
    indices = source.find_joints(*target.joints)
    if len(set(indices)) < len(target.joints):  # Vicon prefixes a marker with its subject's name.
        names = [[name.rpartition(":")[2] for name in each.joints] for each in (source, target)]
        if len(set(names[0])) == len(source.joints):
            indices = Layout(source.name, tuple(names[0]), ()).find_joints(*names[1])
    return indices if len(set(indices)) == len(target.joints) else ()


def assume_layout(name: str | None, requested: Layout | None) -> Layout | None:
    """Return the built-in layout that a tool usually writes, for a file that does not name it.

    The tool also runs other models, so a custom ``requested`` layout with as many joints of other
    names overrides it, and the result is ``None``.
    """
    usual = BUILTIN[name] if name else None
    if usual and requested and len(requested.joints) == len(usual.joints):
        return usual if requested in BUILTIN.values() or match_by_name(usual, requested) else None
    return usual


@lru_cache(maxsize=64)
def is_covered_by(requested: Layout | None, body: Layout) -> bool:
    """Return whether ``requested`` needs no joint outside ``body``, such as a hand's or face's."""
    return requested is not None and (
        len(requested.joints) == len(body.joints)
        or None not in find_joints_by_synonym(body, requested)
    )


def _list_candidates(joints: int) -> list[str]:
    """List the quoted names of the built-in layouts that have ``joints`` joints."""
    return [repr(name) for name, layout in BUILTIN.items() if len(layout.joints) == joints]


def _sort_numbered_columns(source: Layout) -> tuple[int, ...]:
    """Return the columns in numerical order, if the names are only numbers such as ``joint_3``."""
    numbers = [int(match[1]) for match in map(_NUMBERED.fullmatch, source.joints) if match]
    count = len(source.joints)
    if sorted(numbers) not in (list(range(count)), list(range(1, count + 1))):
        return ()
    return tuple(sorted(range(count), key=numbers.__getitem__))


def _match_builtin_by_name(source: Layout) -> Match:
    in_order = tuple(range(len(source.joints)))
    same_size = (layout for layout in BUILTIN.values() if len(layout.joints) == len(in_order))
    matches = [
        Match(layout, order)
        for layout in same_size
        if (order := match_by_name(source, layout))
        and (layout.name in CANONICAL or (order == in_order and not source.bones))
    ]
    if matches:  # Among the canonical layouts, prefer the file's own order.
        return min(matches, key=lambda match: (match.layout.name not in CANONICAL, match.columns))
    note = "The files name no bones; give them in a layout file with --layout"
    if _sort_numbered_columns(source) and (candidates := _list_candidates(len(in_order))):
        note += f", or name the built-in layout if it is {' or '.join(candidates)}"
    return Match(source, in_order, "" if source.bones else note)


def _match_by_shape(requested: Layout | None, columns: tuple[int, ...], coords: int) -> Match:
    joints = len(columns)
    if requested and len(requested.joints) == joints:
        return Match(requested, columns)
    if not requested and (name := _BY_SHAPE.get((joints, coords))):
        note = f"Layout {name!r} was assumed from {joints} joints in {coords}D; --layout changes it"
        return Match(BUILTIN[name], columns, note)
    same_size = " or ".join(_list_candidates(joints))
    has = f"it has {joints} joints" + (f" (as layout {same_size} has)" if same_size else "")
    if requested:
        raise InputError(
            f"{has}, but layout {requested.name!r} has {len(requested.joints)}. "
            "Use data and a layout that agree."
        )
    raise InputError(
        f"{has} and does not say which they are. Pass --layout (layout= in Python) with a "
        "built-in name, or with a JSON, TOML or YAML file that lists `joints` and `bones`."
    )
