import copy

import pytest
import torch
from torch.nn import functional as F

import hypergraph_ar as har
from baselines.backbone import Shortcut
from tests.helpers.datasets import run_python

NARROW = pytest.mark.parametrize("name", ["stgcn-narrow", "hgcn-narrow"])


@NARROW
def test_narrow_model_in_float32_matches_float64(name):
    torch.manual_seed(0)
    model = har.create_model(name, "sbu", 4, width=16, dropout=0)
    reference, x = copy.deepcopy(model).double(), torch.randn(3, 2, 9, 15, 3)
    outputs = model(x), reference(x.double())
    torch.testing.assert_close(outputs[0].double(), outputs[1], atol=1e-4, rtol=0)
    for out in outputs:
        out.square().sum().backward()
    actual, expected = (
        torch.cat([w.grad.flatten() for w in m.parameters()]) for m in (model, reference)
    )
    assert (actual - expected).norm() < 0.02 * expected.norm()  # Rounding flips a few ReLUs.
    torch.testing.assert_close(
        model.eval()(x).double(), reference.eval()(x.double()), atol=1e-4, rtol=0
    )


@NARROW
def test_model_ignores_absent_person(name):
    torch.manual_seed(0)
    model, x = har.create_model(name, "coco17", 4, coords=2), torch.randn(3, 2, 9, 17, 2)
    mask = torch.ones(x.shape[:4], dtype=torch.bool)
    mask[:, 1] = False
    torch.testing.assert_close(model.eval()(x, mask), model(x[:, :1]))


@NARROW
def test_narrow_model_is_half_as_wide(name):
    models = (har.create_model(key, "ntu", 60) for key in (name, name.removesuffix("-narrow")))
    assert [model.classifier.in_features for model in models] == [128, 256]


@NARROW
def test_reset_parameters_equals_construction(name):
    torch.manual_seed(0)
    model = har.create_model(name, "sbu", 4, width=2)
    expected = copy.deepcopy(model.state_dict())
    for tensor in model.state_dict().values():
        tensor.add_(1)
    torch.manual_seed(0)
    model.reset_parameters()
    torch.testing.assert_close(model.state_dict(), expected, rtol=0, atol=0)


@pytest.mark.parametrize("frames", [1, 7, 8])
def test_shortcut_matches_strided_convolution(frames):
    shortcut, x = Shortcut(3, 6, 2).double(), torch.randn(2, 3, frames, 5).double()
    torch.testing.assert_close(shortcut(x), F.conv2d(x, shortcut.weight, shortcut.bias, (2, 1)))


THIN_MODELS = """
import torch, hypergraph_ar as har
for width in (2, 4, 7):
    model = har.create_model("stgcn", "sbu", 4, width=width)
    for frames in (8, 9, 30):
        model(torch.randn(8, 1, frames, 15, 3)).square().sum().backward()
    print(width)
"""


def test_thin_models_train_on_avx2():
    assert run_python("-c", THIN_MODELS, ONEDNN_MAX_CPU_ISA="AVX2").split() == ["2", "4", "7"]
