"""Temporal blocks and the MLP unit that embeds them."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch_geometric.nn.inits import reset

from hypergraph_ar.nn.kernels.linear import Dropout, Linear


class BlockEmbedding(nn.Module):
    """Split a clip into overlapping blocks of frames, and embed each joint of each block.

    The MLP is FC, ReLU, FC, ReLU, Dropout, FC, with hidden widths of 6 and 9 times the block size
    (Appendix D.2). The first layer has a learned bias per joint, and a LayerNorm follows the last.

    Args:
        frames: Clips are resampled to this length, because MP's weights fix the block count.
        size: Frames per block, capped at ``frames``.
        stride: Frames between the starts of consecutive blocks.

    Shapes:
        - input: ``(bodies, frames, joints, in_channels)``.
        - output: ``(bodies, joints, blocks, out_channels)``.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        joints: int,
        *,
        frames: int,
        size: int,
        stride: int,
        dropout: float = 0.0,
    ) -> None:
        super().__init__()
        self.in_channels, self.out_channels = in_channels, out_channels
        self.frames, self.size, self.stride = frames, min(size, frames), stride
        self.blocks = (frames - self.size) // stride + 1
        self.identity = nn.Parameter(torch.empty(joints, 1, 6 * self.size))
        with torch.random.fork_rng([]):  # Only reset_parameters advances the generator.
            self.first = Linear(in_channels * self.size, 6 * self.size)
            self.rest = nn.Sequential(
                nn.ReLU(inplace=True),
                Linear(6 * self.size, 9 * self.size),
                nn.ReLU(),
                Dropout(dropout),
                Linear(9 * self.size, out_channels),
                nn.LayerNorm(out_channels),
            )
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Reinitialize the MLP and the joint biases."""
        self.first.reset_parameters()
        self.identity.data.normal_().mul_(0.3)
        reset(self.rest)

    def forward(self, x: Tensor) -> Tensor:
        if x.shape[1] != self.frames:
            series = F.interpolate(x.flatten(2).mT, self.frames, mode="linear", align_corners=True)
            x = series.mT.unflatten(2, x.shape[2:])
        series = x.transpose(1, 2).flatten(2)  # (bodies, joints, frames * channels)
        blocks = series.unfold(2, self.size * x.shape[3], self.stride * x.shape[3])
        return self.rest(self.first(blocks.contiguous()) + self.identity)
