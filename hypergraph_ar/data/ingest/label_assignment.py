"""Combine the labels, subjects and splits of files, directories, a manifest and a pattern."""

import os
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from hypergraph_ar.data.ingest.directory_labels import find_subject, infer_directory_metadata
from hypergraph_ar.data.ingest.file_discovery import ScanResult, format_file_list
from hypergraph_ar.data.ingest.manifest import ManifestRow, make_name_key, parse_split
from hypergraph_ar.data.recording import ClipMetadata
from hypergraph_ar.errors import wrap_read_errors
from hypergraph_ar.utils.io import make_natural_sort_key


class LabelAssignment(NamedTuple):
    """Each clip's metadata.

    Args:
        is_relabeled: The labels are not those that the files themselves give.
        error: Why the labels cannot be trained on, or an empty string. Prediction needs none.
    """

    metadata: list[ClipMetadata]
    is_relabeled: bool
    error: str
    notes: list[str]


def assign_labels(
    scan: ScanResult, files: list[str], metadata: list[ClipMetadata], labeled_by_path: bool
) -> LabelAssignment:
    """Resolve the readers' ``metadata`` of the clips in ``files``. A pattern has precedence."""
    if scan.manifests:
        metadata = [
            _merge_rows(scan.listed[file], item) for file, item in zip(files, metadata, strict=True)
        ]
        is_relabeled, error = True, ""
    else:
        metadata, is_relabeled, error = _apply_directories(scan, files, metadata, labeled_by_path)
    if scan.pattern_fields:
        metadata = list(_apply_pattern(scan, files, metadata))
        if "label" in scan.pattern_fields[files[0]]:
            is_relabeled, error = True, ""
    if error:
        metadata = [replace(item, label=None) for item in metadata]
    return LabelAssignment(metadata, is_relabeled, error, list(_iter_notes(files, metadata)))


def _merge_rows(rows: list[ManifestRow], item: ClipMetadata) -> ClipMetadata:
    """Return the metadata of a whole file, which has a label if all of its rows agree."""
    first = rows[0].metadata
    label = first.label if all(row.metadata.label == first.label for row in rows) else None
    return replace(first, label=label, subject=first.subject or item.subject)


def _apply_directories(
    scan: ScanResult, files: list[str], metadata: list[ClipMetadata], labeled_by_path: bool
) -> tuple[list[ClipMetadata], bool, str]:
    """Return the metadata, whether the directories set the labels, and any error in those."""
    start = len(str(scan.root / "_")) - 1
    clip_directories = [file[start:].rpartition(os.sep)[0] for file in files]
    directories, error = infer_directory_metadata(set(clip_directories))
    # Labels in the files win, unless the directories only rename them or the files have none.
    clips = list(zip(clip_directories, metadata, strict=True))
    pairs = {(directories[name].label, item.label) for name, item in clips}
    names, is_unlabeled = {name for name, _ in pairs}, not any(label for _, label in pairs)
    renamed = len(pairs) == len(names) > 1 and None not in names and not labeled_by_path
    renamed &= all(item.id is None or not item.parts for item in metadata)
    by_directory = renamed or is_unlabeled
    updated = []
    for name, item in clips:
        directory = directories[name]
        if by_directory or (item.label is None and len(names) > 1 and not labeled_by_path):
            item = replace(item, label=directory.label, rank=0)
        if directory.parts or directory.subject:
            subject = item.subject or directory.subject
            item = replace(item, parts=item.parts or directory.parts, subject=subject)
        updated.append(item)
    if not any(item.subject for item in updated):
        subjects = [find_subject(Path(file).stem) for file in files]
        # A single match among other names is more probably a coincidence than a subject.
        if all(subjects) or len(list(filter(None, subjects))) > 1:
            updated = [replace(item, subject=subjects[index]) for index, item in enumerate(updated)]
    return updated, by_directory, error if is_unlabeled else ""


def _apply_pattern(
    scan: ScanResult, files: list[str], metadata: list[ClipMetadata]
) -> Iterator[ClipMetadata]:
    subjects: dict[str, str] = {}
    for file, item in zip(files, metadata, strict=True):
        fields = scan.pattern_fields[file]
        if label := fields.get("label"):
            item = replace(item, label=label, rank=0)
        if subject := fields.get("subject"):  # S01 and s1 are one subject.
            key = repr(make_natural_sort_key(make_name_key(subject)))
            item = replace(item, subject=subjects.setdefault(key, subject))
        if split := fields.get("split"):
            with wrap_read_errors(file):
                item = replace(item, parts=parse_split(split))
        yield item


def _iter_notes(files: list[str], metadata: list[ClipMetadata]) -> Iterator[str]:
    unknown = [file for file, item in zip(files, metadata, strict=True) if not item.subject]
    if 0 < len(unknown) < len(files):
        yield f"Files whose subject is not known, unlike the others': {format_file_list(unknown)}."
    spellings = defaultdict(list)
    for label in sorted(filter(None, {item.label for item in metadata})):
        spellings[make_name_key(label)].append(repr(label))
    for labels in spellings.values():
        if len(labels) > 1:
            yield f"{' and '.join(labels)} are separate classes. Spell them alike to merge them."
