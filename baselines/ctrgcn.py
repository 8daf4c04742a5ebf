"""CTR-GCN: Chen et al., "Channel-wise Topology Refinement Graph Convolution" (ICCV 2021)."""

import math

import torch
from torch import Tensor, nn

from baselines.multiscale import (
    PAPER_OPTIONS,
    MultiScaleBlock,
    MultiScaleNetwork,
    MultiScaleTemporalConv,
    PaddingMode,
    compute_directed_adjacency,
    create_specs,
    iterate_block_shapes,
)
from hypergraph_ar.models.registry import ModelContext
from hypergraph_ar.nn.skeleton_input import SkeletonInput

RELATION_REDUCTION = 8  # Input channels per relation channel.
FIRST_RELATION_CHANNELS = 8  # The first block has too few input channels to reduce.


def initialize_kaiming(module: nn.Module, chunk_count: int = 1) -> None:
    """Apply fan-out Kaiming initialization and zero the bias, in each linear layer of ``module``.

    Args:
        chunk_count: Number of separate layers whose outputs each of these layers concatenates.
    """
    for layer in module.modules():
        if isinstance(layer, nn.Linear | nn.Conv1d | nn.Conv2d):
            for weight in layer.weight.detach().chunk(chunk_count):
                nn.init.kaiming_normal_(weight, mode="fan_out")
            nn.init.zeros_(layer.get_parameter("bias"))


class ChannelTopologyConv(nn.Module):
    r"""Aggregate joints with one adjacency matrix per body and output channel.

    .. math::
        R_{kuv} = A_{kuv} + \alpha \, \xi_k(\tanh(\psi_k(\bar x_u) - \phi_k(\bar x_v))), \qquad
        y_{tu} = \sum_k \sum_v R_{kuv} \odot (W_k x_{tv} + b_k)

    :math:`\bar x` is the mean over frames. :math:`\psi` (``query``), :math:`\phi` (``key``) and
    :math:`\xi` (``refine``) are affine maps.

    Args:
        adjacency: The initial :math:`A`, ``(K, J, J)``.
        relation_channels: Number of outputs of :math:`\psi_k` and :math:`\phi_k`, ``R``.

    Shapes:
        - input: ``(B, in_channels, T, J)``; output: ``(B, out_channels, T, J)``.
    """

    initial_adjacency: Tensor

    def __init__(
        self, in_channels: int, out_channels: int, adjacency: Tensor, *, relation_channels: int
    ) -> None:
        super().__init__()
        subset_count = len(adjacency)
        self.query = nn.Linear(in_channels, subset_count * relation_channels)
        self.key = nn.Linear(in_channels, subset_count * relation_channels)
        self.value = nn.Linear(in_channels, subset_count * out_channels)
        self.refine = nn.Linear(relation_channels, subset_count * out_channels)
        self.adjacency = nn.Parameter(torch.empty_like(adjacency))
        self.alpha = nn.Parameter(torch.empty(1))
        self.register_buffer("initial_adjacency", adjacency, persistent=False)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Reinitialize the affine maps, restore the initial adjacency and set ``alpha`` to 0."""
        initialize_kaiming(self, len(self.adjacency))
        self.adjacency.detach().copy_(self.initial_adjacency)
        nn.init.zeros_(self.alpha)

    def compute_topology(self, mean: Tensor) -> Tensor:
        """Map ``mean``, ``(B, J, in_channels)``, to ``R[k, channel, body, v, u]``."""
        subset_count = self.adjacency.shape[0]
        query, key = (
            layer(mean).permute(2, 0, 1).unflatten(0, (subset_count, -1)).contiguous()
            for layer in (self.query, self.key)
        )
        relation = (query[..., None, :] - key[..., None]).tanh()  # (K, R, B, J, J)
        # With the bias and A as two more input channels, one product writes the large result.
        adjacency = self.adjacency.mT[:, None, None].expand_as(relation[:, :1])
        basis = torch.cat([relation, torch.ones_like(adjacency), adjacency], 1)
        bias = self.refine.bias[:, None]
        weight = torch.cat(
            [self.alpha * self.refine.weight, self.alpha * bias, torch.ones_like(bias)], 1
        )
        topology = weight.unflatten(0, (subset_count, -1)) @ basis.flatten(2)
        return topology.unflatten(2, relation.shape[2:])

    def forward(self, x: Tensor) -> Tensor:
        x = x.permute(0, 2, 3, 1)
        body_count, frame_count, joint_count, _ = x.shape
        topology = self.compute_topology(x.mean(1)).flatten(1, 2)  # (K, C * B, J, J)
        # The transposed product puts the channels first without a copy.
        values = torch.addmm(self.value.bias[:, None], self.value.weight, x.flatten(0, 2).T)
        values = values.view(topology.shape[0], -1, frame_count, joint_count)
        output = (values @ topology).sum(0)  # (C * B, T, J)
        output = output.view(-1, body_count * frame_count * joint_count).T.contiguous()
        return output.view(body_count, frame_count, joint_count, -1).permute(0, 3, 1, 2)


class CTRBlock(MultiScaleBlock):
    """Combine ``spatial`` with CTR-GCN's four temporal branches and its initialization.

    Args:
        padding_mode: Temporal padding. :class:`MultiScaleBlock` describes the other arguments.
    """

    temporal: MultiScaleTemporalConv

    def __init__(
        self,
        spatial: nn.Module,
        in_channels: int,
        out_channels: int,
        stride: int = 1,
        has_residual: bool = True,
        *,
        padding_mode: PaddingMode = "zeros",
    ) -> None:
        temporal = MultiScaleTemporalConv(
            out_channels, kernel_size=5, dilations=(1, 2), stride=stride, padding_mode=padding_mode
        )
        super().__init__(spatial, temporal, in_channels, out_channels, stride, has_residual)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Reinitialize the block, with a near-zero gain on the spatial layer."""
        super().reset_parameters()
        for module in filter(None, (self.spatial_residual, self.temporal, self.residual)):
            initialize_kaiming(module)
        initialize_kaiming(self.temporal.reduce, len(self.temporal.branches))
        nn.init.constant_(self.middle.norm.weight, 1e-6)


def build_ctrgcn(context: ModelContext) -> nn.Module:
    """Build CTR-GCN with the options in ``context.config``."""
    config, adjacency = context.config, compute_directed_adjacency(context.layout)
    input_layer = SkeletonInput(context.layout, config.coords, config.streams, config.has_timing)
    blocks: list[nn.Module] = []
    for shape in iterate_block_shapes(input_layer.out_channels, config.width):
        in_channels, channels, *_ = shape
        size = math.ceil(in_channels / RELATION_REDUCTION) if blocks else FIRST_RELATION_CHANNELS
        spatial = ChannelTopologyConv(in_channels, channels, adjacency, relation_channels=size)
        blocks.append(CTRBlock(spatial, *shape))
    return MultiScaleNetwork(
        input_layer,
        blocks,
        channels,
        context.num_classes,
        classifier_std=math.sqrt(2 / context.num_classes),
        dropout=config.dropout,
    )


CTRGCN_PAPER_OPTIONS = PAPER_OPTIONS | {
    "frames": 64,
    "crop": 0.5,
    "rotate": 17,
    "epochs": 65,
    "batch_size": 64,
    "optimiser": "sgd",
    "nesterov": True,
    "learning_rate": 0.1,
    "weight_decay": 4e-4,
    "schedule": "steps",
    "milestones": (35, 55),
    "warmup_epochs": 5,
}

FULL, NARROW = create_specs(build_ctrgcn, CTRGCN_PAPER_OPTIONS)
