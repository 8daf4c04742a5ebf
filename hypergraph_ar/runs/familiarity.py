"""Detect input unlike a run's training clips, from statistics that need no model.

Distances are in body radii: the root mean square distance of the joints from their mean.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import torch
from pydantic import BaseModel, NonNegativeFloat, PositiveFloat
from torch import Tensor

from hypergraph_ar.data.clip import Clip
from hypergraph_ar.data.collection import BACKGROUND
from hypergraph_ar.data.segment_clips import slice_frames
from hypergraph_ar.data.transforms.masked import create_selection_matrix
from hypergraph_ar.layouts import Layout
from hypergraph_ar.runs.directory import FAMILIARITY, RunDirectory
from hypergraph_ar.runs.recognizer import Recognizer

FIT_CLIPS_PER_CLASS = 48
#: A limit is this factor beyond the quantile that excludes ``TAIL_FRACTION`` of a class's clips.
LIMIT_FACTOR, TAIL_FRACTION = 2.0, 0.05
#: A class is still if its median motion is smaller. Larger motion is always familiar.
STILL_MOTION = 0.08
#: Smaller values are always familiar, so that a run on clean data accepts a noisier sensor.
TYPICAL_SPEED, TYPICAL_SHAPE_ERROR = 0.3, 0.35
#: The speed limit of a run without saved limits. White noise has a speed of about 1.3.
NOISE_SPEED = 0.8


class WindowStatistics(NamedTuple):
    """Each is ``(clips, people)``, and NaN where too little is observed.

    Args:
        motion: The standard deviation of the most mobile joint, without its white noise.
        half_motion: The same, in the half of the frames where it is smaller.
        speed: The joints' mean displacement in the median frame.
        shape_error: The mean absolute log error of the bones' proportions in the median frame.
    """

    motion: Tensor
    half_motion: Tensor
    speed: Tensor
    shape_error: Tensor


class Familiarity(BaseModel, frozen=True, allow_inf_nan=False):
    """The limits of :class:`WindowStatistics`. The defaults reject only white noise.

    Args:
        frames: The window length that the motion limits apply to.
        bone_lengths: The reference proportions. Empty if the shape is not checked.
    """

    frames: PositiveFloat = 1
    min_motion: NonNegativeFloat = 0
    min_half_motion: NonNegativeFloat = 0
    max_speed: PositiveFloat = NOISE_SPEED
    max_shape_error: PositiveFloat = TYPICAL_SHAPE_ERROR
    bone_lengths: tuple[NonNegativeFloat, ...] = ()


class FamiliarityFilter:
    """Applies ``limits`` to collated batches of ``layout``."""

    def __init__(self, layout: Layout, limits: Familiarity) -> None:
        self.limits, count = limits, len(layout.joints)
        bones = _list_bones(layout)
        first, second = (create_selection_matrix(ends, count) for ends in zip(*bones, strict=True))
        self.difference = first - second

    def measure_bones(self, x: Tensor, mask: Tensor) -> Tensor:
        """Compute ``(clips, people, frames, bones)`` lengths, which are zero where unobserved."""
        difference = self.difference.to(x.device)
        lengths = (x.movedim(4, 0) @ difference).square_().sum(0).sqrt_()
        return lengths * (mask.float() @ difference.abs() > 1.5)

    def compute_statistics(self, x: Tensor, mask: Tensor) -> WindowStatistics:
        """Compute the statistics of a collated batch of clips of one length."""
        x = x.movedim(4, 0).contiguous()  # Reductions over a last axis of size 3 are slow.
        weight = mask.float()
        radius = _compute_variance(x, weight, 3).sqrt().nanmedian(2).values
        step_weight = weight[:, :, 1:] * weight[:, :, :-1]
        steps = x.diff(dim=3).square_().sum(0) * step_weight

        def compute_motion(start: int, end: int) -> Tensor:
            variance = _compute_variance(x[:, :, :, start:end], weight[:, :, start:end], 2)
            step_count = step_weight[:, :, start : end - 1].sum(2)
            noise = steps[:, :, start : end - 1].sum(2) / (2 * step_count.clamp(min=1))
            largest = (variance - noise).nan_to_num().amax(2).clamp(min=0).sqrt()
            return largest.where(weight[:, :, start:end].sum(2).amax(2) > 3, torch.nan) / radius

        frames, unknown = mask.shape[2], torch.full_like(radius, torch.nan)
        motion = half_motion = speed = shape_error = unknown
        if frames > 1:
            motion, middle = compute_motion(0, frames), frames // 2
            half_motion = compute_motion(0, middle).minimum(compute_motion(middle, frames))
            speed = (steps.sqrt().sum(3) / step_weight.sum(3)).nanmedian(2).values / radius
        if self.limits.bone_lengths:
            lengths = self.measure_bones(x.movedim(0, 4), mask)
            reference = lengths.new_tensor(self.limits.bone_lengths) * (lengths > 0)
            total = reference.sum(3, True)
            ratios = lengths * (total / lengths.sum(3, True)) / reference.clamp(min=1e-9)
            errors = (ratios.clamp_(min=1e-3).log_().abs_() * reference).sum(3) / total[..., 0]
            shape_error = errors.nanmedian(2).values
        return WindowStatistics(motion, half_motion, speed, shape_error)

    def find_familiar(self, x: Tensor, mask: Tensor) -> Tensor:
        """Return, for each clip, whether an observed person is within all limits."""
        limits, values = self.limits, self.compute_statistics(x, mask)
        scale = min(mask.shape[2] / limits.frames, 1)  # A shorter window has less motion.
        is_outside = (
            (values.motion < limits.min_motion * scale)
            | (values.half_motion < limits.min_half_motion * scale)
            | (values.speed > limits.max_speed)
            | (values.shape_error > limits.max_shape_error)
        )
        return (mask.flatten(2).any(2) & ~is_outside).any(1)


def _list_bones(layout: Layout) -> Sequence[tuple[int, int]]:
    return layout.bones or [*pairwise(range(len(layout.joints)))] or [(0, 0)]


def _compute_variance(x: Tensor, weight: Tensor, dim: int) -> Tensor:
    """Compute the variance along ``dim`` of ``weight``, summed over the coordinates in axis 0."""
    count = weight.sum(dim, True)
    deviations = x - x.sum(dim + 1, True) / count.clamp(min=1)  # Masked values are zero.
    return (deviations.square_().sum(0) * weight).sum(dim) / count.squeeze(dim)


@torch.inference_mode()
def fit_familiarity(recognizer: Recognizer, clips: Sequence[Clip], directory: RunDirectory) -> None:
    """Set the limits from the labeled training ``clips``, and save them in the run."""
    layout, window = recognizer.context.layout, directory.clip_frames
    if not layout.is_skeleton:
        return
    indices = defaultdict[str | None, list[int]](list)
    for index, clip in enumerate(clips):
        indices[clip.label].append(index)
    indices.pop(BACKGROUND, None)

    def collate_center(index: int) -> tuple[Tensor, Tensor]:
        start = max(clips[index].mask.shape[1] - window, 0) // 2
        return recognizer.collate([slice_frames(clips[index], start, start + window)])

    samples = [row[:: math.ceil(len(row) / FIT_CLIPS_PER_CLASS)] for row in indices.values()]
    measure_bones = FamiliarityFilter(layout, Familiarity()).measure_bones
    batches = (collate_center(index) for sample in samples for index in sample)
    lengths = torch.stack([_compute_median_lengths(measure_bones(*b)[0, 0]) for b in batches])
    reference = _compute_median_lengths(lengths / lengths.amax(1, True).clamp(min=1e-30))
    unlimited = Familiarity(frames=window, bone_lengths=tuple(reference.tolist()))
    compute_statistics = FamiliarityFilter(layout, unlimited).compute_statistics
    levels = reference.new_tensor([TAIL_FRACTION, 0.5, 1 - TAIL_FRACTION])
    quantiles = []
    for sample in samples:
        rows = [_select_most_familiar(compute_statistics(*collate_center(i))) for i in sample]
        quantiles.append(torch.stack(rows).nanquantile(levels, 0).nan_to_num())
    low, median, high = torch.stack(quantiles, 1)  # Each is (classes, statistics).
    has_motion = bool(median[:, 0].min() >= STILL_MOTION)
    minima = (low.amin(0) / LIMIT_FACTOR).clamp(max=STILL_MOTION) * has_motion
    # The median bounds the effect of a few corrupt clips in a class.
    maxima = high.minimum(median * LIMIT_FACTOR).amax(0) * LIMIT_FACTOR
    limits = {
        "min_motion": minima[0].item(),
        "min_half_motion": minima[1].item(),
        "max_speed": max(maxima[2].item(), TYPICAL_SPEED),
        "max_shape_error": max(maxima[3].item(), TYPICAL_SHAPE_ERROR),
    }
    directory.write_json(FAMILIARITY, unlimited.model_dump() | limits)


def _compute_median_lengths(lengths: Tensor) -> Tensor:
    return lengths.where(lengths > 0, torch.nan).nanmedian(0).values.nan_to_num()


def _select_most_familiar(statistics: WindowStatistics) -> Tensor:
    """Reduce one clip's statistics over people: the largest motions, the smallest other values."""
    values = torch.cat(list(statistics))
    signs = values.new_tensor([1, 1, -1, -1])
    best = (values * signs[:, None]).nan_to_num(-math.inf, -math.inf, -math.inf).amax(1) * signs
    return best.where(best.isfinite(), torch.nan)


def load_familiarity(directory: RunDirectory) -> Familiarity:
    """Read the limits of a run, or of the first member of a fused run that has them."""
    for member in (directory, *directory.member_runs):
        if (member.path / FAMILIARITY).exists():
            with member.wrap_read_errors(FAMILIARITY) as file:
                limits = Familiarity.model_validate_json(file.read_bytes())
                if len(limits.bone_lengths) != len(_list_bones(member.layout)):
                    raise ValueError("bone_lengths does not match the layout")
                return limits
    return Familiarity()
