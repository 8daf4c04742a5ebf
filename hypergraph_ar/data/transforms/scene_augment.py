"""The random augmentations of the scene pipeline, with static shapes and no host synchronization.

The axes are those of ``body_model``, and masks are floating-point.
"""

import math

import torch
from torch import Tensor, nn

from hypergraph_ar.data.transforms.masked import create_selection_matrix
from hypergraph_ar.layouts import Layout

#: Standard deviations of the log speed: for most clips, and for a quarter of them. The second
#: keeps a model from relying on the duration where the motion tells the class.
SPEED_DEVIATIONS = 0.25, 1.0
BYSTANDER_PROBABILITY = 0.25
BYSTANDER_DISTANCE = 3.0


def sample_time_bounds(
    bounds: Tensor, crop: float, time_warp: float, hold: float
) -> tuple[Tensor, Tensor]:
    """Warp, crop and extend ``(clips, frames + 1)`` bounds from 0 to 1.

    Returns:
        The bounds, which hold the first or last pose where they leave 0 to 1, and a random change
        of each clip's log duration.
    """
    uniform = torch.rand(9, len(bounds), 1, dtype=bounds.dtype, device=bounds.device)
    for harmonic in (1, 2):
        wave = (harmonic * math.pi * bounds).sin() / (harmonic * math.pi)
        bounds = bounds + time_warp * (2 * uniform[harmonic - 1] - 1) * wave
    removed = crop * uniform[2]
    start = removed * uniform[3] - (uniform[4] < hold) * uniform[5]
    end = 1 - removed * (1 - uniform[3]) + (uniform[6] < hold) * uniform[7]
    deviation = torch.where(uniform[8] < 0.75, *SPEED_DEVIATIONS)
    log_scale = (end - start).log() + deviation * torch.randn_like(start)
    return start + bounds * (end - start), log_scale[:, 0]


def apply_random_linear_map(x: Tensor, rotate: float, stretch: float) -> Tensor:
    """Rotate by up to ``rotate`` degrees about each axis; stretch and shear up to ``stretch``."""
    clips, coords = x.shape[:2]
    angles, strain = torch.rand(2, clips, coords, coords, dtype=x.dtype, device=x.device) * 2 - 1
    identity = torch.eye(coords, dtype=x.dtype, device=x.device)
    # Scaling and squaring; `matrix_exp` selects its series by a norm that it reads on the host.
    generator = (angles.triu(1) - angles.triu(1).mT) * (math.radians(rotate) / 64)
    rotation = identity + generator + generator @ generator / 2
    for _ in range(6):
        rotation = rotation @ rotation
    return (rotation @ (identity + stretch * strain) @ x.flatten(2)).view(x.shape)


def add_random_bystanders(x: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    """Fill some empty last slots with a still pose of the previous clip, and center again."""
    is_empty = mask[:, :, -1:].amax((3, 4), True) == 0
    is_added = is_empty & (torch.rand_like(mask[:, :, :1, :1, :1]) < BYSTANDER_PROBABILITY)
    offset = BYSTANDER_DISTANCE / 2 * torch.randn_like(x[:, :, :1, :1, :1]) * is_added
    offset[:, 1:2] = 0
    pose, pose_mask = (values[:, :, :1, :1].roll(1, 0) for values in (x, mask))
    x = torch.cat([x[:, :, :-1] - offset, (pose + offset).where(is_added, x[:, :, -1:])], 2)
    return x, torch.cat([mask[:, :, :-1], pose_mask.where(is_added, mask[:, :, -1:])], 2)


class BoneNoise(nn.Module):
    """Rotate and scale each bone by one Gaussian amount per clip, and rebuild the body."""

    parents: Tensor
    descendants: Tensor

    def __init__(self, layout: Layout, deviation: float) -> None:
        super().__init__()
        self.deviation, parents = deviation, layout.parents
        descendants = torch.zeros(len(parents), len(parents))
        for joint in range(len(parents)):
            ancestor = joint
            while parents[ancestor] != ancestor:
                descendants[ancestor, joint], ancestor = 1, parents[ancestor]
        self.register_buffer("parents", create_selection_matrix(parents, len(parents)), False)
        self.register_buffer("descendants", descendants, persistent=False)

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        clips, coords, people, _, joints = x.shape
        bones = (x - x @ self.parents) * (mask * (mask @ self.parents))
        noise = self.deviation * x.new_empty(coords + 1, clips, coords, people, 1, joints).normal_()
        skew = (noise[1:] - noise[1:].transpose(0, 2)) * 0.5**0.5
        change = bones * noise[0, :, :1]
        for axis in range(coords):
            change = torch.addcmul(change, skew[axis], bones[:, axis, None])
        return x + change @ self.descendants
