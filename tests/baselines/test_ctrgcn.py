from itertools import product

import torch
from torch.testing import assert_close

from baselines.ctrgcn import ChannelTopologyConv


@torch.no_grad()
def test_channel_topology_conv_matches_loop_over_joint_pairs():
    torch.manual_seed(0)
    layer = ChannelTopologyConv(4, 6, torch.eye(5).repeat(3, 1, 1), relation_channels=2).double()
    for parameter in layer.parameters():
        parameter.normal_()
    x = torch.randn(2, 7, 5, 4, dtype=torch.float64)  # (B, T, J, C)

    query, key = (linear(x).mean(1).unflatten(-1, (3, 2)) for linear in (layer.query, layer.key))
    values = layer.value(x).unflatten(-1, (3, 6))
    expected = x.new_zeros(2, 7, 5, 6)
    for body, k, u, v in product(range(2), range(3), range(5), range(5)):
        refinement = layer.refine((query[body, u, k] - key[body, v, k]).tanh()).view(3, 6)[k]
        weight = layer.adjacency[k, u, v] + layer.alpha * refinement
        expected[body, :, u] += weight * values[body, :, v, k]

    assert_close(layer(x.permute(0, 3, 1, 2)), expected.permute(0, 3, 1, 2))
