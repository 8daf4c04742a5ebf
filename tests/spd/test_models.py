import copy
from dataclasses import replace
from functools import partial

import pytest
import torch
from safetensors.torch import load, save

import spd
from tests.spd.matrices import assert_equal, random_spd, with_eigenvalues

MODELS = {"SPDNet": spd.SPDNet} | {v: partial(spd.MSNet, variant=v) for v in spd.VARIANTS}
SMALL = spd.Architecture((22, 20, 18, 16), (2,), threshold=1e-2, normalise=False)


def assert_paths_agree(fast, x):
    layered = copy.deepcopy(fast)
    layered.fast = False
    results = []
    for model in (fast, layered):
        leaf = x.clone().requires_grad_()
        logits = model(leaf)
        logits.sin().sum().backward()
        gradients = [
            p.manifold.egrad2rgrad(p, p.grad) if hasattr(p, "manifold") else p.grad
            for p in model.parameters()
        ]
        results.append([logits, model.features(x), leaf.grad, *gradients])
    for actual, reference in zip(*results, strict=True):
        assert_equal(actual, reference, 1e-8 * max(1, reference.abs().max().item()))


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("sizes", [(22, 20, 18, 16), (22, 18, 16), (22, 16)], ids=str)
@pytest.mark.parametrize("low", [0, 2, 4])
@pytest.mark.parametrize("normalise", [False, True])
def test_fast_path_equals_layered_path(name, sizes, low, normalise):
    """``low`` of the four inputs have eigenvalues that every ReEig must rectify."""
    values = torch.rand(4, 22) + 0.1
    values[:low, :12] = torch.tensor([0, 0, 0, 0, 1e-6, 1e-5]).repeat(2)
    architecture = replace(SMALL, sizes=sizes, normalise=normalise)
    assert_paths_agree(MODELS[name](architecture, 3, dtype=torch.float64), with_eigenvalues(values))


@pytest.mark.parametrize(("name", "width"), [("cg", 1434), ("fpha", 1966), ("ucf-sub", 4249)])
def test_published_networks_have_expected_width_and_matching_paths(name, width):
    preset = spd.PRESETS[name]
    model = spd.MSNet(preset.architecture, preset.num_classes, dtype=torch.float64)
    assert model.head.weight.shape == (preset.num_classes, width)
    samples = torch.randn(2, 10, preset.architecture.sizes[0], dtype=torch.float64)
    assert_paths_agree(model, spd.covariance(samples / 10, ridge=0))


def test_features_pass_gradcheck():
    model = spd.MSNet(spd.Architecture((10, 9, 9), (2,)), 2, dtype=torch.float64).eval()
    x = torch.stack([random_spd(10), torch.eye(10)]).requires_grad_()
    assert torch.autograd.gradcheck(model.features, x, fast_mode=True)


@pytest.mark.parametrize("size", [1, 2, 3, 5, 17, 30, 45, 60, 400])
@pytest.mark.parametrize("name", ["SPDNet", "MS", "PS"])
def test_default_network_trains_at_any_size_with_batch_size_one(name, size):
    model = MODELS[name](size, 3)
    for x in random_spd(2, 1, size):
        logits = model(x)
        logits.square().sum().backward()
    assert logits.shape == (1, 3)
    assert all(p.grad.isfinite().all() for p in model.parameters())
    assert model.head.weight.grad.abs().max() > 0


@pytest.mark.parametrize("name", MODELS)
def test_logits_are_independent_of_batch(name):
    model, x = MODELS[name](22, 3, dtype=torch.float64), random_spd(5, 22)
    x[1], x[2] = 0, 1e6 * x[2]
    model(x)
    batched = model.eval()(x)
    assert not torch.allclose(batched[0], batched[3]), "input is ignored"
    assert_equal(batched, torch.cat([model(one) for one in x.split(1)]))
    assert model(x[:0]).shape == (0, 3)


@pytest.mark.parametrize(
    "architecture", [22, replace(SMALL, threshold=1e-5)], ids=["default", "paper"]
)
@pytest.mark.parametrize("fast", [True, False])
def test_msnet_is_finite_on_zero_singular_and_large_inputs(architecture, fast):
    singular = spd.covariance(torch.randn(3, 22), ridge=0)
    one_frame = spd.covariance(torch.randn(1, 22))
    x = torch.stack([torch.zeros(22, 22), singular, 1e6 * singular, one_frame])
    model = spd.MSNet(architecture, 3, fast=fast)
    logits = model(x)
    logits.logsumexp(-1).sum().backward()
    assert all(t.isfinite().all() for t in (logits, *(p.grad for p in model.parameters())))
    assert model(torch.zeros(1, 22, 22, dtype=torch.uint8)).isfinite().all()


@pytest.mark.parametrize("unit", [1e-50, 1e6])
def test_default_network_is_unit_invariant(unit):
    model, x = spd.MSNet(12, 3), random_spd(8, 12)
    assert_equal(copy.deepcopy(model)(x * unit), model(x), 1e-6)


@pytest.mark.parametrize("fast", [True, False])
def test_msnet_is_unaffected_by_autocast(fast):
    plain, x = spd.MSNet(replace(SMALL, normalise=True), 3, fast=fast), random_spd(4, 22).float()
    mixed = copy.deepcopy(plain)
    with torch.autocast("cpu", torch.bfloat16):
        logits = mixed(x)
    expected = plain(x)
    (logits.square().sum() + expected.square().sum()).backward()
    assert torch.equal(logits, expected)
    assert torch.equal(mixed.trunk[0].weight.grad, plain.trunk[0].weight.grad)


def test_state_dict_round_trips_through_safetensors():
    model, restored, x = spd.MSNet(12, 3), spd.MSNet(12, 3), random_spd(6, 12)
    model(x).square().sum().backward()
    spd.make_optimizer(model.parameters()).step()
    restored.load_state_dict(load(save(model.state_dict())))
    assert torch.equal(restored.eval()(x), model.eval()(x))


def test_reset_parameters_equals_construction():
    architecture, x = replace(SMALL, normalise=True), random_spd(6, 22)
    model = spd.MSNet(architecture, 3)
    model(x).square().sum().backward()
    spd.make_optimizer(model.parameters()).step()
    torch.manual_seed(1)
    model.reset_parameters()
    torch.manual_seed(1)
    expected = spd.MSNet(architecture, 3).state_dict()
    torch.testing.assert_close(model.state_dict(), expected, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: spd.MSNet(9, 2)(torch.eye(9)), r"x\[None\]"),
        (lambda: spd.MSNet(9, 2)(torch.eye(8)[None]), "Expected 9×9 matrices, got 8×8"),
        (lambda: spd.MSNet(0, 2), "must be positive"),
        (lambda: spd.MSNet(9, 0), "num_classes"),
        (lambda: spd.MSNet(9, 2, "XL"), "Unknown MSNet variant"),
        (lambda: spd.MSNet(spd.Architecture((30, 20)), 2), "must be a square"),
        (lambda: spd.MSNet(spd.Architecture((30, 16), (5,)), 2), "window must be in 1..4"),
        (lambda: spd.MSNet(spd.Architecture((30, 16)), 2, "S"), "needs a window"),
    ],
)
def test_msnet_rejects_invalid_arguments(call, message):
    with pytest.raises(spd.SPDInputError, match=message):
        call()
