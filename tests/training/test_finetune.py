import shutil
from copy import deepcopy
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch

import hypergraph_ar as har
from hypergraph_ar.runs.directory import RunDirectory
from tests.helpers import datasets
from tests.helpers.datasets import (
    assert_cli_error,
    interrupt_at_step,
    load_weights,
    patch_training_step,
    read_directory_contents,
    write_dataset,
)

train = partial(har.train, progress=False)


@pytest.fixture(scope="module")
def new_clips(tmp_path_factory):
    """Two classes, of which the parent has ``kick``, at another index."""
    write_clip = partial(datasets.write_skeleton, frames=9)
    return write_dataset(tmp_path_factory.mktemp("new"), write_clip, ("jump", "kick"))


def test_finetune_inherits_weights_and_options(new_clips, run, tmp_path):
    before, start = read_directory_contents(run.path), {}
    with pytest.MonkeyPatch.context() as patch:
        patch_training_step(
            patch, 0, lambda module: start.update(deepcopy(module.recogniser.state_dict()))
        )
        tuned = train(new_clips, tmp_path, init=run.path, epochs=12, seed=3)
    parent = load_weights(run)
    head = [name for name in parent if parent[name].shape != start[name].shape]
    assert len(head) == 2
    shared = [name for name in parent.keys() - head if name.startswith("model.")]
    assert shared and all(torch.equal(start[name], parent[name]) for name in shared)
    for name in head:
        assert torch.equal(start[name][1], parent[name][0]), "kick lost its weights"
        assert not any(torch.equal(start[name][0], row) for row in parent[name])
    assert tuned.config == run.config.with_options(epochs=12, seed=3, init=str(run.path.resolve()))
    assert (tuned.classes, tuned.metrics["test"]["top1"]) == (("jump", "kick"), 1)
    assert read_directory_contents(run.path) == before


def test_finetune_reinitializes_weights_of_new_classes(run, tmp_path):
    data = write_dataset(tmp_path / "data", datasets.write_skeleton, ("a", "b", "c"))
    tuned = train(data, tmp_path / "run", init=run, epochs=1, learning_rate=1e-12)
    parent, weights = (dict(result.model.named_parameters()) for result in (run, tuned))
    changed = [
        name for name in weights if not torch.allclose(weights[name], parent[name], atol=1e-6)
    ]
    assert [len(weights[name]) for name in changed] == [3, 3]


def test_finetune_resumes_without_parent(new_clips, run, tmp_path):
    parent = shutil.copytree(run.path, tmp_path / "parent")
    expected = train(new_clips, tmp_path / "complete", init=parent)
    for step in (0, 3):
        with interrupt_at_step(step):
            train(new_clips, tmp_path / f"resumed{step}", init=parent)
    assert datasets.has_same_weights(
        expected, train(new_clips, tmp_path / "resumed0", init=parent, resume=True)
    )
    shutil.rmtree(parent)
    assert datasets.has_same_weights(expected, train(new_clips, tmp_path / "resumed3", resume=True))


def test_finetune_warns_of_clips_of_every_ancestor(cli, clips, new_clips, run, tmp_path):
    grandparent, parent = shutil.copytree(run.path, tmp_path / "grandparent"), tmp_path / "parent"
    result = cli("train", new_clips, "--out", parent, "--init", grandparent, "--epochs", 1)
    assert result.status == 0 and "Warning" not in result.err
    shutil.rmtree(grandparent)
    arguments = "--init", parent, "--epochs", 1, "--validation", 0.25
    leaking = cli("train", clips, "--out", tmp_path / "child", *arguments)
    assert "trained on 3 of the 3 held-out clips" in leaking.err
    expected = {*run.directory.split.train.digests, *RunDirectory(parent).split.train.digests}
    assert RunDirectory(tmp_path / "child").list_trained_digests() == expected


def test_finetune_matches_joints_by_name_and_refits_conventions(new_clips, run, tmp_path):
    data = har.load(new_clips, "sbu")
    layout = har.Layout(
        name="reversed", joints=("tail", *data.layout.joints[::-1]), bones=((0, 1),)
    )
    columns = [0, *reversed(range(datasets.JOINTS))]
    clips = [
        replace(c, joints=c.joints[:, :, columns], mask=c.mask[:, :, columns], layout=layout)
        for c in data
    ]
    reordered = replace(data, clips=clips, layout=layout, known_digests=())
    expected, actual = (
        train(source, tmp_path / source.layout.name, init=run, epochs=1, frame_rate=50)
        for source in (data, reordered)
    )
    assert actual.layout == run.layout and datasets.has_same_weights(expected, actual)
    assert [r.recogniser.pipeline.conventions.frame_rate for r in (run, actual)] == [None, 50]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--model", "stgcn"], ["model=stgcn", "3mformer"]),
        (["--hypergraph", "bones"], ["hypergraph=bones"]),
        (["--set", "embedding=12"], ["does not fit"]),
        (["--set", "layers=2"], ["does not fit"]),
    ],
)
def test_finetune_rejects_architecture_options(cli, new_clips, run, tmp_path, arguments, words):
    assert_cli_error(
        cli("train", new_clips, "--out", tmp_path / "run", "--init", run.path, *arguments), *words
    )
    assert not (tmp_path / "run").exists()


def test_finetune_rejects_incompatible_parent(cli, new_clips, run, tmp_path):
    flat = write_dataset(tmp_path / "2d", lambda p, _, r: np.save(p, r.normal(size=(5, 15, 2))))
    fitted = train(new_clips, tmp_path / "fitted", layout="sbu", model="tangent")
    for data, parent, words in [
        (flat, run.path, "in 2D"),
        (new_clips, tmp_path / "missing", "contains no run"),
        (new_clips, fitted.path, "one step"),
    ]:
        assert_cli_error(cli("train", data, "--out", tmp_path / "run", "--init", parent), words)
    assert not (tmp_path / "run").exists()
