"""Write a scan's clips to a store, and resolve their ids, labels and splits."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import IO, NamedTuple

from hypergraph_ar.data.clip import Clip
from hypergraph_ar.data.collection import BACKGROUND
from hypergraph_ar.data.formats import FORMATS
from hypergraph_ar.data.ingest.file_discovery import ScanResult
from hypergraph_ar.data.ingest.format_detection import create_read_tasks
from hypergraph_ar.data.ingest.label_assignment import assign_labels
from hypergraph_ar.data.ingest.parallel_reader import convert_files
from hypergraph_ar.data.ingest.segmentation import Cut, cut_recording
from hypergraph_ar.data.recording import ClipMetadata
from hypergraph_ar.data.store import Index, serialize_attributes, write_clip
from hypergraph_ar.errors import InputError
from hypergraph_ar.layouts import Layout
from hypergraph_ar.layouts.matching import match_by_name
from hypergraph_ar.utils.io import make_natural_sort_key


class _Entry(NamedTuple):
    file: str
    id: str
    digest: str
    location: tuple[int, int, int]
    attributes: str
    cuts: Sequence[Cut]


def build_index(scan: ScanResult, layout: Layout | None, strict: bool, file: IO[bytes]) -> Index:
    """Write every clip to ``file`` and return the index. ``strict`` raises on an invalid clip."""
    tasks, excluded, notes = create_read_tasks(scan, layout)
    entries: list[_Entry] = []
    metadata: list[ClipMetadata] = []
    unreadable: list[str] = []
    guess_errors: list[str] = []
    formats: Counter[str] = Counter()
    note_counts: Counter[str] = Counter()
    examples: dict[str, str] = {}
    index_by_id: dict[str, int] = {}
    has_segments = any(row.span for rows in scan.listed.values() for row in rows)
    first = None
    for path, format, clip, item, clip_notes in convert_files(tasks, layout, scan.size):
        if isinstance(clip, InputError):
            if strict:
                raise clip
            # Errors of detected formats come first, since only the first may be shown.
            (guess_errors if FORMATS[format].guess else unreadable).append(str(clip))
            continue
        first = first or (path, clip)
        clip = reorder_joints_to_match(path, clip, *first)
        digest = clip.digest
        # A repeated id with the same content is one clip, as in xsub/ and xview/.
        index = index_by_id.setdefault(item.id, len(entries)) if item.id else len(entries)
        if index < len(entries) and entries[index].digest == digest and FORMATS[format].bulk:
            parts = tuple({*metadata[index].parts, *item.parts})
            metadata[index] = replace(metadata[index], parts=parts)
            continue
        rows = scan.listed.get(path, [])
        if rows and rows[0].frame_rate:
            clip = replace(clip, frame_rate=rows[0].frame_rate)
        cuts = cut_recording(clip, rows) if has_segments else ()
        location = write_clip(file, clip)
        entries.append(_Entry(path, clip.id, digest, location, serialize_attributes(clip), cuts))
        metadata.append(item)
        formats[format] += 1
        for note in clip_notes:
            note_counts[note] += 1
            examples.setdefault(note, clip.id)
    if formats and unreadable and FORMATS[formats.most_common(1)[0][0]].strict:
        raise InputError(unreadable[0])
    unreadable += guess_errors
    if first is None:
        others = f" Nor can the other {len(unreadable) - 1:,} be used." if unreadable[1:] else ""
        raise InputError(unreadable[0] + others if unreadable else f"{scan.path}: no clips in it.")

    for note, count in note_counts.items():
        suffix = f" ({count:,} of {len(entries):,} clips, such as {examples[note]})"
        notes.append(note + (suffix if count < len(entries) else "") + ".")
    format = formats.most_common(1)[0][0]
    files = [entry.file for entry in entries]
    assignment = assign_labels(scan, files, metadata, FORMATS[format].labelled_by_path)
    ids = _make_unique_ids(scan.root, entries)
    attributes: dict[str, int] = {}
    assert first[1].layout is not None
    return {
        "format": format,
        "layout": asdict(first[1].layout),
        "coords": first[1].joints.shape[-1],
        "relabeled": assignment.is_relabeled,
        "label_error": assignment.error,
        "notes": scan.notes + notes + assignment.notes,
        "unreadable": unreadable,
        "excluded": excluded,
        **_tabulate_clips(ids, assignment.metadata, [entry.digest for entry in entries]),
        "locations": [entry.location for entry in entries],
        "attribute_indices": [
            attributes.setdefault(e.attributes, len(attributes)) for e in entries
        ],
        "attributes": list(attributes),
        "segments": _tabulate_segments(ids, assignment.metadata, entries) if has_segments else None,
    }


def _tabulate_clips(ids: list[str], metadata: list[ClipMetadata], digests: list[str]) -> Index:
    ranks = {item.label: item.rank for item in metadata if item.label is not None}
    return {
        "classes": sorted(ranks, key=lambda label: (ranks[label], make_natural_sort_key(label))),
        "ids": ids,
        "labels": [item.label for item in metadata],
        "subjects": [item.subject for item in metadata],
        "parts": [item.parts for item in metadata] if any(item.parts for item in metadata) else [],
        "digests": digests,
    }


def _tabulate_segments(
    ids: list[str], metadata: list[ClipMetadata], entries: list[_Entry]
) -> Index:
    """Return the columns of the segments, given the ``ids`` and ``metadata`` of the recordings."""
    cuts = [(index, cut) for index, entry in enumerate(entries) for cut in entry.cuts]
    columns = _tabulate_clips(
        [f"{ids[index]}@{cut.start}-{cut.end}" for index, cut in cuts],
        [
            replace(
                metadata[index],
                label=cut.label,
                rank=int(cut.label == BACKGROUND),
                subject=cut.subject or metadata[index].subject,
            )
            for index, cut in cuts
        ],
        [cut.digest for _, cut in cuts],
    )
    return columns | {"spans": [(index, cut.start, cut.end) for index, cut in cuts]}


def reorder_joints_to_match(file: str, clip: Clip, first_file: str, first: Clip) -> Clip:
    """Return ``clip`` in the joint order of the dataset's first clip."""
    source, target = clip.layout, first.layout
    assert source is not None and target is not None
    coords = clip.joints.shape[3]
    if clip.joints.shape[2:] == first.joints.shape[2:]:
        if source is target or source == target:
            return clip
        if order := list(match_by_name(source, target)):
            return replace(clip, joints=clip.joints[:, :, order], mask=clip.mask[:, :, order])
    raise InputError(
        f"{file} has layout {source.name!r} ({len(source.joints)} joints in {coords}D), "
        f"but {first_file} has layout {target.name!r} ({len(target.joints)} joints in "
        f"{first.joints.shape[3]}D) with other joints or axes. Keep one kind in a dataset."
    )


def _make_unique_ids(root: Path, entries: list[_Entry]) -> list[str]:
    """Return each clip's id, or where two would clash, its path from ``root``."""
    clashes = Counter(entry.id for entry in entries)
    ids, used = [], Counter[str]()
    for entry in entries:
        name = entry.id
        if clashes[name] > 1:
            name = os.path.relpath(entry.file, root).replace(os.sep, "/")
            used[name] += 1
            name += f"#{used[name]}" if used[name] > 1 else ""
        ids.append(name)
    return ids
