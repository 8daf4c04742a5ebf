import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn.metrics import balanced_accuracy_score, f1_score

import hypergraph_ar as har
from hypergraph_ar.runs.scores import Scores
from hypergraph_ar.utils.device import resolve_device
from tests.helpers.datasets import write_frames


def test_scores_compute_metrics():
    probabilities = np.float32([[0.6, 0.3, 0.1], [0.2, 0.7, 0.1], [0.1, 0.8, 0.1], [0.4, 0.4, 0.2]])
    scores = Scores(("a", "b", "c"), tuple("wxyz"), np.array([0, 0, 1, 1]), probabilities)
    assert scores.confusion().tolist() == [[1, 1, 0], [1, 1, 0], [0, 0, 0]]
    per_class = {"a": 0.5, "b": 0.5, "c": None}
    assert scores.metrics() == {
        **dict.fromkeys(("top1", "macro_f1", "mean_class_accuracy"), 0.5),
        **{"top5": 1, "clips": 4, "per_class": per_class},
    }


@pytest.mark.filterwarnings("ignore:y_pred contains classes not in y_true")
@pytest.mark.parametrize("seed", range(3))
def test_scores_match_scikit_learn_on_imbalanced_classes(seed):
    random = np.random.default_rng(seed)
    labels = random.choice(4, 60, p=[0.7, 0.2, 0.1, 0])
    probabilities = np.pad(random.random((60, 4), np.float32), ((0, 0), (0, 1)))
    scores = Scores(tuple("abcde"), tuple(map(str, range(60))), labels, probabilities)
    metrics, pair = scores.metrics(), (labels, scores.predicted)
    assert metrics["macro_f1"] == pytest.approx(f1_score(*pair, average="macro"))
    assert metrics["mean_class_accuracy"] == pytest.approx(balanced_accuracy_score(*pair))


def test_compute_embeddings_returns_the_classifier_input(clips, run):
    data = har.load(clips, "sbu")
    embeddings = run.compute_embeddings(data)
    with torch.no_grad():
        actual = run.model.classifier(torch.from_numpy(embeddings)).softmax(1)
    np.testing.assert_allclose(actual, [p.scores for p in run.predict_all(data)], atol=1e-6)
    assert run.compute_embeddings([]).shape == (0, embeddings.shape[1])


def test_predict_ignores_masked_padding(clips, run):
    clip, padding = har.load(clips, "sbu")[0], ((0, 1), (2, 30), (0, 0))
    joints = np.pad(clip.joints, (*padding, (0, 0)), constant_values=np.nan)
    padded = replace(clip, joints=joints, mask=np.pad(clip.mask, padding))
    np.testing.assert_allclose(run.predict(padded).scores, run.predict(clip).scores, atol=1e-5)


def test_predict_accepts_clips_arrays_and_paths(clips, run):
    file = clips / "test/nod/test-nod-0.npy"
    array, expected = np.load(file), run.predict(har.load(file, "sbu")[0]).scores
    for source in (file, str(file), array, array[None], array.tolist(), torch.from_numpy(array)):
        np.testing.assert_allclose(run.predict(source).scores, expected, atol=1e-6)
    batches = {1: [file, array, array[None, None]], 2: [[file, array], np.stack([array] * 2)]}
    for count, sources in batches.items():
        for source in sources:
            actual = [prediction.scores for prediction in run.predict_all(source)]
            np.testing.assert_allclose(actual, [expected] * count, atol=1e-6)
    assert len(run.predict_all(clips / "test")) == len(run.compute_embeddings(clips / "test")) == 6


def test_predict_all_accepts_an_empty_batch(run):
    assert run.predict_all([]) == run.predict_all(np.zeros((0, 9, 15, 3))) == []


def test_predict_logs_the_notes_of_the_reader(clips, run, tmp_path, caplog):
    joints = np.load(clips / "test/nod/test-nod-0.npy")
    joints[2, 3] = np.nan
    np.save(tmp_path / "clip.npy", joints)
    with caplog.at_level("INFO", "hypergraph_ar"):
        run.predict(tmp_path / "clip.npy")
    assert "masked" in caplog.text


def test_predict_matches_joints_by_name(clips, run):
    clip = har.load(clips, "sbu")[0]
    layout = har.Layout("reversed", clip.layout.joints[::-1], ())
    other = har.Clip("x", None, clip.joints[:, :, ::-1], clip.mask[:, :, ::-1], layout)
    np.testing.assert_allclose(run.predict(other).scores, run.predict(clip).scores, atol=1e-6)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (np.ones((4, 17, 3)), "17"),
        (np.ones((4, 15, 2)), "15 joints in 2D"),
        (np.ones(7), r"\(7,\)"),
        (np.ones((0, 15, 3)), "frame|no joint"),
        (None, "array"),
    ],
)
def test_predict_rejects_an_invalid_array(run, source, message):
    with pytest.raises(har.InputError, match=message):
        run.predict(source)


def test_predict_rejects_a_path_with_several_clips(clips, run):
    with pytest.raises(har.InputError, match="predict_all"):
        run.predict(clips)


def test_predict_rejects_other_layout(run):
    joints, mask = np.ones((1, 4, 17, 3), np.float32), np.ones((1, 4, 17), bool)
    with pytest.raises(har.InputError, match=r"'coco17'.*'sbu'"):
        run.predict(har.Clip("x", None, joints, mask, har.get_layout("coco17")))


def test_predict_on_a_video_names_pose_estimators(run, tmp_path):
    write_frames(tmp_path / "video", 0, np.random.default_rng(0))
    for source in (tmp_path / "video", har.load(tmp_path / "video")[0]):
        with pytest.raises(har.InputError, match=r"Run a pose estimator first.*MediaPipe"):
            run.predict(source)


def test_predict_rejects_empty_clip(clips, run):
    clip = har.load(clips, "sbu")[0]
    with pytest.raises(har.InputError, match="no joint is observed"):
        run.predict(replace(clip, mask=~clip.mask))


@pytest.mark.parametrize(
    "name",
    [
        "run.json",
        "split.json",
        "hypergraph.json",
        "weights.safetensors",
        "scores.npz",
        "metrics.json",
    ],
)
def test_load_run_names_corrupt_file(run, tmp_path, name):
    file = shutil.copytree(run.path, tmp_path / "run") / name
    file.write_bytes(file.read_bytes()[:40])
    with pytest.raises(har.InputError, match=name):
        loaded = har.load_run(file.parent)
        _ = loaded.metrics, loaded.directory.held_out_scores, loaded.directory.split


def test_load_run_rejects_newer_format(run, tmp_path):
    file = shutil.copytree(run.path, tmp_path / "run") / "run.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"format": 99}))
    with pytest.raises(har.InputError, match=r"format 99.*Upgrade"):
        har.load_run(file.parent)


@pytest.mark.parametrize("device", ["nonsense", "cuda:99", "meta", "cpu:-1"])
def test_load_run_and_train_reject_unavailable_device(clips, run, tmp_path, device):
    with pytest.raises(har.InputError, match=f"device={device}"):
        har.load_run(run.path, device=device)
    with pytest.raises(har.InputError, match=f"device={device}"):
        har.train(clips, tmp_path / "run", device=device)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("name", "expected"), [("auto", "cuda"), ("cuda:1", "cuda:1"), ("cpu:0", "cpu")]
)
def test_resolve_device_keeps_accelerator_index(monkeypatch, name, expected):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    assert resolve_device(name) == torch.device(expected)


def test_pipeline_output_supports_view(run, clips):
    recognizer, data = run.recogniser, har.load(clips, "sbu")
    x, mask = recognizer.pipeline(*recognizer.collate([data[0], data[1]]))
    assert x.is_contiguous() and mask.is_contiguous()
