"""MP and TP, alone and as 3Mformer joins them, against the dense equations."""

from itertools import combinations
from typing import get_args

import pytest
import torch
from torch.testing import assert_close

import hypergraph_ar as har
from hypergraph_ar.config import Attention, EdgePooling, TimePooling, Tokens, Variant
from hypergraph_ar.nn import MultiOrderPooling, TemporalPooling
from hypergraph_ar.nn.incidence import Incidence
from tests.nn import dense_pooling as dense

JOINTS = 5
COMPLETE = [edge for order in (1, 2, 3) for edge in combinations(range(JOINTS), order)]
# No order 2, members out of order, and joints that an order leaves out.
SPARSE = [(3,), (0,), (2, 0, 1), (1, 3, 2), (3, 0, 1), (4, 2, 0, 1)]


@pytest.fixture(autouse=True)
def float64():
    """Layers are built in float64, so that constants such as 1/3 are not rounded first."""
    torch.manual_seed(0)
    torch.set_default_dtype(torch.float64)
    yield
    torch.set_default_dtype(torch.float32)


def perturb_parameters(module):
    """Add noise, since initial values such as one would hide the misuse of a weight."""
    for weight in module.parameters():
        weight.data += 0.1 * torch.randn_like(weight)
    return module


def make_incidences(edges):
    def make_incidence(order):
        selected = [edge for edge in edges if len(edge) == order]
        pairs = [(joint, number) for number, edge in enumerate(selected) for joint in edge]
        return Incidence(torch.tensor(pairs).T, JOINTS, order)

    return [make_incidence(order) for order in sorted(set(map(len, edges)))]


def assert_same_with_gradients(actual, expected, *leaves):
    probe = torch.randn(expected.shape)
    results = [
        (out, *torch.autograd.grad((out * probe).sum(), leaves)) for out in (actual, expected)
    ]
    assert_close(*results, rtol=1e-10, atol=1e-10)


@pytest.mark.parametrize("pooling", get_args(EdgePooling))
@pytest.mark.parametrize("edges", [COMPLETE, SPARSE], ids=["complete", "sparse"])
# COMPLETE's orders end at 5, 15 and 25. The heads of 5 end there too, and the others straddle.
@pytest.mark.parametrize("heads", [0, 1, 2, 3, 4, 5, 40])
def test_mp_matches_equations_8_and_9(pooling, edges, heads):
    layer = perturb_parameters(
        MultiOrderPooling(6, make_incidences(edges), heads, pooling, attend=heads > 0)
    )
    m = torch.randn(2, len(edges), 6, requires_grad=True)
    options = edges, JOINTS, heads, pooling, heads > 0
    expected = torch.stack([dense.apply_mp(layer, clip.T, *options) for clip in m])
    assert_same_with_gradients(layer(m), expected.mT.flatten(1, 2), m, *layer.parameters())


@pytest.mark.parametrize("pooling", get_args(TimePooling))
@pytest.mark.parametrize("attention", get_args(Attention))
@pytest.mark.parametrize(("blocks", "heads"), [(7, 0), (7, 1), (7, 3), (8, 4), (2, 4), (1, 4)])
def test_tp_matches_equation_10(pooling, attention, blocks, heads):
    layer = perturb_parameters(
        TemporalPooling(blocks, 3, 5, heads, pooling, attention, 6, attend=heads > 0)
    )
    m = torch.randn(2, 5, blocks, 3, requires_grad=True)
    options = heads, pooling, attention, heads > 0
    expected = [dense.apply_tp(layer, clip.permute(2, 0, 1), *options).T for clip in m]
    assert_same_with_gradients(layer(m), torch.stack(expected), m, *layer.parameters())


def test_kernel_tp_converges_to_softmax():
    m = 0.5 * torch.randn(2, 5, 8, 3)

    def measure_distance(features):
        layer = TemporalPooling(8, 3, 5, 2, "average", "kernel", features)
        exact = [dense.apply_tp(layer, c.permute(2, 0, 1), 2, "average", "softmax") for c in m]
        return (layer(m) - torch.stack(exact).mT).norm().item()

    few, more, many = (sum(measure_distance(count) for _ in range(10)) for count in (4, 64, 1024))
    assert few > 1.5 * more > 2.25 * many


def classify_densely(model, m, variant, tokens):
    """Apply Section 4.3.3, from one clip's ``(channels, hyperedges, blocks)`` to its logits."""
    channels, _, blocks = m.shape

    def apply_mp(layer, m, kind):
        pooling = "average" if variant == "backbone" else "weighted"
        attend = variant != "backbone" and kind in tokens
        return dense.apply_mp(layer, m, COMPLETE, JOINTS, 2, pooling, attend)

    def apply_tp(layer, m, kind):
        return dense.apply_tp(layer, m, 2, "rank", "softmax", kind in tokens)

    outputs = []
    if variant in ("backbone", "mp", "mp-tp", "two-branch"):
        o = apply_mp(model.edges_first.mp, m.permute(2, 0, 1).flatten(0, 1), "channel-block")
        o = o.unflatten(1, (blocks, channels)).permute(2, 0, 3, 1).flatten(1, 2)
        if variant in ("backbone", "mp"):
            outputs.append(o.mean(2))
        else:
            outputs.append(apply_tp(model.edges_first.tp, o, "order-channel-joint"))
    if variant in ("tp", "tp-mp", "two-branch"):
        first, second = model.time_first
        o = apply_tp(first, m, "channel-hyperedge")
        if variant == "tp":
            fc = torch.kron(second.mix, second.pool) / len(COMPLETE) ** 0.5
            outputs.append((o.flatten() @ fc).view(channels, -1))
        else:
            outputs.append(apply_mp(second, o, "channel").transpose(0, 1).flatten(1))
    return model.classifier(torch.cat([o.T.flatten() for o in outputs]))


@pytest.mark.parametrize(
    ("variant", "tokens"),
    [(variant, get_args(Tokens)) for variant in get_args(Variant)]
    + [("two-branch", (kind,)) for kind in get_args(Tokens)],
)
def test_variant_matches_dense_composition(variant, tokens):
    layout = har.Layout("chain", tuple("abcde"), ((0, 1), (1, 2), (2, 3), (3, 4)))
    options = {"frames": 4, "block_size": 1, "block_stride": 1, "channels": 3, "heads": 2}
    options |= {"attention": "softmax", "time_pooling": "rank", "variant": variant}
    model = perturb_parameters(
        har.create_model("3mformer", layout, 7, tokens=tokens, **options)
    ).eval()
    m = torch.randn(2, len(COMPLETE), 4, 3, requires_grad=True)
    expected = [classify_densely(model, clip.permute(2, 0, 1), variant, tokens) for clip in m]
    parts = filter(None, [model.edges_first, model.time_first, model.classifier])
    weights = [weight for part in parts for weight in part.parameters()]
    assert_same_with_gradients(model.classify(m), torch.stack(expected), m, *weights)
