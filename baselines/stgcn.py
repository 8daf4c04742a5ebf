"""ST-GCN: Yan, Xiong and Lin, "Spatial Temporal Graph Convolutional Networks" (AAAI 2018)."""

from functools import partial

import networkx as nx
import torch
from torch import Tensor, nn

from baselines.backbone import NARROW_WIDTH, build_backbone
from baselines.layers import JointMix
from hypergraph_ar.hypergraphs.structural_builders import build_bone_graph
from hypergraph_ar.layouts import Layout
from hypergraph_ar.models.registry import ModelContext, ModelSpec
from hypergraph_ar.nn.composite import CompositeModule

# On a CPU, the batch is split so that the convolution's output has at most this many elements.
# malloc maps larger tensors anew at every step, and the page faults cost more than `cat` does.
MAX_CHUNK_NUMEL = 2**22


def compute_spatial_partition(layout: Layout) -> Tensor:
    """Compute ``A[k, v, w]``, the normalized weight of neighbor ``v`` for joint ``w``.

    ``k`` is 0 for self loops, 1 if ``v`` is at least as far from the root as ``w``, else 2.
    """
    graph = build_bone_graph(layout)
    roots = {joint for joint, parent in enumerate(layout.parents) if joint == parent}
    hops = nx.multi_source_dijkstra_path_length(graph, roots)
    partition = torch.zeros(3, len(graph), len(graph))
    for w in graph:
        partition[0, w, w] = 1
        for v in graph[w]:
            partition[1 if hops[v] >= hops[w] else 2, v, w] = 1
    return partition / partition.sum((0, 1))


class GraphConv(CompositeModule):
    r"""ST-GCN's graph convolution, with a learned importance :math:`E` for each edge.

    .. math:: y_w = \sum_k \sum_v (A \odot E)_{kvw} (W_k x_v + b_k)

    Args:
        partition: :math:`A`, from :func:`compute_spatial_partition`.

    Shapes:
        - input: ``(B, in_channels, T, joints)``; output: ``(B, out_channels, T, joints)``.
    """

    def __init__(self, in_channels: int, out_channels: int, partition: Tensor) -> None:
        super().__init__()
        self.conv = nn.Conv2d(in_channels, len(partition) * out_channels, 1)
        self.mix = JointMix(partition, learnable=True)

    def forward(self, x: Tensor) -> Tensor:
        numel = x.numel() // x.shape[1] * self.conv.out_channels
        if torch.compiler.is_compiling() or not x.is_cpu or numel < MAX_CHUNK_NUMEL:
            return self.mix(self.conv(x))
        chunks = x.chunk(1 + numel // MAX_CHUNK_NUMEL)
        return torch.cat([self.mix(self.conv(chunk)) for chunk in chunks])


def build_stgcn(context: ModelContext) -> nn.Module:
    partition = compute_spatial_partition(context.layout)
    return build_backbone(context, partial(GraphConv, partition=partition))


# The released NTU training options.
_PAPER = {
    "frames": 300,
    "normalise": "centre",
    "streams": "joint",
    "crop": 0,
    "rotate": 0,
    "stretch": 0,
    "mirror": False,
    "epochs": 80,
    "batch_size": 64,
    "optimiser": "sgd",
    "nesterov": True,
    "learning_rate": 0.1,
    "weight_decay": 1e-4,
    "schedule": "steps",
    "milestones": (10, 50),
    "label_smoothing": 0,
    "dropout": 0.5,
}

FULL = ModelSpec(
    build_stgcn,
    {"default": {"streams": "joint"}, "paper": _PAPER, "paper-ntu60": _PAPER},
    uses_timing=True,
)
NARROW = ModelSpec(build_stgcn, {"default": {"width": NARROW_WIDTH}}, uses_timing=True)
