"""Residual convolutions over blocks, on channels-last sequences."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from hypergraph_ar.nn.composite import CompositeModule


class SequenceBatchNorm(nn.BatchNorm1d):
    """Batch normalization of ``(B, blocks, channels)``. A lone row uses the running statistics."""

    def forward(self, x: Tensor) -> Tensor:
        rows = x.flatten(0, 1).contiguous()
        statistics = self.running_mean, self.running_var
        is_training = self.training and rows.shape[0] > 1
        return F.batch_norm(rows, *statistics, self.weight, self.bias, is_training).view(x.shape)


class TemporalConvolution(CompositeModule):
    r"""A residual unit: BatchNorm, a dilated convolution of width 3, ReLU and a linear map.

    The convolution is one matrix product, which is faster than ``nn.Conv1d`` on short sequences.

    Args:
        drop_path: In training, the probability that a clip skips the unit.

    Shapes:
        - input and output: ``(B, blocks, channels)``.
    """

    def __init__(self, channels: int, dilation: int = 1, drop_path: float = 0.0) -> None:
        super().__init__()
        self.dilation, self.drop_path = dilation, drop_path
        self.norm = SequenceBatchNorm(channels)
        self.convolution = nn.Linear(3 * channels, channels)
        self.output = nn.Linear(channels, channels)

    def forward(self, x: Tensor) -> Tensor:
        y, shift = self.norm(x), 2 * self.dilation
        padded = F.pad(y, (0, 0, self.dilation, self.dilation))
        windows = torch.cat([padded[:, :-shift], y, padded[:, shift:]], 2)
        y = self.output(self.convolution(windows).relu())
        if not self.training:
            return x + y
        return torch.addcmul(x, y, F.dropout(torch.ones_like(y[:, :1, :1]), self.drop_path))
