"""Backbone branches, which map joint features to the features of one order's hyperedges."""

from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch_geometric.nn import DenseGCNConv

from hypergraph_ar.layouts import Layout
from hypergraph_ar.nn.composite import CompositeModule
from hypergraph_ar.nn.hot import HoTLayer
from hypergraph_ar.nn.incidence import Incidence


class HoTBranch(CompositeModule):
    """``1->1`` layers followed by one ``1->n`` layer, with a LayerNorm before each.

    Args:
        widths: The input channels, followed by each layer's output channels.
        **kwargs: Passed to every :class:`HoTLayer`.

    Shapes:
        - input: ``(graphs, joints, in_channels)``.
        - output: ``(graphs, hyperedges, out_channels)``.
    """

    def __init__(self, incidence: Incidence, widths: list[int], **kwargs: Any) -> None:
        super().__init__()
        self.incidence, self.in_channels, self.out_channels = incidence, widths[0], widths[-1]
        # All branches share the first norm, so it belongs to the MLP unit.
        self.norms = nn.ModuleList([nn.Identity(), *map(nn.LayerNorm, widths[1:-1])])
        self.layers = nn.ModuleList(
            HoTLayer(*pair, "1->1" if depth < len(widths) else "1->n", incidence.order, **kwargs)
            for depth, pair in enumerate(pairwise(widths), 2)
        )

    def forward(self, x: Tensor) -> Tensor:
        for norm, layer in zip(self.norms, self.layers, strict=True):
            x = layer(norm(x), self.incidence)
        return x


class GraphBranch(CompositeModule):
    """Graph convolutions along the bones (Eq. 11); a hyperedge is the mean of its members.

    It replaces :class:`HoTBranch` in ablations, with the same ``widths`` and shapes.
    """

    bones: Tensor

    def __init__(self, incidence: Incidence, widths: list[int], layout: Layout) -> None:
        super().__init__()
        self.incidence, self.in_channels, self.out_channels = incidence, widths[0], widths[-1]
        bones = torch.zeros(incidence.num_nodes, incidence.num_nodes)
        for a, b in layout.bones:
            bones[a, b] = bones[b, a] = 1
        self.register_buffer("bones", bones, persistent=False)
        self.layers = nn.ModuleList(DenseGCNConv(*pair) for pair in pairwise(widths))

    def forward(self, x: Tensor) -> Tensor:
        for layer in self.layers:
            x = layer(x, self.bones).relu()
        members = self.incidence.to_dense(x).unflatten(0, (-1, self.incidence.order)).mean(1)
        return (x.mT @ members).mT
