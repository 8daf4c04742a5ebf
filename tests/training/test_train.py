import json
import shutil
import signal
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch

import hypergraph_ar as har
from hypergraph_ar.data.dataset import Split
from hypergraph_ar.errors import DivergenceError
from hypergraph_ar.hypergraphs.io import write_hypergraph
from hypergraph_ar.models.optimizers import compute_lr_factor
from hypergraph_ar.runs.directory import RunDirectory
from hypergraph_ar.training import lightning_module
from hypergraph_ar.training.config_resolution import check_resumable, resolve_config
from tests.helpers import datasets
from tests.helpers.datasets import (
    TINY,
    has_same_weights,
    interrupt_at_step,
    patch_training_step,
    raise_keyboard_interrupt,
    read_directory_contents,
    write_dataset,
)

train = partial(har.train, progress=False, **TINY)


@pytest.fixture(scope="module")
def data(clips):
    return har.load(clips, "sbu")


def test_train_is_determined_by_seed(data, run, tmp_path):
    torch.manual_seed(123)
    state = torch.get_rng_state()
    assert has_same_weights(run, train(data, tmp_path / "same"))
    assert not has_same_weights(run, train(data, tmp_path / "other", seed=1))
    assert torch.equal(torch.get_rng_state(), state), "the caller's RNG state changed"


def test_train_learns_classes(data, tmp_path):
    metrics = train(
        data, tmp_path, epochs=15, learning_rate=0.01, label_smoothing=0, hold=0
    ).metrics
    losses = [epoch["loss"] for epoch in metrics["train"]["epochs"]]
    assert len(losses) == 15 and losses[-1] < losses[0] / 2
    assert metrics["test"]["top1"] == 1


def replace_split_sizes(data, **sizes):
    train, test = data.split().train, data.split().test
    splits = {name: Split(name, (train * size)[:size], test, "") for name, size in sizes.items()}
    return replace(data, protocols=splits)


@pytest.mark.parametrize(
    ("size", "options", "epochs"),
    [
        (12, {}, 240),
        (500, {}, 160),
        (500, {"validation": 0.2, "model": "stgcn"}, 160),
        (1020, {}, 80),
        (40_000, {}, 80),
        (12, {"epochs": 80}, 80),
        (12, {"preset": "paper"}, 60),
        (12, {"model": "msnet"}, 20),
    ],
)
def test_resolve_config_scales_default_epochs(data, size, options, epochs):
    assert resolve_config(replace_split_sizes(data, only=size), options).epochs == epochs


def test_resolve_config_gives_folds_equal_epochs(data):
    folded = replace(replace_split_sizes(data, a=500, b=400, other=800), folds=("a", "b"))
    epochs = [resolve_config(folded, {"protocol": name}).epochs for name in folded.protocols]
    assert epochs == [160, 160, 100]


def test_resolve_config_gives_subjects_equal_epochs(data, monkeypatch):
    monkeypatch.setattr("hypergraph_ar.training.config_resolution.TARGET_SAMPLE_COUNT", 1800)
    uneven = replace(data, subjects=["a", "b", "b"] * 6)
    folds = uneven.list_folds("loso")
    assert [resolve_config(uneven, {"protocol": name}).epochs for name in folds] == [150, 150]


@pytest.mark.parametrize(
    ("name", "mirror"), [("nw-ucla", True), ("sbu", True), ("msraction3d", False)]
)
def test_resolve_config_mirrors_invariant_datasets(real_data, name, mirror):
    assert resolve_config(har.load(real_data(name)), {}).mirror is mirror


def test_train_records_options_versions_and_split(run):
    metadata = json.loads((run.path / "run.json").read_text())
    assert (metadata["config"]["seed"], metadata["config"]["epochs"]) == (0, 2)
    assert torch.__version__.startswith(metadata["versions"]["torch"])
    assert [len(clips.ids) for _, clips in run.directory.split] == [12, 6]
    assert not (run.path / "checkpoint.ckpt").exists()


@pytest.mark.parametrize(("model", "step"), [("3mformer", 1), ("msnet", 1), ("msnet", 4)])
def test_resume_equals_uninterrupted_run(data, tmp_path, model, step):
    with interrupt_at_step(step):
        train(data, tmp_path / "resumed", model=model, epochs=3)
    with pytest.raises(har.InputError, match=r"unfinished.*--resume"):
        har.load_run(tmp_path / "resumed")
    resumed = har.train(data, tmp_path / "resumed", resume=True, progress=False)
    expected = train(data, tmp_path / "complete", model=model, epochs=3)
    assert has_same_weights(resumed, expected)
    losses = [
        [e["loss"] for e in result.metrics["train"]["epochs"]] for result in (resumed, expected)
    ]
    assert losses[0] == losses[1]


def test_resume_repeats_epochs_after_last_checkpoint(data, tmp_path, monkeypatch):
    monkeypatch.setattr(lightning_module, "CHECKPOINT_INTERVAL_SECONDS", 1e9)
    with interrupt_at_step(7):
        train(data, tmp_path / "resumed", epochs=3)
    assert len(torch.load(tmp_path / "resumed/checkpoint.ckpt")["history"]) == 1
    resumed = train(data, tmp_path / "resumed", epochs=3, resume=True)
    assert has_same_weights(resumed, train(data, tmp_path / "complete", epochs=3))


def test_deferred_reads_give_same_losses_and_detect_divergence(data, run, tmp_path, monkeypatch):
    patch_training_step(monkeypatch, 0, lambda module: setattr(module, "read_interval", 200))
    patch_training_step(monkeypatch, 3, set_nan_weights)
    with pytest.raises(DivergenceError, match="loss became nan in epoch 2"):
        train(data, tmp_path)
    (epoch,) = torch.load(tmp_path / "checkpoint.ckpt")["history"]
    assert epoch["loss"] == run.metrics["train"]["epochs"][0]["loss"]


def test_train_ignores_slurm_checkpoint_in_working_directory(data, run, tmp_path, monkeypatch):
    (tmp_path / "hpc_ckpt_1.ckpt").write_bytes(b"another job")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SLURM_NTASKS", "1")
    assert has_same_weights(run, train(data, "run"))


def test_resume_rejects_edited_hypergraph_file(data, run, tmp_path):
    write_hypergraph(run.hypergraph, file := tmp_path / "edges.json")
    trained = train(data, tmp_path / "run", hypergraph=file, epochs=1)
    check_resumable(trained.directory, data, trained.config)
    write_hypergraph(run.hypergraph.select(range(5)), file)
    with pytest.raises(har.InputError, match=r"other hyperedges.*edges.json"):
        check_resumable(trained.directory, data, trained.config)
    with pytest.raises(har.InputError, match="other hyperedges"):
        har.train(data, trained.path, resume=True)
    file.unlink()
    assert har.train(data, trained.path, resume=True).hypergraph == run.hypergraph


def test_load_run_of_unregistered_model_names_register_model(run, tmp_path):
    file = shutil.copytree(run.path, tmp_path / "run") / "run.json"
    file.write_text(file.read_text().replace('"3mformer"', '"mine"'))
    with pytest.raises(har.InputError, match=r"'mine'.*register_model"):
        har.load_run(file.parent)


def test_resume_after_last_epoch(data, run, tmp_path):
    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("hypergraph_ar.training.train.write_weights", raise_keyboard_interrupt)
        train(data, tmp_path)
    assert has_same_weights(run, train(data, tmp_path, resume=True))


def test_train_restores_sigint_handler(data, tmp_path, monkeypatch):
    handler = signal.getsignal(signal.SIGINT)
    patch_training_step(monkeypatch, 0, raise_keyboard_interrupt)
    with pytest.raises(KeyboardInterrupt):
        train(data, tmp_path)
    assert signal.getsignal(signal.SIGINT) == handler


def test_resume_never_modifies_finished_run(data, run, tmp_path):
    before = read_directory_contents(run.path)
    assert train(data, run.path, resume=True).metrics == run.metrics
    with pytest.raises(har.InputError, match="epochs=2, not 9"):
        train(data, run.path, resume=True, epochs=9)
    other = write_dataset(tmp_path, datasets.write_skeleton, counts=(3, 2))
    with pytest.raises(har.InputError, match="other clips"):
        train(other, run.path, resume=True)
    assert read_directory_contents(run.path) == before


def test_train_rejects_locked_directory(data, tmp_path):
    with (
        RunDirectory(tmp_path).acquire_lock(),
        pytest.raises(har.InputError, match="Another training"),
    ):
        train(data, tmp_path)


def set_nan_weights(module):
    list(module.parameters())[-1].data.fill_(torch.nan)


@pytest.mark.parametrize("model", ["3mformer", "msnet"])
def test_nan_loss_stops_training_and_keeps_checkpoint(data, tmp_path, monkeypatch, model):
    patch_training_step(monkeypatch, 4, set_nan_weights)
    with pytest.raises(DivergenceError, match=r"loss became nan in epoch 2.*checkpoint.ckpt"):
        train(data, tmp_path, model=model)
    saved = torch.load(tmp_path / "checkpoint.ckpt", weights_only=True)
    assert len(saved["history"]) == 1
    assert all(value.isfinite().all() for value in saved["state_dict"].values())
    assert not (tmp_path / "weights.safetensors").exists()


class Payload:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def test_checkpoint_cannot_run_code(data, run, tmp_path):
    directory = shutil.copytree(run.path, tmp_path / "run")
    (directory / "metrics.json").unlink()
    torch.save(Payload(tmp_path / "marker"), directory / "checkpoint.ckpt")
    with pytest.raises(har.InputError, match=r"checkpoint.ckpt is damaged"):
        train(data, directory, resume=True)
    assert not (tmp_path / "marker").exists()


class AccessRecorder(Sequence):
    def __init__(self, clips):
        self.clips, self.read = clips, set()

    def __len__(self):
        return len(self.clips)

    def __getitem__(self, index):
        self.read.add(index)
        return self.clips[index]


@pytest.mark.parametrize("model", ["3mformer", "tangent"])
def test_validation_does_not_read_test_clips(data, tmp_path, model):
    recorder = AccessRecorder(data.clips)
    tuned = train(replace(data, clips=recorder), tmp_path, model=model, validation=0.25)
    assert recorder.read == set(data.split().train)
    assert set(tuned.metrics) == {"validation", "train"}
    trained, held_out = (set(clips.ids) for _, clips in tuned.directory.split)
    assert (len(trained), len(held_out), trained & held_out) == (9, 3, set())


@pytest.mark.parametrize("model", ["3mformer", "msnet", "tangent"])
def test_train_accepts_one_frame_clips(tmp_path, model):
    directory = write_dataset(tmp_path / "data", partial(datasets.write_skeleton, frames=1))
    trained = train(directory, tmp_path / "run", layout="sbu", model=model, batch_size=11)
    dataset = har.load(directory, "sbu")
    actual = np.array([trained.predict(dataset[index]).scores for index in dataset.split().test])
    expected = trained.directory.held_out_scores.probabilities
    # The covariance of one frame is ill-conditioned, which amplifies MSNet's rounding errors.
    np.testing.assert_allclose(actual, expected, atol=1e-4 if model == "msnet" else 1e-5)
    assert np.ptp(actual, axis=0).max() > 1e-4, "probabilities do not depend on the input"


def test_train_remaps_one_based_classes(tmp_path):
    directory = write_dataset(tmp_path / "data", datasets.write_skeleton, classes=("1", "2", "51"))
    trained = train(directory, tmp_path / "run", layout="sbu", model="tangent")
    assert trained.metrics["test"]["per_class"] == {"1": 1, "2": 1, "51": 1}


@pytest.mark.parametrize("options", [{"preset": "paper"}, {"precision": "bf16"}], ids=str)
def test_train_reduces_loss_with_other_options(data, tmp_path, options):
    trained = har.train(data, tmp_path, epochs=8, orders="1,2", progress=False, **options)
    losses = [epoch["loss"] for epoch in trained.metrics["train"]["epochs"]]
    assert np.isfinite(losses).all() and np.mean(losses[-2:]) < 0.8 * losses[0]


@pytest.mark.parametrize(
    ("schedule", "warmup_epochs", "factors"),
    [
        ("steps", 0, {0: 1, 39: 1, 40: 0.1, 50: 0.01}),
        ("steps", 20, {5: 0.25025, 20: 1, 40: 0.1}),
        ("one-cycle", 500, {250: 0.5, 500: 1, 750: 0.5}),
        ("decay", 0, {49: 1, 50: 0.8, 100: 0.64, 900: 0.1}),
        ("one-cycle", 0, {0: 0, 75: 0.5, 150: 1, 575: 0.5, 999: 0}),
    ],
)
def test_lr_factor_follows_schedule(schedule, warmup_epochs, factors):
    config = har.Config(schedule=schedule, warmup_epochs=warmup_epochs, epochs=1000)
    actual = {epoch: compute_lr_factor(config, epoch * 100, 100) for epoch in factors}
    assert actual == pytest.approx(factors, abs=1e-4)
