"""Estimate a source's up axis and handedness, and rotate scenes. The axes are ``body_model``'s."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from hypergraph_ar.config import Handedness, UpAxis
from hypergraph_ar.data.transforms.body_model import JointPairs
from hypergraph_ar.data.transforms.conventions import UP_AXES, create_upright_transforms
from hypergraph_ar.data.transforms.masked import compute_lengths
from hypergraph_ar.layouts import Layout

#: A class is upright if 90% of its clips lean less than the first angle. If all classes are, a
#: clip that leans more than the second has another up axis.
UPRIGHT_DEGREES, OTHER_AXIS_DEGREES = 45, 65


class Orientation(nn.Module):
    """Map the up axis to +y, and rotate about it until the first actor's left is +x."""

    up_index: Tensor
    is_vertical_known: Tensor
    is_always_upright: Tensor
    is_left_handed: Tensor
    transforms: Tensor

    def __init__(self, layout: Layout, coords: int) -> None:
        super().__init__()

        def find_pairs(*patterns: str) -> list[tuple[int, ...]]:
            names = {p.replace("*", side): None for p in patterns for side in ("left", "right")}
            matches = (layout.find_joints(*pair.split()) for pair in names)
            return [pair for pair in matches if len(pair) == 2]

        trunk = find_pairs("*_shoulder *_hip")
        legs = find_pairs("*_hip *_ankle") or find_pairs("*_hip *_foot")
        head = find_pairs("head *_shoulder") or find_pairs("nose *_shoulder")
        left = find_pairs("left_shoulder right_shoulder", "left_hip right_hip")
        # On average, wrists and knees are in front of their neighbors.
        front = find_pairs("*_wrist *_shoulder", "*_hand *_shoulder", "*_knee *_hip")
        front += find_pairs("*_wrist *_elbow", "*_hand *_elbow", "*_knee *_ankle", "*_knee *_foot")
        self.up = JointPairs(trunk + legs or head, len(layout.joints))
        self.left = JointPairs(left or [*layout.mirror], len(layout.joints))
        self.front = JointPairs(front, len(layout.joints))
        self.register_buffer("up_index", torch.tensor(UP_AXES.index("y")))
        for name in ("is_vertical_known", "is_always_upright", "is_left_handed"):
            self.register_buffer(name, torch.tensor(False))
        transforms = create_upright_transforms(coords).contiguous()
        self.register_buffer("transforms", transforms, persistent=False)

    def measure_directions(self, x: Tensor, mask: Tensor) -> Tensor:
        """Compute the first person's unit vectors up, left and forward: ``(3, clips, coords)``."""
        pairs = self.up, self.left, self.front
        directions = torch.stack([pair.compute_direction(x, mask) for pair in pairs])
        return F.normalize(directions, dim=2)

    def fit(
        self,
        directions: Tensor,
        class_indices: Sequence[Sequence[int]],
        up_axis: UpAxis | None,
        handedness: Handedness | None,
    ) -> None:
        """Estimate what is ``None`` from the result of :meth:`measure_directions`."""
        (up, left, front), coords = directions, directions.shape[2]
        is_known = coords in (2, 3) and bool(up_axis or up.any())
        index, is_always_upright = UP_AXES.index("y"), False
        if is_known:
            alignment = up @ self.transforms[:, 1].T
            index = UP_AXES.index(up_axis) if up_axis else int(alignment.sum(0).argmax())
            is_upright = alignment[:, index] > math.cos(math.radians(UPRIGHT_DEGREES))
            is_upright |= ~up.any(1)
            fractions = (is_upright[list(indices)].float().mean() for indices in class_indices)
            is_always_upright = bool(up.any() and min(fractions) >= 0.9)
        is_left_handed = coords == 3 and bool((torch.linalg.cross(left, up) * front).sum() < 0)
        self.up_index.fill_(index)
        self.is_vertical_known.fill_(is_known)
        self.is_always_upright.fill_(is_always_upright)
        self.is_left_handed.fill_(handedness == "left" if handedness else is_left_handed)

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        if x.shape[1] not in (2, 3):
            return x
        up = self.up.compute_direction(x, mask)
        up = up / compute_lengths(up).clamp(min=1e-9)
        alignment = up @ self.transforms[:, 1].T
        lean = alignment.index_select(1, self.up_index[None])[:, 0]
        has_other_axis = (lean < math.cos(math.radians(OTHER_AXIS_DEGREES))) & (up != 0).any(1)
        index = alignment.argmax(1).where(has_other_axis & self.is_always_upright, self.up_index)
        matrix = self.transforms[index]
        if x.shape[1] == 3:
            left = self.left.compute_direction(x, mask)
            left, up = (matrix @ torch.stack([left, up], 2)).unbind(2)
            # The second term decides the heading of a person who lies on one side.
            heading = left + left[:, 1:2] * up
            length = compute_lengths(heading[:, ::2])
            is_defined = (length > 1e-6) & self.is_vertical_known
            cos = (heading[:, :1] / length).where(is_defined, 1)
            sin = (heading[:, 2:] / length).where(is_defined, 0)
            rows = matrix.unbind(1)
            rotated = cos * rows[0] + sin * rows[2], rows[1], cos * rows[2] - sin * rows[0]
            matrix = torch.stack(rotated, 1)
        return (matrix @ x.flatten(2)).view(x.shape)
