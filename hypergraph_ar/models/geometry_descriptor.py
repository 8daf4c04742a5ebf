"""The covariance of a skeleton's hyperedge geometry, reduced by PCA."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from hypergraph_ar.config import Stream
from hypergraph_ar.data.transforms.masked import compute_masked_mean
from hypergraph_ar.data.transforms.repair import compute_steps
from hypergraph_ar.hypergraphs.geometry import HyperedgeGeometry, count_features
from hypergraph_ar.hypergraphs.landmarks import build_landmarks
from hypergraph_ar.layouts import Layout
from hypergraph_ar.models.descriptors import MomentAccumulator, Moments, average_present_people

#: In a larger layout, order 1 has only the members of other hyperedges, since PCA is cubic.
MAX_SINGLE_JOINTS = 64
#: The lower bound of a channel's standard deviation, in body sizes.
MIN_DEVIATION = 1e-2


class StandardizedPCA(nn.Module):
    """Center each feature, scale each channel, and project onto the principal components.

    A channel's scale is shared by its hyperedges, so that a motionless one keeps a small weight.
    The components are scaled together to a mean variance of 1.

    Shapes:
        - input: ``(..., channels * hyperedges)``; output: ``(..., num_components)``.
    """

    mean: Tensor
    components: Tensor

    def __init__(self, channels: int, hyperedges: int, num_components: int) -> None:
        super().__init__()
        self.channels, count = channels, channels * hyperedges
        self.register_buffer("mean", torch.zeros(count))
        self.register_buffer("components", torch.eye(count, min(num_components, count)))

    def reset_parameters(self) -> None:
        """Discard the fitted PCA."""
        self.mean.zero_()
        nn.init.eye_(self.components)

    def fit(self, mean: Tensor, covariance: Tensor) -> None:
        """Fit to the moments of the training frames."""
        variances = covariance.diagonal().reshape(self.channels, -1)
        scale = variances.mean(1, True).clamp(min=MIN_DEVIATION**2).rsqrt()
        scale = scale.expand_as(variances).reshape(-1, 1)
        eigenvalues, axes = torch.linalg.eigh(scale * covariance * scale.T)
        count = self.components.shape[1]
        deviation = eigenvalues[-count:].mean().clamp(min=MIN_DEVIATION**2).sqrt()
        self.mean.copy_(mean)
        self.components.copy_(scale * axes[:, -count:].flip(1) / deviation)

    def forward(self, x: Tensor) -> Tensor:
        return (x - self.mean) @ self.components


class GeometryDescriptor(nn.Module):
    """The mean, over the people present, of the moments of their reduced hyperedge geometry.

    The hypergraph is ``landmarks`` with orders 1 to 3. A masked hyperedge takes its mean over the
    clip, or over the training frames if the clip never has it.

    Args:
        streams: ``joint`` and ``bone`` select the features of order 1, and either adds those of
            higher orders. ``motion`` adds the frame differences of those, or of all if it is alone.
        partner: Whether to add the distances between people.
        timing: Whether ``x`` has the path length and the duration after its coordinates.
        num_components: Number of principal components, divided equally among the orders.
        moment_options: Keyword arguments of :class:`Moments`.
    """

    def __init__(
        self,
        layout: Layout,
        *,
        coords: int = 3,
        streams: Sequence[Stream] = ("bone", "joint", "motion"),
        partner: bool = True,
        timing: bool = False,
        num_components: int = 100,
        **moment_options: Any,
    ) -> None:
        super().__init__()
        self.coords, self.partner, self.timing = coords, partner, timing
        self.is_static, self.has_motion = set(streams) != {"motion"}, "motion" in streams
        has_joint, has_bone = (name in streams or not self.is_static for name in ("joint", "bone"))
        self.joint_channels = slice(0 if has_joint else 2 * coords, (2 + has_bone) * coords)
        hypergraph = build_landmarks(layout)
        if len(layout.joints) > MAX_SINGLE_JOINTS:
            members = {joint for edge in hypergraph.edges if len(edge) > 1 for joint in edge}
            edges = enumerate(hypergraph.edges)
            hypergraph = hypergraph.select([index for index, edge in edges if edge[0] in members])
        self.geometry = HyperedgeGeometry(hypergraph)
        self.orders = nn.ModuleList()
        per_order = max(num_components // len(self.geometry.counts), 1)
        for order, edge_count in self.geometry.counts.items():
            channels = count_features(order, coords) + 2 * partner * (order == 2)
            if order == 1:
                channels = (2 * has_joint + has_bone) * coords + partner * (1 + coords)
            channels = channels * (self.is_static + self.has_motion) + timing * (order == 1)
            self.orders.append(StandardizedPCA(channels, edge_count, per_order))
        feature_count = sum(pca.get_buffer("components").shape[1] for pca in self.orders)
        self.moments = Moments(feature_count + timing, **moment_options)
        self.size = self.moments.size

    def reset_parameters(self) -> None:
        """Discard the fitted PCA."""
        for pca in self._list_orders():
            pca.reset_parameters()

    def _list_orders(self) -> list[StandardizedPCA]:
        return [module for module in self.orders if isinstance(module, StandardizedPCA)]

    def compute_features(self, x: Tensor, mask: Tensor) -> list[tuple[Tensor, Tensor]]:
        """Compute each order's features, and whether the clip has their hyperedge in any frame.

        Shapes:
            - output: ``(clips, people, frames, channels * hyperedges)``, and a mask with one frame.
        """
        x = x.where(mask[..., None], 0).permute(0, 4, 1, 2, 3)
        x, path = x[:, : self.coords].contiguous(), x[:, self.coords : self.coords + self.timing]
        weight = mask[:, None].to(x.dtype)
        other_count = weight.sum(2, True) - weight
        others = (x.sum(2, True) - x) / other_count.clamp(min=1), other_count.clamp(max=1)
        edge_masks = (self.geometry.compute_mask(weight) > 0).split(
            [*self.geometry.counts.values()], 4
        )
        results = []
        for order, edge_mask in zip(self.geometry.counts, edge_masks, strict=True):
            pieces = self.geometry.compute_features(x, weight, order)
            if order == 1:
                pieces = [pieces[0][:, self.joint_channels]]
            if self.partner:
                pieces += self.geometry.compute_partner_features(x, *others, order)
            static = torch.cat(pieces, 1)
            pieces = [static] * self.is_static
            if self.has_motion:
                pieces.append(torch.mul(*compute_steps(static, edge_mask)))
            if order == 1:
                pieces.append(path @ self.geometry.get_members(1)[0])
            features = torch.cat(pieces, 1)
            if not edge_mask.all():
                features = features.where(edge_mask, compute_masked_mean(features, edge_mask, 3))
            is_observed = edge_mask.any(3, True).expand(-1, features.shape[1], -1, -1, -1)
            results.append((_flatten_features(features), _flatten_features(is_observed)))
        return results

    def fit(self, batches: Callable[[], Iterable[tuple[Tensor, ...]]]) -> None:
        """Fit each order's PCA to all observed frames.

        The first pass finds the means, which replace the missing hyperedges in the second.
        """
        orders = self._list_orders()
        sums = [pca.mean.new_zeros(2, len(pca.mean)) for pca in orders]
        for x, mask, *_ in batches():
            for total, (features, observed) in zip(
                sums, self.compute_features(x, mask), strict=True
            ):
                weight = observed * mask.any(3, True)
                total += torch.stack([(features * weight).sum((0, 1, 2)), weight.sum((0, 1, 2))])
        means = [total[0] / total[1].clamp(min=1) for total in sums]
        accumulators = [MomentAccumulator(mean) for mean in means]
        for x, mask, *_ in batches():
            for index, (features, observed) in enumerate(self.compute_features(x, mask)):
                accumulators[index].add_rows(features.where(observed, means[index])[mask.any(3)])
        for pca, accumulator in zip(orders, accumulators, strict=True):
            pca.fit(*accumulator.compute_moments())

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        orders = zip(self._list_orders(), self.compute_features(x, mask), strict=True)
        parts = [pca(features.where(observed, pca.mean)) for pca, (features, observed) in orders]
        if self.timing:
            parts.append(compute_masked_mean(x[..., -1].where(mask, 0), mask, 3))
        samples = torch.cat(parts, 3)
        matrices = self.moments(samples, mask.any(3, True).expand_as(samples))
        return average_present_people(matrices, mask)


def _flatten_features(x: Tensor) -> Tensor:
    return x.permute(0, 2, 3, 1, 4).flatten(3)
