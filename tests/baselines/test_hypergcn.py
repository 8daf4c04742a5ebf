from itertools import product

import pytest
import torch
from torch.testing import assert_close

from baselines.hypergcn import AdaptiveHypergraphConv, JointEmbedding


@pytest.mark.parametrize("neighbor_count", [3, 20])
@torch.no_grad()
def test_adaptive_hypergraph_conv_matches_dense_matrices(neighbor_count):
    torch.manual_seed(0)
    adjacency = (torch.arange(5) - torch.arange(5)[:, None]).abs() <= 1
    options = {"head_count": 2, "virtual_joint_count": 2, "neighbor_count": neighbor_count}
    layer = AdaptiveHypergraphConv(16, 6, adjacency, **options).double()
    for parameter in layer.parameters():
        parameter.normal_(std=0.3)
    layer.alpha.fill_(0.7)
    x = torch.randn(3, 16, 4, 5, dtype=torch.float64)

    vertices = torch.cat([x, layer.virtual_joints[:, None].expand(3, 16, 4, 2)], 3)
    points = layer.embedding(vertices.mean(2)).view(3, 2, 2, 7)
    weights = layer.hyperedge_weight(vertices.mean(2))
    values = layer.value(vertices).view(3, 2, 3, 4, 7)
    expected = x.new_zeros(3, 2, 3, 4, 5)
    for body, head in product(range(3), range(2)):
        incidence = x.new_zeros(7, 7)
        for row, point in zip(incidence, points[body, head].T, strict=True):
            distances = (points[body, head].T - point).norm(dim=1)
            nearest = distances.argsort()[:neighbor_count]
            row[nearest] = (-distances[nearest]).softmax(0)
        weight = weights[body, head].diag()
        vertex_degree = (incidence @ weight).abs().sum(1).diag()
        edge_degree = incidence.sum(0).diag()
        smoothing = vertex_degree.inverse() @ incidence @ weight @ weight
        smoothing = smoothing @ edge_degree.inverse() @ incidence.T
        skeleton = layer.importance[head] * torch.cat([adjacency, torch.ones(5, 2)], 1)
        matrix = skeleton / skeleton.abs().sum(1, keepdim=True) + 0.7 * smoothing[:5]
        expected[body, head] = values[body, head] @ matrix.T

    assert_close(layer(x), expected.flatten(1, 2))


def test_incidence_keeps_all_tied_vertices():
    layer = AdaptiveHypergraphConv(8, 8, torch.eye(5).bool(), neighbor_count=3)
    assert_close(layer.compute_incidence(torch.zeros(1, 8, 8)), torch.full((1, 8, 8, 8), 1 / 8))


def test_joint_embedding_normalizes_each_joint_and_channel():
    torch.manual_seed(0)
    layer, x = JointEmbedding(3, 6, 5).double(), torch.randn(2, 4, 5, 3, dtype=torch.float64)
    hidden = (layer.linear(x) + layer.position).tanh()
    variance, mean = torch.var_mean(hidden, (0, 1), correction=0)
    expected = (hidden - mean) / (variance + layer.norm.eps).sqrt()
    assert_close(layer(x.permute(0, 3, 1, 2)), expected.permute(0, 3, 1, 2))
