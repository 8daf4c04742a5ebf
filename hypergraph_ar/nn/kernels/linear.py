"""Linear maps and dropout, optimized for a CPU."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from hypergraph_ar.nn.kernels import can_use_kernels

MIN_CONV_ROWS = 1000


def apply_linear(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """Apply ``F.linear``. A large 4D input uses a 1x1 convolution, because oneDNN uses the
    widest instructions of any processor, and the BLAS behind ``F.linear`` does not."""
    if not can_use_kernels(x) or x.ndim != 4 or x.numel() < MIN_CONV_ROWS * x.shape[3]:
        return F.linear(x, weight, bias)
    return F.conv2d(x.permute(0, 3, 1, 2), weight[..., None, None], bias).permute(0, 2, 3, 1)


class Linear(nn.Linear):
    """``nn.Linear`` through :func:`apply_linear`."""

    def forward(self, x: Tensor) -> Tensor:
        return apply_linear(x, self.weight, self.bias)


class Dropout(nn.Dropout):
    """``nn.Dropout`` that takes four samples per random draw, as the CPU generator is serial."""

    def forward(self, x: Tensor) -> Tensor:
        if not (self.training and self.p and can_use_kernels(x)):
            return super().forward(x)
        draws = torch.empty(x.numel() // 4 + 1, dtype=torch.int64).random_(-(2**63), None)
        mask = draws.view(torch.int16)[: x.numel()].view(x.shape) >= int(self.p * 2**16) - 2**15
        return x * mask.to(x.dtype).mul_(1 / (1 - self.p))
