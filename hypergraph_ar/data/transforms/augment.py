"""Random affine transforms and mirroring, sampled once per clip."""

import math

import torch
from torch import Tensor

from hypergraph_ar.layouts import Layout


def apply_random_affine(x: Tensor, rotate: float, stretch: float) -> Tensor:
    """Rotate by up to ``rotate`` degrees about each axis; stretch and shear up to ``stretch``."""
    clips, coords = len(x), x.shape[-1]
    angles, strain = torch.rand(2, clips, coords, coords, dtype=x.dtype, device=x.device) * 2 - 1
    angles = angles.triu(1) * math.radians(rotate)
    rotation = torch.linalg.matrix_exp(angles - angles.mT)
    matrix = rotation @ (torch.eye(coords).to(x) + stretch * strain)
    return (x.reshape(clips, -1, coords) @ matrix).view_as(x)


def mirror_joints(x: Tensor, mask: Tensor, layout: Layout) -> tuple[Tensor, Tensor]:
    """Negate x, and swap left joints with right."""
    partners = list(range(len(layout.joints)))
    for left, right in layout.mirror:
        partners[left], partners[right] = right, left
    x = x[:, :, :, partners]
    return torch.cat([-x[..., :1], x[..., 1:]], -1), mask[..., partners]


def apply_random_mirror(x: Tensor, mask: Tensor, layout: Layout) -> tuple[Tensor, Tensor]:
    """Mirror a random half of the clips."""
    selected = torch.rand(len(x), 1, 1, 1, device=x.device) < 0.5
    mirrored_x, mirrored_mask = mirror_joints(x, mask, layout)
    return torch.where(selected[..., None], mirrored_x, x), torch.where(
        selected, mirrored_mask, mask
    )
