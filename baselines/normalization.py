"""BatchNorm for short runs and for batches of any size."""

from torch import Tensor, nn
from torch.nn import functional as F

from hypergraph_ar.nn.skeleton_input import EPSILON, MOMENTUM


class BatchNorm(nn.BatchNorm1d):
    """Normalize axis 1 of an input of any rank.

    The running statistics start as a cumulative mean, so their initial values do not bias a short
    run. A training batch with one value per channel has no variance and uses them too.

    Args:
        channels: Size of axis 1.
        eps: Added to the variance.
    """

    running_mean: Tensor
    running_var: Tensor
    num_batches_tracked: Tensor
    momentum: float

    def __init__(self, channels: int, eps: float = EPSILON) -> None:
        super().__init__(channels, eps, momentum=1)

    def reset_parameters(self) -> None:
        """Reset the affine parameters, the running statistics and their momentum."""
        super().reset_parameters()
        self.momentum = 1

    def forward(self, x: Tensor) -> Tensor:
        uses_batch = self.training and x.numel() > self.num_features
        if uses_batch:
            self.num_batches_tracked += 1
            if self.momentum != MOMENTUM:
                self.momentum = max(1 / int(self.num_batches_tracked), MOMENTUM)
        state = self.running_mean, self.running_var, self.weight, self.bias
        return F.batch_norm(x, *state, uses_batch, self.momentum, self.eps)
