"""Tell actors from bystanders and from false detections. The axes are those of ``body_model``."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from hypergraph_ar.data.transforms.masked import compute_lengths, compute_masked_mean

#: A body is implausible if the error of its proportions exceeds the best body's by this much.
#: The second value is for 2D, where foreshortening changes the proportions.
MAX_EXCESS_SHAPE_ERROR, MAX_EXCESS_SHAPE_ERROR_2D = 0.3, 0.5
#: A body is also implausible if its radius is a smaller fraction of the largest plausible one's.
MIN_RELATIVE_RADIUS = 0.45
#: A body with a smaller fraction of the most observed body's joints is no reference for others.
MIN_REFERENCE_PRESENCE = 0.25
#: The weight of travel, relative to a change of pose, in a body's activity.
TRAVEL_WEIGHT = 0.1
#: The activity that is added to a candidate partner, so that distance ranks motionless ones.
PARTNER_ACTIVITY = 0.05
NO_LIMIT = 1e9


class Bodies(NamedTuple):
    """The people of a batch without their outliers.

    Args:
        size, shape_error: The results of ``BodyModel.compute_size``.
        noise: Each joint's white noise, in body sizes.
    """

    x: Tensor
    mask: Tensor
    size: Tensor
    shape_error: Tensor
    noise: Tensor

    def select(self, scores: Tensor, count: int) -> Bodies:
        """Select the ``count`` highest-scoring bodies. Those with no score are zero."""
        return Bodies(*_select_top(scores, count, *self))


class ActorSelector(nn.Module):
    """Select a clip's actors, the most active first, and drop all other bodies.

    :meth:`fit` estimates how many actors a source has, how far they travel, and how far apart they
    are, in body sizes.

    Args:
        count: The number of actors, or ``None`` to estimate it.
    """

    count: Tensor
    max_travel: Tensor
    max_distance: Tensor

    def __init__(self, count: int | None = None) -> None:
        super().__init__()
        self.stated_count = count
        self.register_buffer("count", torch.tensor(count or 1))
        self.register_buffer("max_travel", torch.tensor(NO_LIMIT))
        self.register_buffer("max_distance", torch.tensor(NO_LIMIT))

    def fit(self, clips: Sequence[Bodies], class_indices: Sequence[Sequence[int]]) -> None:
        """Estimate the buffers from batches of one clip, and from each class's clip indices."""

        def compute_class_maximum(values: Sequence[float], quantile: float) -> float:
            """Compute the largest of the classes' quantiles of positive values, or 0."""
            rows = ([values[i] for i in indices if values[i] > 0] for indices in class_indices)
            return max(float(np.quantile(row or [0], quantile, method="lower")) for row in rows)

        self.max_travel.fill_(NO_LIMIT)
        self.max_distance.fill_(NO_LIMIT)
        measures = [self._score_bodies(bodies) for bodies in clips]
        counts = [int((scores > 0).sum()) for scores, _, _ in measures]
        count = self.stated_count or max(1, int(compute_class_maximum(counts, 0.5)))
        selected = [_select_top(scores, count, *values) for scores, *values in measures]
        travel, distance = (
            compute_class_maximum([float(row[index].max()) for row in selected], 0.9)
            for index in (0, 1)
        )
        self.count.fill_(count)
        self.max_travel.fill_(1.5 * travel + 0.5)
        self.max_distance.fill_(1.5 * distance + 0.5 if distance else NO_LIMIT)

    def _score_bodies(self, bodies: Bodies) -> tuple[Tensor, Tensor, Tensor]:
        """Return each body's score, its travel, and its distance from the most active body."""
        x, mask, size = bodies[:3]
        observations = mask.to(x.dtype).sum((3, 4), True)
        presence = observations / observations.amax(2, True).clamp(min=1)
        is_plausible, relative_radius = _check_shapes(bodies, presence)
        motion, travel = _measure_motion(bodies)
        is_reference = is_plausible & (presence >= MIN_REFERENCE_PRESENCE)
        least_travel = travel.where(is_reference, NO_LIMIT).amin(2, True)
        weight = presence.square() * (is_plausible & (travel <= least_travel + self.max_travel))
        # Among motionless bodies, the largest is the most probable actor.
        activity = motion + TRAVEL_WEIGHT * travel.clamp(max=1) + 1e-3 * (1 + relative_radius)
        location = compute_masked_mean(x, mask, (3, 4))
        first_location, first_size = _select_top(activity * weight, 1, location, size)
        distance = compute_lengths(location - first_location) / first_size.where(first_size > 0, 1)
        scores = (activity + PARTNER_ACTIVITY) * weight / (1 + distance.square() / 4)
        is_first = (distance == 0) & (weight > 0)
        scores = scores + is_first * scores.amax(2, True)
        return scores * (distance <= self.max_distance), travel, distance

    def forward(self, bodies: Bodies, count: int) -> Bodies:
        """Select ``count`` bodies. It is an argument since it decides the output's shape."""
        if not torch.compiler.is_exporting() and bodies.x.shape[2] == count == 1:
            return bodies
        return bodies.select(self._score_bodies(bodies)[0], count)


def _check_shapes(bodies: Bodies, presence: Tensor) -> tuple[Tensor, Tensor]:
    """Return whether each body's shape is plausible, and its radius relative to the largest."""
    x, mask, _, shape_error, _ = bodies
    is_reference = presence >= MIN_REFERENCE_PRESENCE
    excess = shape_error - shape_error.where(is_reference, NO_LIMIT).amin(2, True)
    limit = MAX_EXCESS_SHAPE_ERROR_2D if x.shape[1] == 2 else MAX_EXCESS_SHAPE_ERROR
    is_plausible = (presence > 0) & (excess <= limit)
    radii = compute_lengths(x - compute_masked_mean(x, mask, 4))
    radius = compute_masked_mean(radii, mask, (3, 4))
    largest = (radius * (is_plausible & is_reference)).amax(2, True)
    # The radius of a partly occluded body is too small, by about the fraction that is observed.
    coverage = compute_masked_mean(mask.to(x.dtype).mean(4, True), mask.any(4, True), 3)
    is_plausible = is_plausible & (radius >= MIN_RELATIVE_RADIUS * largest * coverage)
    return is_plausible, (radius / largest.clamp(min=1e-30)).clamp(max=1)


def _measure_motion(bodies: Bodies) -> tuple[Tensor, Tensor]:
    """Return the RMS change of pose above the noise, and the mean distance from the mean position.

    Each joint is compared with its own mean, so that a joint that disappears is no motion.
    """
    x, mask, size, _, noise = bodies
    offsets = (x - compute_masked_mean(x, mask, 3)) * mask / size
    translation = compute_masked_mean(offsets, mask, 4)
    variance = compute_masked_mean((offsets - translation).square().sum(1, True), mask, 3)
    motion = (variance - 2 * x.shape[1] * noise.square()).clamp(min=0).mean(4, True).sqrt()
    return motion, compute_masked_mean(compute_lengths(translation), mask.any(4, True), 3)


def _select_top(scores: Tensor, count: int, *tensors: Tensor) -> list[Tensor]:
    top_scores, indices = F.pad(scores.flatten(1), (0, count)).topk(count)
    is_selected = (top_scores > 0)[:, None, :, None, None]
    indices = indices[:, None, :, None, None] * is_selected
    return [
        values.gather(2, indices.expand(-1, values.shape[1], -1, *values.shape[3:])) * is_selected
        for values in tensors
    ]
