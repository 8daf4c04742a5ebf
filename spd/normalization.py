"""The default networks' input and feature normalization. Both work for any batch size."""

import torch
from torch import Tensor, nn

from spd import spectral
from spd.layers import apply_congruence

#: Whitening is estimated from this many training matrices, and then stays fixed.
WHITENING_SAMPLES = 1024
#: Feature statistics follow about this many of the latest training samples.
STATISTICS_WINDOW = 256
#: Added to each variance, so that a constant feature does not become amplified noise.
VARIANCE_FLOOR = 1e-4


class HalfWhiten(nn.Module):
    r"""Remove each matrix's scale, and move it halfway from the training mean to the identity.

    .. math:: Y = M^{-1/4} (X / s) M^{-1/4}

    :math:`s` is the mean eigenvalue of :math:`X`, or 1 if it is zero. :math:`M` is the
    log-Euclidean mean of :math:`X / s` over the first training matrices. Full whitening would
    amplify directions that contain only noise to unit variance.

    Shapes:
        - input: ``(B, size, size)``.
        - output: ``(B, size, size)``, and :math:`\log s` as ``(B, 1)``.
    """

    mean_log: Tensor
    transform: Tensor
    seen: Tensor

    def __init__(self, size: int, threshold: float, dtype: torch.dtype | None = None) -> None:
        super().__init__()
        self.threshold = threshold
        self.register_buffer("mean_log", torch.zeros(size, size, dtype=dtype))
        self.register_buffer("transform", torch.eye(size, dtype=dtype))
        self.register_buffer("seen", torch.tensor(0))  # The training sample count.

    def reset_parameters(self) -> None:
        """Discard the estimated mean."""
        self.mean_log.zero_()
        nn.init.eye_(self.transform)
        self.seen.zero_()

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        scale = x.diagonal(dim1=-2, dim2=-1).abs().mean(-1, keepdim=True)
        scale = scale.where(scale > 0, 1)
        # Divided before the cast, so that float64 values outside float32's range are safe.
        x = (x / scale.unsqueeze(-1)).to(self.transform.dtype)
        if self.training and len(x) and self.seen < WHITENING_SAMPLES:
            self.seen += len(x)
            logs = spectral.logm(x.detach(), self.threshold)
            self.mean_log.lerp_(logs.mean(0), len(x) / int(self.seen))
            self.transform = spectral.expm(-self.mean_log / 4)
        return apply_congruence(x, self.transform), scale.log().to(x.dtype)


class RunningStandardization(nn.Module):
    """Shift and scale ``(B, num_features)`` by a running mean and variance.

    Unlike batch normalization it uses the running values in training too. So a batch of one or
    two is as good as any, and training and evaluation compute the same function.
    """

    mean: Tensor
    variance: Tensor
    seen: Tensor

    def __init__(self, num_features: int, dtype: torch.dtype | None = None) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(num_features, dtype=dtype))
        self.register_buffer("variance", torch.ones(num_features, dtype=dtype))
        self.register_buffer("seen", torch.tensor(0))  # The training sample count.

    def reset_parameters(self) -> None:
        """Discard the running statistics."""
        self.mean.zero_()
        self.variance.fill_(1)
        self.seen.zero_()

    def forward(self, x: Tensor) -> Tensor:
        if self.training and len(x):
            self._update_statistics(x.detach())
        return (x - self.mean) * (self.variance + VARIANCE_FLOOR).rsqrt()

    def _update_statistics(self, x: Tensor) -> None:
        weight = len(x) / (min(int(self.seen), STATISTICS_WINDOW) + len(x))
        mean = x.mean(0)
        variance = (x - mean).square().mean(0) + (1 - weight) * (mean - self.mean).square()
        self.variance.lerp_(variance, weight)
        self.mean.lerp_(mean, weight)
        self.seen += len(x)
