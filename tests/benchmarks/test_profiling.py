import sys

import pytest
import torch
from torch import nn

from benchmarks.speed import profiling


@pytest.mark.skipif(sys.platform != "linux", reason="peak memory is read from /proc")
def test_measure_peak_memory_excludes_parent_process():
    model = nn.Sequential(nn.Upsample(size=10**6), nn.AdaptiveAvgPool1d(2), nn.Flatten())
    # 25 clips of a million floats are 100 MB.
    peak = profiling.measure_peak_memory(nn.Sequential(nn.PReLU(), model), [torch.ones(25, 1, 4)])
    assert 90e6 < peak < 350e6


def test_training_step_updates_model_and_inference_step_does_not():
    model, x = nn.Sequential(nn.BatchNorm1d(3), nn.Linear(3, 2)), torch.randn(4, 3)
    before = model[1].bias.clone()
    profiling.make_inference_step(model, [x])()
    assert model[0].num_batches_tracked == 0
    profiling.make_training_step(model, [x], torch.optim.SGD(model.parameters(), 0.1))()
    assert model[0].num_batches_tracked == 1 and model[1].bias[0] > before[0]
