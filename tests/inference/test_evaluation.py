import shutil

import pytest

import hypergraph_ar as har
from hypergraph_ar.inference.evaluation import format_result
from tests.helpers.datasets import CLASSES, TINY, write_dataset, write_skeleton

OPTIONS = TINY | {"epochs": 1, "layout": "sbu", "progress": False}


def test_evaluate_excludes_the_training_clips_of_every_ancestor(clips, run, tmp_path):
    other = write_dataset(tmp_path / "other", lambda *a: write_skeleton(*a, frames=20))
    parent = har.train(other, tmp_path / "parent", init=run, epochs=1, progress=False)
    child = har.train(other, tmp_path / "child", init=parent, epochs=1, progress=False)
    shutil.rmtree(parent.path)
    assert har.evaluate(child, clips).ids == run.directory.split.held_out.ids


def test_evaluate_excludes_test_clips_that_only_an_ancestor_trained_on(clips, run, tmp_path):
    swapped = tmp_path / "swapped"
    shutil.copytree(clips / "train", swapped / "test")
    shutil.copytree(clips / "test", swapped / "train")
    (swapped / "train/nod/test-nod-0.npy").rename(swapped / "test/nod/test-nod-0.npy")
    child = har.train(swapped, tmp_path / "child", init=run, epochs=1, progress=False)
    assert har.evaluate(child, swapped).ids == ("nod/test-nod-0",)
    assert har.evaluate(child).metrics()["without_repeats"]["clips"] == 1


def test_format_result_gives_both_scores_if_test_clips_repeat_training_clips(clips, tmp_path):
    data = shutil.copytree(clips, tmp_path / "data")
    for name in CLASSES[:2]:
        shutil.copy(
            data / f"train/{name}/train-{name}-0.npy", data / f"test/{name}/copy-{name}.npy"
        )
    run = har.train(data, tmp_path / "run", **OPTIONS)
    unseen_top1 = har.evaluate(run, clips / "test").metrics()["top1"]
    for scores in (har.evaluate(run), har.evaluate(run, data)):
        line = format_result(run, scores)
        assert line.startswith(f"Top-1 {run.metrics['test']['top1']:.1%}, macro-F1")
        assert line.endswith(
            f"on 8 test clips. Without the 2 that repeat training clips, top-1 is "
            f"{unseen_top1:.1%} on 6."
        )


def test_evaluate_reads_data_with_the_saved_pattern(clips, tmp_path):
    data = tmp_path / "flat"
    data.mkdir()
    for index, file in enumerate(sorted(clips.glob("*/*/*.npy"))):
        shutil.copy(file, data / f"{file.parent.name}+{index % 3}+{index}.npy")
    run = har.train(data, tmp_path / "run", pattern="{label}+{subject}+{take}", **OPTIONS)
    assert har.evaluate(run, data).metrics() == run.metrics["test"]
    assert len(har.prune(run, 2).hypergraph) == 2
    assert har.evaluate(run, clips).ids, "other data may be labeled by its directories"
    with pytest.raises(har.InputError):
        har.evaluate(run, data, pattern="{label}@{take}")
