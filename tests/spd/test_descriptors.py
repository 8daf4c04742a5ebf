import numpy as np
import pytest
import torch
from pyriemann.estimation import Covariances

import spd
from tests.spd.matrices import assert_equal


def test_covariance_equals_pyriemann_plus_ridge():
    x = torch.randn(4, 30, 7, dtype=torch.float64) + 5
    expected = Covariances("scm").transform(x.mT.numpy())
    assert_equal(spd.covariance(x, ridge=0), expected)
    trace = np.trace(expected, axis1=1, axis2=2)[:, None, None]
    assert_equal(spd.covariance(x), expected + 1e-3 * trace * np.eye(7))


@pytest.mark.parametrize("per_value", [False, True])
def test_covariance_ignores_masked_frames(per_value):
    x, mask = torch.randn(3, 12, 5, dtype=torch.float64), torch.rand(3, 12) > 0.4
    expected = torch.stack([spd.covariance(clip[keep]) for clip, keep in zip(x, mask, strict=True)])
    x[~mask] = torch.nan
    assert_equal(spd.covariance(x, mask[..., None].expand_as(x) if per_value else mask), expected)


def test_covariance_with_masked_values_keeps_variances_and_is_semidefinite():
    x, mask = torch.randn(20, 15, 6, dtype=torch.float64), torch.rand(20, 15, 6) > 0.4
    x[~mask] = torch.nan
    result = spd.covariance(x, mask, ridge=0)
    assert_equal(result.diagonal(dim1=1, dim2=2), np.nanvar(x.numpy(), axis=1))
    assert torch.linalg.eigvalsh(result).min() > -1e-12


def test_covariance_of_constant_sequence_is_ridge():
    constant = torch.randn(1, 4).expand(7, 4)
    empty_mask = torch.zeros(7, dtype=torch.bool)
    for arguments in [(constant,), (constant[:1],), (torch.randn(7, 4), empty_mask)]:
        assert_equal(spd.covariance(*arguments), 1e-3 * torch.eye(4))


def test_covariance_regularizes_rank_deficient_input():
    for x in (torch.randn(2, 3), torch.randn(50, 1).expand(50, 3)):
        values = torch.linalg.eigvalsh(spd.covariance(x))
        assert values[0] > 0.9e-3 * values[-1]


@pytest.mark.parametrize("unit", [1e-6, 1e3])
def test_covariance_scales_with_squared_unit(unit):
    x = torch.randn(2, 9, 5)
    assert_equal(spd.covariance(x * unit) / unit**2, spd.covariance(x), 1e-5)


def test_covariance_passes_gradcheck_and_ignores_autocast():
    x, mask = torch.randn(2, 6, 3, dtype=torch.float64, requires_grad=True), torch.rand(2, 6) > 0.3
    assert torch.autograd.gradcheck(lambda x: spd.covariance(x, mask), x)
    expected = spd.covariance(x.float())
    with torch.autocast("cpu", torch.bfloat16):
        assert torch.equal(spd.covariance(x.float()), expected)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((torch.ones(5),), "frames, features"),
        ((torch.ones(0, 3),), "frames, features"),
        ((torch.ones(5, 3), torch.ones(3)), "mask has shape"),
        ((torch.ones(5, 3), None, -1.0), "ridge"),
        ((torch.tensor([[[1.0]], [[torch.nan]]]),), "Sequence 1 contains NaN"),
    ],
)
def test_covariance_rejects_invalid_input(arguments, message):
    with pytest.raises(spd.SPDInputError, match=message):
        spd.covariance(*arguments)
