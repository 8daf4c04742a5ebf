"""From sequences of feature vectors to SPD matrices."""

import torch
from torch import Tensor

from spd.spectral import disable_autocast
from spd.validation import SPDInputError, as_float, raise_if_any


def covariance(samples: Tensor, mask: Tensor | None = None, ridge: float = 1e-3) -> Tensor:
    r"""Compute the regularized covariance of each sequence.

    .. math:: C = \frac1T \sum_t (x_t - \bar x)(x_t - \bar x)^\top, \qquad
              C + \text{ridge} \cdot \operatorname{tr}(C) \, I

    The ridge is relative, so a change of unit only scales the result. A sequence that does not
    vary (one frame, or none observed) has no trace and gives ``ridge · I``.

    Args:
        samples: ``(..., T, n)``: frames, then features.
        mask: True where observed: ``(..., T)`` for whole frames, or ``(..., T, n)`` for single
            values. Masked values are ignored, NaN included. With single values masked, each
            feature keeps its own mean and variance, and the result stays positive definite.
        ridge: The default is the one in MSNet's published FPHA matrices; 0 turns it off.

    Returns:
        ``(..., n, n)``, in float32 or wider.
    """
    if samples.ndim < 2 or 0 in samples.shape[-2:] or samples.is_complex():
        raise SPDInputError(
            f"Expected real samples (..., frames, features), got {samples.dtype} "
            f"of shape {tuple(samples.shape)}."
        )
    if not 0 <= ridge < float("inf"):
        raise SPDInputError(f"ridge must be finite and >= 0, got {ridge}.")
    if mask is None:
        mask = samples.new_ones(samples.shape[:-1], dtype=torch.bool)
    if mask.shape not in (samples.shape, samples.shape[:-1]):
        raise SPDInputError(
            f"mask has shape {tuple(mask.shape)}. Pass {tuple(samples.shape[:-1])} "
            f"to mark frames or {tuple(samples.shape)} to mark single values."
        )
    mask = mask.bool() if mask.ndim == samples.ndim else mask.bool().unsqueeze(-1)
    x = as_float(samples).where(mask, 0)
    count = mask.sum(-2, keepdim=True).clamp(min=1).to(x.dtype)
    # Measuring from an observed value makes a constant feature exactly zero, not rounding noise.
    first = mask.byte().argmax(-2, keepdim=True)
    x = (x - x.take_along_dim(first, dim=-2)) * mask
    x = (x - x.sum(-2, keepdim=True) / count) * (mask * count.rsqrt())
    with disable_autocast(x):
        matrices = x.mT @ x
    diagonal = matrices.diagonal(dim1=-2, dim2=-1)
    trace = diagonal.sum(-1, keepdim=True)
    raise_if_any(
        ~trace.isfinite().squeeze(-1),
        "Sequence",
        "contains NaN, infinity or values too large to square. Exclude them with `mask`.",
    )
    diagonal.add_(ridge * trace.where(trace > 0, 1))
    return matrices
