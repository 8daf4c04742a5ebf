"""Hyper-GCN: Zhou et al., "Adaptive Hyper-Graph Convolution Network" (ICCV 2025), base size."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from baselines.ctrgcn import CTRGCN_PAPER_OPTIONS, CTRBlock, initialize_kaiming
from baselines.multiscale import (
    MultiScaleNetwork,
    compute_directed_adjacency,
    create_specs,
)
from baselines.normalization import BatchNorm
from hypergraph_ar.errors import InputError
from hypergraph_ar.models.registry import ModelContext
from hypergraph_ar.nn.composite import reset_children
from hypergraph_ar.nn.skeleton_input import SkeletonInput

HEAD_COUNT = 8
EMBEDDING_REDUCTION = 4  # Input channels per channel of the embedding that selects neighbors.
DEGREE_EPSILON = 1e-8


class JointEmbedding(nn.Module):
    """Compute ``tanh(linear(x) + position)`` and batch-normalize each joint's channels.

    Shapes:
        - input: ``(B, in_channels, T, joint_count)``; output: the same with ``out_channels``.
    """

    def __init__(self, in_channels: int, out_channels: int, joint_count: int) -> None:
        super().__init__()
        self.linear = nn.Linear(in_channels, out_channels)
        self.position = nn.Parameter(torch.empty(joint_count, out_channels))
        self.norm = BatchNorm(joint_count * out_channels)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Reinitialize all parameters and running statistics."""
        reset_children(self)
        nn.init.normal_(self.position)

    def forward(self, x: Tensor) -> Tensor:
        x = (self.linear(x.permute(0, 2, 3, 1)) + self.position).tanh()
        return self.norm(x.reshape(-1, self.norm.num_features)).view_as(x).permute(0, 3, 1, 2)


class AdaptiveHypergraphConv(nn.Module):
    r"""Aggregate joints and learned virtual joints over one hypergraph per body and head.

    .. math:: Y = (\hat A + \max(\alpha, 0) \, D_v^{-1} H W^2 D_e^{-1} H^T) (X \Theta + b)

    Row ``u`` of the incidence :math:`H` is the softmax of the negative distances from vertex ``u``
    to its nearest vertices, in an embedding of the mean over frames. An MLP of that mean gives the
    diagonal :math:`W`. :math:`D_v` holds the row sums of :math:`|H W|` and :math:`D_e` the column
    sums of :math:`H`. :math:`\hat A` is the row-normalized skeleton with learned edge weights.

    Args:
        adjacency: Boolean ``(J, J)``, with self-loops. Virtual joints connect to all joints.
        head_count: Number of channel groups. It must divide both channel counts.
        virtual_joint_count: Number of virtual joints.
        neighbor_count: Number of hyperedges per vertex, capped at the number of vertices.

    Shapes:
        - input: ``(B, in_channels, T, J)``; output: ``(B, out_channels, T, J)``.
    """

    adjacency: Tensor

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        adjacency: Tensor,
        *,
        head_count: int = HEAD_COUNT,
        virtual_joint_count: int = 3,
        neighbor_count: int = 9,
    ) -> None:
        super().__init__()
        joint_count, vertex_count = len(adjacency), len(adjacency) + virtual_joint_count
        self.head_count, self.neighbor_count = head_count, min(neighbor_count, vertex_count)
        hidden_channels = head_count * math.ceil(in_channels / head_count / EMBEDDING_REDUCTION)
        self.embedding = nn.Conv1d(in_channels, hidden_channels, 1, groups=head_count)
        self.hyperedge_weight = nn.Sequential(
            nn.Conv1d(in_channels, hidden_channels, 1, groups=head_count),
            nn.LeakyReLU(),
            nn.Conv1d(hidden_channels, head_count, 1),
            nn.Tanh(),
        )
        self.value = nn.Conv2d(in_channels, out_channels, 1, groups=head_count)
        self.virtual_joints = nn.Parameter(torch.empty(in_channels, virtual_joint_count))
        # The outputs of virtual joints are discarded, so the matrices have no rows for them.
        self.importance = nn.Parameter(torch.empty(head_count, joint_count, vertex_count))
        self.alpha = nn.Parameter(torch.empty(1))
        adjacency = F.pad(adjacency.float(), (0, virtual_joint_count), value=1)
        self.register_buffer("adjacency", adjacency, persistent=False)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Reinitialize the convolutions and virtual joints, and set the other parameters to 1."""
        initialize_kaiming(self)
        nn.init.normal_(self.virtual_joints)
        nn.init.ones_(self.importance)
        nn.init.ones_(self.alpha)

    def compute_incidence(self, vertices: Tensor) -> Tensor:
        """Map ``vertices``, ``(B, in_channels, V)``, to :math:`H`, ``(B, heads, V, V)``."""
        points = self.embedding(vertices).unflatten(1, (self.head_count, -1))
        squared_distance = (points[..., None] - points[..., None, :]).square().sum(2)
        # A threshold keeps all tied vertices, whereas the indices of `topk` vary by runtime.
        threshold = squared_distance.detach().topk(self.neighbor_count, largest=False)[0][..., -1:]
        # The lower bound keeps the gradient finite at a vertex's zero distance to itself.
        distance = squared_distance.clamp(min=1e-24).sqrt()
        return distance.neg().masked_fill(squared_distance > threshold, -math.inf).softmax(-1)

    def compute_topology(self, vertices: Tensor) -> Tensor:
        """Map ``vertices`` to the matrix that multiplies the values, ``(B, heads, J, V)``."""
        incidence = self.compute_incidence(vertices)
        weight = self.hyperedge_weight(vertices)[:, :, None]  # (B, heads, 1, V)
        rows = F.normalize(incidence[:, :, : len(self.adjacency)] * weight, 1, -1, DEGREE_EPSILON)
        scale = self.alpha.relu() * weight / incidence.sum(2, keepdim=True)
        skeleton = F.normalize(self.importance * self.adjacency, 1, -1, DEGREE_EPSILON)
        return skeleton + (rows * scale) @ incidence.mT

    def forward(self, x: Tensor) -> Tensor:
        body_count, _, frame_count, joint_count = x.shape
        mean = x.permute(0, 2, 3, 1).mean(1).mT
        vertices = torch.cat([mean, self.virtual_joints.expand(body_count, -1, -1)], 2)
        topology = self.compute_topology(vertices).mT  # (B, heads, V, J)
        values = self.value(x).reshape(body_count, self.head_count, -1, joint_count)
        output = values @ topology[:, :, :joint_count]  # (B, heads, C / heads * T, J)
        # Virtual joints are constant over frames, so they add one bias per body and joint.
        virtual_values = self.value(self.virtual_joints[None, :, None])[0, :, 0]
        bias = virtual_values.unflatten(0, (self.head_count, -1)) @ topology[:, :, joint_count:]
        output = (
            output.view(body_count, -1, frame_count, joint_count) + bias.flatten(1, 2)[:, :, None]
        )
        return output.contiguous(memory_format=torch.channels_last)


class Stage(nn.Module):
    """Apply three blocks, of which the last takes the sum of the other two blocks' outputs.

    Args:
        adjacency: Passed to :class:`AdaptiveHypergraphConv`.
        stride: Temporal stride of the first block.
    """

    def __init__(self, in_channels: int, out_channels: int, adjacency: Tensor, stride: int) -> None:
        super().__init__()
        self.blocks = nn.ModuleList()
        for channels, block_stride in (in_channels, stride), (out_channels, 1), (out_channels, 1):
            spatial = AdaptiveHypergraphConv(channels, out_channels, adjacency)
            self.blocks.append(
                CTRBlock(spatial, channels, out_channels, block_stride, padding_mode="replicate")
            )

    def forward(self, x: Tensor) -> Tensor:
        x = self.blocks[0](x)
        return self.blocks[2](x + self.blocks[1](x))


def build_hypergcn(context: ModelContext) -> nn.Module:
    """Build Hyper-GCN with the options in ``context.config``."""
    config, channels = context.config, 2 * context.config.width
    if channels % HEAD_COUNT:
        raise InputError(
            f"width must be a multiple of {HEAD_COUNT // 2} for the {HEAD_COUNT} heads of "
            f"{config.model}, got {config.width}."
        )
    adjacency = compute_directed_adjacency(context.layout).any(0)
    input_layer = SkeletonInput(context.layout, config.coords, config.streams, config.has_timing)
    blocks = [
        JointEmbedding(input_layer.out_channels, channels, len(adjacency)),
        Stage(channels, channels, adjacency, stride=1),
        Stage(channels, 2 * channels, adjacency, stride=2),
        Stage(2 * channels, 2 * channels, adjacency, stride=2),
    ]
    return MultiScaleNetwork(
        input_layer,
        blocks,
        2 * channels,
        context.num_classes,
        classifier_std=math.sqrt(2 / context.num_classes),
        dropout=config.dropout,
    )


_PAPER = CTRGCN_PAPER_OPTIONS | {
    "epochs": 140,
    "learning_rate": 0.05,
    "milestones": (110, 120),
    "label_smoothing": 0.1,
}

FULL, NARROW = create_specs(build_hypergcn, _PAPER)
