import json
import shutil
from dataclasses import replace

import numpy as np
import pytest

import benchmarks
import hypergraph_ar as har
from hypergraph_ar.runs import fusion
from tests.helpers.datasets import (
    FLAGS,
    TINY,
    assert_cli_error,
    patch_training_step,
    raise_keyboard_interrupt,
    read_directory_contents,
)


@pytest.fixture(scope="module")
def data(clips):
    return har.load(clips, "sbu")


@pytest.fixture(scope="module")
def members(data, tmp_path_factory):
    """Two models with different preprocessing; the second lists its test clips backwards."""
    directory, split = tmp_path_factory.mktemp("members"), data.split()
    other = replace(split, train=split.train[1:], test=split.test[::-1])
    backwards = replace(data, protocols={split.name: other})
    return [
        har.train(data, directory / "a", streams="bone", progress=False, **TINY),
        har.train(backwards, directory / "b", model="msnet", epochs=2, progress=False),
    ]


@pytest.fixture(scope="module")
def fused(members, tmp_path_factory):
    return har.fuse(members, tmp_path_factory.mktemp("fused"))


def test_fuse_averages_probabilities_by_clip_id(fused, members, data):
    saved = har.evaluate(fused.path)
    assert saved.ids == members[1].directory.held_out_scores.ids[::-1]
    for name, row in zip(saved.ids, saved.probabilities, strict=True):
        clip = data[data.find_index(name)]
        mean = np.mean([member.predict(clip).scores for member in members], 0)
        np.testing.assert_allclose([row, fused.predict(clip).scores], [mean, mean], atol=1e-5)
    assert fused.metrics["test"] == har.evaluate(fused, data).metrics()


def test_fuse_records_union_of_training_clips(members, tmp_path):
    trained = har.fuse(members[::-1], tmp_path).directory.split.train.ids
    assert sorted(trained) == sorted(members[0].directory.split.train.ids)


def test_fused_run_predicts_after_move(members, data, cli, tmp_path):
    copies = [shutil.copytree(run.path, tmp_path / "old" / run.path.name) for run in members]
    assert cli("fuse", *copies, "--out", tmp_path / "out").status == 0
    shutil.rmtree(tmp_path / "old")
    moved = (tmp_path / "out").rename(tmp_path / "moved")
    file = next(data.source.glob("test/kick/*.npy"))
    assert json.loads(cli("predict", moved, file, "--json").out)[0]["label"] in data.classes
    shutil.rmtree(moved / "members/2")
    assert_cli_error(cli("predict", moved, file), moved / "members/2")


def test_fused_run_concatenates_embeddings(fused, members, data):
    batch_size = fused.config.batch_size  # It selects the eigensolver, and so the rounding.
    expected = np.hstack([run.recogniser.compute_embeddings(data, batch_size) for run in members])
    np.testing.assert_allclose(fused.compute_embeddings(data), expected, atol=1e-5)


def test_fused_run_explanation_ignores_masked_frames(fused, data):
    clip = data[0]
    padded = replace(clip, mask=clip.mask & (np.arange(clip.mask.shape[1]) >= 3)[:, None])
    cropped = replace(clip, joints=clip.joints[:, 3:], mask=clip.mask[:, 3:])
    np.testing.assert_allclose(
        *(har.explain(fused, c).moments for c in (padded, cropped)), atol=1e-3
    )


def test_fused_run_supports_compare_and_robustness(fused, members, tmp_path):
    runs = [members[0].path, fused.path]
    entry = benchmarks.compare_runs(runs, tmp_path).results["entries"][1]
    assert entry["label"].startswith("3mformer:") and entry["label"].endswith(" + msnet:epochs=2")
    assert entry["parameters"] == sum(run.metrics["train"]["parameters"] for run in members)
    noisy = benchmarks.robustness(runs, tmp_path, map_clips=0).results["entries"][1]
    assert noisy["top1"][0] == entry["top1"]


def test_fuse_command_trains_streams_and_resumes(data, cli, tmp_path):
    command = "fuse", data.source, "--layout=sbu", "--models=streams", "--out", tmp_path, *FLAGS
    with pytest.MonkeyPatch.context() as patch:
        patch_training_step(patch, 4, raise_keyboard_interrupt)
        assert cli(*command).status != 0
    result = json.loads(cli(*command, "--json").out)
    configs = [member.config for member in har.load_run(tmp_path).directory.member_runs]
    assert [config.streams for config in configs] == [("joint",), ("bone",), ("motion",)]
    assert [config.seed for config in configs] == [0, 1, 2] and configs[0].views
    assert result["test"] == har.evaluate(tmp_path, data).metrics()


def test_fuse_can_be_retried_after_failure(members, fused, tmp_path, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(fusion.Scores, "save", raise_keyboard_interrupt)
        har.fuse(members, tmp_path)
    with pytest.raises(har.InputError, match="would overwrite"):
        har.fuse(members[::-1], tmp_path)
    assert har.fuse(members, tmp_path).metrics == fused.metrics


def test_fuse_rejects_different_held_out_clips(members, data, cli, tmp_path):
    other = har.train(data, tmp_path / "other", validation=0.3, progress=False, **TINY)
    result = cli("fuse", members[0].path, other.path, "--out", tmp_path / "out")
    assert_cli_error(result, "different held-out clips")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("fuse {first} --out {out}", "two or more"),
        ("fuse {first} {first} --out {out}", "twice"),
        ("fuse {data} --models=msnet --out {out}", "two or more"),
        ("fuse {first} {second} --out {out} --epochs=3", "epochs"),
        ("fuse {first} {second} --out {fused}", "already contains"),
        ("prune {fused} --keep=3 --out {out}.json", "members/1"),
        ("train {data} --init {fused} --out {out}", "members/1"),
        ("train {data} --resume --out {fused}", "is a fused run"),
        ("export {fused} --out {out}.onnx", "msnet"),
    ],
)
def test_commands_reject_invalid_input_without_writing(
    fused, members, data, cli, tmp_path, command, message
):
    paths = {"first": members[0].path, "second": members[1].path, "fused": fused.path}
    paths |= {"data": data.source, "out": tmp_path / "out"}
    before = read_directory_contents(fused.path)
    assert_cli_error(cli(*(argument.format(**paths) for argument in command.split())), message)
    assert read_directory_contents(fused.path) == before and not any(tmp_path.iterdir())


@pytest.mark.parametrize("mirror", [False, True])
def test_views_average_cropped_and_mirrored_clips(mirror, data, tmp_path):
    options = TINY | {"crop": 0.5, "mirror": mirror, "normalise": "centre", "progress": False}
    plain, viewed = (har.train(data, tmp_path / str(v), views=v, **options) for v in (False, True))
    joints = np.random.default_rng(0).normal(size=(1, 13, 15, 3)).astype(np.float32)
    views = [joints, joints[:, :10], joints[:, 3:]]
    if mirror:
        swapped = [0, 1, 2, 6, 7, 8, 3, 4, 5, 12, 13, 14, 9, 10, 11]
        views += [view[:, :, swapped] * np.float32([-1, 1, 1]) for view in views]
    clips = [har.Clip("clip", None, view, np.ones(view.shape[:3], bool)) for view in views]
    mean = np.mean([plain.predict(clip).scores for clip in clips], 0)
    np.testing.assert_allclose(viewed.predict(clips[0]).scores, mean, atol=1e-5)
    assert np.abs(plain.predict(clips[0]).scores - mean).max() > 1e-3
    for run, other in ((plain, viewed), (viewed, plain)):
        actual = har.evaluate(har.load_run(run.path, views=other.config.views))
        np.testing.assert_allclose(
            actual.probabilities, other.directory.held_out_scores.probabilities, 1e-5
        )


def test_views_flag_applies_to_members(fused, data, cli):
    file = next(data.source.glob("test/kick/*.npy"))
    plain, viewed = (
        json.loads(cli("predict", fused.path, file, "--json", *flag).out)[0]["scores"]["kick"]
        for flag in ((), ["--views"])
    )
    runs = [har.load_run(member.path, views=True) for member in fused.directory.member_runs]
    mean = np.mean([run.predict(har.load(file, "sbu")[0]).scores[0] for run in runs])
    assert plain != viewed == pytest.approx(mean, abs=1e-5)
    assert json.loads(cli("evaluate", fused.path, "--views", "--json").out)["clips"] == 6
