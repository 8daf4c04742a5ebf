import pytest
import torch
from torch.testing import assert_close

from baselines.layers import BatchNormDropoutReLU, JointMix


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last], ids=str)
@pytest.mark.parametrize("channels", [1, 4])
def test_joint_mix_matches_einsum(memory_format, channels):
    layer = JointMix(torch.randn(3, 7, 7).relu(), learnable=True).double()
    layer.importance.data.normal_()
    x = torch.randn(2, 3 * channels, 5, 7).double().to(memory_format=memory_format)
    inputs = x.requires_grad_(), layer.importance
    actual = layer(x)
    matrix = layer.matrix * layer.importance
    expected = torch.einsum("bkctv,kvw->bctw", x.unflatten(1, (3, -1)), matrix)
    assert_close(actual, expected)
    assert actual.is_contiguous(memory_format=torch.channels_last)
    assert_close(*(torch.autograd.grad(y.sin().sum(), inputs) for y in (actual, expected)))


def test_dropout_applies_after_the_norm_and_before_the_residual():
    layer, zeros = BatchNormDropoutReLU(8, 0.25), torch.zeros(8, 8, 20, 20)
    layer.norm.bias.data.fill_(1)
    output = layer(zeros, zeros + 2)
    assert output.unique().tolist() == pytest.approx([2, 2 + 1 / 0.75])
    assert (output == 2).float().mean() == pytest.approx(0.25, abs=0.01)


def test_dropout_is_off_in_evaluation():
    layer, x = BatchNormDropoutReLU(6, 0.5).eval(), torch.randn(3, 6, 5, 7)
    assert_close(layer(x), layer.norm(x).relu())


@pytest.mark.parametrize("steps_before_reset", [0, 12])
def test_norm_statistics_start_as_a_cumulative_mean(steps_before_reset):
    layer, batches = BatchNormDropoutReLU(6), 0.01 * torch.randn(2, 3, 6, 5, 7)
    for _ in range(steps_before_reset):
        layer(torch.randn(3, 6, 5, 7))
    layer.reset_parameters()
    for batch in batches:
        layer(batch)
    assert_close(layer.norm.running_var, batches.var((1, 3, 4)).mean(0))
