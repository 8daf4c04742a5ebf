"""The second half of the scene pipeline, with static shapes and no host synchronization."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from hypergraph_ar.config import Config
from hypergraph_ar.data.transforms import scene_augment
from hypergraph_ar.data.transforms.masked import create_selection_matrix
from hypergraph_ar.data.transforms.pipeline import FULL_VIEW, View
from hypergraph_ar.data.transforms.resample import compute_span_weights, create_unit_bounds
from hypergraph_ar.layouts import Layout

#: The path length and the duration, which follow the coordinates where a model takes timing.
TIMING_CHANNELS = 2
TYPICAL_PATH_LENGTH, TYPICAL_DURATION = 5.0, 32.0


class PreparedClips(NamedTuple):
    """Clips after the deterministic steps, which training computes once.

    Args:
        cells: ``(clips, coords + 2, actors, cells, joints)``: the means, over equal spans of time,
            of the masked position, of the masked path length per clip duration, and of the mask.
        log_duration: ``(clips,)``, of the observed frames.
        outlier_frames: ``(clips,)``, the number of frames in which an outlier was masked.
    """

    cells: Tensor
    log_duration: Tensor
    outlier_frames: Tensor


class ViewSampler(nn.Module):
    """Resample prepared clips to ``config.frames``: a given view, or a random one in training."""

    mirror_permutation: Tensor

    def __init__(self, layout: Layout, config: Config, timing: bool) -> None:
        super().__init__()
        self.config, self.timing = config, timing
        self.bone_noise = scene_augment.BoneNoise(layout, config.bone_noise)
        partners = dict(layout.mirror) | {right: left for left, right in layout.mirror}
        permutation = [partners.get(joint, joint) for joint in range(len(layout.joints))]
        matrix = create_selection_matrix(permutation, len(permutation)).contiguous()
        self.register_buffer("mirror_permutation", matrix, persistent=False)

    def forward(self, prepared: PreparedClips, view: View = FULL_VIEW) -> tuple[Tensor, Tensor]:
        config, cells, log_duration = self.config, prepared.cells, prepared.log_duration
        cell_count = cells.shape[3]
        bounds = create_unit_bounds(config.frames, cells).expand(cells.shape[0], -1)
        if self.training:
            options = config.crop, config.time_warp, config.hold
            bounds, log_scale = scene_augment.sample_time_bounds(bounds, *options)
            log_duration = log_duration + log_scale
        else:
            start, end = view.span
            bounds = start + bounds * (end - start)
            log_duration = log_duration + math.log(end - start)
        bounds = bounds.clamp(0, 1)
        centers = torch.arange(cell_count, dtype=cells.dtype, device=cells.device) + 0.5
        values = compute_span_weights(bounds * cell_count, centers)[:, None, None] @ cells
        if view.mirrored or (self.training and config.mirror):
            mirrored = values @ self.mirror_permutation
            mirrored = torch.cat([-mirrored[:, :1], mirrored[:, 1:]], 1)
            if self.training:
                mirrored = mirrored.where(torch.rand_like(values[:, :1, :1, :1, :1]) < 0.5, values)
            values = mirrored
        coverage = values[:, -1:]
        mask = (coverage > 0.499).to(values.dtype)  # Alternating frames cover exactly a half.
        values = values[:, :-1] / coverage.clamp(min=0.25)
        x = values[:, :-1]
        if self.training:
            x, mask = self._augment_space(x, mask)
        if self.timing:
            elapsed = (bounds[:, 1:] - bounds[:, :-1])[:, None, None, :, None] * config.frames
            path = (values[:, -1:] * elapsed / TYPICAL_PATH_LENGTH).clamp(min=0).log1p()
            duration = log_duration - math.log(TYPICAL_DURATION)
            x = torch.cat([x, path, duration[:, None, None, None, None].expand_as(path)], 1)
        return (x * mask).permute(0, 2, 3, 4, 1).contiguous(), mask[:, 0] > 0

    def _augment_space(self, x: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        config = self.config
        if x.shape[2] > 1:
            x, mask = scene_augment.add_random_bystanders(x, mask)
        if config.bone_noise:
            x = self.bone_noise(x, mask)
        if config.rotate or config.stretch:
            x = scene_augment.apply_random_linear_map(x, config.rotate, config.stretch)
        return x, mask * (torch.rand_like(mask[:, :, :, :1]) >= config.joint_dropout)
