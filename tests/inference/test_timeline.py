import json
import tracemalloc
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import hypergraph_ar as har
from benchmarks import timelines as benchmark
from hypergraph_ar.data.dataset import create_clip
from hypergraph_ar.inference import sliding_window
from tests.helpers.datasets import CLASSES, TINY, assert_cli_error, write_dataset
from tests.helpers.recordings import ACTION_FRAMES, POSE, generate_recording, write_recordings

RANDOM = np.random.default_rng(0)
NOISE = RANDOM.uniform(-2, 2, (40, 15, 3))
FROZEN = np.tile(POSE, (40, 1, 1))
JITTERING = FROZEN + RANDOM.normal(0, 0.01, FROZEN.shape)


@pytest.fixture(scope="module")
def recordings(tmp_path_factory):
    return write_recordings(tmp_path_factory.mktemp("recordings"))


@pytest.fixture(scope="module")
def recording_run(recordings, tmp_path_factory):
    options = TINY | {"epochs": 8, "batch_size": 32, "embedding": 16, "frame_rate": 15}
    out = tmp_path_factory.mktemp("run")
    return har.train(recordings, out, layout="sbu", progress=False, **options)


def train_on_trimmed_clips(directory, amplitudes=(1, 1, 1), **options):
    def write_clip(path, class_index, random):
        joints = generate_recording([class_index], [0], random)[0][:ACTION_FRAMES]
        noise = random.normal(0, 0.01, joints.shape)
        np.save(path, POSE + (joints - POSE) * amplitudes[class_index] + noise)

    data = write_dataset(directory / "data", write_clip)
    return har.train(data, directory / "run", layout="sbu", model="tangent", **options)


@pytest.fixture(scope="module")
def trimmed_run(tmp_path_factory):
    return train_on_trimmed_clips(tmp_path_factory.mktemp("trimmed"))


def list_labels(run, joints, **options):
    return [segment.label for segment in har.predict_segments(run, joints, **options)]


def test_evaluate_segments_finds_each_action_of_an_unseen_recording(cli, recording_run):
    scores = har.evaluate_segments(recording_run)
    (timeline,) = scores.timelines
    labels = [segment.label for segment in timeline.segments if segment.label]
    assert labels == ["kick", "wave", "wave", "nod", "kick"]
    assert scores.metrics()["f1_at_50"] == 1 and scores.metrics()["frame_accuracy"] > 0.8
    printed = json.loads(cli("evaluate", recording_run.path, "--segments", "--json").out)
    assert Path(printed.pop("timeline")).read_bytes().startswith(b"\x89PNG")
    assert printed == scores.metrics()


@pytest.mark.parametrize(
    ("row", "cause"),
    [("0.npy,14,26,kick\n0.npy,30,40,nod", "did not train on"), ("3.npy,14,26,jump", "'jump'")],
)
def test_evaluate_segments_rejects_trained_recordings_and_unknown_classes(
    cli, recordings, recording_run, tmp_path, row, cause
):
    (tmp_path / row[:5]).write_bytes((recordings / row[:5]).read_bytes())
    (tmp_path / "clips.csv").write_text(f"file,start,end,label\n{row}")
    assert_cli_error(cli("evaluate", recording_run.path, tmp_path, "--segments"), cause)


def test_timeline_of_a_trimmed_run_leaves_pauses_unlabeled(trimmed_run):
    joints, _ = generate_recording([0, 2, 1], [24, 24, 24], np.random.default_rng(0))
    assert list_labels(trimmed_run, joints) == [None, "kick", None, "wave", None, "nod", None]


@pytest.mark.parametrize("joints", [NOISE, FROZEN, JITTERING], ids=["noise", "frozen", "jittering"])
def test_timeline_has_no_label_for_unfamiliar_input(trimmed_run, joints):
    assert list_labels(trimmed_run, joints) == [None]
    assert any(list_labels(trimmed_run, joints, keep_unfamiliar=True, min_duration=0))


def test_timeline_labels_a_frozen_pose_if_a_class_is_still(tmp_path):
    run = train_on_trimmed_clips(tmp_path, (1, 0, 1))
    assert list_labels(run, JITTERING) == ["nod"]
    assert None not in list_labels(run, FROZEN)
    assert list_labels(run, NOISE) == [None]


def test_timeline_of_a_fused_run_uses_its_members_limits(trimmed_run, tmp_path):
    fused = har.fuse([trimmed_run, train_on_trimmed_clips(tmp_path, frames=20)], tmp_path / "fused")
    assert list_labels(fused, FROZEN) == [None]


def test_timeline_of_a_format_1_run_rejects_only_noise():
    directory = Path(__file__).parents[1] / "runs/format-1"
    run = har.load_run(directory / "tangent")
    joints = np.load(next((directory / "clips/test").rglob("*.npy")))
    assert list_labels(run, joints) == [run.predict(joints).label]
    assert list_labels(run, np.resize(NOISE, (30, *joints.shape[-2:]))) == [None]


def test_timeline_follows_the_frame_rate(recording_run):
    joints, _ = generate_recording([1, 0], [14, 14], np.random.default_rng(0))
    expected = har.predict_segments(recording_run, joints)
    doubled = replace(create_clip(joints.repeat(2, 0), recording_run.layout), frame_rate=30)
    actual = har.predict_segments(recording_run, doubled)
    assert [replace(s, probability=0) for s in actual] == [
        replace(s, start=2 * s.start, end=2 * s.end, probability=0) for s in expected
    ]


@pytest.mark.parametrize("run_name", ["trimmed_run", "recording_run"])
def test_stream_gives_the_offline_timeline_within_its_delay(request, run_name):
    run = request.getfixturevalue(run_name)
    joints, _ = generate_recording([1, 0, 2], [14, 3, 40], np.random.default_rng(0))
    joints[45:62] = np.nan
    stream, segments = har.Stream(run, segments=True), []
    expected = har.predict_segments(run, joints)
    for frame_count, frame in enumerate(joints, 1):
        stream.push(frame)
        segments += stream.pop_segments()
        assert len(segments) >= sum(s.end + stream.delay <= frame_count for s in expected)
        if stream.open_segment:
            assert stream.open_segment.label == expected[len(segments)].label
    stream.finish()
    assert segments + stream.pop_segments() == [
        replace(segment, probability=pytest.approx(segment.probability, abs=1e-4))
        for segment in expected
    ]


def test_stream_rejects_timeline_calls_without_segments(trimmed_run):
    with pytest.raises(har.InputError, match="segments=True"):
        har.Stream(trimmed_run, threshold=0.5)
    with pytest.raises(har.InputError, match="segments=True"):
        har.Stream(trimmed_run).pop_segments()


def test_timeline_memory_does_not_grow_with_the_recording(recording_run, monkeypatch):
    monkeypatch.setattr(sliding_window, "BATCH_FRAMES", 600)
    peaks = []
    for frame_count in (1200, 1200, 12_000):  # The first call fills caches.
        clip = create_clip(np.resize(JITTERING, (frame_count, 15, 3)), recording_run.layout)
        tracemalloc.start()
        har.predict_segments(recording_run, clip, stride=12)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.5 * peaks[1]


def test_benchmark_scores_joined_recordings_and_substitutes(recording_run, trimmed_run):
    rows = benchmark.measure_recordings(recording_run)
    assert [(row["input"], row["annotated_segments"]) for row in rows[::2]] == [
        ("whole", 5),
        ("joined", 5),
    ]
    assert rows[2]["f1_at_25"] > 0.7
    assert [row["unlabeled"] for row in benchmark.measure_rejection(trimmed_run)] == [0, 1, 1, 1, 1]


def test_evaluate_excludes_training_recordings_with_other_boundaries(recording_run, tmp_path):
    manifest = write_recordings(tmp_path) / "clips.csv"
    rows = [f"{number}.npy,3,20,{label}" for number, label in enumerate([*CLASSES, CLASSES[0]])]
    manifest.write_text("\n".join(["file,start,end,label", *rows]))
    ids = har.evaluate(recording_run, tmp_path).ids
    assert {Path(name.partition("@")[0]).name for name in ids} == {"3"}


def test_evaluate_scores_only_actions_for_a_run_on_trimmed_clips(trimmed_run, recordings):
    assert len(har.evaluate(trimmed_run, recordings).ids) == 20
