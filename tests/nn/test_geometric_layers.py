"""The layers of the geometric 3Mformer, against references that fold nothing."""

import pytest
import torch
from torch.nn import functional as F
from torch.testing import assert_close

import hypergraph_ar as har
from hypergraph_ar.hypergraphs.geometry import count_features
from hypergraph_ar.nn import second_order_pooling as second_order
from hypergraph_ar.nn.channel_pooling import ChannelMultiOrderPooling, ChannelTemporalPooling
from hypergraph_ar.nn.geometry_embedding import (
    EPSILON,
    STATISTICS_STRIDE,
    GeometryEmbedding,
    OrderEmbedding,
)
from hypergraph_ar.nn.temporal_convolution import TemporalConvolution
from tests.helpers.hypergraphs import make_chain

GRAPH = har.Hypergraph(make_chain(5), [(0,), (3,), (1, 4), (2, 0), (4, 0, 2), (1, 0, 3, 4)])


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def randomize(module):
    """Return the module in float64 and evaluation mode, with no default weight or statistic."""
    for name, tensor in module.double().state_dict().items():
        if tensor.is_floating_point():
            tensor.uniform_(*((0.5, 1) if "running" in name else (-0.5, 0.5)))
        if name.endswith("running_moments"):
            tensor[1] += 1
    return module.eval()


def assert_same_output_and_gradients(module, actual, expected):
    assert expected.std() > 0.01
    assert_close(actual, expected)
    weights = list(module.parameters())
    assert_close(*(torch.autograd.grad(y.sin().sum(), weights) for y in (actual, expected)))


def compute_block_basis(frames):
    return torch.cat([frames.mean(0, True), frames.diff(dim=0)])


def test_order_embedding_in_training_standardizes_observed_sample():
    layer = OrderEmbedding(torch.ones(3, 4), 4, 5).double()
    features, mask = 2 + torch.randn(3, 4, 2, 1, 9, 6).double(), torch.rand(2, 1, 9, 6) > 0.3
    values = compute_block_basis(features)
    sample = values[..., ::STATISTICS_STRIDE, :][:, :, mask[:, :, ::STATISTICS_STRIDE]]
    variance, mean = torch.var_mean(sample, 2, correction=0)
    standardized = (values.permute(2, 3, 4, 5, 0, 1) - mean) / (variance + EPSILON).sqrt()
    expected = F.linear(standardized.flatten(4), layer.weight.flatten(1))
    actual = layer(features, mask.double())
    assert_close(layer.eval()(features, mask.double()), actual)
    assert_close(actual, expected, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize(("coords", "frames", "block_size"), [(3, 6, 2), (2, 7, 3), (3, 2, 1)])
def test_geometry_embedding_matches_loop_over_blocks(coords, frames, block_size):
    layer = randomize(GeometryEmbedding(GRAPH, coords=coords, block_size=block_size, timing=True))
    x, mask = torch.randn(1, 1, frames, 5, coords + 2).double(), torch.rand(1, 1, frames, 5) > 0.1
    features, edge_mask = layer.geometry(x[0, 0, ..., :coords], mask[0, 0])
    rows = []
    for start in range(0, frames, block_size):
        block = torch.arange(start, start + block_size).clamp(max=frames - 1)
        for index, edge in enumerate(GRAPH.edges):
            values = features[block, index, : count_features(len(edge), coords)]
            if len(edge) == 1:
                values = torch.cat([values, x[0, 0, block, edge[0], coords:]], 1)
            order, count = layer.orders[len(edge) - 1], values.shape[1]
            mean, square = order.running_moments[..., :count]
            values = (compute_block_basis(values) - mean) / (square - mean**2 + EPSILON).sqrt()
            y = (order.weight[..., :count] * values).sum((1, 2)) * edge_mask[block, index].all()
            rows.append((y + layer.bias[index]).clamp(0, 6))
    expected = torch.stack(rows).view(1, -1, len(GRAPH), 8)
    assert_close(layer(x, mask), expected, rtol=1e-5, atol=1e-5)


def test_geometry_embedding_relates_two_people():
    """Without order 1, only the features between people depend on where the second one is."""
    layer = randomize(GeometryEmbedding(GRAPH.filter(lambda edge: len(edge) > 1)))
    near = torch.randn(1, 2, 4, 5, 3).double()
    far = near + torch.tensor([0, 3]).view(2, 1, 1, 1)
    assert_close(layer(near + 3), layer(near))
    assert (layer(far) - layer(near)).abs().amax((0, 1, 3)).gt(1e-3).tolist() == [1, 1, 0, 0]


@pytest.mark.parametrize("attend", [True, False])
def test_channel_multi_order_pooling_matches_loop_over_blocks(attend):
    incidences = GRAPH.incidence().to_dense().float().split([2, 2, 1, 1], 1)
    layer = randomize(ChannelMultiOrderPooling(3, 7, incidences, attend))
    m, rows = torch.randn(2, 4, 6, 3).double(), []
    means = torch.block_diag(*(h / h.sum(1, True).clamp(min=1) for h in incidences))
    offsets = (part / part.shape[1] ** 0.5 for part in layer.offsets.split([2, 2, 1, 1], 1))
    pooling = (means + torch.block_diag(*offsets)).T
    weight = layer.weight.permute(2, 3, 0, 1).flatten(1)
    for clip in m.mT:
        for block in clip:
            if attend:
                query, key = layer.mixes[:2] @ clip.mean(0)
                block = block + (query @ key.T / 6).softmax(1) @ layer.mixes[2] @ block
            rows.append(weight @ (block @ pooling).flatten())
    assert_same_output_and_gradients(layer, layer(m), torch.stack(rows).view(2, 4, 7))


@pytest.mark.parametrize(("heads", "used_heads"), [(1, 1), (3, 3), (4, 2)])
def test_channel_temporal_pooling_matches_attention_over_channels(heads, used_heads):
    layer, m = randomize(ChannelTemporalPooling(6, heads)), torch.randn(2, 5, 6).double()
    parts = *layer.query_key(m).chunk(2, 2), layer.value(m)
    query, key, value = (part.mT.unflatten(1, (used_heads, -1)) for part in parts)
    attended = F.scaled_dot_product_attention(query, key, value, scale=1 / 5).flatten(1, 2)
    assert_same_output_and_gradients(layer, layer(m), (m.mT + attended).mean(2))


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize(("dilation", "blocks"), [(1, 5), (2, 5), (2, 1)])
def test_temporal_convolution_matches_conv1d(dilation, blocks, training):
    layer = randomize(TemporalConvolution(4, dilation)).train(training)
    x = torch.randn(3, blocks, 4).double()
    kernel = layer.convolution.weight.view(4, 3, 4).mT
    statistics = layer.norm.running_mean.clone(), layer.norm.running_var.clone()
    y = F.batch_norm(x.mT, *statistics, layer.norm.weight, layer.norm.bias, training)
    y = F.conv1d(y, kernel, layer.convolution.bias, padding=dilation, dilation=dilation)
    assert_same_output_and_gradients(layer, layer(x), x + layer.output(y.mT.relu()))


def test_temporal_convolution_drops_whole_clips_and_preserves_mean():
    layer, x = TemporalConvolution(4, drop_path=0.25).double(), torch.randn(400, 3, 4).double()
    dropped, layer.drop_path = layer(x) - x, 0
    gain = (dropped / (layer(x) - x)).flatten(1).round(decimals=5)
    assert (gain == gain[:, :1]).all() and gain.unique().tolist() == pytest.approx([0, 4 / 3], 1e-4)
    assert gain.mean().item() == pytest.approx(1, abs=0.08)


@pytest.mark.parametrize("blocks", [1, 4, 20])
def test_second_order_pooling_matches_newton_schulz_on_eigenvalues(blocks):
    x = torch.randn(2, blocks, 3, dtype=torch.float64)
    time = (torch.arange(blocks).double()[:, None] + 0.5) * torch.pi / blocks
    cosines = second_order.COSINE_GAIN * (time * torch.arange(second_order.COSINE_COUNT)).cos()
    z = torch.cat([x, cosines.expand(2, -1, -1)], 2)
    eigenvalues, axes = torch.linalg.eigh(z.mT @ z / blocks)
    roots = eigenvalues.clamp(min=0).sqrt()
    gain = roots / (eigenvalues.sum(1, True) + second_order.EPSILON).sqrt()
    for _ in range(second_order.ITERATIONS):
        gain = gain * (3 - gain**2) / 2
    assert gain[:, -1].min() > 0.99, "the largest eigenvalue's root is not reached"
    expected = axes * (roots * gain)[:, None] @ axes.mT
    assert_close(second_order.SecondOrderPooling(3)(x), expected.flatten(1))
