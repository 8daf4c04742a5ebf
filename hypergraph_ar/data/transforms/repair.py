"""Find outliers and noisy joints, and interpolate gaps. The axes are those of ``body_model``."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from hypergraph_ar.data.transforms.masked import compute_lengths, compute_masked_median

# Distances are in body sizes. No joint of a skeleton is more than about 3 from its median joint.
MAX_JOINT_DISTANCE = 8.0
MAX_FRAME_DISTANCE = 100.0
#: Second differences are 1.73 times first differences in white noise, and 1.25 times in a sinusoid
#: at 22% of the frame rate.
MIN_NOISE_RATIO = 1.25
MIN_NOISE_SAMPLES = 3
MAX_GAP_FRAMES = 10


def find_sentinel_candidates(x: Tensor, mask: Tensor) -> Tensor:
    """Find the joints whose coordinates are all equal in magnitude, such as (-1, -1, -1).

    The sign is ignored, since converting the up axis changes it.
    """
    magnitudes = x.abs()
    return mask & (magnitudes.amax(1, True) == magnitudes.amin(1, True)) & (x.shape[1] > 1)


def find_outliers(x: Tensor, mask: Tensor, size: Tensor) -> Tensor:
    """Find joints far from their body, and bodies far from the clip or collapsed to a point."""
    centers = compute_masked_median(x, mask, 4)
    distances = compute_lengths(x - centers) / size
    is_near = mask & (distances <= MAX_JOINT_DISTANCE)
    is_collapsed = (distances.where(is_near, 0).amax(4, True) == 0) & (
        is_near.long().sum(4, True) > 2
    )
    is_present = is_near.any(4, True) & ~is_collapsed
    travel = compute_lengths(centers - compute_masked_median(centers, is_present, 3)) / size
    is_displaced = travel > MAX_FRAME_DISTANCE + 10 * compute_masked_median(travel, is_present, 3)
    return mask & (~is_near | is_displaced | is_collapsed)


def compute_steps(x: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    """Compute the change since the previous frame and its mask, which is false in frame 0."""
    previous, previous_mask = (F.pad(v, (0, 0, 1, 0))[..., :-1, :] for v in (x, mask.to(x.dtype)))
    return x - previous, mask & (previous_mask > 0)


def estimate_noise(x: Tensor, mask: Tensor) -> Tensor:
    """Estimate the standard deviation of each joint's white noise; zero where motion dominates."""
    steps, step_mask = compute_steps(x, mask)
    accelerations, acceleration_mask = compute_steps(steps, step_mask)
    speed = compute_masked_median(compute_lengths(steps), step_mask, 3)
    acceleration = compute_masked_median(compute_lengths(accelerations), acceleration_mask, 3)
    has_samples = acceleration_mask.long().sum(3, True) >= MIN_NOISE_SAMPLES
    # A second difference has 6 times the variance. The second factor is chi-squared's median.
    deviation = acceleration / math.sqrt(6 * (x.shape[1] - 0.65))
    return deviation * (has_samples & (acceleration > MIN_NOISE_RATIO * speed))


def interpolate_gaps(x: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    """Interpolate each joint linearly across its short gaps.

    A gap is short if it has at most ``MAX_GAP_FRAMES`` frames, or at most twice the mean interval
    between the frames in which the person is observed.
    """
    frames = torch.arange(x.shape[3], device=x.device)[:, None].expand_as(mask)
    rank = mask.long().cumsum(3)
    count = rank.amax(3, True)
    # Row r contains the frame of each joint's r-th observation. Row 0 receives the other frames.
    table = F.pad(torch.zeros_like(rank), (0, 0, 0, 2)).scatter(3, rank * mask, frames * mask)
    before, after = table.gather(3, rank), table.gather(3, rank + 1)
    last = table.amax((3, 4), True)
    span = last - table[..., 1:2, :].where(count > 0, last).amin(4, True)
    limit = (2 * span / (count.amax(4, True) - 1).clamp(min=2)).clamp(min=MAX_GAP_FRAMES + 1)
    mask = mask | ((rank > 0) & (rank < count) & (after - before <= limit))
    weight = (frames - before).to(x.dtype) / (after - before).clamp(min=1)
    start, end = (x.gather(3, index.expand_as(x)) for index in (before, after))
    return (start + (end - start) * weight).where(mask, 0), mask
