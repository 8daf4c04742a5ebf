"""Select the splits that a dataset offers, and describe their problems."""

import re
from collections.abc import Container, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace

from hypergraph_ar.data.collection import ClipCollection, Split
from hypergraph_ar.data.splits import SPLIT_SEED, create_holdout_split
from hypergraph_ar.errors import InputError
from hypergraph_ar.utils.io import format_names, make_natural_sort_key

TEST_FRACTION = 0.2
_FOLD_NAME = re.compile(r"fold(?!.*-val$).+|split[_ -]?\d+")


def resolve_splits(
    data: ClipCollection, candidates: list[Split]
) -> tuple[dict[str, Split], list[str]]:
    """Return the splits with labeled clips in both subsets, or else a seeded one, and notes."""
    labeled = [index for index, label in enumerate(data.labels) if label is not None]
    if not labeled:
        return {}, []
    notes, splits = [], dict[str, Split]()
    if len(labeled) < len(data):
        example = data.ids[data.labels.index(None)]
        notes.append(
            f"Unlabelled clips are in no split: {len(data) - len(labeled):,}, such as {example}."
        )
        keep = set(labeled).__contains__
        candidates = [
            replace(
                split, train=tuple(filter(keep, split.train)), test=tuple(filter(keep, split.test))
            )
            for split in candidates
        ]
    for split in candidates:
        if split.train and split.test:
            splits.setdefault(split.name, mark_if_partial(split))
    if candidates and len(data) > 1 and (candidates[0].train or candidates[0].test):
        first = candidates[0]
        if partial_note := _describe_partial(first):
            notes.append(partial_note)
        if first.name not in splits:
            subset = "test" if first.train else "training"
            notes.append(f"Protocol {first.name} is not offered, as it has no {subset} clips here.")
    is_given = bool(splits)
    if not splits:
        with suppress(InputError):  # Too few clips to split can still be inspected and predicted.
            holdout = create_holdout_split(data, labeled, TEST_FRACTION, SPLIT_SEED)
            splits[holdout.name] = replace(
                holdout, description=f"No split is given. {holdout.description}"
            )
    if default := next(iter(splits.values()), None):
        if unused := len(labeled) - len({*default.train, *default.test}):
            notes.append(f"Labeled clips in neither subset of {default.name}: {unused:,}.")
        folds = find_marked_folds(data, splits)
        for name in folds if default.name in folds else [default.name]:
            notes += _describe_problems(data, splits[name], is_given=is_given)
    return splits, notes


def find_marked_folds(data: ClipCollection, splits: Container[str]) -> tuple[str, ...]:
    """Return those of ``splits`` that the data marks as numbered folds, if there are several."""
    folds = tuple(name for name in data.protocols if name in splits and _FOLD_NAME.fullmatch(name))
    return folds if len(folds) > 1 else ()


def find_shared_subjects(data: ClipCollection, split: Split) -> list[str]:
    """Return the subjects that have both training and test clips."""
    train, test = ({data.subjects[index] for index in side} for side in (split.train, split.test))
    return sorted(filter(None, train & test), key=make_natural_sort_key)


def find_absent_classes(data: ClipCollection, indices: Iterable[int]) -> list[str]:
    """Return the classes that have no clip among ``indices``."""
    present = {data.labels[index] for index in indices}
    return [name for name in data.classes if name not in present]


def _describe_problems(data: ClipCollection, split: Split, *, is_given: bool) -> Iterator[str]:
    if duplicates := len(data.find_duplicates(split)):
        yield f"Test clips of {split.name} that are also training clips: {duplicates:,}."
    # A published cross-view protocol shares subjects by design, and a hold-out says so itself.
    if is_given and not split.published and (subjects := find_shared_subjects(data, split)):
        yield (
            f"Subjects on both sides of {split.name}: {format_names(subjects)}. Its score does not "
            "measure new subjects; that of --protocol loso does."
        )
    for subset, indices in (("training", split.train), ("test", split.test)):
        if classes := find_absent_classes(data, indices):
            yield f"Classes with no {subset} clip in {split.name}: {format_names(classes)}."


def _describe_partial(split: Split) -> str:
    train, test = split.published or (0, 0)
    if len(split.train) >= train and len(split.test) >= test:
        return ""
    return (
        f"This is a partial copy, with {len(split.train):,} of the {train:,} training clips and "
        f"{len(split.test):,} of the {test:,} test clips, so scores are not comparable."
    )


def mark_if_partial(split: Split) -> Split:
    return replace(split, description=f"{split.description} {_describe_partial(split)}".strip())
