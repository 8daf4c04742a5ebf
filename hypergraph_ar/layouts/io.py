"""Layouts that users write in a file."""

from difflib import get_close_matches
from pathlib import Path
from reprlib import repr as abbreviate
from typing import Any

from hypergraph_ar.errors import InputError, make_unknown_name_error, wrap_read_errors
from hypergraph_ar.layouts.layout import Layout
from hypergraph_ar.utils.structured_files import read_document

_FIELDS = ("name", "joints", "bones", "root", "torso", "mirror")


def read_layout(path: Path) -> Layout:
    """Read ``joints`` (names), ``bones`` (pairs of names or indices) and the optional fields."""
    document = read_document(path)
    with wrap_read_errors(path):
        if not isinstance(document, dict):
            raise InputError("a layout file contains the fields `joints` and `bones`. Add them.")
        fields = {str(key).strip().lower(): value for key, value in document.items()}
        _check_field_names(fields)
        names = tuple(map(_parse_name, _require_list("joints", fields["joints"])))
        name = _parse_name(fields.get("name") or path.stem)
        bare = Layout(name, names, ())

        def parse_pairs(field: str, value: Any) -> tuple[Any, ...]:
            index_pairs = (
                _parse_indices(bare, _require_list(field, pair))
                for pair in _require_list(field, value)
            )
            return tuple({frozenset(pair): pair for pair in index_pairs}.values())

        root, torso = fields.get("root"), fields.get("torso")
        torso = [] if torso is None else torso if isinstance(torso, list) else [torso]
        return Layout(
            bare.name,
            names,
            parse_pairs("bones", fields["bones"]),
            None if root is None else _parse_indices(bare, [root])[0],
            _parse_indices(bare, torso),
            parse_pairs("mirror", fields.get("mirror") or []),
        )


def _check_field_names(fields: dict[str, Any]) -> None:
    """Raise on a field that resembles a missing one. Other unknown fields are ignored."""
    absent = [field for field in _FIELDS if field not in fields]
    for field in fields:
        if field not in _FIELDS and get_close_matches(field, absent, cutoff=0.75):
            raise make_unknown_name_error("field", field, _FIELDS)


def _require_list(field: str, value: Any) -> list[Any]:
    if not isinstance(value, list):
        raise InputError(f"`{field}` must be a list, got {abbreviate(value)}. Write [a, b].")
    return value


def _parse_name(value: Any) -> str:
    if type(value) not in (str, int) or not str(value).strip():
        raise InputError(f"{abbreviate(value)} is not a name. Write names as text in quotes.")
    return str(value).strip()


def _parse_indices(layout: Layout, joints: list[Any]) -> tuple[int, ...]:
    def parse_index(joint: Any) -> int:
        if type(joint) in (int, float) and float(joint).is_integer():
            return int(joint)
        name = _parse_name(joint)
        return int(name) if name.isdecimal() and name not in layout.joints else layout.index(name)

    return tuple(map(parse_index, joints))
