"""Reductions over observed values, which keep their axes and are zero if nothing is observed."""

import torch
from torch import Tensor


def compute_masked_mean(x: Tensor, weight: Tensor, dims: int | tuple[int, ...]) -> Tensor:
    """Compute the mean of finite ``x``, weighted by a mask or by non-negative weights."""
    weight = weight.to(x.dtype)
    return (x * weight).sum(dims, True) / weight.sum(dims, True).clamp(min=1e-9)


def compute_masked_median(x: Tensor, mask: Tensor, dim: int) -> Tensor:
    """Compute the lower median of ``x`` where ``mask`` is true."""
    if not torch.compiler.is_exporting():
        return x.where(mask, torch.nan).nanmedian(dim, True).values.nan_to_num()
    count = mask.expand_as(x).long().sum(dim, True)  # ONNX has no median operator.
    ordered = x.where(mask, torch.finfo(x.dtype).max).sort(dim).values
    return ordered.gather(dim, (count - 1).clamp(min=0) // 2).where(count > 0, 0)


def compute_lengths(vectors: Tensor) -> Tensor:
    """Compute the Euclidean norm over axis 1, which contains the coordinates."""
    return vectors.square().sum(1, True).sqrt()


def create_selection_matrix(indices: list[int] | tuple[int, ...], joint_count: int) -> Tensor:
    """Create the matrix for which ``x @ matrix`` is ``x[..., indices]``, which is slower."""
    return torch.eye(joint_count)[:, list(indices)]
