"""The CPU kernels against the PyTorch layers that define them, run in float64."""

from copy import deepcopy

import pytest
import torch
from torch.nn import functional as F

import hypergraph_ar as har
from hypergraph_ar.nn import kernels
from hypergraph_ar.nn.kernels import hot, linear, multi_order_pooling, temporal_pooling

CASES = {
    "default": {},
    "one layer, one block": {"layers": 1, "frames": 6},
    "three layers, orders with a gap": {"layers": 3, "orders": "1,4", "budget": 70},
    "average pooling, no max": {"edge_pooling": "average", "time_pooling": "average"},
    "32 channels": {"channels": 32, "features": 2, "orders": "2"},
    "mixed sizes": {"hypergraph": "bones+parts"},
}


def make_model_and_batch(**options):
    torch.manual_seed(0)
    model = har.create_model(
        "3mformer", "sbu", 5, preset="complete", dropout=0, edge_dropout=0, **options
    )
    x, mask = torch.randn(3, 2, 30, 15, 3), torch.ones(3, 2, 30, 15, dtype=torch.bool)
    mask[1, 0] = False
    return model, x, mask


def compute_gradients(model, x, mask):
    x = x.clone().requires_grad_()
    logits = model(x, mask)
    F.cross_entropy(logits, torch.arange(len(x))).backward()
    return {"logits": logits, "x": x.grad} | {n: p.grad for n, p in model.named_parameters()}


@pytest.mark.parametrize("options", CASES.values(), ids=CASES)
def test_kernels_match_pytorch_outputs_and_gradients(options, monkeypatch):
    ran = set()

    def record_calls(module):
        parallel_for = module.parallel_for
        monkeypatch.setattr(module, "parallel_for", lambda *a: (ran.add(module), parallel_for(*a)))

    for module in (multi_order_pooling, hot, temporal_pooling):
        record_calls(module)
    model, x, mask = make_model_and_batch(**options)
    expected = compute_gradients(deepcopy(model).double(), x.double(), mask)
    assert not ran
    for name, value in compute_gradients(model, x, mask).items():
        error = (value - expected[name]).norm()
        assert error <= 1e-4 * expected[name].norm() + 1e-8, name
    assert len(ran) == 3


def test_kernels_are_independent_of_thread_count(monkeypatch):
    monkeypatch.setattr(temporal_pooling, "MIN_PARALLEL_ROW_COUNT", 0)
    model, x, mask = make_model_and_batch()
    before, results = torch.get_num_threads(), []
    try:
        for threads in (1, 3):
            torch.set_num_threads(threads)
            results.append(compute_gradients(deepcopy(model), x[:1], mask[:1]))
    finally:
        torch.set_num_threads(before)
    torch.testing.assert_close(*results)


def test_kernels_match_pytorch_for_large_logits():
    model, x, mask = make_model_and_batch()
    for branch in model.eval().branches:
        branch.layers[-1].key_value.weight.data *= 8
    with torch.inference_mode():
        fused = model.compute_hyperedge_features(x, mask)
        logits = model.classify(fused / 8)
        with kernels.torch_only():
            torch.testing.assert_close(
                fused, model.compute_hyperedge_features(x, mask), atol=2e-3, rtol=1e-4
            )
            torch.testing.assert_close(logits, model.classify(fused / 8), atol=1e-4, rtol=1e-4)


def test_kernels_propagate_nan():
    model, x, mask = make_model_and_batch()
    model.branches[2].layers[0].key_value.weight.data[0, 0] = torch.nan
    assert model(x, mask).isnan().all()


def test_apply_linear_matches_pytorch_on_large_input():
    torch.manual_seed(0)
    x, weight, bias = torch.randn(17, 9, 7, 12), torch.randn(5, 12), torch.randn(5)
    assert x[..., 0].numel() > linear.MIN_CONV_ROWS
    torch.testing.assert_close(linear.apply_linear(x, weight, bias), F.linear(x, weight, bias))


def test_dropout_drops_fraction_p_and_preserves_mean():
    torch.manual_seed(0)
    layer, x = linear.Dropout(0.3), torch.ones(20_001, 4)
    out = layer(x)
    torch.testing.assert_close(out.unique(), torch.tensor([0, 1 / 0.7]))
    assert ((out == 0).float().mean(0) - 0.3).abs().max() < 0.015
    assert torch.equal(layer.eval()(x), x)


def test_autocast_leaves_kernels_in_float32():
    model, x, mask = make_model_and_batch()
    with torch.autocast("cpu", torch.bfloat16):
        logits = model.eval()(x, mask)
    assert torch.equal(logits, model(x, mask))
