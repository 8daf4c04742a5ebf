"""A collection of clips with its classes and splits."""

import re
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hypergraph_ar.data.clip import Clip
from hypergraph_ar.data.collection import BACKGROUND, ClipCollection, Segment, Split, Subset
from hypergraph_ar.data.cross_validation import PROTOCOL_FORMS, create_folds
from hypergraph_ar.data.split_resolution import resolve_splits
from hypergraph_ar.errors import InputError, make_unknown_name_error
from hypergraph_ar.layouts import Layout
from hypergraph_ar.utils.io import format_names, make_natural_sort_key

__all__ = ["BACKGROUND", "ClipCollection", "Dataset", "Segment", "Split", "Subset", "create_clip"]

Indices = slice | Sequence[int] | NDArray[Any]


def create_clip(
    array: ArrayLike,
    layout: str | Path | Layout | None,
    id: str = "array",
    label: str | None = None,
) -> Clip:
    """Create the clip that a ``.npy`` file of ``array`` would give.

    Args:
        array: ``(frames, joints, coords)`` or ``(people, frames, joints, coords)``, with NaN
            where a joint is missing.
    """
    from hypergraph_ar.data.ingest.array_input import convert_array  # The formats import this file.

    return convert_array(array, layout, id, label)[0]


@dataclass(frozen=True, eq=False, kw_only=True)
class Dataset(ClipCollection):
    """A collection whose ``protocols`` are resolved, as ``load`` returns it.

    An integer index gives a ``Clip``. A slice, a list of indices or a Boolean mask gives a
    ``Dataset``, in which each clip stays on its side of every split.

    Args:
        name: The published dataset as presets name it, such as ``ntu60``, or else ``format``.
        folds: The protocols that are the data's own cross-validation folds, if it has any.
        notes: Warnings about skipped files, a partial copy or dropped people.
        skipped: One message for each file or clip that was excluded, with the reason.
        pattern: The pattern that gave labels, subjects or splits from the files' paths.
        recordings: The whole recordings that ``segments`` refers to.
    """

    name: str = ""
    folds: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    skipped: tuple[str, ...] = field(default=(), repr=False)
    pattern: str | None = None
    recordings: Sequence[Clip] = field(default=(), repr=False)

    @classmethod
    def from_arrays(
        cls,
        clips: Iterable[ArrayLike | Clip],
        labels: Iterable[Any] | None,
        layout: str | Path | Layout | None,
        subjects: Iterable[Any] | None = None,
    ) -> Self:
        """Create a dataset in memory, with a seeded hold-out split.

        Args:
            clips: Arrays as for ``create_clip``, of any lengths.
            labels: Each clip's class, which is converted to text. ``None`` and NaN are no class.
            subjects: Each clip's subject, converted likewise.
        """
        from hypergraph_ar.data.ingest.array_input import convert_arrays, convert_names

        arrays = list(clips)
        label_names = convert_names("labels", labels, len(arrays))
        subject_names = convert_names("subjects", subjects, len(arrays))
        converted, notes = convert_arrays(arrays, layout, label_names)
        assert converted[0].layout is not None
        data = cls(
            converted,
            [clip.id for clip in converted],
            label_names,
            subject_names,
            converted[0].layout,
            tuple(sorted(filter(None, set(label_names)), key=make_natural_sort_key)),
            "arrays",
            name="arrays",
        )
        splits, split_notes = resolve_splits(data, [])
        return replace(data, protocols=splits, notes=(*notes, *split_notes))

    @overload
    def __getitem__(self, index: int) -> Clip: ...
    @overload
    def __getitem__(self, index: Indices) -> Self: ...
    def __getitem__(self, index: int | Indices) -> Clip | Self:
        if isinstance(index, int | np.integer):
            return self.clips[index]
        try:
            key = index if isinstance(index, slice) else np.asarray(index)
            is_empty = isinstance(key, np.ndarray) and not key.size
            indices = np.arange(len(self))[slice(0) if is_empty else key]
        except (IndexError, ValueError) as error:
            raise InputError(
                f"Cannot select from {len(self):,} clips: {error}. Provide an integer, a slice, "
                "a list of integers or a Boolean mask. `find_index` gives the index of an id."
            ) from error
        if indices.ndim > 1:
            raise InputError(f"The indices have shape {indices.shape}. Provide a flat list.")
        return self._select_clips(indices.tolist()) if indices.ndim else self.clips[int(indices)]

    def _select_clips(self, indices: list[int]) -> Self:
        def select_values[T](values: Sequence[T]) -> list[T]:
            return [values[index] for index in indices] if values else []

        def find_positions(members: tuple[int, ...]) -> tuple[int, ...]:
            return tuple(np.flatnonzero(np.isin(indices, members)).tolist())

        labels = set(select_values(self.labels))
        subset = replace(
            self,
            clips=Subset(self, indices),
            ids=select_values(self.ids),
            labels=select_values(self.labels),
            subjects=select_values(self.subjects),
            classes=tuple(name for name in self.classes if name in labels),
            known_digests=select_values(self.known_digests),
            segments=select_values(self.segments),
        )
        candidates = [
            replace(
                split,
                train=find_positions(split.train),
                test=find_positions(split.test),
                description=f"A subset of {len(indices):,} clips. {split.description}",
            )
            for split in self.protocols.values()
        ]
        splits, notes = resolve_splits(subset, candidates)
        folds = tuple(name for name in self.folds if name in splits)
        return replace(subset, protocols=splits, folds=folds, notes=tuple(notes))

    def split(self, protocol: str | None = None) -> Split:
        """Return the split named ``protocol``, or the default. ``X-Sub`` equals ``xsub``.

        Besides the names in ``protocols``, ``protocol`` may be the training subjects, as in
        ``subjects:1,3,5``, or one of the names that ``list_folds`` returns.
        """
        splits = self._find_splits(protocol)
        if protocol is not None and len(splits) > 1:
            raise InputError(
                f"protocol={protocol!r} has {len(splits)} folds, and a run trains on one. Use "
                f"`compare` for all of them, or choose from: {format_names(list(splits))}."
            )
        return next(iter(splits.values()))

    def list_folds(self, protocol: str | None = None) -> tuple[str, ...]:
        """Return the names, for ``split``, of the one or more splits that ``protocol`` stands for.

        Args:
            protocol: ``loso``, ``kfold:N``, ``folds`` for the data's own folds, or any name that
                ``split`` takes. The default is the data's own folds, or else its default split.
        """
        return tuple(self._find_splits(protocol))

    @cached_property
    def recording_digests(self) -> Sequence[str]:
        """The digest of the recording that each clip is cut from, or else the clip's own."""
        if not self.segments:
            return self.digests
        source = self.recordings
        digests = source.digests if isinstance(source, Dataset) else [c.digest for c in source]
        return [digests[segment.recording] for segment in self.segments]

    def is_among(self, index: int, digests: Container[str]) -> bool:
        """Return whether ``digests`` contains clip ``index``, or the recording it is cut from."""
        return self.digests[index] in digests or self.recording_digests[index] in digests

    def match_trained_unit(self, trained_digests: Iterable[str]) -> Dataset:
        """Return the whole recordings if ``trained_digests`` has those, and otherwise ``self``.

        A run of format 1 was trained on the whole files of a manifest with ``start`` and ``end``.
        """
        if not isinstance(self.recordings, Dataset):
            return self
        uncut_digests = set(self.recordings.digests).difference(self.digests)
        return self if uncut_digests.isdisjoint(trained_digests) else self.recordings

    @cached_property
    def _fold_cache(self) -> dict[str, Mapping[str, Split]]:
        return {}

    def _find_splits(self, protocol: str | None) -> Mapping[str, Split]:
        if not self.protocols:
            cause = "too few different clips in each class" if self.classes else "no labels"
            if self.segments:
                cause = "too few recordings of each class"
            raise InputError(
                f"{self.source or 'The data'} has {cause}, so it has no training and test split. "
                "Provide two or more clips of two or more classes, as one directory per class, "
                "as a manifest with `file` and `label` columns, or with a --pattern for the paths."
            )
        marked_folds = {name: self.protocols[name] for name in self.folds}
        if protocol is None:
            default = next(iter(self.protocols.values()))
            return marked_folds if default.name in marked_folds else {default.name: default}
        for name, split in self.protocols.items():
            if _normalize_name(name) == _normalize_name(protocol):
                return {name: split}
        if marked_folds and _normalize_name(protocol) in ("fold", "folds"):
            return marked_folds
        if protocol not in self._fold_cache:
            if not (folds := create_folds(self, protocol)):
                known = [*self.protocols, *(["folds"] if marked_folds else []), *PROTOCOL_FORMS]
                raise make_unknown_name_error("protocol", protocol, known)
            self._fold_cache.update({name: {name: split} for name, split in folds.items()})
            self._fold_cache[protocol] = folds
        return self._fold_cache[protocol]


def _normalize_name(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())
