"""Protocols that apply to any dataset: leave one subject out, k-fold, and chosen subjects."""

import re
import warnings
from collections.abc import Iterable, Iterator

import numpy as np

from hypergraph_ar.data.collection import ClipCollection, Split
from hypergraph_ar.data.split_resolution import find_absent_classes
from hypergraph_ar.data.splits import SPLIT_SEED, group_clips, list_content_keys
from hypergraph_ar.errors import InputError
from hypergraph_ar.utils.io import format_names, make_natural_sort_key

PROTOCOL_FORMS = ("loso", "kfold:N", "subjects:A,B")
_SUBJECT_NUMBER = re.compile(r"\D*0*(\d+)")
_MAX_LISTED_SUBJECTS = 20


def create_folds(data: ClipCollection, protocol: str) -> dict[str, Split]:
    """Create the splits of ``protocol`` by name; none if it has none of ``PROTOCOL_FORMS``."""
    match = re.fullmatch(r"(loso|k-?fold|subjects?)\b\s*(.*)", protocol.strip(), re.I | re.S)
    if not match:
        return {}
    labeled = [index for index, label in enumerate(data.labels) if label is not None]
    create = {"l": _iter_subject_folds, "k": _iter_stratified_folds, "s": _iter_subject_split}
    try:
        splits = create[match[1][0].lower()](data, labeled, match[2])
        return {split.name: split for split in splits}
    except InputError as error:
        source = data.source or "the data"
        raise InputError(f"Cannot apply protocol={protocol!r} to {source}: {error}") from error


def _iter_subject_folds(data: ClipCollection, labeled: list[int], suffix: str) -> Iterator[Split]:
    from sklearn.model_selection import LeaveOneGroupOut

    subjects = _list_subjects(data, labeled)
    if suffix and not suffix.startswith("/"):
        raise InputError("write loso for all folds, or loso/SUBJECT for one.")
    selected = _find_subject(subjects, suffix[1:]) if suffix else None
    numbers: dict[str | None, int] = {name: number for number, name in enumerate(subjects)}
    groups, indices = [numbers[data.subjects[index]] for index in labeled], np.array(labeled)
    folds = LeaveOneGroupOut().split(indices, groups=groups)
    for subject, (train, test) in zip(subjects, folds, strict=True):
        if selected in (None, subject):
            description = f"Test on subject {subject}, train on the other {len(subjects) - 1}."
            subsets = indices[train].tolist(), indices[test].tolist()
            yield _create_split(data, f"loso/{subject}", *subsets, description)


def _iter_subject_split(data: ClipCollection, labeled: list[int], suffix: str) -> Iterator[Split]:
    subjects = _list_subjects(data, labeled)
    names = [name for name in suffix[1:].split(",") if name.strip()]
    if not (suffix.startswith(":") and names):
        raise InputError(f"list the training subjects, as in subjects:{subjects[0]}.")
    selected = {_find_subject(subjects, name) for name in names}
    trained = [subject for subject in subjects if subject in selected]
    if not (tested := [subject for subject in subjects if subject not in selected]):
        raise InputError("it trains on every subject. Omit those to test on.")
    yield _create_split(
        data,
        f"subjects:{','.join(trained)}",
        [index for index in labeled if data.subjects[index] in selected],
        [index for index in labeled if data.subjects[index] not in selected],
        f"Train on subjects {format_names(trained, _MAX_LISTED_SUBJECTS)}; "
        f"test on {format_names(tested, _MAX_LISTED_SUBJECTS)}.",
    )


def _iter_stratified_folds(
    data: ClipCollection, labeled: list[int], suffix: str
) -> Iterator[Split]:
    match = re.fullmatch(r":\s*(\d{1,9})(?:/(\d{1,9}))?", suffix)
    if not match or (fold_count := int(match[1])) < 2:
        raise InputError("write kfold:N with N >= 2, as in kfold:5, or kfold:5/2 for one fold.")
    if match[2] and not 1 <= int(match[2]) <= fold_count:
        raise InputError(f"the fold must be in 1..{fold_count}, got {match[2]}.")
    groups = group_clips(data, labeled, by_subject=True)
    has_subjects = any(data.subjects[index] for index in labeled)
    unit = "subject" if has_subjects else "recording" if data.segments else "distinct clip"
    if len(groups) < fold_count:
        raise InputError(
            f"{fold_count} folds need {fold_count} {unit}s that share no clip, and it has "
            f"{len(groups)}. Use fewer folds, or add {unit}s."
        )
    grouping = f"Each {unit} is in one fold." + ("" if has_subjects else " Subjects are not known.")
    for number, (train, test) in enumerate(_stratify_groups(data, groups, fold_count), 1):
        if int(match[2] or number) == number:
            description = f"Fold {number} of {fold_count}, stratified by class. {grouping}"
            yield _create_split(data, f"kfold:{fold_count}/{number}", train, test, description)


def _stratify_groups(
    data: ClipCollection, groups: list[list[int]], fold_count: int
) -> list[tuple[list[int], list[int]]]:
    """Return each fold's training and test indices. No test side is empty."""
    from sklearn.model_selection import GroupKFold, StratifiedGroupKFold

    indices = np.concatenate(groups)
    group_numbers = np.repeat(np.arange(len(groups)), list(map(len, groups)))
    labels = [data.labels[index] for index in indices]
    folds = []
    if np.unique_counts(np.array(labels)).counts.max() >= fold_count:
        splitter = StratifiedGroupKFold(fold_count, shuffle=True, random_state=SPLIT_SEED)
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # Of a small class.
            folds = list(splitter.split(indices, labels, group_numbers))
    # Stratification can leave a fold empty if there are few groups.
    if not (folds and all(len(test) for _, test in folds)):
        folds = list(GroupKFold(fold_count).split(indices, groups=group_numbers))
    return [(indices[train].tolist(), indices[test].tolist()) for train, test in folds]


def _create_split(
    data: ClipCollection, name: str, train: list[int], test: Iterable[int], description: str
) -> Split:
    """Create a split without the training clips that share content or a recording with ``test``."""
    test, retained = tuple(sorted(test)), sorted(train)
    for keys in list_content_keys(data):
        test_keys = {keys[index] for index in test}
        retained = [index for index in retained if keys[index] not in test_keys]
    if not retained:
        raise InputError(
            f"every training clip of {name} repeats a test clip or shares its recording. Add "
            "recordings of a single subject."
        )
    if dropped_count := len(train) - len(retained):
        description += (
            f" Left out of training for repeating a test clip or its recording: {dropped_count:,}."
        )
    if classes := find_absent_classes(data, retained):
        description += f" Classes with no training clip: {format_names(classes)}."
    return Split(name, tuple(retained), test, description)


def _list_subjects(data: ClipCollection, labeled: list[int]) -> list[str]:
    """Return the subjects in natural order. Every clip must have one, and two must differ."""
    subjects = sorted(set(filter(None, (data.subjects[index] for index in labeled))))
    fix = (
        "Provide a manifest with a `subject` column or a --pattern with {subject}, or use kfold:5."
    )
    if not subjects:
        raise InputError(f"its subjects are not known. {fix}")
    if unknown := [data.ids[index] for index in labeled if not data.subjects[index]]:
        raise InputError(f"these clips have no subject: {format_names(unknown)}. {fix}")
    if len(subjects) == 1:
        raise InputError(f"its only subject is {subjects[0]}. Add clips of another.")
    return sorted(subjects, key=make_natural_sort_key)


def _find_subject(subjects: list[str], name: str) -> str:
    """Return the subject with this name, in any letter case, or else with its number."""
    name = name.strip()
    if name in subjects:
        return name
    matches = [subject for subject in subjects if subject.casefold() == name.casefold()]
    if not matches and (number := _SUBJECT_NUMBER.fullmatch(name)):
        numbered = filter(None, map(_SUBJECT_NUMBER.fullmatch, subjects))
        matches = [match[0] for match in numbered if match[1] == number[1]]
    if len(matches) == 1:
        return matches[0]
    cause = f"{name!r} fits {len(matches)} subjects" if matches else f"it has no subject {name!r}"
    choices = format_names(matches or subjects, _MAX_LISTED_SUBJECTS)
    raise InputError(f"{cause}. Choose from: {choices}.")
