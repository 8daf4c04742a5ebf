import json
import sys

import numpy as np
import pytest
import torch

import hypergraph_ar as har
from hypergraph_ar.runs.directory import RunDirectory
from hypergraph_ar.training.distributed import DistributedContext
from tests.helpers.datasets import (
    has_same_weights,
    load_weights,
    run_python,
    write_dataset,
    write_skeleton,
)
from tests.helpers.distributed_worker import DETERMINISTIC_OPTIONS, Linear

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback device")
TORCHRUN = "-m torch.distributed.run --nproc-per-node 2 --rdzv-backend c10d"
LOOPBACK = "--rdzv-endpoint 127.0.0.1:0 --local-addr 127.0.0.1"


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    """The directory in which two processes have trained on 15 clips and tested on 9."""
    out = tmp_path_factory.mktemp("distributed")
    data = write_dataset(out / "data", write_skeleton, counts=(5, 3))
    launch = f"{TORCHRUN} {LOOPBACK} -m tests.helpers.distributed_worker".split()
    run_python(*launch, data, out, GLOO_SOCKET_IFNAME="lo")
    return out


def read_rank_reports(out, scenario):
    return [json.loads((out / f"{rank}.json").read_text())[scenario] for rank in (0, 1)]


def test_ranks_have_equal_weights_after_every_step(out):
    first, second = read_rank_reports(out, "complete")
    assert first["weights"] == second["weights"] and len(set(first["weights"])) == 6


def test_only_rank_zero_writes_and_prints(out):
    first, second = read_rank_reports(out, "complete")
    assert first["written"] and json.loads(first["out"])["train"]["processes"] == 2
    assert (second["status"], second["written"], second["out"], second["err"]) == (0, [], "", "")


def test_ranks_score_each_clip_once(out):
    first, second = (result["scored"] for result in read_rank_reports(out, "complete"))
    run = har.load_run(out / "complete")
    saved, single_process = run.directory.held_out_scores, har.evaluate(run, out / "data")
    assert (len(first), len(second), run.metrics["test"]["clips"]) == (5, 4, 9)
    assert (*first, *second) == saved.ids == single_process.ids
    np.testing.assert_allclose(saved.probabilities, single_process.probabilities, atol=1e-5)


def test_distributed_training_equals_single_process(out, tmp_path, isolated_registry):
    har.register_model("linear", Linear)
    single_process = har.train(
        out / "data", tmp_path, layout="sbu", progress=False, **DETERMINISTIC_OPTIONS
    )
    distributed = RunDirectory(out / "linear")
    torch.testing.assert_close(load_weights(distributed), load_weights(single_process))
    losses = [
        [e["loss"] for e in result.metrics["train"]["epochs"]]
        for result in (distributed, single_process)
    ]
    assert losses[0] == pytest.approx(losses[1], rel=1e-5)


@pytest.mark.parametrize(("name", "status"), [("SIGTERM", 143), ("SIGINT", 130)])
def test_signal_to_one_rank_stops_all(out, name, status):
    assert [result["status"] for result in read_rank_reports(out, name)] == [status, status]


@pytest.mark.parametrize(("scenario", "words"), [("full", "No space left"), ("mismatch", "differ")])
def test_error_is_raised_on_all_ranks(out, scenario, words):
    assert all(
        result["status"] == 1 and words in result["err"]
        for result in read_rank_reports(out, scenario)
    )
    assert not (out / "mismatch").exists()


def test_distributed_resume_reaches_same_weights(out):
    assert has_same_weights(RunDirectory(out / "complete"), RunDirectory(out / "resumed"))


@pytest.mark.parametrize("count", [0, 1, 7, 8])
@pytest.mark.parametrize("size", [1, 3, 4])
def test_shard_items_partitions_items_evenly(count, size):
    shards = [
        list(DistributedContext(rank, size).shard_items(range(count))) for rank in range(size)
    ]
    assert [item for shard in shards for item in shard] == list(range(count))
    assert len(shards[0]) == max(map(len, shards)) <= min(map(len, shards)) + 1
