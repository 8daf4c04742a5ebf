"""The layers between the convolutions. They preserve the channels-last memory format."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from hypergraph_ar.nn.skeleton_input import MOMENTUM


class JointMix(nn.Module):
    r"""Aggregate joint features with ``K`` adjacency matrices, one per group of channels.

    .. math:: y_{cw} = \sum_k \sum_v (A \odot E)_{kvw} \, x_{kcv}

    Args:
        matrix: :math:`A`, ``(K, joints, joints)``.
        learnable: Whether the edge importance :math:`E`, initially 1, is a parameter.

    Shapes:
        - input: ``(B, K * C, T, joints)``; output: ``(B, C, T, joints)``.
    """

    matrix: Tensor

    def __init__(self, matrix: Tensor, learnable: bool) -> None:
        super().__init__()
        self.register_buffer("matrix", matrix, persistent=False)
        self.importance = nn.Parameter(torch.ones_like(matrix)) if learnable else None

    def reset_parameters(self) -> None:
        """Set the edge importance to 1."""
        if self.importance is not None:
            nn.init.ones_(self.importance)

    def forward(self, x: Tensor) -> Tensor:
        matrix = self.matrix if self.importance is None else self.matrix * self.importance
        weight = matrix.permute(2, 1, 0).flatten(1)  # (joints, joints * K)
        # Unlike einsum, one product per frame needs no copy of a channels-last input.
        frames = x.permute(0, 2, 3, 1).reshape(-1, weight.shape[1], x.shape[1] // len(matrix))
        output = torch.bmm(weight.expand(frames.shape[0], -1, -1), frames)  # (B * T, joints, C)
        return output.unflatten(0, (x.shape[0], x.shape[2])).permute(0, 3, 1, 2)


class BatchNormDropoutReLU(nn.Module):
    """Compute ``relu(dropout(norm(x)) + residual)``, where ``residual`` is optional.

    Args:
        channels: Number of channels, ``C``.
        dropout: Dropout probability.

    Shapes:
        - x, residual and output: ``(B, C, T, joints)``.
    """

    def __init__(self, channels: int, dropout: float = 0.0) -> None:
        super().__init__()
        self.norm, self.dropout = nn.BatchNorm2d(channels, momentum=1), dropout

    def reset_parameters(self) -> None:
        """Reset the affine parameters, the running statistics and their momentum."""
        self.norm.reset_parameters()
        self.norm.momentum = 1

    def forward(self, x: Tensor, residual: Tensor | None = None) -> Tensor:
        norm = self.norm
        if self.training and norm.momentum != MOMENTUM:
            # Start with a cumulative mean, so that the initial statistics do not bias a short run.
            norm.momentum = max(1 / (int(norm.get_buffer("num_batches_tracked")) + 1), MOMENTUM)
        x = F.dropout(norm(x), self.dropout, self.training)
        return (x if residual is None else x + residual).relu_()
