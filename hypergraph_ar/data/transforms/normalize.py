"""Normalize the position, the unit and the axis convention.

Joints are ``(clips, people, frames, joints, coords)``, zero where their mask is false. A mask
of ``None`` means that every joint is observed, which skips most operations.
"""

import torch
from torch import Tensor

from hypergraph_ar.data.transforms.collation import is_all_true
from hypergraph_ar.layouts import Layout

Pairs = list[tuple[int, ...]]
Mask = Tensor | None


class BodyReference:
    """The joints of a layout by which a clip's center, size and directions are measured."""

    def __init__(self, layout: Layout) -> None:
        def find_pairs(*names: str) -> Pairs:
            matches = (layout.find_joints(*name.split()) for name in names)
            return [pair for pair in matches if len(pair) == 2]

        def find_bilateral(*names: str) -> Pairs:
            return find_pairs(*(n.replace("*", word) for n in names for word in ("left", "right")))

        self.torso = torch.tensor(layout.torso or range(len(layout.joints)))
        trunk = find_bilateral("*_shoulder *_hip")
        self.upright = bool(trunk)
        # The legs keep the up axis steady while the trunk bends.
        legs = find_bilateral("*_hip *_ankle") or find_bilateral("*_hip *_foot")
        self.up = _to_endpoints(trunk and trunk + legs)
        self.left = _to_endpoints(find_pairs("left_shoulder right_shoulder", "left_hip right_hip"))
        # Hands and knees are, on average, in front of the body.
        front = find_bilateral("*_wrist *_shoulder", "*_hand *_shoulder", "*_knee *_hip")
        front += find_bilateral("*_wrist *_elbow", "*_hand *_elbow")
        self.front = _to_endpoints(front + find_bilateral("*_knee *_ankle", "*_knee *_foot"))
        self.size_pairs = _to_endpoints(trunk or list(layout.bones))

    def compute_centers(self, x: Tensor, mask: Mask) -> Tensor:
        """Return each frame's torso center, or its mean observed joint if the torso is missing."""
        torso = _select_joints(x, self.torso)
        if mask is None:
            return _compute_mean(torso, None, (3,))
        valid = _select_joints(mask, self.torso)
        center, fallback = _compute_mean(torso, valid, (3,)), _compute_mean(x, mask, (3,))
        return torch.where(valid.any(3)[..., None, None], center, fallback)

    def compute_size(self, x: Tensor, mask: Mask) -> Tensor:
        """Return each clip's mean shoulder-to-hip distance, or bone length for other skeletons.

        If none of those is observed, it is the joints' mean distance from their mean.
        """
        offsets, valid = _compute_offsets(x, mask, self.size_pairs)
        size = _compute_mean(_compute_norm(offsets), valid, (1, 2, 3))
        if is_all_true(size > 0):
            return size
        radii = _compute_norm(x - _compute_mean(x, mask, (2, 3)))
        size = torch.where(size > 0, size, _compute_mean(radii, mask, (1, 2, 3)))
        return torch.where(size > 0, size, 1)

    def align(self, x: Tensor, mask: Mask) -> Tensor:
        """Rotate each person so that, over the clip, x is their left, y their up and z their front.

        In 2D only the sign of y is chosen. A person whose shoulders and hips are never observed
        is unchanged.
        """
        if x.shape[-1] == 2:
            up = _compute_mean(*_compute_offsets(x, mask, self.up), (1, 2, 3))
            return x * torch.where((up < 0) & up.new_tensor([0, 1]).bool(), -1, 1)
        offsets = (_compute_offsets(x, mask, ends) for ends in (self.up, self.left, self.front))
        up, left, front = (_compute_mean(values, valid, (2, 3)) for values, valid in offsets)
        up = _to_unit_length(up)
        left = _to_unit_length(left - up * (left * up).sum(-1, keepdim=True))
        normal = torch.linalg.cross(left, up)
        # Taking the front from the limbs makes left- and right-handed coordinates agree.
        normal = torch.where((normal * front).sum(-1, keepdim=True) < 0, -normal, normal)
        axes = torch.cat([left, up, normal], 3)  # (clips, people, 1, 3, 3)
        if not is_all_true(has_axes := _compute_norm(normal) > 0.5):
            axes = torch.where(has_axes, axes, torch.eye(3).to(x))
        return (x.flatten(2, 3) @ axes[:, :, 0].mT).view_as(x)


def _to_endpoints(pairs: Pairs) -> tuple[Tensor, ...]:
    return tuple(torch.tensor([pair[end] for pair in pairs], dtype=torch.long) for end in (0, 1))


def _select_joints(x: Tensor, indices: Tensor) -> Tensor:
    return x.index_select(3, indices.to(x.device))


def _compute_offsets(x: Tensor, mask: Mask, ends: tuple[Tensor, ...]) -> tuple[Tensor, Mask]:
    heads, tails = ends
    valid = None if mask is None else _select_joints(mask, heads) & _select_joints(mask, tails)
    return _select_joints(x, heads) - _select_joints(x, tails), valid


def _compute_norm(x: Tensor) -> Tensor:
    return torch.linalg.vector_norm(x, dim=-1, keepdim=True)


def _to_unit_length(x: Tensor) -> Tensor:
    return x / _compute_norm(x).clamp(min=1e-12)


def _compute_mean(x: Tensor, mask: Mask, dims: tuple[int, ...]) -> Tensor:
    """Average the observed values over ``dims``. The result is zero if there are none."""
    if mask is None:
        return (x.mean if x.numel() else x.sum)(dims, keepdim=True)
    weights = mask[..., None].to(x.dtype)
    return (x * weights).sum(dims, keepdim=True) / weights.sum(dims, keepdim=True).clamp(min=1)


def _apply_mask(x: Tensor, mask: Mask) -> Tensor:
    return x if mask is None else x * mask[..., None]


def center_clip(x: Tensor, mask: Mask, body: BodyReference) -> Tensor:
    """Move the clip's mean torso to the origin and measure in body sizes.

    One shift serves all frames and people, which preserves trajectories and relative positions.
    """
    present = None if mask is None else mask.any(3, keepdim=True)
    origin = _compute_mean(body.compute_centers(x, mask), present, (1, 2))
    return _apply_mask((x - origin) / body.compute_size(x, mask), mask)


def normalize_per_frame(x: Tensor, mask: Mask, body: BodyReference) -> Tensor:
    """Center each frame on the torso, and scale each person's axes to [-1, 1] (Eq. 15-16)."""
    x = _apply_mask(x - body.compute_centers(x, mask), mask)
    extent = x.abs().amax((2, 3), keepdim=True)
    # A flat axis contains only rounding error, which must not be amplified.
    return torch.where(extent > 1e-5 * extent.amax(-1, keepdim=True), x / extent, 0)
