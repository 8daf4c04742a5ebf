"""Multi-order Pooling (MP): attention over channels and blocks, then pooling of hyperedges."""

from collections.abc import Sequence
from itertools import accumulate, pairwise

import torch
from torch import Tensor, nn

from hypergraph_ar.config import EdgePooling
from hypergraph_ar.nn.attention import split_heads
from hypergraph_ar.nn.incidence import Incidence
from hypergraph_ar.nn.kernels import can_use_kernels


class MultiOrderPooling(nn.Module):
    r"""Eq. 8 and 9: coupled-mode self-attention, then each order's hyperedges pooled to joints.

    .. math::
        O = M + \mathrm{SoftMax}(Q K^T / \sqrt{d_K}) V, \qquad O^{*(m)} = O^{(m)} H^{(m)}

    Each head uses a slice :math:`M_h` of the hyperedges. :math:`Q`, :math:`K` and :math:`V` are
    never built: :math:`Q_h K_h^T = W^q (M_h M_h^T) W^{kT}`, and a linear pooling is applied before
    the attention. ``average`` and ``max`` pool, for each joint, the hyperedges that contain it.

    Args:
        tokens: Rows of :math:`M`: channels times blocks, or channels alone.
        orders: One incidence per order, in the order of the columns of :math:`M`.
        heads: Number of attention heads (default 4).
        pooling: ``weighted`` (default), ``average`` or ``max``.
        attend: If False, apply only the pooling.

    Shapes:
        - input: ``(B, hyperedges, tokens)`` (that is, :math:`M^T`).
        - output: ``(B, orders * joints, tokens)``.
    """

    means: Tensor
    members: Tensor
    sizes: Tensor

    def __init__(
        self,
        tokens: int,
        orders: Sequence[Incidence],
        heads: int = 4,
        pooling: EdgePooling = "weighted",
        attend: bool = True,
    ) -> None:
        super().__init__()
        bounds = [0, *accumulate(order.num_edges for order in orders)]
        self.orders = [slice(a, b) for a, b in pairwise(bounds)]
        self.heads = split_heads(bounds[-1], heads if attend else 1)
        self.pooling, self.attend, self.joints = pooling, attend, orders[0].num_nodes
        means = torch.cat([order.compute_joint_means() for order in orders])
        self.in_channels = self.out_channels = tokens
        self.register_buffer("means", means, persistent=False)
        if pooling == "max":
            members = [
                torch.stack([order.index[1] + start, order.nodes + rank * self.joints])
                for rank, (order, start) in enumerate(zip(orders, bounds, strict=False))
            ]
            self.register_buffer("members", torch.cat(members, 1), persistent=False)
        if pooling == "weighted":
            self.weight = nn.Parameter(torch.empty_like(means))
            sizes = torch.tensor([order.num_edges for order in orders])
            self.register_buffer("sizes", sizes.repeat_interleave(sizes).to(means), False)
        if attend:
            self.mixes = nn.Parameter(torch.empty(3, tokens, tokens))  # Query, key and value.
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Reinitialize the pooling offsets and the attention weights."""
        if self.pooling == "weighted":
            self.weight.data.normal_().mul_(0.3)
        if self.attend:
            # A Gram matrix grows with the hyperedges; start with logits of order one.
            gain = (len(self.means) / len(self.heads)) ** -0.25
            gains = self.mixes.new_tensor([gain, gain, 1])[:, None, None]
            self.mixes.data.normal_().mul_(gains).mul_(self.in_channels**-0.5)

    def compute_pooling_matrices(self) -> Tensor:
        """Compute the concatenated :math:`H^{(m)}` of all orders, ``(hyperedges, joints)``.

        It is learned as an offset from average pooling, scaled so that one optimizer step moves
        the output about as much for thousands of hyperedges as for ten.
        """
        if self.pooling == "average":
            return self.means
        return torch.addcmul(self.means, self.weight, self.sizes.rsqrt()[:, None])

    def compute_attention(self, part: Tensor) -> Tensor:
        """Compute one head's ``(B, tokens, tokens)`` attention from its slice of the input."""
        query, key, _ = self.mixes
        logits = query @ (part.mT @ part) @ (key.T * part.shape[1] ** -0.5)
        return logits.softmax(-1)

    def compute_weights(self, m: Tensor, tokens: Tensor) -> Tensor:
        """Compute the attention among the ``tokens`` of one clip, averaged over the heads."""
        weights = torch.cat([self.compute_attention(m[:, head]) for head in self.heads]).mean(0)
        return weights[tokens][:, tokens]

    def forward(self, m: Tensor) -> Tensor:
        is_supported = type(self) is MultiOrderPooling and self.attend and self.pooling != "max"
        if is_supported and can_use_kernels(m) and m.shape[2] % 8 == 0:
            from hypergraph_ar.nn.kernels.multi_order_pooling import attend_and_pool

            matrices = self.compute_pooling_matrices()
            return attend_and_pool(m, matrices, self.mixes, self.heads, self.orders)
        parts = m.split([head.stop - head.start for head in self.heads], 1)
        if self.pooling == "max":
            o = torch.cat([self._mix(part, part) for part in parts], 1)
            edges, joints = self.members
            out = o.new_zeros(o.shape[0], len(self.orders) * self.joints, o.shape[2])
            index = joints[:, None].expand(o.shape[0], -1, o.shape[2])
            return out.scatter_reduce(1, index, o[:, edges], "amax", include_self=False)
        matrices = self.compute_pooling_matrices()
        totals: list[list[Tensor]] = [[] for _ in self.orders]
        for head, part in zip(self.heads, parts, strict=True):
            shared = {
                rank: matrices[max(head.start, order.start) : min(head.stop, order.stop)]
                for rank, order in enumerate(self.orders)
                if order.start < head.stop and head.start < order.stop
            }
            pooled = self._mix(
                part, torch.block_diag(*shared.values()).T.expand(m.shape[0], -1, -1) @ part
            )
            for rank, piece in zip(shared, pooled.split(self.joints, 1), strict=True):
                totals[rank].append(piece)
        return torch.cat([sum(rest, first) for first, *rest in totals], 1)

    def _mix(self, part: Tensor, values: Tensor) -> Tensor:
        if not self.attend:
            return values
        return values + values @ self.mixes[2].T @ self.compute_attention(part).mT
