"""One SPD matrix for each clip: of a skeleton, of a video, or a precomputed one.

Each descriptor maps ``(x, mask)`` to ``(clips, size, size)``.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

import spd
from hypergraph_ar.config import Stream
from hypergraph_ar.data.transforms.masked import compute_masked_mean
from hypergraph_ar.data.transforms.scene import TIMING_CHANNELS
from hypergraph_ar.errors import InputError
from hypergraph_ar.layouts import Layout

#: A principal component with less than this fraction of the frames' energy is rounding noise.
NOISE_FRACTION = 1e-10


class Moments(nn.Module):
    r"""The covariance :math:`C` of each sequence, with the order of its frames and its mean.

    With :math:`w` = ``mean_weight`` above zero, the output is

    .. math:: \begin{pmatrix} C + w^2 \mu \mu^\top & w \mu \\ w \mu^\top & 1 \end{pmatrix}

    Args:
        num_features: Number of features per frame.
        num_time_features: Number of cosines of time that are appended to the features.
        mean_weight: Weight of the mean :math:`\mu`. With 0, the output is :math:`C`.
        ridge: The regularization of :func:`spd.covariance`.

    Shapes:
        - samples and their mask: ``(..., frames, num_features)``.
        - output: ``(..., size, size)``.
    """

    def __init__(
        self,
        num_features: int,
        *,
        num_time_features: int = 3,
        mean_weight: float = 1.0,
        ridge: float = 1e-4,
    ) -> None:
        super().__init__()
        self.num_time_features, self.mean_weight, self.ridge = num_time_features, mean_weight, ridge
        self.size = num_features + num_time_features + (mean_weight > 0)

    def forward(self, samples: Tensor, mask: Tensor) -> Tensor:
        active = mask.any(-1, keepdim=True)
        # Time runs over the observed frames, so padding does not move it.
        time = (active.cumsum(-2).to(samples.dtype) - 0.5) / active.sum(-2, True).clamp(min=1)
        cosines = (torch.pi * time * torch.arange(1, self.num_time_features + 1).to(time)).cos()
        samples = torch.cat([samples, cosines], -1)
        mask = torch.cat([mask, active.expand_as(cosines)], -1)
        matrices = spd.covariance(samples, mask, self.ridge)
        if not self.mean_weight:
            return matrices
        mean = samples.where(mask, 0).sum(-2) / mask.sum(-2).clamp(min=1)
        mean = F.pad(self.mean_weight * mean, (0, 1), value=1)
        return F.pad(matrices, (0, 1, 0, 1)) + mean.unsqueeze(-1) * mean.unsqueeze(-2)


class MomentAccumulator:
    """Accumulates the mean and the covariance of rows in float64, on the device of ``mean``."""

    def __init__(self, mean: Tensor) -> None:
        self.products = mean.new_zeros(len(mean) + 1, len(mean) + 1, dtype=torch.float64)

    def add_rows(self, rows: Tensor) -> None:
        """Add ``(any, features)`` rows."""
        rows = F.pad(rows.double(), (0, 1), value=1)
        self.products += rows.T @ rows

    def compute_moments(self) -> tuple[Tensor, Tensor]:
        """Compute the mean and the covariance."""
        products = self.products / self.products[-1, -1].clamp(min=1)
        mean = products[-1, :-1]
        return mean, products[:-1, :-1] - mean.outer(mean)


def average_present_people(matrices: Tensor, mask: Tensor) -> Tensor:
    """Average ``(clips, people, size, size)`` over the people present, or take the first."""
    present = mask.flatten(2).any(2)
    present[:, 0] |= ~present.any(1)
    weights = present / present.sum(1, True).to(matrices.dtype)
    return (matrices * weights[..., None, None]).sum(1)


class SkeletonDescriptor(nn.Module):
    """The mean, over the people present, of the moments of each one's ``streams``.

    Args:
        layout: The skeleton of the input.
        coords: Number of coordinates per joint.
        streams: The features of each joint.
        partner: Whether to append the center of the other people to each person's features, which
            correlates their motion independently of their order.
        timing: Whether to append the mean over the joints of the timing channels of ``x``.
        moment_options: Keyword arguments of :class:`Moments`.
    """

    parents: Tensor

    def __init__(
        self,
        layout: Layout,
        *,
        coords: int = 3,
        streams: Sequence[Stream] = ("joint", "motion"),
        partner: bool = True,
        timing: bool = False,
        **moment_options: Any,
    ) -> None:
        super().__init__()
        self.coords, self.streams, self.partner, self.timing = coords, streams, partner, timing
        point_count = len(layout.joints) * len(streams) + partner
        self.moments = Moments(point_count * coords + TIMING_CHANNELS * timing, **moment_options)
        self.size = self.moments.size
        self.register_buffer("parents", torch.tensor(layout.parents), persistent=False)

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        observed = mask[..., None]
        x = x.where(observed, 0)
        x, timing = x[..., : self.coords], x[..., self.coords :]
        parts = [self._compute_stream(stream, x, observed) for stream in self.streams]
        if self.partner:
            total, count = x.sum(3, True), observed.sum(3, True)
            others = count.sum(1, True) - count
            center = (total.sum(1, True) - total) / others.clamp(min=1)
            parts.append((center, (others > 0) & (count > 0)))
        samples = torch.cat([values for values, _ in parts], 3)
        valid = torch.cat([valid for _, valid in parts], 3).expand_as(samples)
        samples, valid = samples.flatten(3), valid.flatten(3)
        if self.timing:
            timing = compute_masked_mean(timing, observed, 3)[:, :, :, 0]
            samples = torch.cat([samples, timing], 3)
            valid = torch.cat([valid, mask.any(3, True).expand_as(timing)], 3)
        return average_present_people(self.moments(samples, valid), mask)

    def _compute_stream(self, stream: str, x: Tensor, observed: Tensor) -> tuple[Tensor, Tensor]:
        if stream == "joint":
            return x, observed
        if stream == "bone":
            return x - x[:, :, :, self.parents], observed & observed[:, :, :, self.parents]
        previous = torch.arange(-1, x.shape[2] - 1, device=x.device).clamp(min=0)
        return x - x[:, :, previous], observed & observed[:, :, previous]


class VideoDescriptor(nn.Module):
    """The moments of the frames' principal components, which :meth:`fit` estimates.

    Args:
        num_pixels: Number of pixels per frame.
        num_components: Number of principal components. At most ``num_pixels`` are used.
        moment_options: Keyword arguments of :class:`Moments`.
    """

    mean: Tensor
    components: Tensor

    def __init__(
        self, num_pixels: int, *, num_components: int = 100, **moment_options: Any
    ) -> None:
        super().__init__()
        num_components = min(num_components, num_pixels)
        self.moments = Moments(num_components, **moment_options)
        self.size = self.moments.size
        self.register_buffer("mean", torch.zeros(num_pixels))
        self.register_buffer("components", torch.eye(num_pixels, num_components))

    def reset_parameters(self) -> None:
        """Discard the fitted PCA."""
        self.mean.zero_()
        nn.init.eye_(self.components)

    def fit(self, batches: Iterable[tuple[Tensor, ...]]) -> None:
        """Fit PCA to all frames in one pass. Components that the frames do not span are zero."""
        accumulator = MomentAccumulator(self.mean)
        for x, mask, *_ in batches:
            accumulator.add_rows(x.flatten(3)[mask.all(3)])
        mean, covariance = accumulator.compute_moments()
        variances, axes = torch.linalg.eigh(covariance)
        spanned = variances > NOISE_FRACTION * (covariance.trace() + mean.square().sum())
        self.mean.copy_(mean)
        self.components.copy_((axes * spanned).flip(1)[:, : self.components.shape[1]])

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        samples = (x[:, 0, :, :, 0] - self.mean) @ self.components
        return self.moments(samples, mask[:, 0].all(2, keepdim=True).expand_as(samples))


class PrecomputedDescriptor(nn.Module):
    """The ``size × size`` matrix that is a clip's only frame."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.size = size

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        if x.shape[1:3] != (1, 1) or not mask.all():
            raise InputError("Each clip must contain one matrix with no NaN. Recompute it.")
        return spd.check_matrices(x[:, 0, 0], self.size)
