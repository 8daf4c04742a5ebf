"""Hypergraphs as small files of joint names."""

import json
from pathlib import Path
from typing import Any

from hypergraph_ar.errors import InputError, make_unknown_name_error
from hypergraph_ar.hypergraphs.protocol import MAX_HYPEREDGES, HypergraphArguments, HypergraphLike
from hypergraph_ar.layouts import Layout
from hypergraph_ar.utils.io import write_bytes
from hypergraph_ar.utils.structured_files import read_document

_KEYS = ("joints", "name", "weight")


def check_suffix(path: Path) -> None:
    """Raise ``InputError`` unless ``path`` ends in ``.json``, the only format that is written."""
    if path.suffix.lower() != ".json":
        raise InputError(f"Cannot save a hypergraph as {path}. End its name in .json.")


def write_hypergraph(hypergraph: HypergraphLike, path: str | Path) -> None:
    """Save as JSON, with one hyperedge per line."""
    lines = []
    for index, (weight, name) in enumerate(zip(hypergraph.weights, hypergraph.names, strict=True)):
        joints = hypergraph.members(index)
        entry = {"name": name, "joints": joints, "weight": weight}
        lines.append(" " + json.dumps(entry if name or weight != 1 else joints, ensure_ascii=False))
    file = Path(path).expanduser()
    file.parent.mkdir(parents=True, exist_ok=True)
    write_bytes(file, ('{"hyperedges": [\n' + ",\n".join(lines) + "\n]}\n").encode())


def read_arguments(path: str | Path, layout: Layout) -> HypergraphArguments:
    """Read a JSON, TOML or YAML file of groups, as a list or as a mapping from their names.

    A group is a list of joints, or has ``joints`` with an optional ``name`` and ``weight``. The
    groups may be nested under ``hyperedges``.
    """
    groups = read_document(Path(path).expanduser())
    if isinstance(groups, dict):
        wrapped = [key for key in groups if str(key).lower() == "hyperedges"]
        if wrapped and len(groups) > 1:
            other = next(key for key in groups if key != wrapped[0])
            raise InputError(f"{path}: key {other!r} is outside `hyperedges`. Indent or remove it.")
        groups = groups[wrapped[0]] if wrapped else groups
    if not groups or not isinstance(groups, list | dict):
        raise InputError(f"{path} lists no groups. Write each as `name: [joint, joint, ...]`.")
    if len(groups) > MAX_HYPEREDGES:
        raise InputError(f"{path} has {len(groups):,} groups. List at most {MAX_HYPEREDGES:,}.")
    named = groups.items() if isinstance(groups, dict) else (("", group) for group in groups)
    rows = []
    for number, (name, group) in enumerate(named, 1):
        try:
            rows.append(_parse_hyperedge(str(name), group, layout))
        except InputError as error:
            raise InputError(f"{path}, group {repr(name) if name else number}: {error}") from None
    return HypergraphArguments(layout, *zip(*rows, strict=True))


def _parse_hyperedge(name: str, group: Any, layout: Layout) -> tuple[tuple[int, ...], float, str]:
    mapping = group if isinstance(group, dict) else {"joints": group}
    fields = {str(key).lower(): value for key, value in mapping.items()}
    if unknown_keys := fields.keys() - set(_KEYS):
        raise make_unknown_name_error("key", min(unknown_keys), _KEYS)
    members = fields.get("joints") or []
    if isinstance(members, str):
        members = list(filter(None, map(str.strip, members.replace(";", ",").split(","))))
    if not isinstance(members, list) or not all(type(joint) in (str, int) for joint in members):
        raise InputError(f"{members!r} is not a list of joint names or zero-based indices.")
    try:
        weight = float(str(fields.get("weight", 1)))
    except ValueError:
        raise InputError(f"Weight {fields['weight']!r} is not a number, such as 0.5.") from None
    edge = tuple(_parse_joint(joint, layout) for joint in members)
    return edge, weight, str(fields.get("name") or name)


def _parse_joint(joint: str | int, layout: Layout) -> int:
    if isinstance(joint, str):
        return layout.index(joint)
    if str(joint) in layout.joints and layout.index(str(joint)) != joint:
        raise InputError(
            f'{joint} is both an index and the name of another joint. Write "{joint}".'
        )
    return joint
