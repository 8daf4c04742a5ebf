import json
import shutil
from dataclasses import replace

import pytest
import torch
from torch.testing import assert_close

import hypergraph_ar as har
from hypergraph_ar.explainability import pruning
from hypergraph_ar.training.attribution import attribute
from tests.helpers.datasets import assert_cli_error
from tests.helpers.hypergraphs import write_arm_data

SMALL = {"frames": 8, "block_size": 4, "embedding": 8, "channels": 4}
# Orders are mixed up, so that the model's columns are not the listed order. Order 3 is missing.
EDGES = [(4, 3, 2, 1, 0), (3,), (4, 2), (0,), (2, 3), (4,), (0, 1), (1, 2, 3, 4)]
WEIGHTS, NAMES = [1, 1, 2, 1, 1, 1, 0, 1], ["arm", *"bcdefgh"]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return har.load(*write_arm_data(tmp_path_factory.mktemp("arm") / "clips"))


@pytest.fixture(scope="module")
def run(data, tmp_path_factory):
    directory = tmp_path_factory.mktemp("pruning")
    har.Hypergraph(data.layout, EDGES, WEIGHTS, NAMES).save(directory / "mine.json")
    options = {"hypergraph": directory / "mine.json", "epochs": 6, "batch_size": 4, **SMALL}
    return har.train(data, directory / "run", progress=False, **options)


def test_load_run_preserves_large_hyperedges_and_missing_orders(run, data):
    assert har.load_run(run.path).hypergraph == har.Hypergraph(data.layout, EDGES, WEIGHTS, NAMES)


def test_attribute_matches_finite_differences(run, data):
    recognizer, clips, classes = har.load_run(run.path).recogniser, [data[0], data[7]], [1, 0]
    actual = attribute(recognizer, clips, classes)
    x, mask = recognizer.pipeline(*recognizer.collate(clips))
    model, expected = recognizer.model.double(), torch.zeros_like(actual)
    m = model.compute_hyperedge_features(x.double(), mask).detach()

    def compute_log_odds(column, block, gain):
        scaled = m.clone()
        scaled[:, column, block] *= gain
        return model.classify(scaled).softmax(1)[[0, 1], classes].logit().detach()

    for column, edge in enumerate(model.columns):
        for block in range(m.shape[2]):
            up, down = (compute_log_odds(column, block, 1 + step) for step in (1e-6, -1e-6))
            expected[:, edge, block] = (up - down) / 2e-6
    assert expected.abs().max() > 1e-2
    assert_close(actual, expected, rtol=1e-3, atol=1e-5)


def test_attribute_defaults_to_the_predicted_class(run, data):
    predicted = [run.classes.index(prediction.label) for prediction in run.predict_all(data)]
    assert_close(attribute(run.recogniser, data), attribute(run.recogniser, data, predicted))
    assert all(weight.grad is None for weight in run.model.parameters())


def test_prune_removes_a_zero_weight_hyperedge_first(run):
    pruned = har.prune(run, 7)
    assert pruned.hypergraph == run.hypergraph.filter(lambda edge: edge != (0, 1))
    assert sum(pruned.importance) == pytest.approx(1)


def test_importance_reads_only_training_clips(run, data):
    trained = set(data.split().train)
    clips = [clip if index in trained else None for index, clip in enumerate(data)]
    assert pruning.compute_importance(
        run, replace(data, clips=clips)
    ) == pruning.compute_importance(run)


@pytest.mark.parametrize("limit, size", [(24, 3), (5, 1)])
def test_importance_is_independent_of_batch_size(run, monkeypatch, limit, size):
    expected, sizes = pruning.compute_importance(run), []

    def record_batch_size(recognizer, clips, classes):
        sizes.append(len(clips))
        return attribute(recognizer, clips, classes)

    monkeypatch.setattr(pruning, "attribute", record_batch_size)
    monkeypatch.setattr(pruning, "BATCH_HYPEREDGES", limit)
    assert pruning.compute_importance(run) == pytest.approx(expected, abs=1e-5)
    assert (max(sizes), sum(sizes)) == (size, 8)


def test_prune_writes_a_hypergraph_that_train_accepts(cli, run, data, tmp_path):
    out, plot_path = tmp_path / "best.json", tmp_path / "best.png"
    result = cli("prune", run.path, "--keep", 3, "--out", out, "--picture", plot_path, "--json")
    best = sorted(zip(pruning.compute_importance(run), NAMES, strict=True), reverse=True)[:3]
    assert [
        (row["importance"], row["name"]) for row in json.loads(result.out)["hyperedges"]
    ] == best
    assert plot_path.read_bytes().startswith(b"\x89PNG")
    retrained = har.train(
        data, tmp_path / "again", hypergraph=out, epochs=1, progress=False, **SMALL
    )
    indices = sorted(NAMES.index(name) for _, name in best)
    assert retrained.hypergraph == run.hypergraph.select(indices)


def test_prune_accepts_a_moved_dataset(cli, run, data, tmp_path):
    moved = shutil.move(data.source, tmp_path / "moved")
    try:
        arguments = "prune", run.path, "--keep", 2, "--out", tmp_path / "a.json"
        assert "no longer at" in cli(*arguments).err
        assert "Kept 2 hyperedges" in cli(*arguments, "--data", moved).out
    finally:
        shutil.move(moved, data.source)


@pytest.mark.parametrize(
    ("flags", "message"), [([], "exists"), (["--force"], "belongs to the run")]
)
def test_prune_does_not_overwrite_a_run_file(cli, run, flags, message):
    file = run.path / "hypergraph.json"
    content = file.read_bytes()
    assert_cli_error(cli("prune", run.path, "--keep", 2, "--out", file, *flags), message)
    assert file.read_bytes() == content


def test_prune_rejects_keep_above_the_hyperedge_count(cli, run, tmp_path):
    out = tmp_path / "a.json"
    assert_cli_error(
        cli("prune", run.path, "--keep", 9, "--out", out), "keep must be <= 8", "got 9"
    )
    assert not out.exists()


def test_prune_names_a_missing_run(cli, tmp_path):
    assert_cli_error(cli("prune", tmp_path, "--keep", 2, "--out", tmp_path / "a.json"), "no run")


def test_prune_rejects_a_model_without_hyperedges(data, tmp_path):
    run = har.train(data, tmp_path, model="stgcn", width=4, frames=8, epochs=1, progress=False)
    with pytest.raises(har.InputError, match="stgcn has no hyperedge features"):
        har.prune(run, 1)
