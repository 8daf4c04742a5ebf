"""The first and last steps of every skeleton model: input features and the mean over people."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn
from torch.compiler import is_exporting
from torch.nn import functional as F

from hypergraph_ar.config import Stream
from hypergraph_ar.data.transforms.collation import is_all_true
from hypergraph_ar.data.transforms.scene import TIMING_CHANNELS
from hypergraph_ar.errors import InputError
from hypergraph_ar.layouts import Layout

MOMENTUM = 0.1
EPSILON = 1e-5


def check_and_pad_input(x: Tensor, layout: Layout, coords: int, timing_channels: int) -> Tensor:
    """Validate the shape of a model's input, and append zero timing channels if it has none."""
    joints, channels = len(layout.joints), coords + timing_channels
    if x.ndim != 5 or x.shape[3] != joints or x.shape[4] not in (coords, channels):
        raise InputError(
            f"x must have shape (clips, people, frames, {joints} joints of layout "
            f"{layout.name!r}, {coords} coords), but got {tuple(x.shape)}. Create "
            "the model with the data's `layout` and `coords`."
        )
    return x if x.shape[4] == channels else F.pad(x, (0, timing_channels))


def select_present_bodies(x: Tensor, mask: Tensor | None) -> tuple[Tensor, Tensor, Tensor]:
    """Select the people who are present, or one per empty clip, and zero their masked joints.

    In an export, sizes may not depend on values, so absent people stay, with clip index -1.

    Shapes:
        - output: ``(bodies, frames, joints, channels)``, its mask with one channel, and each
          body's clip index, ``(bodies,)``.
    """
    mask = x.new_ones(x.shape[:4], dtype=torch.bool) if mask is None else mask.bool()
    present = mask.flatten(2).any(2)
    present = torch.cat([present[:, :1] | ~present.any(1, True), present[:, 1:]], 1)
    clip_index = torch.where(present, torch.arange(x.shape[0], device=x.device)[:, None], -1)
    x, mask, clip_index = x.flatten(0, 1), mask.flatten(0, 1)[..., None], clip_index.flatten()
    if not is_exporting() and present.shape[1] > 1:
        (index,) = present.flatten().nonzero(as_tuple=True)
        x, mask, clip_index = x[index], mask[index], clip_index[index]
    return x.where(mask, 0), mask, clip_index


class SkeletonInput(nn.Module):
    """Features of the people who are present, batch-normalized over observed values only.

    The streams are ``joint`` (the position), ``bone`` (the offset from the parent joint) and
    ``motion`` (the change since the last frame). A feature that needs a masked joint is zero.

    Args:
        timing: Append the ``TIMING_CHANNELS`` that may follow the coordinates in ``x``.

    Shapes:
        - x: ``(clips, people, frames, joints, coords)``; mask: the same without coords.
        - output: features ``(bodies, frames, joints, channels)`` and each body's clip
          ``(bodies,)``. A clip without people keeps one all-zero body.
    """

    parents: Tensor
    running_mean: Tensor
    running_var: Tensor
    updates: Tensor

    def __init__(
        self, layout: Layout, coords: int, streams: Sequence[Stream], timing: bool = False
    ) -> None:
        super().__init__()
        self.layout, self.coords, self.streams = layout, coords, streams
        self.in_channels, self.timing_channels = coords, TIMING_CHANNELS * timing
        self.out_channels = coords * len(streams) + self.timing_channels
        shape = len(layout.joints), self.out_channels
        self.weight, self.bias = nn.Parameter(torch.empty(shape)), nn.Parameter(torch.empty(shape))
        self.register_buffer("parents", torch.tensor(layout.parents), persistent=False)
        for name in ("running_mean", "running_var", "updates"):
            self.register_buffer(name, torch.empty(shape))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Reset the affine map to the identity, and discard the running statistics."""
        for tensor in (self.bias, self.running_mean, self.updates):
            nn.init.zeros_(tensor)
        for tensor in (self.weight, self.running_var):
            nn.init.ones_(tensor)

    def forward(self, x: Tensor, mask: Tensor | None = None) -> tuple[Tensor, Tensor]:
        x = check_and_pad_input(x, self.layout, self.coords, self.timing_channels)
        if not self.training and (mask is None or is_all_true(mask)) and not is_exporting():
            return self._forward_unmasked(x)
        x, is_observed, clip = select_present_bodies(x, mask)
        valid = self._compute_streams(is_observed, torch.logical_and)
        valid = valid.repeat_interleave(self.coords, -1).to(x.dtype)
        if self.timing_channels:
            valid = torch.cat([valid, is_observed.to(x.dtype).expand_as(x[..., self.coords :])], -1)
        return self._normalize(self._compute_features(x), valid), clip

    def _compute_features(self, x: Tensor) -> Tensor:
        features = self._compute_streams(x[..., : self.coords], torch.sub)
        return (
            torch.cat([features, x[..., self.coords :]], -1) if self.timing_channels else features
        )

    def _forward_unmasked(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Evaluate fully observed clips, in fewer operations."""
        features = self._compute_features(x.flatten(0, 1))
        features = self._scale(features, self.running_mean, self.running_var)
        if "motion" in self.streams:
            start = self.streams.index("motion") * self.coords
            features[:, 0, :, start : start + self.coords] = 0
        return features, torch.arange(x.shape[0] * x.shape[1], device=x.device) // x.shape[1]

    def _compute_streams(self, x: Tensor, relate: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
        """Concatenate the streams of positions, or of their mask."""
        streams = []
        for stream in self.streams:
            if stream == "bone":
                streams.append(relate(x, x.index_select(2, self.parents)))
            elif stream == "motion":
                streams.append(F.pad(relate(x[:, 1:], x[:, :-1]), (0, 0, 0, 0, 1, 0)))
            else:
                streams.append(x)
        return torch.cat(streams, -1)

    def _normalize(self, x: Tensor, valid: Tensor) -> Tensor:
        mean, var = self.running_mean, self.running_var
        if self.training:
            count = valid.sum((0, 1))
            mean = (x * valid).sum((0, 1)) / count.clamp(min=1)
            var = ((x - mean) * valid).square().sum((0, 1)) / count.clamp(min=1)
            with torch.no_grad():
                # A plain mean at first, so that even a short run forgets the initial values.
                self.updates += count > 1
                rate = (count > 1) * self.updates.clamp(min=1).reciprocal().clamp(min=MOMENTUM)
                self.running_mean.lerp_(mean, rate)
                self.running_var.lerp_(var, rate)
        return self._scale(x, mean, var) * valid

    def _scale(self, x: Tensor, mean: Tensor, var: Tensor) -> Tensor:
        return torch.addcmul(self.bias, x - mean, self.weight * (var + EPSILON).rsqrt())


def average_over_people(x: Tensor, clip: Tensor, clips: int) -> Tensor:
    """Average the rows of ``(bodies, ...)`` that belong to one clip, giving ``(clips, ...)``."""
    if is_exporting():
        weights = (clip >= 0).view(clips, 1, -1).to(x.dtype)
        rows = x.reshape(clips, weights.shape[2], -1)
        return (weights / weights.sum(2, True) @ rows).view(clips, *x.shape[1:])
    if len(x) == clips:
        return x
    counts = clip.bincount().view(-1, *[1] * (x.ndim - 1))
    return x.new_zeros(clips, *x.shape[1:]).index_add_(0, clip, x) / counts
