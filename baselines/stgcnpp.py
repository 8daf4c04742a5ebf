"""ST-GCN++: Duan et al., "PYSKL: Towards Good Practices for Skeleton Action Recognition" (2022)."""

import torch
from torch import Tensor, nn

from baselines.layers import BatchNormDropoutReLU
from baselines.multiscale import (
    PAPER_OPTIONS,
    MultiScaleBlock,
    MultiScaleNetwork,
    MultiScaleTemporalConv,
    compute_directed_adjacency,
    create_specs,
    iterate_block_shapes,
)
from baselines.stgcn import GraphConv
from hypergraph_ar.models.registry import ModelContext
from hypergraph_ar.nn.skeleton_input import SkeletonInput


class DenseGraphConv(GraphConv):
    r"""Apply a graph convolution in which every entry of the adjacency :math:`A` is learned.

    .. math:: y_w = \sum_k \sum_v A_{kvw} (W_k x_v + b_k)

    Args:
        adjacency: The initial :math:`A`, ``(K, J, J)``.

    Shapes:
        - input: ``(B, in_channels, T, J)``; output: ``(B, out_channels, T, J)``.
    """

    initial_adjacency: Tensor

    def __init__(self, in_channels: int, out_channels: int, adjacency: Tensor) -> None:
        # On a complete graph, the edge importance is the adjacency itself.
        super().__init__(in_channels, out_channels, torch.ones_like(adjacency))
        self.register_buffer("initial_adjacency", adjacency, persistent=False)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Reinitialize the convolution and restore the initial adjacency."""
        self.conv.reset_parameters()
        self.mix.get_parameter("importance").detach().copy_(self.initial_adjacency)


def build_stgcnpp(context: ModelContext) -> nn.Module:
    """Build ST-GCN++ with the options in ``context.config``."""
    config, adjacency = context.config, compute_directed_adjacency(context.layout)
    input_layer = SkeletonInput(context.layout, config.coords, config.streams, config.has_timing)
    blocks = []
    for shape in iterate_block_shapes(input_layer.out_channels, config.width):
        in_channels, channels, stride, _ = shape
        temporal = nn.Sequential(
            MultiScaleTemporalConv(channels, kernel_size=3, dilations=(1, 2, 3, 4), stride=stride),
            BatchNormDropoutReLU(channels),
            nn.Conv2d(channels, channels, 1),
        )
        spatial = DenseGraphConv(in_channels, channels, adjacency)
        blocks.append(MultiScaleBlock(spatial, temporal, *shape))
    return MultiScaleNetwork(
        input_layer,
        blocks,
        channels,
        context.num_classes,
        classifier_std=0.01,
        dropout=config.dropout,
    )


_PAPER = PAPER_OPTIONS | {
    "frames": 100,
    "epochs": 80,
    "batch_size": 128,
    "optimiser": "sgd",
    "nesterov": True,
    "learning_rate": 0.1,
    "weight_decay": 5e-4,
    "schedule": "one-cycle",
    "warmup_epochs": 1,  # 0 selects the default warm-up, which is longer.
}

FULL, NARROW = create_specs(build_stgcnpp, _PAPER)
