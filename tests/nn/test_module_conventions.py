"""Hooks, subclasses and ``reset_parameters`` behave as in any PyTorch module."""

import pytest
import torch
from torch import nn
from torch.nn.utils import prune
from torch.testing import assert_close

import hypergraph_ar as har
from hypergraph_ar.nn import HoTLayer, kernels
from hypergraph_ar.nn.kernels.hot_dispatch import can_fuse_branches

X = torch.randn(2, 2, 30, 15, 3, generator=torch.Generator().manual_seed(0))
FUSED_MODULES = [
    "branches.1",
    "branches.1.norms.0",
    "branches.0.layers.0",
    "branches.1.layers.1",
    "branches.1.layers.1.attention",
    "branches.1.layers.0.mlp_in",
    "time_first.0.attention",
]


def make_model(seed=0, **options):
    torch.manual_seed(seed)
    return har.create_model(
        "3mformer", "sbu", 4, preset="complete", orders=(1, 2), **options
    ).eval()


def assert_change_applies(model, original_logits):
    logits = model(X)
    assert not torch.allclose(logits, original_logits, atol=1e-4)
    with kernels.torch_only():
        assert_close(logits, model(X), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("name", FUSED_MODULES)
@pytest.mark.parametrize("kind", ["forward", "forward_pre", "full_backward", "full_backward_pre"])
def test_hook_runs_once_and_removing_it_restores_fusion(name, kind):
    model, calls = make_model(), []
    expected = model(X)
    with getattr(model.get_submodule(name), f"register_{kind}_hook")(lambda *a: calls.append(a)):
        logits = model(X)
        logits.sum().backward()
    assert len(calls) == 1
    assert_close(logits, expected, rtol=1e-4, atol=1e-4)
    assert can_fuse_branches(list(model.branches), X)


def test_global_hook_sees_hot_layers():
    model, modules = make_model(), []
    with nn.modules.module.register_module_forward_hook(lambda m, *_: modules.append(m)):
        model(X)
    assert sum(isinstance(module, HoTLayer) for module in modules) == 4


def test_model_hook_runs_once_under_autocast():
    model, calls = make_model(), []
    model.register_forward_hook(lambda *args: calls.append(args))
    with torch.autocast("cpu", torch.bfloat16):
        model(X)
    assert len(calls) == 1


@pytest.mark.parametrize(
    ("name", "method"),
    [(name, "forward") for name in FUSED_MODULES]
    + [("time_first.0", "pool_blocks"), ("edges_first.mp", "compute_attention")],
)
def test_subclass_override_applies(name, method):
    model = make_model()
    module, logits = model.get_submodule(name), model(X)
    base = type(module)
    override = {method: lambda *args: -getattr(base, method)(*args)}
    module.__class__ = type("Negated", (base,), override)
    assert_change_applies(model, logits)


@pytest.mark.parametrize(
    "modify",
    [
        lambda layer: prune.random_unstructured(layer.local, "weight", 0.5),
        lambda layer: setattr(layer.output, "bias", nn.Parameter(torch.ones(16))),
        lambda layer: setattr(layer.mlp_out, "forward", torch.zeros_like),
        lambda layer: setattr(layer.attention, "kind", "softmax"),
    ],
    ids=["pruned", "added bias", "patched forward", "other attention"],
)
def test_layer_modification_applies(modify):
    model = make_model()
    logits = model(X)
    modify(model.branches[1].layers[1])
    assert_change_applies(model, logits)


@pytest.mark.parametrize("options", [{}, {"variant": "tp", "time_pooling": "trilinear"}])
def test_reset_parameters_matches_new_model(options):
    model, expected = make_model(0, **options), make_model(1, **options).state_dict()
    for tensor in model.state_dict().values():
        tensor.fill_(7)
    torch.manual_seed(1)
    model.reset_parameters()
    assert_close(model.state_dict(), expected, rtol=0, atol=0)


@pytest.mark.parametrize(
    "make_module",
    [lambda: HoTLayer(3, 8, "n->n", 2), lambda: make_model(backbone="graph").branches[0]],
    ids=["n->n", "graph branch"],
)
def test_reset_parameters_overwrites_every_tensor(make_module):
    module = make_module()
    for tensor in module.state_dict().values():
        tensor.fill_(torch.nan)
    module.reset_parameters()
    assert all(tensor.isfinite().all() for tensor in module.state_dict().values())


def test_hot_layer_repr_shows_channels():
    assert repr(HoTLayer(3, 8)) == "HoTLayer(3, 8)"
