from copy import deepcopy
from functools import partial

import lightning.pytorch as pl
import pytest
import torch
from torch.nn import functional as F

import hypergraph_ar as har
from tests.helpers.datasets import TINY, has_same_weights, interrupt_at_step, load_weights

train = partial(har.train, progress=False, **TINY)


@pytest.fixture(scope="module")
def data(clips):
    return har.load(clips, "sbu")


class ScaledLoss(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = torch.nn.Parameter(torch.ones(()))

    def forward(self, logits, labels):
        return F.cross_entropy(self.scale * logits, labels) + 100


def mix_clips(x, mask, labels):
    share, targets = torch.rand(()), F.one_hot(labels, 3).float()
    return x.lerp(x.roll(1, 0), share), mask, targets.lerp(targets.roll(1, 0), share)


class EpochRecorder(pl.Callback):
    def __init__(self):
        self.metrics, self.weights = [], []

    def on_train_epoch_end(self, trainer, module):
        self.metrics.append({k: v.item() for k, v in trainer.callback_metrics.items()})
        self.weights.append(deepcopy(module.recogniser.state_dict()))


def test_train_minimizes_custom_loss_and_trains_its_parameters(data, tmp_path):
    loss = ScaledLoss()
    trained = train(data, tmp_path, loss=loss)
    assert trained.metrics["train"]["epochs"][0]["loss"] > 100 and loss.scale.item() != 1
    assert har.load_run(tmp_path).directory.metadata.custom_code == {"loss": "ScaledLoss"}


def test_resume_requires_same_code_and_reaches_same_weights(data, run, tmp_path):
    with interrupt_at_step(4):
        train(data, tmp_path / "resumed", transform=mix_clips)
    with pytest.raises(har.InputError, match="transform=mix_clips, not None"):
        train(data, tmp_path / "resumed", resume=True)
    resumed = train(data, tmp_path / "resumed", resume=True, transform=mix_clips)
    assert has_same_weights(resumed, train(data, tmp_path / "complete", transform=mix_clips))
    assert not has_same_weights(resumed, run)
    with pytest.raises(har.InputError, match="loss=None, not ScaledLoss"):
        train(data, run.path, resume=True, loss=ScaledLoss())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"loss": "focal"}, "loss must be a function"),
        ({"callbacks": EpochRecorder()}, "callbacks must be a list"),
        ({"model": "tangent", "transform": mix_clips}, "cannot use transform"),
        ({"early_stopping": 3}, "needs validation"),
        ({"batch_size": 0}, "batch_size=0"),
    ],
)
def test_train_rejects_invalid_arguments_before_writing(data, tmp_path, options, message):
    with pytest.raises(har.InputError, match=message):
        train(data, tmp_path / "run", **options)
    assert not (tmp_path / "run").exists()


def test_validation_scores_each_epoch_without_changing_training(data, tmp_path, monkeypatch):
    recorder, saver = EpochRecorder(), pl.callbacks.ModelCheckpoint(tmp_path / "saved")
    trained = train(data, tmp_path / "run", validation=0.25, callbacks=[recorder, saver])
    epochs, scores = trained.metrics["train"]["epochs"], trained.directory.held_out_scores
    cross_entropy = F.nll_loss(
        torch.tensor(scores.probabilities).log(), torch.tensor(scores.labels)
    )
    assert epochs[-1]["validation_loss"] == pytest.approx(cross_entropy.item(), abs=1e-5)
    assert epochs[-1]["validation_top1"] == trained.metrics["validation"]["top1"]
    assert [metrics["validation_loss"] for metrics in recorder.metrics] == pytest.approx(
        [epoch["validation_loss"] for epoch in epochs]
    )
    assert (trained.path / "learning_curve.png").read_bytes().startswith(b"\x89PNG")
    assert len(list((tmp_path / "saved").glob("*.ckpt"))) == 1
    patch_validation(monkeypatch, [0, 0])
    assert has_same_weights(trained, train(data, tmp_path / "unscored", validation=0.25))


def patch_validation(patch, accuracies):
    patch.setattr(
        "hypergraph_ar.training.lightning_module.ClassificationModule._validate_epoch",
        lambda module: {"validation_top1": accuracies[module.current_epoch], "validation_loss": 1},
    )
    patch.setattr("hypergraph_ar.training.plotting.plot_learning_curve", lambda *_: None)


def test_early_stopping_keeps_best_epoch_across_resume(data, tmp_path, monkeypatch):
    patch_validation(monkeypatch, [0.2, 0.9, 0.5, 0.9, 1.0, 1.0])
    monkeypatch.setattr("hypergraph_ar.training.lightning_module.CHECKPOINT_INTERVAL_SECONDS", 0)
    options = {"validation": 0.25, "early_stopping": 2, "epochs": 6}
    with interrupt_at_step(6):
        train(data, tmp_path, callbacks=[recorder := EpochRecorder()], **options)
    resumed = train(data, tmp_path, resume=True, callbacks=[later := EpochRecorder()], **options)
    training = resumed.metrics["train"]
    assert (len(training["epochs"]), training["best_epoch"], len(later.weights)) == (4, 2, 1)
    torch.testing.assert_close(load_weights(resumed), dict(recorder.weights[1]), rtol=0, atol=0)


def test_compile_option_passes_loss_to_torch_compile(data, run, tmp_path, monkeypatch):
    calls = []

    def count_calls(function):
        return lambda *arguments: calls.append(function) or function(*arguments)

    monkeypatch.setattr(torch, "compile", count_calls)
    assert has_same_weights(run, train(data, tmp_path, compile=True)) and len(calls) == 6
