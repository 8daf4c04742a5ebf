import torch
from torch import nn
from torch.testing import assert_close

from baselines.normalization import BatchNorm


def test_batch_norm_switches_from_cumulative_to_moving_average():
    torch.manual_seed(0)
    layer, reference = BatchNorm(3), nn.BatchNorm2d(3, momentum=None)
    for step, x in enumerate(torch.randn(14, 2, 3, 4, 5)):
        reference.momentum = None if step < 10 else 0.1
        assert_close(layer(x), reference(x))
        assert_close(layer.state_dict(), reference.state_dict())


def test_batch_norm_uses_running_statistics_for_single_value():
    torch.manual_seed(0)
    layer, batch, x = BatchNorm(3), torch.randn(6, 3), torch.randn(1, 3)
    layer(batch)
    assert_close(layer(x), (x - batch.mean(0)) / (batch.var(0) + layer.eps).sqrt())
    assert_close(layer.running_mean, batch.mean(0))
