import torch
from torch.testing import assert_close

from baselines.stgcnpp import DenseGraphConv


def test_dense_graph_conv_matches_formula_in_output_and_adjacency_gradient():
    torch.manual_seed(0)
    adjacency = torch.randn(3, 5, 5).relu().requires_grad_()
    layer, x = DenseGraphConv(4, 6, adjacency.detach()), torch.randn(2, 4, 7, 5)
    expected = torch.einsum("bkctv,kvw->bctw", layer.conv(x).unflatten(1, (3, 6)), adjacency)
    actual = layer(x)
    (actual.sum() + expected.sum()).backward()
    assert_close(actual, expected)
    assert_close(layer.mix.importance.grad, adjacency.grad, rtol=1e-4, atol=1e-4)
