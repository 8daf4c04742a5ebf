"""Find the files that a path stands for, without reading them."""

import hashlib
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from hypergraph_ar.data.formats import BUILTIN_FORMATS, FORMATS, detect_format
from hypergraph_ar.data.formats.registry import register_installed_formats
from hypergraph_ar.data.ingest.manifest import (
    ManifestRow,
    check_label_column,
    find_subset_name,
    is_manifest,
    read_manifests,
)
from hypergraph_ar.data.ingest.path_pattern import PathPattern
from hypergraph_ar.data.store_cache import get_cache_directory
from hypergraph_ar.errors import InputError, wrap_read_errors
from hypergraph_ar.utils.io import format_names
from hypergraph_ar.utils.structured_files import DOCUMENT_SUFFIXES

_MAX_UNFILTERED_TABLES = 32
_MANIFEST_NAMES = re.compile("manifest|label|annotation|index|meta|train|val|test", re.I)
_LAYOUT_NAMES = tuple(f"{os.sep}layout{suffix}" for suffix in DOCUMENT_SUFFIXES)


@dataclass(slots=True)
class ScanResult:
    """The files under ``path``, as strings, since there can be hundreds of thousands.

    Args:
        root: The directory that names are relative to.
        fingerprint: A hash of the files' names, sizes and times, and of the formats' versions.
        is_cacheable: False if a custom format without a ``version`` accepts one of the files.
        listed: The manifest's rows for each file, if there is a manifest.
        pattern_fields: The label, subject and split that a pattern gives each file.
        layout_file: A ``layout.json``, ``.toml`` or ``.yaml`` in ``root``.
    """

    path: Path
    root: Path
    files: list[str] = field(default_factory=list)
    size: int = 0
    fingerprint: str = ""
    is_cacheable: bool = True
    manifests: list[Path] = field(default_factory=list)
    listed: dict[str, list[ManifestRow]] = field(default_factory=dict)
    pattern_fields: dict[str, dict[str, str]] = field(default_factory=dict)
    layout_file: Path | None = None
    notes: list[str] = field(default_factory=list)

    @property
    def is_single_file(self) -> bool:
        """Whether the user named one file of clips."""
        return self.path != self.root and not self.manifests


def scan_path(
    location: str | Path,
    layout: object = None,
    pattern: str | None = None,
    *,
    require_match: bool = True,
) -> ScanResult:
    """List a file, a directory at any depth, or the files that a manifest names.

    A ``layout`` that is a file among them is not taken for a clip. Files that do not match
    ``pattern`` are left out. If none matches, that is an error under ``require_match``, and
    otherwise all are kept.
    """
    register_installed_formats()
    path = _make_absolute(location)
    with wrap_read_errors(path):
        if not (path.is_dir() or path.is_file()):
            raise InputError("there is no such file or directory. Check the path.")
        result = ScanResult(path, path if path.is_dir() else path.parent)
        top_level_files, dependencies = [], []
        if path.is_dir():
            result.files = list(_iter_files(str(path), {os.path.realpath(get_cache_directory())}))
            top_level_files = _select_top_level_files(result.files)
            result.manifests = _find_manifests(top_level_files)
        elif is_manifest(path):
            result.manifests, top_level_files = [path], sorted(map(str, path.parent.iterdir()))
        else:
            check_label_column(path)
            result.files = [str(path)]
            format = detect_format(str(path))
            dependencies = list(map(str, format.needs(path))) if format and format.needs else []
    layouts = [file for file in top_level_files if file.lower().endswith(_LAYOUT_NAMES)]
    result.layout_file = Path(layouts[0]) if layouts else None
    if isinstance(layout, str | Path):
        layouts.append(str(_make_absolute(layout)))
    result.files = [file for file in result.files if file not in layouts]
    if result.manifests:
        _apply_manifests(result)
        dependencies = list(map(str, result.manifests))
    if pattern is not None:
        _apply_pattern(result, PathPattern(pattern), require_match)

    custom_formats = [format for format in FORMATS.values() if format not in BUILTIN_FORMATS]
    versions = [(format.name, format.version) for format in custom_formats]
    unversioned = [format for format in custom_formats if format.version is None]
    fingerprint = hashlib.sha256(repr((result.notes, pattern, list(FORMATS), versions)).encode())
    for file in result.files + dependencies:
        try:
            stat = os.stat(file)  # noqa: PTH116
            result.is_cacheable &= not any(entry.accepts_file(Path(file)) for entry in unversioned)
        except OSError:
            continue  # Reading it will say why.
        fingerprint.update(
            os.fsencode(f"{file}\0{stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns}\0")
        )
        result.size += stat.st_size
    fingerprint.update(bytes([result.is_cacheable]))
    result.fingerprint = fingerprint.hexdigest()[:16]
    return result


def _make_absolute(path: str | Path) -> Path:
    return Path(os.path.normpath(Path(path).expanduser().absolute()))


def _iter_files(directory: str, visited: set[str]) -> Iterator[str]:
    """Yield non-hidden files in name order. Links are followed, except to ``visited`` paths."""
    if (identity := os.path.realpath(directory)) in visited:
        return
    with wrap_read_errors(directory), os.scandir(directory) as entries:
        listing = sorted(
            (entry.path, entry.is_dir())
            for entry in entries
            if not entry.name.startswith((".", "__MACOSX", "~$"))
            and entry.name.lower() not in ("thumbs.db", "desktop.ini")
            and (entry.is_file() or entry.is_dir() or entry.is_symlink())
        )
    for path, is_directory in listing:
        if is_directory:
            yield from _iter_files(path, visited | {identity})
        else:
            yield path


def _select_top_level_files(files: list[str]) -> list[str]:
    """Select the files directly in the common ancestor directory of ``files``."""
    top = min((file[: file.rfind(os.sep) + 1] for file in files), key=len, default="")
    if not all(file.startswith(top) for file in files):
        return []
    return [file for file in files if os.sep not in file[len(top) :]]


def _find_manifests(files: list[str]) -> list[Path]:
    """Return the single manifest, or one per subset, as in ``train.csv`` and ``test.csv``."""
    tables = [Path(file) for file in files if file[-4:].lower() in (".csv", ".tsv")]
    if len(tables) > _MAX_UNFILTERED_TABLES:
        tables = [table for table in tables if _MANIFEST_NAMES.search(table.name)]
    manifests = list(filter(is_manifest, tables))
    if len(manifests) > 1 and not all(find_subset_name(path.stem) for path in manifests):
        raise InputError(
            f"it contains several manifests ({', '.join(path.name for path in manifests)}). "
            "Provide the path of one; a `split` column can mark training and test clips."
        )
    return manifests


def _apply_manifests(result: ScanResult) -> None:
    rows_by_entry, notes = read_manifests(
        result.manifests, lambda directory: _iter_files(str(directory), set())
    )
    for entry, rows in rows_by_entry.items():
        for file in _iter_files(entry, set()) if Path(entry).is_dir() else [entry]:
            result.listed[file] = rows
    known = {*result.listed, *map(str, result.manifests)}
    result.notes.append(f"Labels come from {format_file_list(list(map(str, result.manifests)))}.")
    result.notes += notes
    if unlisted := [file for file in result.files if file not in known]:
        result.notes.append(
            f"Files that are not listed there were ignored: {format_file_list(unlisted)}."
        )
    result.files = sorted(result.listed)


def _apply_pattern(result: ScanResult, pattern: PathPattern, require_match: bool) -> None:
    # A single file has no directories below the root, so those above it are matched.
    prefix = "" if result.is_single_file else str(result.root / "_")[:-1]
    names = {file: file.removeprefix(prefix).replace(os.sep, "/") for file in result.files}
    for file, name in names.items():
        with wrap_read_errors(file):
            if (fields := pattern.parse_path(name)) is not None:
                result.pattern_fields[file] = fields
    if not result.pattern_fields:
        if require_match and names:
            raise InputError(
                f"{result.path}: no file matches pattern={pattern.text!r}. The paths are "
                f"{format_names(list(names.values()), 3)}. Correct the pattern."
            )
        return
    if unmatched := [file for file in result.files if file not in result.pattern_fields]:
        result.notes.append(
            f"Files that do not match the pattern were ignored: {format_file_list(unmatched)}."
        )
    result.files = list(result.pattern_fields)
    file, fields = next(iter(result.pattern_fields.items()))
    reading = ", ".join(f"{name} {value!r}" for name, value in fields.items())
    result.notes.append(f"The pattern reads {names[file]} as {reading}.")


def format_file_list(files: list[str]) -> str:
    """Return the first few file names, and how many more there are."""
    return format_names([os.path.basename(file) for file in files], 3)  # noqa: PTH119
