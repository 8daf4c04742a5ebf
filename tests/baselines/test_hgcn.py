import dhg
import torch

import hypergraph_ar as har
from baselines.hgcn import HypergraphConv

LAYOUT = har.Layout("five", tuple("abcde"), ((0, 1), (1, 2), (2, 3)))
EDGES, WEIGHTS = ((0, 1, 2), (2, 3), (1, 3), (0,), (0, 1, 2, 3), (1, 2)), (2, 5, 0.5, 1, 3, 0.1)


def test_hypergraph_conv_matches_dhg_with_unequal_weights_and_isolated_joint():
    torch.manual_seed(0)
    layer = HypergraphConv(3, 16, har.Hypergraph(LAYOUT, EDGES, WEIGHTS).smoothing().float())
    reference = dhg.nn.HGNNConv(3, 16, is_last=True)
    reference.theta.weight.data, reference.theta.bias = (
        layer.theta.weight[..., 0, 0],
        layer.theta.bias,
    )
    graph, x = dhg.Hypergraph(5, list(EDGES), list(WEIGHTS)), torch.randn(2, 3, 4, 5)
    frames = x.permute(0, 2, 3, 1).flatten(0, 1)
    expected = torch.stack([reference(frame, graph) for frame in frames])
    torch.testing.assert_close(layer(x).permute(0, 2, 3, 1).flatten(0, 1), expected)


def test_hgcn_uses_hyperedge_weights():
    def compute_logits(weights):
        torch.manual_seed(0)
        graph = har.Hypergraph(LAYOUT, EDGES, weights)
        return har.create_model("hgcn", LAYOUT, 3, graph, width=16)(torch.randn(2, 1, 8, 5, 3))

    torch.testing.assert_close(compute_logits(WEIGHTS), compute_logits(WEIGHTS))
    assert not torch.allclose(compute_logits(WEIGHTS), compute_logits(()), atol=1e-3)
