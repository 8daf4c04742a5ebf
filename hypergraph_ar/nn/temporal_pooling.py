"""Temporal block Pooling (TP): attention over channels and positions, then pooling of blocks."""

import torch
from torch import Tensor, nn

from hypergraph_ar.config import Attention, TimePooling
from hypergraph_ar.nn.attention import MultiHeadAttention
from hypergraph_ar.nn.kernels import can_use_kernels, is_unmodified

RANK_RIDGE = 0.1
MAX_WEIGHT_COUNT = 2**19  # Queries times keys in one chunk of compute_weights.


def pool_by_rank(x: Tensor) -> Tensor:
    r"""Solve the dual ridge regression of time on the normalized running mean.

    .. math:: w = \sqrt{D} \, V^T (V V^T + \lambda I)^{-1} t, \qquad t_i = i / \tau

    Shapes:
        - input: ``(B, blocks, D)``.
        - output: ``(B, D)``.
    """
    blocks, size = x.shape[1:]
    with torch.autocast(x.device.type, enabled=False):
        x = x.to(torch.promote_types(x.dtype, torch.float32))
        # V is a triangular matrix times x, so only x's Gram matrix is of full size.
        sums = x.new_ones(blocks, blocks).tril()
        gram = sums @ (x @ x.mT) @ sums.T
        scale = (gram.diagonal(dim1=1, dim2=2)[..., None] + 1e-12).rsqrt()
        system = scale * gram * scale.mT + RANK_RIDGE * torch.eye(blocks).to(x)
        dual = torch.linalg.solve(system, sums.mean(1)[None, :, None].expand_as(scale))
        return ((dual * scale).mT @ sums @ x)[:, 0] * size**0.5


class TemporalPooling(nn.Module):
    r"""Eq. 10, followed by pooling over the blocks.

    .. math:: O = M + \mathrm{SoftMax}(Q K^T / \sqrt{d_K}) V, \qquad Q = (A^q \otimes S^q) M

    A token is a channel at a position (a hyperedge, or a joint of one order), and each head uses a
    slice of the blocks. Each weight is a channel matrix :math:`A` times a diagonal :math:`S`.

    ``attentional`` pooling is second-order with rank one, the mean of
    :math:`o_t (1 + b \cdot o_t)`; ``trilinear`` has one more such factor.

    Args:
        blocks, channels, positions: Sizes of the input axes.
        heads: Number of attention heads (default 4).
        pooling: ``max`` (default), ``average``, ``sum``, ``rank``, or one of the two above.
        attention: ``kernel`` (default; linear cost) or exact ``softmax``.
        features: Random features per head of ``kernel`` attention (default 4).
        attend: If False, apply only the pooling.

    Shapes:
        - input: ``(B, positions, blocks, channels)``.
        - output: ``(B, positions, channels)``.
    """

    def __init__(
        self,
        blocks: int,
        channels: int,
        positions: int,
        heads: int = 4,
        pooling: TimePooling = "max",
        attention: Attention = "kernel",
        features: int = 4,
        attend: bool = True,
    ) -> None:
        super().__init__()
        self.pooling, self.attend = pooling, attend
        self.in_channels = self.out_channels = channels
        if attend:
            self.mixes = nn.Parameter(torch.empty(3, channels, channels))  # Query, key and value.
            self.scales = nn.Parameter(torch.empty(3, positions))
            with torch.random.fork_rng([]):  # Only reset_parameters advances the generator.
                self.attention = MultiHeadAttention(blocks, heads, attention, features)
        if factors := {"attentional": 1, "trilinear": 2}.get(pooling):
            self.probes = nn.Parameter(torch.empty(channels * positions, factors))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Reinitialize all weights and random features."""
        if self.attend:
            self.mixes.data.normal_().mul_(self.in_channels**-0.5)
            nn.init.ones_(self.scales)
            self.attention.reset_parameters()
        if hasattr(self, "probes"):
            nn.init.normal_(self.probes)

    def forward(self, m: Tensor) -> Tensor:
        channels = m.shape[3]
        if (
            self.attend
            and can_use_kernels(m, channels)
            and type(self) is TemporalPooling
            and is_unmodified(self.attention, MultiHeadAttention)
            and self.attention.kind == "kernel"
        ):
            from hypergraph_ar.nn.kernels.temporal_pooling import apply_attention

            heads, pool = self.attention.slices, self.pooling == "max"
            projection = self.attention.compute_projection(self.attention.directions)
            directions = projection.unflatten(0, (len(heads), -1)).sum(0)
            o = apply_attention(m, self.mixes, self.scales, directions, heads, pool).transpose(1, 2)
            if pool:
                return o[:, 0]
        elif self.attend:
            o = m.transpose(1, 2).contiguous()  # (B, blocks, positions, channels)
            o = o + self.attention(*self._project(o)).view_as(o)
        else:
            o = m.transpose(1, 2)
        return self.pool_blocks(o.flatten(2)).unflatten(1, (-1, channels))

    def _project(self, o: Tensor) -> list[Tensor]:
        """Compute the queries, keys and values, each ``(B, blocks, tokens)``."""
        weights = zip(self.mixes, self.scales[..., None], strict=True)
        return [(o @ mix * scale).flatten(2) for mix, scale in weights]

    def compute_weights(self, m: Tensor, tokens: Tensor) -> Tensor:
        """Compute the attention among the ``tokens`` of one clip, averaged over the heads."""
        query, key, _ = self._project(m.transpose(1, 2))
        chunks = tokens.split(max(MAX_WEIGHT_COUNT // key.shape[2], 1))
        compute_rows = self.attention.compute_weights
        return torch.cat([compute_rows(query[..., chunk], key)[:, tokens] for chunk in chunks])

    def pool_blocks(self, o: Tensor) -> Tensor:
        """Reduce ``(B, blocks, tokens)`` to ``(B, tokens)``."""
        match self.pooling:
            case "average":
                return o.mean(1)
            case "sum":
                return o.sum(1)
            case "max":
                return o.max(1).values
            case "rank":
                return pool_by_rank(o)
        weights = (1 + o @ self.probes / o.shape[2]).prod(-1, keepdim=True)
        return (weights.mT @ o)[:, 0] / o.shape[1]
