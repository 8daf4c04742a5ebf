import pytest
import torch
from torch import nn

import hypergraph_ar as har
from baselines.stgcn import GraphConv, compute_spatial_partition

LAYOUTS = "ntu", "kinect-v1", "msr", "sbu", "coco17", "openpose18", "body25", "mediapipe", "fpha"


def test_stgcn_parameter_count_matches_release():
    model = har.create_model("stgcn", layout="ntu", num_classes=60)
    assert sum(weight.numel() for weight in model.parameters()) == 3_098_832


def test_stgcn_blocks_match_release():
    blocks = har.create_model("stgcn", layout="ntu", num_classes=60, preset="paper").blocks
    assert [block.temporal.out_channels for block in blocks] == [64] * 4 + [128] * 3 + [256] * 3
    assert [n for n, block in enumerate(blocks) if block.temporal.stride == (2, 1)] == [4, 7]
    assert [block.end.dropout for block in blocks] == [0] + [0.5] * 9
    assert [n for n, block in enumerate(blocks) if type(block.residual) is nn.Sequential] == [4, 7]
    assert blocks[0].residual is None


def test_partition_follows_hop_distances_on_ntu():
    assert compute_spatial_partition(har.get_layout("ntu")).count_nonzero((1, 2)).tolist() == [
        25,
        24,
        24,
    ]


@pytest.mark.parametrize("name", LAYOUTS)
def test_partition_sums_to_column_normalized_adjacency(name):
    layout = har.get_layout(name)
    adjacency = torch.eye(len(layout.joints))
    for a, b in layout.bones:
        adjacency[a, b] = adjacency[b, a] = 1
    torch.testing.assert_close(
        compute_spatial_partition(layout).sum(0), adjacency / adjacency.sum(0)
    )


@pytest.mark.parametrize("name", [name for name in LAYOUTS if name != "mediapipe"])
def test_partition_has_one_inward_and_one_outward_edge_per_bone(name):
    layout = har.get_layout(name)
    _, outward, inward = compute_spatial_partition(layout) > 0
    assert outward.sum() == inward.sum() == len(layout.bones)
    for child, parent in enumerate(layout.parents):
        assert child == parent or (outward[child, parent] and inward[parent, child])


@pytest.mark.parametrize("max_chunk_numel", [1000, 10**6])
def test_graph_conv_matches_dense_formula(monkeypatch, max_chunk_numel):
    monkeypatch.setattr("baselines.stgcn.MAX_CHUNK_NUMEL", max_chunk_numel)
    torch.manual_seed(0)
    partition = compute_spatial_partition(har.get_layout("openpose18"))
    layer, x = GraphConv(5, 16, partition), torch.randn(2, 5, 4, 18)
    layer.mix.importance.data.uniform_(0.5, 2)
    weights, biases = layer.conv.weight.view(3, 16, 5), layer.conv.bias.view(3, 16, 1)
    frames = x.transpose(1, 2)  # (B, T, C, joints)
    parts = zip(weights, biases, partition * layer.mix.importance, strict=True)
    expected = sum((weight @ frames + bias) @ links for weight, bias, links in parts)
    torch.testing.assert_close(layer(x), expected.transpose(1, 2))
