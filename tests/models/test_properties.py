"""What must hold for every registered model, and for each configuration of 3Mformer."""

from math import comb
from typing import get_args

import pytest
import torch
from torch.nn import functional as F
from torch.testing import assert_close

import hypergraph_ar as har
from hypergraph_ar.config import Variant
from hypergraph_ar.models.registry import build_config, get_model_spec

# Sizes differ from axis to axis, so that swapped axes are detected.
CLIPS, PEOPLE, FRAMES, JOINTS, CLASSES = 4, 2, 11, 7, 5
BONES = (0, 1), (1, 2), (1, 3), (3, 4), (1, 5), (5, 6)
LAYOUT = har.Layout("small", tuple("abcdefg"), BONES)
SMALL = {"frames": FRAMES, "block_size": 3, "embedding": 10, "channels": 16}
SMALL |= {"width": 16, "hypergraph": "complete", "pca_components": 24}
COMPLETE = {"preset": "complete", "block_stride": 2}
GEOMETRIC_VARIANTS = [
    {"preset": "lite"},
    {"coords": 2, "hypergraph": "landmarks", "orders": "1,2,3,4,5"},
    {"orders": "2,4", "layers": 2, "heads": 3, "attention": "softmax"},
    {"normalise": "body", "streams": "motion"},
]
COMPLETE_VARIANTS = [
    {},
    *({"variant": variant} for variant in get_args(Variant) if variant != "two-branch"),
    *({"orders": orders} for orders in ("1", "5", "2,4", "1,2,3,4,5")),
    {"coords": 2},
    {"layers": 1, "heads": 1},
    {"layers": 5, "heads": 7, "channels": 9},
    {"attention": "softmax", "time_pooling": "trilinear"},
    {"edge_pooling": "max", "time_pooling": "attentional"},
    {"backbone": "graph"},
    {"preset": "paper"},
]
CASES = [(name, {}) for name in har.list_models()]
CASES += [("msnet", {"preset": "joints"})]
CASES += [("3mformer", options) for options in GEOMETRIC_VARIANTS]
CASES += [("3mformer", COMPLETE | options) for options in COMPLETE_VARIANTS]


@pytest.fixture(
    params=CASES, ids=lambda case: ":".join([case[0], *(f"{k}={v}" for k, v in case[1].items())])
)
def case(request):
    return request.param


def make_model(name, options, seed=0):
    torch.manual_seed(seed)
    return har.create_model(name, LAYOUT, CLASSES, **SMALL | options)


@pytest.fixture
def batch(case):
    """Clips with gaps, in which the second clip lacks one person and the third the other."""
    torch.manual_seed(1)
    x = torch.randn(CLIPS, PEOPLE, FRAMES, JOINTS, case[1].get("coords", 3))
    mask = torch.rand(x.shape[:-1]) > 0.1
    mask[1, 1] = mask[2, 0] = False
    return x, mask


@pytest.fixture
def model(case, batch):
    """In evaluation, with weights and statistics that are no longer the initial zeros and ones."""
    model = make_model(*case)
    with torch.no_grad():
        for weight in model.parameters():
            weight += 0.02 * torch.randn_like(weight)
        model(*batch)
    return model.eval()


def assert_logits_close(first, second):
    assert_close(first, second, rtol=1e-4, atol=1e-4)


@torch.no_grad()
def test_forward_is_independent_of_batch(model, batch):
    together = model(*batch)
    assert together.shape == (CLIPS, CLASSES)
    assert (together[0] - together[3]).abs().max() > 1e-3, "the input is ignored"
    separate = [model(x[None], mask[None]) for x, mask in zip(*batch, strict=True)]
    assert_logits_close(together, torch.cat(separate))


@torch.no_grad()
def test_forward_ignores_absent_person(model, batch):
    x, mask = batch
    mask[:, 0], mask[:, 1] = True, False
    assert_logits_close(model(x, mask), model(x[:, :1]))


@pytest.mark.parametrize("training", [False, True])
@torch.no_grad()
def test_forward_ignores_masked_values(model, batch, training):
    x, mask = batch
    invalid = torch.tensor([torch.nan, torch.inf, -1e30, 5])[torch.randint(4, x.shape)]

    def compute_logits(x):
        torch.manual_seed(0)
        return model.train(training)(x, mask)

    assert torch.equal(compute_logits(x), compute_logits(x.where(mask[..., None], invalid)))


@torch.no_grad()
def test_forward_is_invariant_to_person_order(model, batch):
    x, mask = batch
    both = model(x, mask)
    assert_logits_close(both, model(x.flip(1), mask.flip(1)))
    assert (both[0] - model(x[:1, :1], mask[:1, :1])).abs().max() > 1e-3, "a person is ignored"


def test_backward_reaches_every_parameter(model, batch):
    F.cross_entropy(model.train()(*batch), torch.arange(CLIPS)).backward()
    for name, weight in model.named_parameters():
        assert weight.grad is not None and weight.grad.isfinite().all(), name
        assert weight.grad.any(), name


def test_seed_determines_weights(case):
    first, again, other = (make_model(*case, seed).state_dict() for seed in (0, 0, 1))
    assert_close(first, again, rtol=0, atol=0)
    assert not all(torch.equal(first[name], other[name]) for name in first)


@pytest.mark.parametrize("frames", [1, FRAMES])
def test_single_frame_clips_give_finite_logits_and_gradients(case, batch, frames):
    model = make_model(case[0], case[1] | {"frames": frames})
    logits = model(*(part[:, :, :1] for part in batch))
    F.cross_entropy(logits, torch.arange(CLIPS)).backward()
    assert logits.isfinite().all()
    assert all(weight.grad.isfinite().all() for weight in model.parameters())


@pytest.mark.parametrize("orders", [(1,), (4,), (2, 5), (1, 2, 3, 4, 5)])
def test_multi_order_tensor_has_every_sorted_tuple(orders):
    m = make_model("3mformer", COMPLETE | {"orders": orders}).compute_hyperedge_features(
        torch.randn(3, 1, 11, JOINTS, 3)
    )
    assert m.shape == (3, sum(comb(JOINTS, order) for order in orders), 5, 16)


@pytest.mark.parametrize("preset", ["complete", "paper"])
def test_3mformer_has_at_most_4_4_million_parameters_at_the_ntu_shape(preset):
    shape = {"orders": (1, 2, 3), "frames": 64, "block_size": 10, "block_stride": 5}
    model = har.create_model("3mformer", "ntu", 60, preset=preset, **shape)
    assert model.compute_hyperedge_features(torch.randn(1, 2, 64, 25, 3)).shape == (1, 2625, 11, 16)
    assert sum(weight.numel() for weight in model.parameters()) <= 4_400_000


@pytest.mark.parametrize("name", har.list_models())
def test_timing_channels_change_logits(name):
    model = make_model(name, {"streams": "joint,motion"})
    x = torch.randn(CLIPS, 1, FRAMES, JOINTS, 5)
    with torch.no_grad():
        if fit := get_model_spec(name).fit:
            fit(model, lambda: [(x, x[..., 0].isfinite(), torch.arange(CLIPS))])
        model(x)
        assert get_model_spec(name).uses_timing
        assert not torch.equal(model.eval()(x), model(x[..., :3]))


@pytest.mark.parametrize("name", har.list_models())
def test_published_presets_do_not_follow_default_pipeline(name):
    for preset, options in get_model_spec(name).presets.items():
        if preset not in ("default", "lite"):
            config = build_config({"model": name, "preset": preset})
            assert "frames" in options and config.normalise != "scene" and not config.has_timing
            assert config.spd_descriptor == "joints" and not config.balance
