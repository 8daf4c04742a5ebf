"""The layers of SPDNet (Huang and Van Gool, 2017) and MSNet (Chen et al., 2023).

All take any leading axes, and keep their precision under autocast.
"""

from typing import Any

import geoopt
import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from spd import spectral
from spd.validation import SPDInputError, check_matrices


def apply_congruence(x: Tensor, weight: Tensor) -> Tensor:
    """Compute ``Wᵀ X W`` for symmetric ``X``. The gradient that it passes back is symmetric too."""
    return _Congruence.apply(x, weight)


class _Congruence(torch.autograd.Function):
    """Symmetry gives the weight's gradient in one product, where autograd takes three."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor) -> Tensor:
        with spectral.disable_autocast(x):
            half = weight.detach().T.contiguous() @ x  # Wᵀ X: (..., out, in)
            ctx.save_for_backward(half, weight)
            return half @ weight

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, Tensor | None]:
        half, weight = ctx.saved_tensors
        with spectral.disable_autocast(grad):
            twice = grad + grad.mT
            grad_x = (weight / 2) @ twice @ weight.T if ctx.needs_input_grad[0] else None
            if not ctx.needs_input_grad[1]:
                return grad_x, None
            return grad_x, half.flatten(end_dim=-2).T @ twice.flatten(end_dim=-2)


def _symmetrize(x: Tensor) -> Tensor:
    """Validate and symmetrize ``x``, which makes its gradient symmetric too."""
    x = check_matrices(x)
    return (x + x.mT) / 2


class BiMap(nn.Module):
    r"""Bilinear map :math:`Y = W^\top X W`, with :math:`W^\top W = I`.

    ``weight`` lies on geoopt's Stiefel manifold: train it with :func:`spd.make_optimizer`.

    Args:
        in_size: Size of the input matrices.
        out_size: Size of the output matrices, at most ``in_size``.
        dtype: Data type of the weight.

    Shapes:
        - input: ``(..., in_size, in_size)``.
        - output: ``(..., out_size, out_size)``, in the weight's dtype.
    """

    def __init__(self, in_size: int, out_size: int, dtype: torch.dtype | None = None) -> None:
        super().__init__()
        if not 1 <= out_size <= in_size:
            raise SPDInputError(
                f"out_size must be in 1..{in_size} for the output to be positive definite, "
                f"got {out_size}."
            )
        self.in_size, self.out_size = in_size, out_size
        weight = torch.empty(in_size, out_size, dtype=dtype)
        # The Euclidean metric retracts by QR, so rounding errors cannot build up.
        self.weight = geoopt.ManifoldParameter(weight, manifold=geoopt.EuclideanStiefel())
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Sample a weight with orthonormal columns."""
        nn.init.orthogonal_(self.weight)

    def forward(self, x: Tensor) -> Tensor:
        return apply_congruence(check_matrices(x, self.in_size).to(self.weight.dtype), self.weight)

    def extra_repr(self) -> str:
        return f"{self.in_size}, {self.out_size}"


class ReEig(nn.Module):
    r"""Eigenvalue rectifier :math:`Y = U \max(\epsilon I, \Lambda) U^\top` on ``(..., n, n)``."""

    def __init__(self, threshold: float = 1e-4) -> None:
        super().__init__()
        if not 0 < threshold < float("inf"):
            raise SPDInputError(f"threshold must be finite and > 0, got {threshold}.")
        self.threshold = threshold

    def forward(self, x: Tensor) -> Tensor:
        return spectral.rectify(_symmetrize(x), self.threshold)

    def extra_repr(self) -> str:
        return f"threshold={self.threshold}"


class LogEig(nn.Module):
    r"""Matrix logarithm :math:`Y = U \log(\Lambda) U^\top` on ``(..., n, n)``.

    Eigenvalues lost in rounding, or below zero, count as the noise level, so ``Y`` is finite.
    """

    def forward(self, x: Tensor) -> Tensor:
        return spectral.logm(_symmetrize(x))


class ExpEig(nn.Module):
    r"""The inverse of :class:`LogEig`: :math:`Y = U \exp(\Lambda) U^\top` on ``(..., n, n)``."""

    def forward(self, x: Tensor) -> Tensor:
        return spectral.expm(_symmetrize(x))


class SubSec(nn.Module):
    """Select the principal submatrix under each position of a sliding window.

    The input is read as the covariance of a ``side × side`` grid of variables, in row order.

    Args:
        side: Side length of the grid.
        window: Side length of the window.
        step: Stride of the window. It must divide ``side - window``.

    Shapes:
        - input: ``(..., side², side²)``.
        - output: ``(..., count, window², window²)``, windows in row order, where
          ``count = ((side - window) / step + 1)²``.
    """

    index: Tensor

    def __init__(self, side: int, window: int, step: int = 1) -> None:
        super().__init__()
        if not 1 <= window <= side:
            raise SPDInputError(
                f"window must be in 1..{side} for a {side}×{side} grid, got {window}."
            )
        if step < 1 or (side - window) % step:
            raise SPDInputError(
                f"step must be positive and divide {side - window} for window={window} to end at "
                f"the edge of a {side}×{side} grid, got {step}."
            )
        self.side, self.window, self.step = side, window, step
        grid = torch.arange(side**2).view(side, side)
        cells = grid.unfold(0, window, step).unfold(1, window, step).reshape(-1, window**2)
        self.count = len(cells)
        index = cells.unsqueeze(-1) * side**2 + cells.unsqueeze(-2)  # (count, window², window²)
        self.register_buffer("index", index, persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        check_matrices(x, self.side**2)
        return self.select(x)

    def select(self, x: Tensor) -> Tensor:
        """Compute ``forward`` without validating ``x``."""
        return x.unsqueeze(-3) if self.count == 1 else _gather_entries(x, self.index)

    def extra_repr(self) -> str:
        return f"side={self.side}, window={self.window}, step={self.step}"


class TrilCon(nn.Module):
    """Concatenate the lower triangles of a set of matrices, row by row and unweighted.

    Shapes:
        - input: ``(..., count, n, n)``.
        - output: ``(..., count · n (n + 1) / 2)``.
    """

    def forward(self, x: Tensor) -> Tensor:
        if x.ndim < 3 or x.shape[-1] != x.shape[-2]:
            raise SPDInputError(f"Expected matrices (..., count, n, n), got {tuple(x.shape)}.")
        size = x.shape[-1]
        rows, columns = torch.tril_indices(size, size, device=x.device)
        return _gather_entries(x, rows * size + columns).flatten(-2)


def _gather_entries(x: Tensor, index: Tensor) -> Tensor:
    """Select each matrix's entries at flat indices. ``gather`` has the fastest backward pass."""
    entries = x.flatten(-2).gather(-1, index.flatten().expand(*x.shape[:-2], -1))
    return entries.unflatten(-1, index.shape)
