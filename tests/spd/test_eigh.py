import pytest
import torch

import spd
from spd import spectral
from spd.kernels.eigh import eigh
from tests.spd.matrices import assert_equal, random_spd, with_eigenvalues


def make_ill_conditioned_matrices(n):
    """Create more matrices than lanes, whose sweeps split and converge at different times."""
    noise, steps = torch.randn(5, n, n), torch.arange(n).float()
    chain = torch.ones(n - 1).diag(1) + torch.ones(n - 1).diag(-1)
    blocks = torch.block_diag(*[random_spd(min(n, 3)).float()] * n)[:n, :n]
    spectra = [10 ** -(steps / 2), steps % 2, 1 + steps * 1e-7]
    return torch.stack(
        [
            *(noise + noise.mT),
            *(random_spd(n).float() * unit for unit in (1e-30, 1, 1e30)),
            *with_eigenvalues(torch.stack(spectra)).float(),
            *(torch.zeros(n, n), torch.eye(n), torch.ones(n, n), steps.diag(), chain, blocks),
            chain + (steps - n // 2).abs().diag(),  # Wilkinson's: close pairs of eigenvalues.
            spd.covariance(torch.randn(3, n), ridge=0),
            spd.covariance(torch.randn(2 * n, n) * 10 ** -(steps / 4), ridge=0),
        ]
    )


@pytest.mark.parametrize("n", [1, 2, 3, 4, 9, 21, 49, 100])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_eigh_is_accurate_to_dtype_precision(n, dtype):
    x, tolerance = make_ill_conditioned_matrices(n).to(dtype), 50 * torch.finfo(dtype).eps
    x = (x + x.mT) / 2
    values, rows = (part.double() for part in eigh(x))
    expected = torch.linalg.eigvalsh(x.double())
    norm = expected.abs().amax(1, True).clamp(min=1e-37)
    assert_equal(values.sort()[0] / norm, expected / norm, tolerance)
    assert_equal(rows @ rows.mT, torch.eye(n).double().expand_as(rows), 2 * tolerance)
    assert_equal(
        rows.mT @ (values[..., None] * rows) / norm[..., None], x / norm[..., None], tolerance
    )


def test_eigh_is_independent_of_batch():
    x = make_ill_conditioned_matrices(12)
    x[0] = torch.nan
    values, rows = eigh(x)
    assert values[0].isnan().all()
    for index in range(1, len(x)):
        separate = eigh(x[index : index + 1])
        assert torch.equal(separate[0][0], values[index]) and torch.equal(
            separate[1][0], rows[index]
        )


@pytest.mark.parametrize("layer", [spd.LogEig(), spd.ExpEig(), spd.ReEig(0.7)], ids=repr)
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 2e-4), (torch.float64, 1e-10)])
def test_layers_match_lapack_outputs_and_gradients(layer, dtype, tolerance):
    x = with_eigenvalues(torch.tensor([0.1, 0.5, 0.5, 1, 2, 2]).repeat(spectral.LANE_COUNT, 1))
    grad, results = torch.randn_like(x), []
    for leaf, size in ((x.to(dtype, copy=True), len(x)), (x.clone(), 1)):
        y = torch.cat([layer(part) for part in leaf.requires_grad_().split(size)])
        y.backward(grad.to(y))
        results.append(torch.stack([y, leaf.grad]).double())
    assert_equal(*results, tolerance)


def test_noise_floor_uses_largest_of_unsorted_eigenvalues():
    x = torch.tensor([1e6, 0, 0]).diag().expand(spectral.LANE_COUNT, 3, 3)
    assert_equal(spd.LogEig()(x)[0], spd.LogEig()(x[0]), 1e-5)
