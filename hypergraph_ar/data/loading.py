"""Open any supported file or directory."""

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

from numpy.typing import ArrayLike

from hypergraph_ar.data.clip import Clip
from hypergraph_ar.data.collection import Segment
from hypergraph_ar.data.dataset import Dataset
from hypergraph_ar.data.formats import FORMATS
from hypergraph_ar.data.ingest.file_discovery import ScanResult, scan_path
from hypergraph_ar.data.ingest.index_builder import build_index
from hypergraph_ar.data.segment_clips import SegmentClips
from hypergraph_ar.data.split_resolution import find_marked_folds, mark_if_partial, resolve_splits
from hypergraph_ar.data.splits import iter_marked_splits
from hypergraph_ar.data.store import Index, Store, build_memory_store
from hypergraph_ar.data.store_cache import open_cached_store
from hypergraph_ar.errors import InputError
from hypergraph_ar.layouts import Layout, get_layout

_IN_MEMORY_BYTES = 2**26


def load(
    path: str | Path | ArrayLike,
    layout: str | Path | Layout | None = None,
    pattern: str | None = None,
    *,
    strict: bool = False,
) -> Dataset:
    """Return the clips in a file, a directory or a manifest, with their classes and splits.

    The first call converts the files to a store in the cache, and later calls map that.

    Args:
        path: A path. An array is one unlabeled clip, and a list of arrays is several.
        layout: A built-in name or a layout file, for files that do not name their joints.
        pattern: Gives labels, subjects or splits from paths, as ``a{label}_s{subject}_*`` does.
        strict: Raise on a file that cannot be read, instead of listing it in ``skipped``.
    """
    if not isinstance(path, str | os.PathLike):
        if pattern is not None:
            raise InputError(f"pattern={pattern!r} applies to paths, not to arrays. Omit it.")
        return Dataset.from_arrays(path if isinstance(path, list | tuple) else [path], None, layout)
    scan = scan_path(os.fspath(path), layout, pattern)
    store = _open_store(scan, layout, strict, cache=True)
    if error := store.contents["label_error"]:
        raise InputError(f"{scan.path}: {error}")
    data = replace(_create_dataset(scan, store, store, store.contents), pattern=pattern)
    if not (columns := store.contents["segments"]):
        return data
    segments = [Segment(*span) for span in columns["spans"]]
    clips = SegmentClips(store, segments, columns["ids"], columns["labels"])
    segmented = _create_dataset(scan, store, clips, columns, segments)
    return replace(segmented, pattern=pattern, recordings=data)


def read_clips(
    path: str | Path, layout: str | Path | Layout | None = None, pattern: str | None = None
) -> Store:
    """Read the files that ``load`` reads, whole, for prediction. An invalid file is an error.

    The result is a sequence of clips, whose ``notes`` are the readers' warnings. ``pattern`` has
    no effect if no file matches it.
    """
    scan = scan_path(path, layout, pattern, require_match=False)
    return _open_store(scan, layout, strict=True, cache=scan.size > _IN_MEMORY_BYTES)


def _create_dataset(
    scan: ScanResult,
    store: Store,
    clips: Sequence[Clip],
    columns: Index,
    segments: Sequence[Segment] = (),
) -> Dataset:
    """Create the dataset of ``clips``, whose ids, labels and splits are in ``columns``."""
    index = store.contents
    format, published = FORMATS[index["format"]], not index["relabeled"]
    id_pattern = published and format.side_neutral_ids and re.compile(format.side_neutral_ids)
    labeled_parts = zip(columns["parts"], columns["labels"], strict=False)
    # A subset whose clips have no labels, such as Kinetics' test directory, cannot be scored.
    parts = (pairs if label else () for pairs, label in labeled_parts)
    data = Dataset(
        clips,
        columns["ids"],
        columns["labels"],
        columns["subjects"],
        store.layout,
        tuple(columns["classes"]),
        format.name,
        scan.path,
        {split.name: split for split in iter_marked_splits(parts)},
        is_mirror_invariant=bool(id_pattern and all(map(id_pattern.fullmatch, columns["ids"]))),
        known_digests=columns["digests"],
        segments=segments,
    )
    has_user_split = scan.manifests or any("split" in item for item in scan.pattern_fields.values())
    standard = list(format.protocols(data)) if format.protocols and not has_user_split else []
    splits, split_notes = resolve_splits(data, [*standard, *data.protocols.values()])
    for split in (create_split(data) for create_split in format.other_protocols if splits):
        if split.train and not segments:
            splits.setdefault(split.name, mark_if_partial(split))
    notes = [*index["notes"], *split_notes]
    for key, kind in {"unreadable": "Skipped as unusable", "excluded": "Left out by rule"}.items():
        if messages := index[key]:
            notes.append(f"{kind}: {len(messages):,}. The first is {messages[0]}")
    has_all_folds = format.folded and standard and all(split.name in splits for split in standard)
    standard_folds = tuple(split.name for split in standard) if has_all_folds else ()
    return replace(
        data,
        protocols=splits,
        name=(format.identify(data) if format.identify else None) or format.name,
        folds=standard_folds or find_marked_folds(data, splits),
        notes=tuple(notes),
        skipped=(*index["unreadable"], *index["excluded"]),
    )


def _open_store(
    scan: ScanResult, layout: str | Path | Layout | None, strict: bool, cache: bool
) -> Store:
    layout_source = layout or scan.layout_file
    requested_layout = get_layout(layout_source) if layout_source else None
    build = partial(build_index, scan, requested_layout, strict)
    if cache:
        layout_fields = requested_layout and asdict(requested_layout)
        fingerprints: dict[str, Callable[[Store], bool]] = {
            f"{scan.fingerprint} {layout_fields}": lambda _: scan.is_cacheable
        }
        if requested_layout and scan.is_cacheable:
            fingerprints[f"{scan.fingerprint} None"] = partial(_has_layout, requested_layout)
        store = open_cached_store(scan.path, fingerprints, build)
    else:
        store = build_memory_store(build)
    if strict and store.contents["unreadable"]:
        raise InputError(store.contents["unreadable"][0])
    if requested_layout:  # A store that was built without a layout asks for one.
        store.contents["notes"] = [note for note in store.notes if "--layout changes" not in note]
    return store


def _has_layout(layout: Layout, store: Store) -> bool:
    """Return whether a store built without a layout has the clips that ``layout`` gives."""
    needs_layout = any("layout" in message for message in store.contents["unreadable"])
    # Equal layouts can differ in `reader_version`, which changes the clips.
    return asdict(store.layout) == asdict(layout) and not needs_layout
