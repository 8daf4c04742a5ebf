import pytest
import torch

import benchmarks
import hypergraph_ar as har
from benchmarks.experiments import parallel
from benchmarks.experiments.parallel import Schedule, create_schedule

LARGE = parallel.PARALLEL_SAMPLE_COUNT


@pytest.mark.parametrize(
    ("run_count", "sample_count", "jobs", "options", "expected"),
    [
        (20, LARGE, None, {}, Schedule(8, 1)),
        (20, LARGE, 3, {}, Schedule(3, 1)),
        (20, LARGE, 1, {}, Schedule(1, 1)),
        (20, LARGE - 1, None, {}, Schedule(1, 1)),
        (3, LARGE, None, {}, Schedule(3, 2)),
        (1, LARGE, None, {}, Schedule(1, 8)),
        (20, LARGE, 4, {"model": "registered"}, Schedule(1, 8)),
        (20, LARGE, 4, {"device": "cuda"}, Schedule(1, 8)),
    ],
)
def test_schedule_divides_cores(monkeypatch, run_count, sample_count, jobs, options, expected):
    monkeypatch.setattr(parallel, "cpu_count", lambda: 8)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 8)
    monkeypatch.setattr(parallel, "resolve_device", torch.device)
    configs = [har.Config(**{"device": "cpu"} | options)] * run_count
    assert create_schedule(configs, sample_count, jobs) == expected


@pytest.mark.usefixtures("no_plots")
def test_compare_gives_same_weights_in_worker_processes(data, tmp_path, tiny, monkeypatch):
    options = tiny | {"seeds": 2, "costs": False}
    benchmarks.compare(data, tmp_path / "1", "3mformer", jobs=1, **options)
    monkeypatch.delattr(parallel, "train")  # Only a new process can train.
    benchmarks.compare(data, tmp_path / "2", "3mformer", jobs=2, **options)
    for seed in (0, 1):
        files = tmp_path.glob(f"*/runs/3mformer/given/seed-{seed}/weights.safetensors")
        sequential, concurrent = (file.read_bytes() for file in files)
        assert sequential == concurrent
