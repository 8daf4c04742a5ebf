"""The package's exception, and input validation."""

import torch
from torch import Tensor

#: Largest accepted |x - xᵀ|, relative to the matrix's largest entry. Allows float32 rounding.
SYMMETRY_TOLERANCE = 1e-4


class SPDInputError(ValueError):
    """A matrix or a setting cannot be used. The message gives the cause and the fix."""


def check_matrices(x: Tensor, size: int | None = None) -> Tensor:
    """Raise ``SPDInputError`` unless ``x`` is real, finite, symmetric ``(..., size, size)``.

    Singular and indefinite matrices pass, because ReEig exists to rectify them.

    Returns:
        The matrices in float32 or wider, with any rounding-level asymmetry averaged out.
    """
    if x.ndim < 2 or x.shape[-1] != x.shape[-2] or x.shape[-1] == 0:
        raise SPDInputError(
            f"Expected square matrices (..., n, n), got shape {tuple(x.shape)}. "
            "Turn sequences into matrices with spd.covariance."
        )
    if size is not None and x.shape[-1] != size:
        raise SPDInputError(
            f"Expected {size}×{size} matrices, got {x.shape[-1]}×{x.shape[-1]}. "
            "Use the features that the model was built for, or build it for this size."
        )
    if x.is_complex():
        raise SPDInputError("The matrices are complex. Pass their real part.")
    x = as_float(x)
    data = x.detach()
    largest = torch.maximum(data.amax((-2, -1)), -data.amin((-2, -1)))
    raise_if_any(~largest.isfinite(), "Matrix", "contains NaN or infinity. Remove or recompute it.")
    asymmetry = (data - data.mT).amax((-2, -1))
    raise_if_any(
        asymmetry > SYMMETRY_TOLERANCE * largest,
        "Matrix",
        "is not symmetric. If the cause is rounding error, pass (x + x.T) / 2.",
    )
    return x.lerp(x.mT, 0.5) if asymmetry.any() else x


def raise_if_any(is_invalid: Tensor, subject: str, message: str) -> None:
    """Raise for the first true entry of ``is_invalid``, naming its zero-based index."""
    if is_invalid.any():
        index = ", ".join(map(str, is_invalid.nonzero()[0].tolist()))
        raise SPDInputError(" ".join(filter(None, (subject, index, message))))


def as_float(x: Tensor) -> Tensor:
    """Promote integers and half precision to float32, the least that ``eigh`` works in."""
    return x.to(torch.promote_types(x.dtype, torch.float32))
