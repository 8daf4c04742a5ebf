import pytest
import scipy.linalg
import torch
from pyriemann.geometry.base import expm, logm
from pyriemann.geometry.distance import distance_logeuclid

import spd
from spd import spectral
from tests.spd.matrices import assert_equal, random_spd, with_eigenvalues


def test_log_exp_and_distances_equal_pyriemann():
    x = random_spd(6, 20)
    logs = spd.LogEig()(x)
    assert_equal(logs, logm(x.numpy()))
    assert_equal(spd.ExpEig()(logs), expm(logs.numpy()))
    distances = torch.linalg.matrix_norm(logs[:3] - logs[3:])
    assert_equal(distances, distance_logeuclid(x[:3].numpy(), x[3:].numpy()))


def test_exp_undoes_log_for_eigenvalues_below_one():
    x = with_eigenvalues([1e-3, 0.1, 0.5, 0.9])
    log = spd.LogEig()(x)
    assert_equal(spd.ExpEig()(log), x)
    assert_equal(spd.ExpEig()(log), scipy.linalg.expm(log.numpy()))


@pytest.mark.parametrize("layer", [spd.LogEig(), spd.ExpEig(), spd.ReEig(0.7)], ids=repr)
@pytest.mark.parametrize(
    "values", [[0.3, 1, 2, 4], [0.5, 0.5, 2, 2], [0.5, 0.5 + 1e-13, 2, 2 + 1e-9], None]
)
def test_gradcheck_at_distinct_repeated_and_identity_spectra(layer, values):
    x = with_eigenvalues(values) if values else torch.eye(4, dtype=torch.float64)
    assert torch.autograd.gradcheck(layer, x.requires_grad_())


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_gradient_of_log_on_two_equal_blocks_near_1e8(dtype):
    block = random_spd(5) * 1e8
    x, grad = torch.block_diag(block, block), random_spd(10)
    # The upper right block of log [[X, G], [0, X]] is the derivative at X along G.
    stacked = torch.block_diag(x, x) / 1e8
    stacked[:10, 10:] = grad
    expected = scipy.linalg.logm(stacked.numpy())[:10, 10:]
    x = x.to(dtype).requires_grad_()
    spd.LogEig()(x).backward(grad.to(dtype))
    assert_equal(x.grad.double() * 1e8, expected, 1e-10 if dtype == torch.float64 else 1e-4)


def test_reeig_raises_only_the_low_eigenvalues():
    result = spd.ReEig(0.1)(with_eigenvalues([-1, 0, 0.05, 0.2, 3]))
    assert_equal(torch.linalg.eigvalsh(result), torch.tensor([1, 1, 1, 2, 30]).double() / 10)


def test_reeig_output_is_definite_where_the_threshold_is_lost_in_rounding():
    x = spd.covariance(torch.randn(20, 3, 30) * 1000, ridge=0)
    assert torch.linalg.eigvalsh(spd.ReEig()(x).double()).min() > 0


def test_log_and_its_gradient_are_finite_on_singular_matrices():
    x = torch.stack([torch.zeros(4, 4), torch.ones(4, 4), 1e6 * torch.ones(4, 4)]).requires_grad_()
    log = spd.LogEig()(x)
    log.square().sum().backward()
    assert log.isfinite().all() and x.grad.isfinite().all()


@pytest.mark.parametrize("solver_stalls", [False, True])
def test_large_low_rank_float32_agrees_with_float64(monkeypatch, solver_stalls):
    eigh = torch.linalg.eigh

    def fail_in_float32(x, *arguments):
        if x.dtype == torch.float32:
            raise torch.linalg.LinAlgError("failed to converge")
        return eigh(x, *arguments)

    if solver_stalls:
        monkeypatch.setattr(torch.linalg, "eigh", fail_in_float32)
    x = spd.covariance(torch.randn(4, 300), ridge=0)
    network = torch.nn.Sequential(spd.ReEig(1e-2), spd.LogEig())
    assert_equal(network(x).double(), network(x.double()), 1e-2)


def test_cholesky_test_finds_the_matrices_below_the_threshold():
    x = random_spd(40, 6)
    expected = torch.linalg.eigvalsh(x)[:, 0] < 0.3
    assert 0 < expected.sum() < 40
    assert torch.equal(spectral.is_below_threshold(x, 0.3), expected)
