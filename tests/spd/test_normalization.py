import pytest
import torch
from pyriemann.geometry.base import powm
from pyriemann.geometry.mean import mean_logeuclid

from spd.normalization import VARIANCE_FLOOR, WHITENING_SAMPLES, HalfWhiten, RunningStandardization
from tests.spd.matrices import assert_equal, random_spd


@pytest.mark.parametrize("batch_size", [1, 7])
def test_standardization_is_independent_of_batch_size(batch_size):
    layer, x = (
        RunningStandardization(3, torch.float64),
        torch.randn(40, 3, dtype=torch.float64) * 3 + 5,
    )
    for batch in x.split(batch_size):
        layer(batch)
    expected = (x - x.mean(0)) / (x.var(0, correction=0) + VARIANCE_FLOOR).sqrt()
    assert_equal(layer.eval()(x), expected)


@pytest.mark.parametrize("batch_size", [1, 7])
def test_whitening_uses_log_euclidean_mean(batch_size):
    layer, x = HalfWhiten(4, 1e-9, torch.float64), random_spd(20, 4)
    for batch in x.split(batch_size):
        layer(batch)
    scale = torch.linalg.eigvalsh(x).mean(-1, keepdim=True)
    unit = x / scale[..., None]
    transform = torch.from_numpy(powm(mean_logeuclid(unit.numpy()), -0.25))
    assert_equal(layer.eval()(x)[0], transform @ unit @ transform)
    assert_equal(layer(x)[1], scale.log())


def test_whitening_is_frozen_after_sample_limit():
    layer = HalfWhiten(2, 1e-9)
    layer(random_spd(WHITENING_SAMPLES, 2))
    before = layer.transform.clone()
    layer(random_spd(50, 2))
    assert torch.equal(layer.transform, before)
