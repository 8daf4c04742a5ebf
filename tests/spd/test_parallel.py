import threading

import pytest
import torch

import spd
from spd.kernels import parallel
from spd.kernels.parallel import map_batch
from tests.spd.matrices import assert_equal, random_spd


@pytest.fixture(params=["platform default", "thread pool"])
def three_threads(request, monkeypatch):
    if request.param == "thread pool":  # The implementation on systems other than Linux.
        monkeypatch.setattr(parallel, "_openmp_parallel", None)
    before = torch.get_num_threads()
    torch.set_num_threads(3)
    yield
    torch.set_num_threads(before)


def test_map_batch_runs_chunks_concurrently_and_preserves_order(three_threads):
    barrier = threading.Barrier(3, timeout=300)

    def double_chunk(chunk):
        barrier.wait()
        return (2 * chunk,)

    x = torch.randn(7, 40, 40)
    assert torch.equal(map_batch(double_chunk, x)[0], 2 * x)


def test_map_batch_propagates_errors(three_threads):
    with pytest.raises(torch.linalg.LinAlgError):
        map_batch(lambda chunk: (torch.linalg.cholesky(chunk),), torch.zeros(7, 40, 40))


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_model_matches_serial_result(three_threads, mode):
    model, x = spd.MSNet(36, 3, dtype=torch.float64).eval(), random_spd(7, 36)
    with mode():
        threaded = model.features(x)
    torch.set_num_threads(1)
    assert_equal(threaded, model.features(x))
