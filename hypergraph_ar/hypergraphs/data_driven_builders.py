"""Hypergraphs computed from clips. Pass training clips only."""

from collections.abc import Iterable, Iterator

import torch
from torch import Tensor

from hypergraph_ar.config import Config
from hypergraph_ar.data.clip import Clip
from hypergraph_ar.data.transforms import SkeletonPipeline, collate
from hypergraph_ar.hypergraphs.hypergraph import Hypergraph
from hypergraph_ar.hypergraphs.structural_builders import from_named_groups
from hypergraph_ar.layouts import Layout


def normalize_clips(layout: Layout, clips: Iterable[Clip]) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield each clip's preprocessed ``(people, frames, joints, coords)`` tensor and its mask."""
    pipeline = SkeletonPipeline(layout, Config()).eval()
    for clip in clips:
        x, mask = pipeline(*collate([clip]))
        yield x[0], mask[0]


def _group_nearest(layout: Layout, distances: Tensor, k: int, prefix: str) -> Hypergraph:
    """Group each joint with its ``k`` nearest by ``distances``, where NaN means unobserved."""
    distances = distances.nan_to_num(torch.inf, torch.inf).fill_diagonal_(-torch.inf)
    values, members = (part[:, : k + 1] for part in distances.sort(stable=True))
    groups = (row[valid].tolist() for row, valid in zip(members, values < torch.inf, strict=True))
    return from_named_groups(layout, ((f"{prefix} {layout.joints[g[0]]}", g) for g in groups))


def build_knn(layout: Layout, clips: Iterable[Clip], k: int = 3) -> Hypergraph:
    """Group each joint with the ``k`` joints that are, on average over the clips, nearest to it."""
    total, count = torch.zeros(2, len(layout.joints), len(layout.joints))
    for x, mask in normalize_clips(layout, clips):
        both = mask[..., None] & mask[..., None, :]
        total += (torch.cdist(x, x) * both).sum((0, 1))
        count += both.sum((0, 1))
    return _group_nearest(layout, total / count, k, "near")


def build_comoving(layout: Layout, clips: Iterable[Clip], k: int = 2) -> Hypergraph:
    """Group each joint with the ``k`` joints whose velocity is most correlated with its own.

    Opposite motion counts as well, as when the arms swing. Global translation is removed.
    """
    products = torch.zeros(len(layout.joints), len(layout.joints))
    for x, mask in normalize_clips(layout, clips):
        is_observed = (mask[:, 1:] & mask[:, :-1])[..., None]
        velocity = x.diff(dim=1)
        translation = velocity.where(is_observed, torch.nan).nanmedian(2, keepdim=True).values
        velocity = (velocity - translation).where(is_observed, 0)
        products += torch.einsum("ptic,ptjc->ij", velocity, velocity)
    speeds = products.diagonal().sqrt()
    return _group_nearest(layout, -(products / speeds / speeds[:, None]).abs(), k, "moves with")
