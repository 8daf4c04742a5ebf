"""Protocols that apply to any dataset."""

from collections import Counter

import numpy as np
import pytest

from hypergraph_ar.data.dataset import Dataset
from hypergraph_ar.errors import InputError
from hypergraph_ar.layouts import Layout

LAYOUT = Layout("line", ("a", "b", "c"), ((0, 1), (1, 2)))


def create_dataset(labels, subjects=None, seeds=None):
    """Clips with equal ``seeds`` are duplicates."""
    seeds = range(len(labels)) if seeds is None else seeds
    arrays = [np.random.default_rng(seed).normal(size=(3, 3, 2)) for seed in seeds]
    return Dataset.from_arrays(arrays, labels, LAYOUT, subjects)


@pytest.mark.parametrize("protocol", ["loso", "kfold:2", "kfold:5"])
@pytest.mark.parametrize("seed", range(4))
def test_folds_test_each_clip_once_without_leaks(protocol, seed):
    random = np.random.default_rng(seed)
    labels = random.choice(list("abc"), 60, p=(0.8, 0.15, 0.05))
    data = create_dataset(labels, random.integers(9, size=60), [0, 1, *range(58)])
    splits = [data.split(name) for name in data.list_folds(protocol)]
    assert len(splits) == (len(set(data.subjects)) if protocol == "loso" else int(protocol[-1]))
    assert sorted(index for split in splits for index in split.test) == list(range(60))
    for split in splits:
        for keys in (data.subjects, data.digests):
            assert {keys[index] for index in split.train}.isdisjoint(keys[i] for i in split.test)
        test_digests = {data.digests[index] for index in split.test}
        omitted = set(range(60)) - {*split.train, *split.test}
        assert all(data.digests[index] in test_digests for index in omitted)


def test_kfold_is_stratified_and_keeps_duplicates_together():
    data = create_dataset(["a"] * 16 + ["b"] * 8, seeds=[index // 2 for index in range(24)])
    for name in data.list_folds("kfold:4"):
        split = data.split(name)
        assert Counter(data.labels[index] for index in split.test) == {"a": 4, "b": 2}
        assert len(split.train) == 18 and not data.find_duplicates(split)


def test_kfold_has_no_empty_fold_with_classes_smaller_than_the_fold_count():
    data = create_dataset(list("aabbcc"))
    assert sorted(data.split(name).test for name in data.list_folds("kfold:6")) == [
        (index,) for index in range(6)
    ]


@pytest.mark.parametrize("protocol", ["loso", "kfold:3", "subjects:1,3"])
def test_fold_names_give_the_same_split_in_a_new_dataset(protocol):
    first, second = (create_dataset(list("ab") * 4, np.repeat(range(1, 5), 2)) for _ in range(2))
    for name in first.list_folds(protocol):
        assert second.split(name) == first.split(name) and second.list_folds(name) == (name,)


@pytest.mark.parametrize("template", ["{}", "s{:02}", "P{}", "subject_{:03}"])
@pytest.mark.parametrize("protocol", ["subjects:1,10", "Subjects: 010, p1"])
def test_subjects_protocol_matches_numbers(template, protocol):
    subjects = [template.format(number) for number in (1, 1, 2, 2, 10, 10, 11, 11)]
    split = create_dataset(list("ab") * 4, subjects).split(protocol)
    assert (split.train, split.test) == ((0, 1, 4, 5), (2, 3, 6, 7))
    assert split.name == f"subjects:{subjects[0]},{subjects[4]}"


@pytest.mark.parametrize(
    ("subjects", "protocol", "message"),
    [
        (None, "loso", "subjects are not known"),
        (None, "subjects:1", "subjects are not known"),
        (None, "kfold:7", "7 folds need 7 distinct clips"),
        ([1] * 6, "loso", "only subject is 1"),
        ([1, 1, 2, 2, 3, None], "loso", "have no subject: 5"),
        ([1, 1, 2, 2, 3, 3], "kfold:4", "need 4 subjects that share no clip, and it has 3"),
        ([1, 1, 2, 2, 3, 3], "subjects:1,4", "no subject '4'. Choose from: 1, 2, 3"),
        ([1, 1, 2, 2, 3, 3], "loso/9", "no subject '9'"),
        ([1, 1, 2, 2, 3, 3], "subjects:1,2,3", "trains on every subject"),
        ([1, 1, 2, 2, 3, 3], "subjects:", "list the training subjects"),
        (["m1", "m1", "f1", "f1", "f2", "f2"], "subjects:1", "'1' fits 2 subjects"),
        (None, "kfold", "write kfold:N"),
        (None, "kfold:1", "N >= 2"),
        (None, "kfold:3/4", "must be in 1..3"),
        (None, "folds", "Unknown protocol 'folds'.*hold-out, loso, kfold:N"),
    ],
)
def test_list_folds_refuses_impossible_protocol(subjects, protocol, message):
    with pytest.raises(InputError, match=message):
        create_dataset(list("ababab"), subjects).list_folds(protocol)


def test_split_refuses_a_protocol_of_several_folds():
    with pytest.raises(InputError, match="choose from: kfold:2/1, kfold:2/2"):
        create_dataset(list("abab")).split("kfold:2")
