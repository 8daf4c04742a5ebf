"""Ways to divide a dataset into training and test clips."""

import re
from collections import Counter, defaultdict
from collections.abc import Container, Hashable, Iterable, Iterator, Sequence

import numpy as np

from hypergraph_ar.data.collection import ClipCollection, Split
from hypergraph_ar.errors import InputError
from hypergraph_ar.utils.io import make_natural_sort_key

MARKED_PROTOCOL = "given"
#: The subset of a clip that is a test clip of its own fold and a training clip of the others.
FOLD_SUBSET = "fold"
SPLIT_SEED = 0
Keys = Container[Hashable] | None
_SUBSETS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}


def parse_part(name: str) -> tuple[str, str] | None:
    """Return the protocol and subset in a name such as ``Training``, ``xsub_val`` or ``test1``."""
    match = re.fullmatch(
        rf"(?:(.*)[_ -])?({'|'.join(_SUBSETS)})(?:[_ -]?(?:set|data))?"
        r"[_ -]?(?:(fold|split)?[_ -]?(\d+))?",
        name.strip().lower(),
    )
    if not match:
        return None
    numbered = f"{match[3] or 'split'}{match[4]}" if match[4] else MARKED_PROTOCOL
    return match[1] or numbered, _SUBSETS[match[2]]


def parse_id_numbers(data: ClipCollection, pattern: str, group: str) -> list[int | None]:
    """Return the number that each clip's id has in one group of ``pattern``."""
    matches = map(re.compile(pattern).fullmatch, data.ids)
    return [int(match[group]) if match else None for match in matches]


def split_by_key(
    name: str,
    description: str,
    keys: Sequence[Hashable],
    train: Keys = None,
    test: Keys = None,
    published: tuple[int, int] | None = None,
) -> Split:
    """Split by ``keys``. If ``train`` or ``test`` is ``None``, it gets the other non-null keys."""

    def select_indices(included: Keys, excluded: Keys) -> tuple[int, ...]:
        if included is not None:
            return tuple(index for index, key in enumerate(keys) if key in included)
        other_keys = excluded or ()
        return tuple(i for i, key in enumerate(keys) if key is not None and key not in other_keys)

    return Split(
        name, select_indices(train, test), select_indices(test, train), description, published
    )


def iter_marked_splits(parts: Iterable[Iterable[Sequence[str]]]) -> Iterator[Split]:
    """Yield the splits that the data marks, from each clip's (protocol, subset) pairs."""
    protocols: dict[str, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for index, pairs in enumerate(parts):
        for protocol, subset in pairs:
            protocols[protocol][subset].append(index)
    names = sorted(protocols, key=lambda name: (name != "xsub", make_natural_sort_key(name)))
    for name in names:
        subsets = protocols[name]
        for subset in filter(subsets.__contains__, ("test", "val")):
            summary = (
                f"The data's own split: train on its `train` clips, test on its `{subset}` clips."
            )
            if subset == "test" and "val" in subsets:
                summary += f" Its `val` clips are unused; --protocol {name}-val tests on those."
            suffix = "-val" if subset == "val" and "test" in subsets else ""
            yield Split(name + suffix, tuple(subsets["train"]), tuple(subsets[subset]), summary)
    folds = {name: protocols[name][FOLD_SUBSET] for name in names if FOLD_SUBSET in protocols[name]}
    for name, test in folds.items():
        train = sorted(index for other in folds if other != name for index in folds[other])
        summary = f"The data's own folds: test on {name}, train on the other {len(folds) - 1}."
        yield Split(name, tuple(train), tuple(test), summary)


def create_holdout_split(
    data: ClipCollection, indices: Iterable[int], fraction: float, seed: int
) -> Split:
    """Hold out about ``fraction`` of each class among ``indices``, as the split's ``test``.

    Identical clips stay in one subset, as do the clips of a recording and of a known subject.
    Every class keeps a training clip.
    """
    if not 0 < fraction < 1:
        raise InputError(f"The hold-out fraction must be between 0 and 1, got {fraction}.")
    indices = sorted(set(indices))
    unknown_count = sum(data.subjects[index] is None for index in indices)
    has_subjects = unknown_count < len(indices)
    for by_subject in (True, False) if has_subjects else (False,):
        groups = group_clips(data, indices, by_subject)
        if by_subject and 2 * unknown_count < len(indices):
            # A clip without a subject may show a training subject, so it is not tested.
            groups = [group for group in groups if any(data.subjects[index] for index in group)]
        held_out = _select_holdout(data, groups, fraction, np.random.default_rng(seed % 2**64))
        if held_out:
            break
    else:
        raise InputError(
            f"No clip of these {len(indices)} can be held out without leaving its class with "
            f"nothing to train on. Add different {'recordings' if data.segments else 'clips'} "
            "to each class."
        )
    if by_subject:
        subject_note = "Each subject is on one side only."
        if unknown_count:
            subject_note += f" Clips whose subject is not known: {unknown_count:,}."
    elif has_subjects:
        subject_note = "The same subjects are on both sides, as none can be spared from training."
    else:
        subject_note = "Subjects are not known, so one person may be on both sides."
    description = (
        f"{len(held_out):,} of {len(indices):,} clips are held out at random (seed {seed}), "
        f"stratified by class. {subject_note}"
    )
    train = tuple(index for index in indices if index not in held_out)
    return Split("hold-out", train, tuple(sorted(held_out)), description)


def list_content_keys(data: ClipCollection) -> list[Sequence[Hashable]]:
    """Return per-clip keys that no split may separate: the digest, and the recording if any."""
    recordings = [segment.recording for segment in data.segments]
    return [data.digests, recordings] if recordings else [data.digests]


def group_clips(data: ClipCollection, indices: list[int], by_subject: bool) -> list[list[int]]:
    """Return the sets of clips that share content, a recording or, optionally, a subject."""
    from scipy.cluster.hierarchy import DisjointSet  # Slow to import, and often not needed.

    components = DisjointSet(indices)
    for keys in [*list_content_keys(data), *([data.subjects] if by_subject else [])]:
        first: dict[Hashable, int] = {}
        for index in indices:
            if (key := keys[index]) is not None:
                components.merge(index, first.setdefault(key, index))
    # The seeded split depends on this order: groups by first index, members ascending.
    groups = defaultdict(list)
    for index in indices:
        groups[components[index]].append(index)
    return list(groups.values())


def _select_holdout(
    data: ClipCollection, groups: list[list[int]], fraction: float, random: np.random.Generator
) -> set[int]:
    """Select, in random order, each group that brings the classes nearer to ``fraction``."""
    total = Counter(data.labels[index] for group in groups for index in group)
    target_counts = {label: max(fraction * count, 1) for label, count in total.items()}
    selected_counts: Counter[str | None] = Counter()
    held_out: set[int] = set()
    too_large = []
    for position in random.permutation(len(groups)).tolist():
        counts = Counter(data.labels[index] for index in groups[position])
        if any(selected_counts[label] + count == total[label] for label, count in counts.items()):
            continue
        # The change in the squared distance from the target counts, weighted by class.
        change = sum(
            count * (count + 2 * (selected_counts[label] - target_counts[label])) / total[label]
            for label, count in counts.items()
        )
        if change < 0:
            selected_counts.update(counts)
            held_out.update(groups[position])
        elif not held_out:
            too_large.append((change, position))
    return held_out or (set(groups[min(too_large)[1]]) if too_large else set())
