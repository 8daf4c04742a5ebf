"""Measure the size and shape of bodies against a source's typical skeleton.

Joints are ``(clips, coords, people, frames, joints)``, and zero where their mask is false. A mask
has the same axes, with one coordinate.
"""

from itertools import pairwise

import networkx as nx
import torch
from torch import Tensor, nn

from hypergraph_ar.data.transforms.masked import (
    compute_lengths,
    compute_masked_mean,
    compute_masked_median,
    create_selection_matrix,
)
from hypergraph_ar.layouts import Layout

#: The longest path along the bones. It makes one body size about a person's shoulder-hip distance.
DIAMETER_IN_BODY_SIZES = 5.0
#: A bone whose scale differs from the median bone's by a larger factor does not affect the size.
MAX_SCALE_RATIO = 1.5


def create_torso_weights(layout: Layout) -> Tensor:
    """Create the joints' weights in the body's center. Others count only without a torso joint."""
    names, count = ("left_shoulder", "right_shoulder", "left_hip", "right_hip"), len(layout.joints)
    torso = layout.torso or layout.find_joints(*names) or tuple(range(count))
    return create_selection_matrix(torso, count).sum(1) + 1e-6


class JointPairs(nn.Module):
    """Maps joints to the offsets between pairs of them, and to the mask of those offsets."""

    difference: Tensor

    def __init__(self, pairs: list[tuple[int, ...]], joint_count: int) -> None:
        super().__init__()
        self.pairs = pairs
        first, second = (
            create_selection_matrix([pair[end] for pair in pairs], joint_count) for end in (0, 1)
        )
        self.register_buffer("difference", first - second, persistent=False)

    def forward(self, x: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        return x @ self.difference, mask.to(x.dtype) @ self.difference.abs() > 1.5

    def compute_direction(self, x: Tensor, mask: Tensor) -> Tensor:
        """Compute the first person's mean offset, ``(clips, coords)``."""
        if not self.pairs:
            return x[:, :, 0, 0, 0] * 0
        offsets, is_observed = self(x[:, :, :1], mask[:, :, :1])
        return compute_masked_mean(offsets, is_observed, (2, 3, 4)).flatten(1)


class BodyModel(nn.Module):
    """A source's reference bone lengths, in body sizes, and the weights of its torso."""

    bone_lengths: Tensor
    torso: Tensor

    def __init__(self, layout: Layout) -> None:
        super().__init__()
        count = len(layout.joints)
        bones: list[tuple[int, ...]] = [*(layout.bones or pairwise(range(count)))] or [(0, 0)]
        self.bones = JointPairs(bones, count)
        self.register_buffer("torso", create_torso_weights(layout), persistent=False)
        self.register_buffer("bone_lengths", torch.empty(len(bones)))
        self.fit(torch.ones(1, len(bones)))

    def measure_bones(self, x: Tensor, mask: Tensor) -> Tensor:
        """Compute each bone's median length over the frames, or zero if it is never observed."""
        offsets, is_observed = self.bones(x, mask)
        lengths = compute_lengths(offsets)
        return compute_masked_median(lengths, is_observed & (lengths > 0), 3)

    def fit(self, lengths: Tensor) -> None:
        """Set the reference from the ``(bodies, bones)`` results of :meth:`measure_bones`."""
        is_observed = lengths > 0
        ratios = lengths / compute_masked_median(lengths, is_observed, 0).clamp(min=1e-30)
        scales = compute_masked_median(ratios, is_observed, 1).clamp(min=1e-30)
        reference = compute_masked_median(lengths / scales, is_observed, 0)[0]
        reference = reference.where(reference > 0, reference.mean() if reference.any() else 1)
        graph = nx.Graph()
        for bone, length in zip(self.bones.pairs, reference.tolist(), strict=True):
            graph.add_edge(*bone, weight=length)
        paths = nx.all_pairs_dijkstra_path_length(graph)
        diameter = max(max(distances.values()) for _, distances in paths) or 1
        self.bone_lengths.copy_(reference * DIAMETER_IN_BODY_SIZES / diameter)

    def find_attached_joints(self, x: Tensor, mask: Tensor) -> Tensor:
        """Find the joints outside ``mask`` with a bone of plausible length to a joint inside it."""
        limits = (MAX_SCALE_RATIO * self.bone_lengths + 0.1) * self.compute_size(x, mask)[0]
        ends = self.bones.difference.abs()
        is_short = compute_lengths(x @ self.bones.difference) < limits
        return ~mask & ((mask.to(x.dtype) @ ends * is_short) @ ends.T > 0.5)

    def compute_size(self, x: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        """Compute each body's size, and the mean absolute log error of its bones' proportions.

        Each observed bone estimates the size by its ratio to the reference, so the result does not
        depend on which joints are missing. Long bones have more weight.
        """
        scales = self.measure_bones(x, mask) / self.bone_lengths
        weights = (scales > 0) * self.bone_lengths.square()
        cumulative = ((scales <= scales.mT) * weights).sum(4, True).mT
        is_upper_half = (cumulative >= weights.sum(4, True) / 2) & (scales > 0)
        median = scales.where(is_upper_half, 1e30).amin(4, True)
        errors = (scales / median).clamp(min=1e-3).log().abs()
        is_inlier = (scales < median * MAX_SCALE_RATIO) & (scales > median / MAX_SCALE_RATIO)
        size = compute_masked_mean(scales, weights * is_inlier, 4)
        radii = compute_lengths(x - compute_masked_mean(x, mask, (3, 4)))
        size = size.where(size > 0, compute_masked_mean(radii, mask, (3, 4)))
        return size.where(size > 0, 1), compute_masked_mean(errors, weights, 4)
