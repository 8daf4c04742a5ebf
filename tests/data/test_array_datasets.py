"""Datasets from arrays, and subsets."""

import pickle

import numpy as np
import pytest
import torch

from hypergraph_ar.data.dataset import Dataset, create_clip
from hypergraph_ar.data.loading import load
from hypergraph_ar.errors import InputError
from tests.helpers import writers as w


@pytest.fixture(scope="module")
def data():
    arrays = [w.create_motion(frames=4 + seed, seed=seed) for seed in range(10)]
    return Dataset.from_arrays(arrays, np.tile([10, 2], 5), "ntu", np.repeat(range(5), 2))


@pytest.mark.parametrize("convert", [np.asarray, torch.tensor, np.ndarray.tolist])
def test_create_clip_equals_the_clip_of_a_file(convert, tmp_path):
    joints = w.create_motion()
    joints[2, 3] = np.nan
    clip = create_clip(convert(joints), "ntu", id="a", label="wave")
    assert clip.digest == load(w.write_npy(tmp_path / "a", joints))[0].digest
    assert (clip.id, clip.label, np.argwhere(~clip.mask).tolist()) == ("a", "wave", [[0, 2, 3]])


def test_load_accepts_an_array_or_a_list_of_arrays():
    joints = w.create_motion().astype(np.float32)
    np.testing.assert_array_equal(load(joints)[0].joints[0], joints)
    assert (len(load(joints)), load([joints, joints[:3]], "ntu").labels) == (1, [None, None])


def test_from_arrays_sorts_classes_and_holds_out_a_subject(data):
    assert (data.classes, data[0].label, data[3].joints.shape) == (("2", "10"), "10", (1, 7, 25, 3))
    assert len({data.subjects[index] for index in data.split().test}) == 1


@pytest.mark.parametrize(
    ("clips", "labels", "message"),
    [
        ([], [], "clips is empty"),
        ([np.ones((4, 25, 3))], ["a", "b"], "one value for each of the 1 clips"),
        ([np.ones((4, 25, 3))], [[0, 1]], "labels must be a flat sequence"),
        ([np.ones((4, 25, 3)), np.ones((4, 7, 3))], "ab", "labels must be"),
        ([np.ones((4, 25, 3)), np.ones((4, 7, 3))], [0, 1], "Clip '1': it has 7 joints"),
        ([np.ones((4, 25, 3)), np.ones((4, 25, 2))], [0, 1], r"clips\[1\].*2D"),
        ([np.full((4, 25, 3), np.nan)], [0], "no frame contains a body"),
        ([np.ones((8, 30, 25, 3))], [0], "may be clips or people"),
        (["clip.npy"], [0], "must be an array of numbers"),
    ],
)
def test_from_arrays_rejects_invalid_input(clips, labels, message):
    with pytest.raises(InputError, match=message):
        Dataset.from_arrays(clips, labels, "ntu")


@pytest.mark.parametrize(
    "key", [[1, 4, 7], [-9, 4, -3], slice(1, None, 3), np.arange(10) % 3 == 1, (1, 4, 7)]
)
def test_subset_selects_clips_and_their_columns(data, key):
    subset = pickle.loads(pickle.dumps(data[key]))
    assert isinstance(subset, Dataset)
    assert (subset.ids, subset.subjects) == (["1", "4", "7"], ["0", "2", "3"])
    assert subset.labels == [clip.label for clip in subset] == ["2", "10", "2"]
    assert subset.digests == [data.digests[index] for index in (1, 4, 7)]


def test_subset_keeps_each_clip_on_its_side(data):
    split = data.split()
    subset = data[[split.test[1], *split.train[:3], split.test[0]]]
    assert (subset.split().train, subset.split().test) == ((1, 2, 3), (0, 4))
    assert len(data[split.train].split().test) == 2  # It has one side only, so it is split anew.
    assert (data[::2].classes, len(data[[]])) == (("10",), 0)


@pytest.mark.parametrize("key", [[10], [0.5], "wave", [True, False], [[0, 1]]])
def test_subset_rejects_invalid_indices(data, key):
    with pytest.raises(InputError, match="Provide"):
        data[key]
