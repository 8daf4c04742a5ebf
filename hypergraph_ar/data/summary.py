"""What a dataset contains, as plain values."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

from hypergraph_ar.data.dataset import Dataset
from hypergraph_ar.data.diagnostics import find_outlier_frames, iter_layout_warnings
from hypergraph_ar.data.split_resolution import find_absent_classes, find_shared_subjects
from hypergraph_ar.utils.io import format_names

#: The classes are reported as imbalanced if the largest has this many times the smallest's clips.
IMBALANCE_RATIO = 3


def describe_dataset(data: Dataset) -> dict[str, Any]:
    """Return the report that ``inspect`` prints.

    Fractions of missing joints are over the bodies that are there, so an absent person adds none.
    """
    lengths, people = [], Counter[int]()
    observed_counts, bodies, empty_frames = np.zeros(len(data.layout.joints), np.int64), 0, 0
    outliers = {}
    for clip in data:
        if data.layout.is_skeleton and (frames := find_outlier_frames(clip)).size:
            outliers[clip.id] = frames.tolist()
        present = clip.mask.any(2)  # (people, frames)
        lengths.append(present.shape[1])
        people[len(clip.mask)] += 1
        observed_counts += clip.mask.sum((0, 1))
        bodies += int(present.sum())
        empty_frames += int((~present.any(0)).sum())
    missing = (1 - observed_counts / bodies).tolist()
    labels = Counter(data.labels)
    return {
        "format": data.format,
        "layout": data.layout.name,
        "joints": len(data.layout.joints),
        "coords": data[0].joints.shape[-1],
        "clips": len(data),
        "unlabelled": labels[None],
        "classes": {name: labels[name] for name in data.classes},
        "subjects": len(set(data.subjects) - {None}),
        "frames": {"min": min(lengths), "median": float(np.median(lengths)), "max": max(lengths)},
        "people": dict(sorted(people.items())),
        "missing": {
            "joints": float(np.mean(missing)),
            "empty_frames": empty_frames,
            "by_joint": {data.layout.joints[i]: rate for i, rate in enumerate(missing) if rate},
        },
        "outlier_frames": outliers,
        "recordings": len(data.recordings),
        "folds": list(data.folds),
        "repeated_clips": len(data) - len(set(data.digests)),
        "splits": {
            name: {
                "train": len(split.train),
                "test": len(split.test),
                "about": split.description,
                "duplicates": [(data.ids[a], data.ids[b]) for a, b in data.find_duplicates(split)],
                "shared_subjects": find_shared_subjects(data, split),
                "untrained_classes": find_absent_classes(data, split.train),
            }
            for name, split in data.protocols.items()
        },
        "skipped": list(data.skipped),
        "notes": [*data.notes, *_iter_warnings(data, outliers)],
    }


def _iter_warnings(data: Dataset, outliers: dict[str, list[int]]) -> Iterator[str]:
    if data.layout.is_skeleton:
        yield from iter_layout_warnings(data.clips, data.layout)
    if outliers:
        examples = [f"{clip_id} (frame {frames[0]})" for clip_id, frames in outliers.items()]
        yield (
            "Frames in which a body is far too large, collapsed or displaced: "
            f"{sum(map(len, outliers.values())):,}, in {format_names(examples, 3)}."
        )
    counts = Counter(filter(None, data.labels)).most_common()
    if counts and counts[0][1] >= IMBALANCE_RATIO * counts[-1][1]:
        (largest, largest_count), (smallest, smallest_count) = counts[0], counts[-1]
        yield (
            f"The classes are imbalanced: {largest!r} has {largest_count:,} clips and {smallest!r} "
            f"has {smallest_count:,}. Judge a model by macro-F1 or mean class accuracy."
        )
