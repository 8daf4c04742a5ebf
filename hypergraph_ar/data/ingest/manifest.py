"""A table that lists a dataset's files with their labels, subjects and splits."""

import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cache, cached_property
from pathlib import Path
from typing import NamedTuple
from unicodedata import normalize

from hypergraph_ar.data.ingest.spans import Span, SpanParser, find_span_columns, parse_frame_rate
from hypergraph_ar.data.parsers.delimited_text import Row, find_column, has_header, open_table
from hypergraph_ar.data.recording import ClipMetadata
from hypergraph_ar.data.splits import FOLD_SUBSET, parse_part
from hypergraph_ar.errors import InputError, wrap_read_errors
from hypergraph_ar.utils.io import format_names

LABEL = "label class action activity classname labelname category gesture exercise behavior"
SUBJECT = "subject subjectid performer participant participantid actor"
SPLIT = "split set subset partition"
_FILE = (
    "file path filepath filename clippath skeletonfile skeletonpath posefile clip clipname clipid "
    "video videopath videoname videoid sample recording"
)
_COORDINATE = re.compile(r"(?:^|[\W_])[xX]\d*(?:$|[\W_])|[a-z\d]X$")
_NO_VALUE = re.compile(r"|nan|#?n/a|#(div/0|ref|value|num|null|spill|calc)!|#name\?", re.I)

_COLUMNS = {
    "file": _FILE,
    "label": LABEL,
    "subject": f"{SUBJECT} person personid",  # In a table of poses, these two are body ids.
    "split": SPLIT,
    "fold": "fold kfold cvfold foldid",
    "frame_rate": "fps framerate",
}

Walk = Callable[[Path], Iterable[str]]


class ManifestRow(NamedTuple):
    """What one row says of a file. ``location`` is the manifest and line, for errors."""

    location: str
    metadata: ClipMetadata
    span: Span | None
    frame_rate: float | None


def _is_header(row: Row) -> bool:
    names_files = any(find_column([cell], _FILE) is not None for cell in row)
    has_labels = any(find_column([cell], LABEL) is not None for cell in row)
    return names_files and has_labels and not any(map(_COORDINATE.search, row))


def is_manifest(path: Path) -> bool:
    """Return whether a file is a table with file and label columns, and no coordinates."""
    with wrap_read_errors(path):
        return path.suffix.lower() in (".csv", ".tsv", ".txt") and has_header(path, _is_header)


def check_label_column(path: Path) -> None:
    """Raise ``InputError`` if a file would be a manifest if it had a label column."""

    def is_unlabeled_header(row: Row) -> bool:
        columns = [find_column(row, names) for names in _COLUMNS.values()]
        known_count = sum(column is not None for column in columns) + len(find_span_columns(row))
        return 2 * known_count > len(row) and _is_header([*row, "label"])

    if path.suffix.lower() in (".csv", ".tsv") and has_header(path, is_unlabeled_header):
        raise InputError("it lists files but has no `label` column. Add one.")


def normalize_name(cell: str) -> str:
    """Remove extra whitespace, control codes and the ``.0`` that spreadsheets add."""
    name = " ".join(
        re.sub(r"\x1b\[[\d;]*m|[\x00-\x08\x0e-\x1b]", "", normalize("NFC", cell)).split()
    )
    if re.fullmatch(r"\d([.,]\d+)?e\+0\d", name, re.I):
        name = str(float(name.replace(",", ".")))
    return re.sub(r"^(\d+)[.,]0+$", r"\1", name)


def make_name_key(name: str) -> str:
    """Return a key that is equal for the spellings of one name."""
    return _fold_case(normalize_name(name)).removesuffix(".")


class NameCanonicalizer:
    """Maps names that differ only in letter case or whitespace to their first spelling.

    ``NaN`` and a spreadsheet's error codes are no names, and become empty.
    """

    def __init__(self) -> None:
        self._first: dict[str, str] = {}

    def __call__(self, cell: str) -> str:
        name = "" if _NO_VALUE.fullmatch(cell.strip()) else normalize_name(cell)
        return self._first.setdefault(make_name_key(name), name)


def parse_split(cell: str) -> tuple[tuple[str, str], ...]:
    """Return the ``parts`` of a clip from its cell in a split column."""
    if part := parse_part(_fold_case(cell).removesuffix(".")):
        return (part,)
    raise InputError(f"the split is {cell!r}. Write train, val or test.")


def find_subset_name(name: str) -> str:
    """Return the subset in a manifest's name, such as ``train_labels``, or an empty string."""
    return next(filter(parse_part, re.split(r"[\W_]+", name)), "")


class _FileResolver:
    """Finds a listed file in a directory, also without its directories, suffix or letter case."""

    def __init__(self, directory: Path, walk: Walk) -> None:
        self.directory, self.walk = directory, walk

    @cached_property
    def _paths_by_suffix(self) -> dict[str, set[Path]]:
        suffixes = defaultdict(set)
        for file in map(Path, self.walk(self.directory)):
            variants = [(file, file), (file.with_suffix(""), file), (file.parent, file.parent)]
            for variant, path in variants:
                parts = variant.relative_to(self.directory).parts
                for start in range(len(parts)):
                    suffixes[_fold_case("/".join(parts[start:]))].add(path)
        return suffixes

    def __call__(self, name: str) -> str:
        relative = name.replace("\\", "/")
        if (exact := self.directory / relative).exists():
            return os.path.normpath(exact)
        matches = self._paths_by_suffix.get(_fold_case(posixpath.normpath(relative)), set())
        if len(matches) > 1:  # A clip's name often fits its video too.
            matches = {path for path in matches if _can_contain_poses(path)} or matches
        if len(matches) == 1:
            return str(*matches)
        cause = f"fits {len(matches)} files" if matches else "does not exist"
        raise InputError(f"{name!r} {cause}. Provide its path from the manifest's directory.")


def _fold_case(name: str) -> str:
    return normalize("NFKC", name).casefold()


def _can_contain_poses(path: Path) -> bool:
    return path.suffix.lower() not in (".avi", ".mp4", ".mov", ".mkv", ".jpg", ".png")


def _is_unit_row(cells: dict[str, str]) -> bool:
    names = cells["file"] + cells["label"]
    return not (names.strip("-") or re.search(r"\d", "".join(cells.values())))


def _read_cells(path: Path) -> tuple[dict[int, dict[str, str]], SpanParser | None, list[str]]:
    """Return each line's cells by role, the parser of its segment, and the unused headings."""
    table = open_table(path, _is_header)
    assert table is not None
    columns = {role: find_column(table.header, names) for role, names in _COLUMNS.items()}
    columns |= find_span_columns(table.header)
    rows = {
        line: {
            role: row[column].strip() if column is not None and column < len(row) else ""
            for role, column in columns.items()
        }
        for line, row in table.iter_rows()
    }
    headings = {role: table.header[index] for role, index in columns.items() if index is not None}
    if rows and _is_unit_row(units := rows[min(rows)]):
        headings = {role: f"{heading} {units[role]}" for role, heading in headings.items()}
        del rows[min(rows)]
    if not rows:
        raise InputError(f"line {table.line}: no rows follow the header. List the clips.")
    has_spans = "start" in headings and any(row["start"] or row["end"] for row in rows.values())
    span_parser = SpanParser(headings, rows.values(), table.separator) if has_spans else None
    unused = [
        heading.strip()
        for index, heading in enumerate(table.header)
        if heading.strip() and index not in columns.values()
    ]
    return rows, span_parser, unused


def _parse_parts(cells: dict[str, str], filled_roles: set[str]) -> tuple[tuple[str, str], ...]:
    """Return the splits and the fold that a row is in."""
    parts = parse_split(cells["split"]) if "split" in filled_roles else ()
    fold = "" if _NO_VALUE.fullmatch(cells["fold"]) else _fold_case(normalize_name(cells["fold"]))
    if not parts and (part := parse_part(fold)):  # A `fold` column of train and test.
        return (part,)
    if fold and fold != "-1":  # As in scikit-learn's PredefinedSplit, -1 is no fold.
        return (*parts, ("fold" + re.sub(r"^(fold)?[\W_]*(0+(?=\d))?", "", fold), FOLD_SUBSET))
    if "fold" in filled_roles and not parts:
        raise InputError("no fold is given. Fill it in, or remove the row.")
    return parts


def _add_row(rows: dict[Span | None, ManifestRow], row: ManifestRow, name: str) -> bool:
    """Add ``row`` to the ``rows`` of its file. Return false if it repeats one of them."""
    first = next(iter(rows.values()), row)
    previous = rows.setdefault(row.span, row)
    if previous.metadata != row.metadata:
        raise InputError(
            f"{name!r} is listed before with other values. Keep one row, or give each its "
            "`start` and `end`."
        )
    if first.metadata.parts != row.metadata.parts:
        raise InputError(
            f"{name!r} has another split or fold than at {first.location}, which would put one "
            "recording on both sides. Give all of its segments the same."
        )
    if first.frame_rate != row.frame_rate:
        raise InputError(f"{name!r} has another frame rate than at {first.location}. Keep one.")
    return previous is row


def read_manifests(paths: list[Path], walk: Walk) -> tuple[dict[str, list[ManifestRow]], list[str]]:
    """Read the rows of each listed file or directory, and notes on what is not used.

    Args:
        walk: Lists a directory's files.
    """
    labels, subjects = NameCanonicalizer(), NameCanonicalizer()
    find = cache(_FileResolver(paths[0].parent, walk))
    listed: dict[str, dict[Span | None, ManifestRow]] = defaultdict(dict)
    notes = []
    for path in paths:
        with wrap_read_errors(path):
            rows, span_parser, unused = _read_cells(path)
            for cells in rows.values():
                cells["label"], cells["subject"] = (
                    labels(cells["label"]),
                    subjects(cells["subject"]),
                )
                if len(paths) > 1:
                    cells["split"] = cells["split"] or find_subset_name(path.stem)
            filled_roles = {role for cells in rows.values() for role in cells if cells[role]}
            required_roles = ["file", "label", *filled_roles & {"subject"}]
            repeated_lines = []
            for line, cells in rows.items():
                with wrap_read_errors(f"line {line}"):
                    if empty := [role for role in required_roles if not cells[role]]:
                        raise InputError(f"no {empty[0]} is given. Fill it in, or remove the row.")
                    metadata = ClipMetadata(
                        label=cells["label"],
                        subject=cells["subject"] or None,
                        parts=_parse_parts(cells, filled_roles),
                    )
                    span = span_parser.parse_span(cells) if span_parser else None
                    frame_rate = parse_frame_rate(cells["frame_rate"])
                    row = ManifestRow(f"{path}: line {line}", metadata, span, frame_rate)
                    if not _add_row(listed[find(cells["file"])], row, cells["file"]):
                        repeated_lines.append(str(line))
        if unused:
            notes.append(f"Columns of {path.name} that are not used: {format_names(unused, 20)}.")
        if repeated_lines:
            notes.append(
                f"Lines of {path.name} that repeat an earlier row are not used: "
                f"{format_names(repeated_lines)}."
            )
    return {entry: list(rows.values()) for entry, rows in listed.items()}, notes
