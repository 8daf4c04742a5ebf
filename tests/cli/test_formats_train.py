"""Each family of formats goes from files to a trained run, and from a file to a prediction."""

import itertools
import json

import numpy as np
import pytest

import hypergraph_ar as har
from tests.helpers import writers as w

TINY = ("--epochs", 1, "--set", "orders=1,2", "--set", "frames=10", "--set", "embedding=8")
CLIPS = list(itertools.product((0, 1), (1, 2, 3)))  # (class, take)


def make_class_directory_writer(name):
    def write_files(root):
        return [
            w.write_single(name, root / "ab"[label], 3 * label + take)[0] for label, take in CLIPS
        ]

    return write_files


def write_ntu(root):
    names = (f"S001C001P00{take}R001A00{label + 1}" for label, take in CLIPS)
    return [w.write_ntu(root / name, w.create_motion(seed=seed)) for seed, name in enumerate(names)]


def write_kinetics(root):
    return [
        w.write_kinetics(
            root / f"kinetics_{'val' if take == 3 else 'train'}/c{label}{take}",
            w.create_pixels("openpose18", seed=3 * label + take),
            "ab"[label],
            label,
        )
        for label, take in CLIPS
    ]


def write_fpha(root):
    takes = (f"Subject_{take}/{'ab'[label]}/1" for label, take in CLIPS)
    return [
        w.write_fpha(root / take, w.create_motion("fpha", seed=seed))
        for seed, take in enumerate(takes)
    ]


def make_labeled_clips():
    return {
        f"c{seed}": (label, w.create_motion(seed=seed)) for seed, (label, _) in enumerate(CLIPS)
    }


def write_ctrgcn(root):
    clips = list(make_labeled_clips().values())
    return [w.write_ctrgcn(root / "NTU60_CS", clips[:4], clips[4:])]


def write_custom_layout(root):
    w.write(root / "layout.yaml", "joints: [a, b, c, d]\nbones: [[a, b], [b, c], [b, d]]")
    clips = np.random.default_rng(0).normal(size=(6, 5, 4, 2))
    files = [w.write_npy(root / f"clips/{index}", joints) for index, joints in enumerate(clips)]
    rows = [[f"clips/{index}.npy", *clip] for index, clip in enumerate(CLIPS)]
    w.write_table(root / "manifest.csv", [["file", "label", "subject"], *rows])
    return files


FAMILIES = {
    "ntu": write_ntu,
    "kinetics": write_kinetics,
    "fpha": write_fpha,
    "pyskl": lambda root: [w.write_pyskl(root / "a", make_labeled_clips())],
    "st-gcn": lambda root: [w.write_stgcn(root, make_labeled_clips())],
    "ctr-gcn": write_ctrgcn,
    "manifest and layout file": write_custom_layout,
    **{
        name: make_class_directory_writer(name)
        for name in ("openpose", "mediapipe", "deeplabcut", "bvh", "long")
    },
}


@pytest.mark.parametrize("family", FAMILIES)
def test_predict_reads_a_file_as_train_reads_its_dataset(cli, family, tmp_path):
    files = FAMILIES[family](tmp_path / "data")
    trained = cli("train", tmp_path / "data", "--out", tmp_path / "run", *TINY)
    assert not trained.status, trained.err
    predicted = cli("predict", tmp_path / "run", files[0], "--json")
    scores = json.loads(predicted.out)[0]["scores"]
    run = har.load_run(tmp_path / "run")
    dataset = har.load(tmp_path / "data")
    # The file's scores match those of exactly one clip, as read with the entire dataset.
    expected = np.array([prediction.scores for prediction in run.predict_all(dataset)])
    assert tuple(scores) == run.classes
    assert (np.abs(expected - list(scores.values())).max(1) < 1e-6).sum() == 1


def test_train_rejects_a_single_class_file(cli, tmp_path):
    path = w.write_pyskl(
        tmp_path / "a", {f"c{seed}": (0, w.create_motion(seed=seed)) for seed in range(5)}
    )
    result = cli("train", path, "--out", tmp_path / "run")
    assert result.status == 1 and "two classes" in result.err
