"""MSNet's protocols for videos and their covariances: so many clips drawn from each class."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator

import numpy as np

from hypergraph_ar.data.collection import ClipCollection, Split
from hypergraph_ar.data.splits import SPLIT_SEED


def _sample_per_class(
    data: ClipCollection, train: int, max_count: int | None
) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Sample ``max_count`` clips per class, ``train`` for training. Empty if any has too few."""
    members = defaultdict(list)
    for index, label in enumerate(data.labels):
        if label is not None:
            members[label].append(index)
    if min(map(len, members.values())) <= train:
        return (), ()
    random = np.random.default_rng(SPLIT_SEED)
    samples = [random.permutation(indices)[:max_count].tolist() for indices in members.values()]
    return (
        tuple(sorted(index for indices in samples for index in indices[:train])),
        tuple(sorted(index for indices in samples for index in indices[train:])),
    )


def create_cg_split(data: ClipCollection) -> Split:
    description = f"Cambridge-Gesture: train on 20 random clips of each class (seed {SPLIT_SEED})."
    return Split("cg", *_sample_per_class(data, 20, None), description, (180, 720))


def create_ucf_sub_split(data: ClipCollection) -> Split:
    description = (
        f"UCF-sub: of 100 random clips of each class (seed {SPLIT_SEED}), train on 70 and test on "
        "30. Clips cut from one video can be on both sides."
    )
    return Split("ucf-sub", *_sample_per_class(data, 70, 100), description, (3500, 1500))


SAMPLED = (create_cg_split, create_ucf_sub_split)


def iter_cambridge_gesture_splits(data: ClipCollection) -> Iterator[Split]:
    """Yield the ``cg`` split if ``data`` has that dataset's ids or sizes, and no split."""
    in_sets = all(re.match(r"set\d/", name, re.I) for name in data.ids)
    has_published_sizes = list(Counter(data.labels).values()) == [100] * 9
    if (in_sets or has_published_sizes) and not data.protocols:
        yield create_cg_split(data)
