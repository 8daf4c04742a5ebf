"""Infer classes, subjects and subsets from the names of a dataset's directories and files."""

import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from hypergraph_ar.data.ingest.manifest import make_name_key, normalize_name
from hypergraph_ar.data.recording import ClipMetadata
from hypergraph_ar.data.splits import MARKED_PROTOCOL, parse_part
from hypergraph_ar.utils.io import format_names

_SUBJECT_WORDS = (
    "subject|subj|sub|person|participant|performer|actor|user|patient|signer|player|athlete|"
    "volunteer|child|animal|mouse|rat|monkey"
)
_SUBJECT = rf"(?:{_SUBJECT_WORDS}|s|p)[\W_]*\d+"
_SETTING = r"(?:set|session|view|camera|cam|day)[\W_]*\d+"
_TAKE = (
    r"(?:take|trial|rep|repeat|repetition|clip|seq|sequence|video|vid|sample|run|recording|rec|"
    r"episode|batch|part|[tevr])?[\W_]*\d+"
)
# A token starts after a non-letter or at a capital. Another numbered token may follow: S03T01.
_TOKEN = r"(?:(?<![a-z])|(?-i:(?<=[a-z])(?=[A-Z])))(?:{})[\W_]*(\d+)(?:(?![a-z\d])|(?=[a-z]+\d))"
_SUBJECT_TOKENS = [
    re.compile(pattern, re.I)
    for pattern in (
        r"s\d{3}c\d{3}p(\d{3})r\d{3}",  # In NTU's names, S is the setup.
        _TOKEN.format(_SUBJECT_WORDS),
        _TOKEN.format("s|p"),
    )
]

Parts = tuple[str, ...]


def infer_directory_metadata(directories: Iterable[str]) -> tuple[dict[str, ClipMetadata], str]:
    """Return the metadata of each of ``directories``, which are relative to the dataset's root.

    The class is the first level that is not a single wrapper, a subset (``train``), a subject
    (``subject01``) or a setting (``Set1``). Subsets and subjects may also lie below the class.
    The second value is an error message if a deeper level could equally be the class.
    """
    levels = {directory: Path(directory).parts for directory in sorted(directories)}
    depth = max(map(len, levels.values()))
    roles: dict[str, int] = {}
    error = ""
    for level in range(depth):
        names = {parts[level] for parts in levels.values() if len(parts) > level}
        role = _infer_role(names, level == depth - 1, "label" in roles)
        if role == "label" and "label" in roles:
            error = error or _describe_ambiguity(list(levels.values()), roles, level, depth)
        if role not in roles or role == "subset":
            roles[role] = level
    label_level = roles.get("label", depth)
    classes = _name_classes(
        [parts[: label_level + 1] for parts in levels.values() if len(parts) > label_level]
    )

    def get_name(parts: Parts, role: str) -> str:
        return parts[roles[role]] if roles.get(role, depth) < len(parts) else ""

    metadata = {}
    for directory, parts in levels.items():
        subset = parse_part(get_name(parts, "subset"))
        metadata[directory] = ClipMetadata(
            label=classes.get(get_name(parts, "label")),
            subject=find_subject(get_name(parts, "subject")),
            parts=((MARKED_PROTOCOL, subset[1]),) if subset else (),
        )
    return metadata, error


def find_subject(name: str) -> str | None:
    """Return the subject's number in a name such as ``wave_s03_take1`` or ``S03T01``."""
    match = next(filter(None, (pattern.search(name) for pattern in _SUBJECT_TOKENS)), None)
    return str(int(match[1])) if match else None


def _infer_role(names: set[str], last: bool, has_label_level: bool) -> str:
    """Infer the role of one directory level from its ``names``."""
    subsets = {part and part[1] for part in map(parse_part, names)}
    if None not in subsets and (len(subsets) > 1 or (len(names) == 1 and not has_label_level)):
        return "subset"
    if has_label_level or not last:
        for role, pattern in (("subject", _SUBJECT), ("setting", _SETTING)):
            match_count = sum(bool(re.fullmatch(pattern, name, re.I)) for name in names)
            if 2 * match_count > len(names):  # The others are odd ones, such as `extra`.
                return role
    return "label" if last or len(names) > 1 else "wrapper"


def _name_classes(paths: list[Parts]) -> dict[str, str]:
    """Return the class of each directory name that ends one of ``paths``.

    ``train/wave`` and ``test/Wave`` are one class, but the siblings ``A`` and ``a`` are two.
    """
    sibling_counts = Counter((path[:-1], make_name_key(path[-1])) for path in set(paths))
    distinct_keys = {key for (_, key), count in sibling_counts.items() if count > 1}
    spellings: dict[str, str] = {}
    classes = {}
    for *_, name in paths:
        key = make_name_key(name)
        is_distinct = key in distinct_keys or not key
        classes[name] = name if is_distinct else spellings.setdefault(key, normalize_name(name))
    return classes


def _describe_ambiguity(paths: list[Parts], roles: dict[str, int], level: int, depth: int) -> str:
    """Describe both readings if the names at ``level`` recur under several class directories."""
    label_level = roles["label"]
    pairs = {(parts[label_level], parts[level]) for parts in paths if len(parts) > level}
    parent_counts = Counter(name for _, name in pairs if not re.fullmatch(_TAKE, name, re.I))
    if len(parent_counts) < 2 or max(parent_counts.values()) < 2:
        return ""

    def describe_reading(class_level: int, other_level: int) -> str:
        fields = {index: "{split}" for role, index in roles.items() if role == "subset"}
        fields |= {roles.get("subject", other_level): "{subject}", class_level: "{label}"}
        pattern = "/".join(fields.get(index, "*") for index in range(min(fields), depth + 1))
        names = sorted({parts[class_level] for parts in paths if len(parts) > class_level})
        return f"{format_names(names, 3)} (--pattern '{pattern}')"

    return (
        f"the classes may be {describe_reading(label_level, level)} or "
        f"{describe_reading(level, label_level)}. Choose with that option (pattern= in Python), "
        "with * in place of {subject} if those directories are not subjects."
    )
