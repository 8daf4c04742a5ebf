"""Pool a sequence to the square root of its second-moment matrix."""

import math

import torch
from torch import Tensor, nn

#: Cosines of time that join the channels. The constant one adds the mean, the others the order.
COSINE_COUNT, COSINE_GAIN = 4, 2.0
ITERATIONS, EPSILON = 5, 1e-3


class SecondOrderPooling(nn.Module):
    r"""Append cosines of time to each block, and approximate :math:`(Z^T Z / \tau)^{1/2}`.

    The approximation is ``ITERATIONS`` Newton-Schulz steps on the matrix divided by its trace, as
    in iSQRT-COV (Li et al., CVPR 2018). It needs only matrix products, and damps small eigenvalues.
    They run on :math:`Z Z^T` if that is smaller, which gives the same result.

    Shapes:
        - input: ``(B, blocks, channels)``.
        - output: ``(B, out_features)``, where that is ``(channels + COSINE_COUNT) ** 2``.
    """

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.out_features = (channels + COSINE_COUNT) ** 2

    def forward(self, x: Tensor) -> Tensor:
        with torch.autocast(x.device.type, enabled=False):
            x = x.to(torch.promote_types(x.dtype, torch.float32))
            blocks = x.shape[1]
            time = (torch.arange(blocks, dtype=x.dtype, device=x.device) + 0.5) * math.pi / blocks
            frequencies = torch.arange(COSINE_COUNT, dtype=x.dtype, device=x.device)
            cosines = COSINE_GAIN * (time[:, None] * frequencies).cos()
            z = torch.cat([x, cosines.expand(x.shape[0], -1, -1)], 2)
            trace = z.square().sum((1, 2), True) / blocks + EPSILON
            z = z * (blocks * trace).rsqrt()
            # Each step multiplies z by a polynomial of its Gram matrix, and it nears orthogonality.
            rows = z if blocks < z.shape[2] else z.mT
            for _ in range(ITERATIONS):
                rows = torch.baddbmm(rows, rows @ rows.mT, rows, beta=1.5, alpha=-0.5)
            orthogonal = rows if blocks < z.shape[2] else rows.mT
            return (z.mT @ (orthogonal * trace.sqrt())).flatten(1)
