"""Resample every clip to the same number of frames."""

import numpy as np
import torch
from torch import Tensor


def resample(
    x: Tensor, mask: Tensor, frames: int, crop: float = 0.0, span: tuple[float, float] = (0, 1)
) -> tuple[Tensor, Tensor]:
    """Interpolate ``frames`` frames from each clip's first observed frame to its last.

    A joint that is observed in only one of the two neighboring frames takes that position if the
    frame is the nearer one, and is masked otherwise.

    Args:
        crop: The maximum fraction of the clip to remove at random from its two ends.
        span: Without a crop, the fractions of the clip's length at which to start and end.

    Shapes:
        - x: ``(clips, people, any, joints, coords)``; mask: the same without coords.
    """
    clips, _, length = mask.shape[:3]
    active = mask.any(3).any(1).int()  # (clips, length)
    first, last = active.argmax(1, True), length - 1 - active.flip(1).argmax(1, True)
    steps = torch.linspace(*span, frames, dtype=torch.float64, device=x.device)
    if crop:
        amount, position = torch.rand(2, clips, 1, device=x.device)
        steps = amount * crop * position + steps * (1 - amount * crop)
    offset = steps * (last - first)  # (clips, frames)
    before = first + offset.long()
    after = torch.minimum(before + 1, last)
    rows = torch.arange(clips, device=x.device)[:, None]
    x0, x1, mask0, mask1 = (
        values[rows, :, frame].transpose(1, 2) for values in (x, mask) for frame in (before, after)
    )
    weight = offset.frac().to(x.dtype)[:, None, :, None]
    early = weight < 0.5
    mask = (mask0 & early) | (mask1 & ~early)  # onnxruntime has no Boolean `where`.
    weight = torch.where(mask0 & mask1, weight, mask1.to(x.dtype))
    return (torch.lerp(x0, x1, weight[..., None]) * mask[..., None]).contiguous(), mask.contiguous()


def resample_unmasked(x: Tensor, frames: int) -> Tensor:
    """Compute :func:`resample` in fewer operations, given no crop and no masked joint."""
    last = x.shape[2] - 1
    weight, before = np.modf(np.linspace(0, 1, frames) * last)
    x0, x1 = (
        x.index_select(2, torch.from_numpy(frame.astype(np.int64)).to(x.device))
        for frame in (before, np.minimum(before + 1, last))
    )
    return torch.lerp(x0, x1, torch.from_numpy(weight[:, None, None]).to(x))


def create_unit_bounds(span_count: int, like: Tensor) -> Tensor:
    """Create the bounds of equal spans from 0 to 1, with the dtype and device of ``like``."""
    return torch.arange(span_count + 1, dtype=like.dtype, device=like.device) / span_count


def compute_span_weights(bounds: Tensor, frames: Tensor) -> Tensor:
    """Compute the weights that average the linear interpolant of a sequence over spans.

    Shapes:
        - bounds: ``(clips, spans + 1)``, ascending, in frames. An empty span samples a point.
        - frames: ``(frames,)`` or ``(clips, 1, frames)``, the position of each frame.
        - output: ``(clips, spans, frames)``; each row sums to 1.
    """

    def integrate_triangle(limits: Tensor) -> Tensor:
        offsets = (limits[..., None] - frames).clamp(-1, 1)
        return offsets - offsets * offsets.abs() / 2

    weights = integrate_triangle(bounds[:, 1:] + 0.01) - integrate_triangle(bounds[:, :-1] - 0.01)
    return weights / weights.sum(2, True).clamp(min=1e-12)
