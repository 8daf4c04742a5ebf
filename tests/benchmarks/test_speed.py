import json
import sys

import pytest

from benchmarks.speed.models import PEER

QUICK = "speed", "--shapes", "small", "--batch", 2, "--rounds", 2, "--threads", 1


def test_speed_times_each_model_with_requested_options(cli):
    done = cli(*QUICK, "--models", "spdnet,tangent", "--set", "streams=joint", "--json")
    network, reference = json.loads(done.out)
    assert [network[name] for name in ("model", "batch", "threads")] == ["spdnet", 2, 1]
    for times in (network["train_ms"], network["infer_ms"], reference["infer_ms"]):
        assert 0 < times["min"] < times["median"] < times["max"]
    assert reference["train_ms"] is None  # It has no training steps.
    assert reference["parameters"] > 0


def write_stub_worker(path, step_seconds):
    """Write an executable that answers every request of the worker protocol with a fixed time."""
    metadata = {"peak": 2e9, "parameters": 1000, "threads": 1, "torch": "2", "device": "cpu"}
    response = json.dumps({"seconds": step_seconds, **metadata})
    path.write_text(f"#!/bin/sh\nwhile read request; do echo '{response}'; done\n")
    path.chmod(0o755)
    return str(path)


@pytest.mark.skipif(sys.platform == "win32", reason="the stub workers are shell scripts")
def test_speed_prints_milliseconds_per_clip_and_speedup_over_peer(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "executable", write_stub_worker(tmp_path / "python", 0.008))
    done = cli(*QUICK, "--models", "stgcn", "--peer", write_stub_worker(tmp_path / "peer", 0.1))
    peer_row, model_row = (" ".join(line.split()[2:]) for line in done.out.splitlines()[1:3])
    assert peer_row.startswith(f"{PEER} 50.00 (50.00-50.00) 1.0x")
    assert model_row == "stgcn 4.00 (4.00-4.00) 12.5x 4.00 (4.00-4.00) 12.5x 2.00 1,000 1"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--models", "stgnc"], "Did you mean 'stgcn'"),
        (["--precisions", "half"], "Unknown precision"),
        (["--peer", "nowhere"], "environment, got nowhere"),
        (["--models", "tangent", "--peer", sys.executable], "No module named 'mmaction'"),
    ],
)
def test_speed_rejects_bad_input_with_cause(cli, arguments, cause):
    done = cli(*QUICK, *arguments)
    assert (done.status, done.out) == (1, "") and cause in done.err
