"""Multi-head attention with tokens on the last axis, exact or with random features."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from hypergraph_ar.config import Attention


def split_heads(width: int, heads: int) -> list[slice]:
    """Split an axis into ``heads`` nearly equal parts, or ``width`` parts if that is fewer."""
    heads = min(heads, width)
    return [slice(a, b) for a, b in pairwise(width * head // heads for head in range(heads + 1))]


def _multiply_left(matrix: Tensor, x: Tensor) -> Tensor:
    """Compute ``matrix @ x`` for a batch, without the transposed copy that ``matmul`` makes."""
    return torch.bmm(matrix.expand(x.shape[0], -1, -1), x)


class MultiHeadAttention(nn.Module):
    r"""Attention without projections; each head uses a slice of the width.

    .. math:: y_j = \sum_i \frac{\sigma(q_j, k_i)}{\sum_{i'} \sigma(q_j, k_{i'})} v_i

    With ``softmax``, :math:`\sigma(q, k) = \exp(q \cdot k / \sqrt{d})`. With ``kernel``, it is
    the Performer estimate :math:`\sum_f \psi_f(q) \psi_f(k)`, where
    :math:`\psi_f(x) = \exp(\omega_f \cdot x / d^{1/4} - |x|^2 / 2\sqrt{d})`. Then the keys reduce
    to a log mass and a mean value per feature, and each query takes a softmax over the features.
    That costs time linear in the tokens, and no exponential can overflow.

    Args:
        width: Size of each query, key and value.
        heads: Number of heads, capped at ``width``.
        kind: ``kernel`` or ``softmax``.
        features: Random features per head, for ``kernel``.

    Shapes:
        - query: ``(B, width, queries)``; key, value: ``(B, width, keys)``.
        - mask: ``(B, keys)``, false for padding.
        - output: ``(B, width, queries)``.
    """

    membership: Tensor
    directions: Tensor

    def __init__(self, width: int, heads: int, kind: Attention, features: int) -> None:
        super().__init__()
        self.kind, self.features, self.slices = kind, features, split_heads(width, heads)
        # Block-diagonal matrices let one product serve all heads, whatever their widths.
        membership = torch.zeros(len(self.slices), width)
        for head, part in enumerate(self.slices):
            membership[head, part] = 1
        self.register_buffer("membership", membership, persistent=False)
        self.register_buffer("directions", torch.empty(features, width))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw new random features."""
        nn.init.normal_(self.directions)

    def compute_projection(self, directions: Tensor) -> Tensor:
        """Map ``(..., features, width)`` to the ``(..., heads * features, width)`` logit matrix."""
        scale = self.membership * self.membership.sum(1, keepdim=True) ** -0.25
        return (scale[:, None] * directions.unsqueeze(-3)).flatten(-3, -2)

    @property
    def half_norm(self) -> Tensor:
        """``(heads, width)``: maps a squared key to the term subtracted from its logits."""
        return self.membership * self.membership.sum(1, keepdim=True) ** -0.5 / 2

    @property
    def head_mask(self) -> Tensor:
        """``(heads * features, width)``: one where a feature and a channel share their head."""
        return self.membership.repeat_interleave(self.features, 0)

    def summarize_keys(
        self, key: Tensor, value: Tensor, mask: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Compute each feature's log mass ``(B, F, 1)`` and mean value ``(B, width, F)``."""
        projection = self.compute_projection(self.directions)
        logits = _multiply_left(projection, key).unflatten(1, (-1, self.features))
        logits = (logits - _multiply_left(self.half_norm, key.square())[:, :, None]).flatten(1, 2)
        if mask is not None:
            logits = logits.masked_fill(~mask[:, None], torch.finfo(logits.dtype).min)
        peak = logits.detach().amax(-1, keepdim=True)
        weights = (logits - peak).exp()
        mass = weights.sum(-1, keepdim=True)
        return mass.log() + peak, value @ weights.mT / mass.mT * self.head_mask.T

    def compute_weights(self, query: Tensor, key: Tensor) -> Tensor:
        """Compute the ``(queries, keys)`` weights for ``B = 1``, averaged over the heads.

        ``forward`` never builds them. It is linear in the values, so they are its gradient.
        """
        keys = key.expand(query.shape[2], -1, -1)
        with torch.enable_grad():
            values = torch.zeros_like(keys, requires_grad=True)
            (gradient,) = torch.autograd.grad(
                self(query.permute(2, 1, 0), keys, values).sum(), values
            )
        return gradient[:, [head.start for head in self.slices]].mean(1)

    def forward(
        self, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None = None
    ) -> Tensor:
        if self.kind == "softmax":
            key_mask = None if mask is None else mask[:, None, None]
            heads = []
            for part in self.slices:
                q, k, v = (x[:, None, part].mT.contiguous() for x in (query, key, value))
                heads.append(F.scaled_dot_product_attention(q, k, v, key_mask))
            return torch.cat(heads, -1)[:, 0].mT
        log_mass, means = self.summarize_keys(key, value, mask)
        projection = self.compute_projection(self.directions)
        logits = (_multiply_left(projection, query) + log_mass).unflatten(1, (-1, self.features))
        return means @ logits.softmax(2).flatten(1, 2)
