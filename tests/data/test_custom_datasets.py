"""Class directories, manifests, and the split that is made when none is given."""

import itertools
import pickle
import re
from collections import Counter

import numpy as np
import pytest

from hypergraph_ar.data.loading import load, read_clips
from hypergraph_ar.errors import InputError
from tests.helpers import writers as w

LAYOUT = {"joints": ["a", "b", "c", "d", "e"], "bones": [["a", "b"], [1, 2]]}


def fill(directory, names):
    for seed, name in enumerate(names):
        w.write_npy(directory / name, np.random.default_rng(seed).normal(size=(4, 25, 3)))
    return directory


def collect_values(data, column, indices):
    return {getattr(data, column)[index] for index in indices}


@pytest.mark.parametrize("name", ["Layout.JSON", "mouse.json"])
def test_load_applies_layout_file_to_class_directories(name, tmp_path):
    for label, take in itertools.product(("10", "2"), range(5)):
        joints = np.random.default_rng([int(label), take]).normal(size=(4, 5, 2))
        w.write_npy(tmp_path / f"unzipped/{label}/{take}", joints)
    file = w.write(tmp_path / "unzipped" / name, LAYOUT)
    data = load(tmp_path, file if name == "mouse.json" else None)
    assert (data.classes, data.layout.bones, data.skipped) == (("2", "10"), ((0, 1), (1, 2)), ())
    assert Counter(data.labels[index] for index in data.split().test) == {"2": 1, "10": 1}
    assert data.split().description.startswith("No split is given")


@pytest.mark.parametrize(
    "tree",
    [
        "{subject}/{label}/{take}",
        "{label}/{subject}/{take}",
        "data/v2/{label}/{subject}_take{take}",
        "session{take}/{subject}/{label}/poses",
        "{label}/S0{number}T0{take}",
        "{label}/clipS{number}T{take}",
        "{label}/mouse{number}/{take}",
        "rat_{number}/{label}/{take}",
        "{label}/S00{take}C001P00{number}R001",
    ],
)
def test_holdout_split_groups_subjects_from_names(tree, tmp_path):
    combinations = itertools.product(("jump", "wave"), range(1, 6), (1, 2))
    names = [
        tree.format(label=a, subject=f"Subject{s}", number=s, take=t) for a, s, t in combinations
    ]
    data = load(fill(tmp_path, names))
    split = data.split()
    assert (data.classes, len(split.test)) == (("jump", "wave"), 4)
    assert set(data.subjects) == set("12345")
    assert not collect_values(data, "subjects", split.train) & collect_values(
        data, "subjects", split.test
    )


@pytest.mark.parametrize(
    ("tree", "spelling"), [("{subset}/{label}/x", "Wave"), ("{label}/{subset}_set/x", "wave")]
)
def test_load_uses_train_and_test_directories(tree, spelling, tmp_path):
    clips = [("Train", "jump"), ("Train", "wave"), ("test", "jump"), ("test", spelling)]
    data = load(
        fill(tmp_path, [tree.format(subset=subset, label=label) for subset, label in clips])
    )
    assert len(data.classes) == 2 and len(set(data.ids)) == 4
    assert [len(data.split().train), len(data.split().test)] == [2, 2]


def test_holdout_split_is_deterministic_and_groups_duplicates(tmp_path):
    for copy, take, label in itertools.product("ab", range(5), range(2)):
        for root in ("one", "two"):
            w.write_npy(
                tmp_path / f"{root}/{label}/{take}{copy}", w.create_motion(seed=2 * take + label)
            )
    one, two = load(tmp_path / "one"), load(tmp_path / "two")
    assert one.split() == two.split() and len(one.split().test) == 4
    assert not one.find_duplicates(one.split())


def test_load_notes_duplicates_across_subsets(tmp_path):
    for name in ("train/a/x", "test/a/y"):
        w.write_npy(tmp_path / name, w.create_motion())
    assert "also training clips: 1" in " ".join(load(tmp_path).notes)


def test_load_accepts_mixed_formats_and_rejects_mixed_layouts(tmp_path):
    for name in ("coco", "mmpose", "deeplabcut"):
        w.write_single(name, tmp_path / name)
    assert len(load(tmp_path)) == 3
    w.write_single("ntu", tmp_path / "ntu")
    with pytest.raises(InputError, match=r"layout 'ntu'.*layout 'coco17'"):
        load(tmp_path)


def test_load_ignores_unrelated_files(tmp_path):
    fill(tmp_path, ["a/1", "b/1"])
    w.write_npy(tmp_path / "camera", np.triu(np.ones((3, 3))))
    for name in ("a/.DS_Store", "__MACOSX/a/._1.npy", "README.txt", "a/1.mp4", "info.json"):
        w.write(tmp_path / name, "{}")
    data = load(tmp_path)
    assert (data.labels, data.layout.name, len(data.skipped)) == (["a", "b"], "ntu", 2)


@pytest.mark.parametrize("entry", ["clips/c{}.npy", "clips\\c{}.npy", "C{}.NPY", "c{}"])
def test_manifest_resolves_files(entry, tmp_path):
    fill(tmp_path, ["clips/c0", "clips/c1", "clips/c2"])
    w.write(tmp_path / "videos/c0.mp4", "?")
    rows = [["Class", "File Name"], ["b", entry.format(0)], ["a", entry.format(1)]]
    manifest = w.write_table(tmp_path / "labels.csv", rows)
    assert load(manifest).labels == load(tmp_path).labels == ["b", "a"]
    assert "c2.npy" in " ".join(load(tmp_path).notes)


def test_manifest_per_subset_defines_split(tmp_path):
    fill(tmp_path, ["c0", "c1"])
    w.write(tmp_path / "train.csv", "file,label\nc1.npy,a\n")
    w.write(tmp_path / "test_labels.csv", "file,label\nc0.npy,a\n")
    assert (load(tmp_path).split().train, load(tmp_path).split().test) == ((1,), (0,))


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("c9.npy,a,test", "'c9.npy' does not exist"),
        ("same,a,test", "'same' fits 2 files"),
        ("c1.npy,,test", "no label is given"),
        ("c1.npy,#N/A,test", "no label is given"),
        ("c1.npy,a,tset", "the split is 'tset'"),
        ("c0.npy,a,test", "'c0.npy' is listed before"),
    ],
)
def test_manifest_error_names_invalid_row(row, message, tmp_path):
    fill(tmp_path, ["c0", "c1", "a/same", "b/same"])
    w.write(tmp_path / "m.csv", f"file,label,split\nc0.npy,a,train\n{row}\n")
    with pytest.raises(InputError, match=rf"m\.csv: line 3: {message}"):
        load(tmp_path)


def test_load_gives_no_split_without_labels(tmp_path):
    data = load(fill(tmp_path, ["c0", "c1"]))
    assert data.labels == [None, None]
    with pytest.raises(InputError, match="no labels"):
        data.split()


@pytest.mark.parametrize(
    ("tree", "odd_name"),
    [("{}/s0{}_take{}", "wave/extra"), ("{}/p{}/{}", "wave/extra/0"), ("{}/p{}/{}", "wave/extra")],
)
def test_holdout_split_keeps_subjects_apart_despite_an_odd_file(tree, odd_name, tmp_path):
    names = [tree.format(*key) for key in itertools.product(("jump", "wave"), range(5), (1, 2))]
    data = load(fill(tmp_path, [*names, odd_name]))
    split = data.split()
    train, test = (collect_values(data, "subjects", side) for side in (split.train, split.test))
    assert len(test) == 1 and train == {*"01234", None} - test
    assert f"unlike the others': {odd_name.split('/')[-1]}.npy" in " ".join(data.notes)


@pytest.mark.parametrize("prefix", ["", "unzipped/", "train/"])
def test_load_names_both_readings_of_ambiguous_directories(prefix, tmp_path):
    names = ["ann/clap/0", "ann/wave/0", "bo/wave/0"]
    fill(tmp_path, [prefix + name for name in names])
    with pytest.raises(InputError, match=r"may be ann, bo .* or clap, wave") as error:
        load(tmp_path)
    first, second = re.findall("--pattern '(.*?)'", str(error.value))
    assert load(tmp_path, pattern=first).labels == ["ann", "ann", "bo"]
    data = load(tmp_path, pattern=second)
    assert (data.labels, data.subjects) == (["clap", "wave", "wave"], ["ann", "ann", "bo"])
    assert [clip.label for clip in read_clips(tmp_path)] == [None] * 3


@pytest.mark.parametrize("names", [("001", "002"), ("take1", "take2"), ("poses",)])
def test_load_reads_numbered_directories_below_classes_as_takes(names, tmp_path):
    paths = [f"{label}/{name}/0" for label in ("jump", "wave") for name in names]
    assert load(fill(tmp_path, paths)).classes == ("jump", "wave")


@pytest.mark.parametrize("names", [("A", "a"), ("1", "1.0"), ("nan", "naan"), ("a b", "a  b")])
def test_load_keeps_similar_class_directories_apart(names, tmp_path):
    data = load(fill(tmp_path, [f"{name}/{take}" for name in names for take in range(2)]))
    assert Counter(data.labels) == dict.fromkeys(names, 2)
    assert ("separate classes" in " ".join(data.notes)) == ("nan" not in names)


def test_load_notes_shared_subjects_and_absent_classes_of_a_given_split(tmp_path):
    data = load(fill(tmp_path, ["train/a/s1", "train/b/s2", "test/a/s2", "test/c/s3"]))
    notes = " ".join(data.notes)
    assert "Subjects on both sides of given: 2." in notes
    assert "no training clip in given: c." in notes and "no test clip in given: b." in notes


def test_manifest_names_unused_columns_and_repeated_rows(tmp_path):
    fill(tmp_path, ["c0", "c1"])
    w.write(tmp_path / "m.csv", "file,label,Room,start\nc0,a,1,0\nc1,b,2,0\nc0.npy,a,3,0\n")
    data = load(tmp_path)
    assert data.labels == ["a", "b"]
    assert "Columns of m.csv that are not used: Room, start." in data.notes
    assert "Lines of m.csv that repeat an earlier row are not used: 4." in data.notes


def test_manifest_without_labels_names_the_missing_column(tmp_path):
    with pytest.raises(InputError, match="no `label` column"):
        load(w.write(tmp_path / "m.csv", "file,subject\nc0,ann\n"))


def test_manifest_folds_are_the_default_protocol(tmp_path):
    folds = ["Fold 2", "10", "01", "2.0", "fold1", "10"]
    fill(tmp_path, [f"c{index}" for index in range(6)])
    rows = [[f"c{index}", "ab"[index // 3], fold] for index, fold in enumerate(folds)]
    data = load(w.write_table(tmp_path / "m.csv", [["file", "label", "fold"], *rows]))
    assert data.list_folds() == data.list_folds("folds") == ("fold1", "fold2", "fold10")
    assert [data.split(name).test for name in data.folds] == [(2, 4), (0, 3), (1, 5)]
    assert data.split("fold2").train == (1, 2, 4, 5)


def test_manifest_folds_divide_the_rows_that_have_one(tmp_path):
    fill(tmp_path, ["c0", "c1", "c2"])
    w.write(tmp_path / "m.csv", "file,label,split,fold\nc0,a,train,0\nc1,a,train,1\nc2,a,test,\n")
    data = load(tmp_path)
    assert (data.list_folds(), data.list_folds("fold")) == (("given",), ("fold0", "fold1"))
    assert (data.split("fold0").train, data.split("fold0").test) == ((1,), (0,))
    w.write(tmp_path / "m.csv", "file,label,fold\nc0,a,0\nc1,a,\n")
    with pytest.raises(InputError, match="line 3: no fold is given"):
        load(tmp_path)


@pytest.mark.parametrize(
    ("key", "name"),
    [
        ("fold{1}_{0}", "fold"),
        ("{0}_fold{1}", "fold"),
        ("{0}{1}", "split"),
        ("split{1}_{0}", "split"),
    ],
)
def test_load_reads_numbered_pyskl_splits_as_folds(key, name, tmp_path):
    ids = [f"c{index}" for index in range(6)]
    splits = {}
    for fold in range(3):
        splits[key.format("test", fold + 1)] = ids[fold::3]
        splits[key.format("train", fold + 1)] = sorted(set(ids) - set(ids[fold::3]))
    annotations = [
        {"frame_dir": clip_id, "label": index % 2, "keypoint": w.create_motion(seed=index)[None]}
        for index, clip_id in enumerate(ids)
    ]
    content = pickle.dumps({"split": splits, "annotations": annotations})
    data = load(w.write(tmp_path / "poses.pkl", content))
    assert data.list_folds() == (f"{name}1", f"{name}2", f"{name}3")
    assert data.split(f"{name}2").test == (1, 4)
