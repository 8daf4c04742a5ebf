"""Eq. 7-10 of the 3Mformer paper, slowly: one clip, with Q, K, V and every weight built in full.

Matrices are as the paper prints them, with one row for each token. The departures are the
residual around Eq. 7, the form of the weights in Eq. 9 and 10, and the choice of kernel.
"""

import torch

from hypergraph_ar.nn.temporal_pooling import RANK_RIDGE
from tests.nn.dense_hot import apply_softmax_kernel, make_performer_kernel


def apply_attention(m, w_query, w_key, w_value, heads, directions=None):
    """Apply Eq. 7 and its residual, with kernel attention if ``directions`` is passed."""
    q, k, v = w_query @ m, w_key @ m, w_value @ m
    width, outputs = m.shape[1], []
    heads = min(heads, width)
    for head in range(heads):
        part = slice(width * head // heads, width * (head + 1) // heads)
        kernel = (
            apply_softmax_kernel
            if directions is None
            else make_performer_kernel(directions[:, part])
        )
        sigma = kernel(q[:, part], k[:, part]).T  # (queries, keys)
        outputs.append(sigma / sigma.sum(1, keepdim=True) @ v[:, part])
    return m + torch.cat(outputs, 1)


def apply_mp(layer, m, edges, joints, heads, pooling, attend=True):
    """Apply Eq. 8 and 9, from ``(tokens, hyperedges)`` to ``(orders, tokens, joints)``."""
    o = apply_attention(m, *layer.mixes, heads) if attend else m
    pooled = []
    for order in sorted(set(map(len, edges))):
        columns = [column for column, edge in enumerate(edges) if len(edge) == order]
        incidence = torch.tensor([[joint in edges[c] for joint in range(joints)] for c in columns])
        if pooling == "max":
            groups = [o[:, columns][:, is_member] for is_member in incidence.T]
            pooled.append(torch.stack([g.amax(1) if g.numel() else g.sum(1) for g in groups], 1))
            continue
        h = incidence.double() / incidence.sum(0).clamp(min=1)
        if pooling == "weighted":
            h = h + layer.weight[columns] / len(columns) ** 0.5
        pooled.append(o[:, columns] @ h)  # Eq. 9
    return torch.stack(pooled)


def apply_tp(layer, m, heads, pooling, attention, attend=True):
    """Apply Eq. 10 to ``(channels, positions, blocks)``, and pool the blocks."""
    o = m.flatten(0, 1)
    if attend:
        pairs = zip(layer.mixes, layer.scales, strict=True)
        weights = [torch.kron(mix.T.contiguous(), scale.diag()) for mix, scale in pairs]
        directions = layer.attention.directions if attention == "kernel" else None
        o = apply_attention(o, *weights, heads, directions)
    if pooling in ("attentional", "trilinear"):
        # The layer lists its tokens position by position, and the paper channel by channel.
        probes = layer.probes.unflatten(0, (m.shape[1], -1)).transpose(0, 1).flatten(0, 1)
        return pool_by_moments(o, *(probes.T / len(o))).view(m.shape[:2])
    pool = {"average": torch.mean, "sum": torch.sum, "max": torch.amax, "rank": pool_by_rank}[
        pooling
    ]
    return pool(o, 1).view(m.shape[:2])


def pool_by_moments(o, b, c=None):
    """Sum the mean and the full second- and third-order moments contracted with the probes."""
    blocks = o.shape[1]
    second = o @ o.T / blocks
    if c is None:
        return o.mean(1) + second @ b
    third = torch.einsum("it,jt,kt->ijk", o, o, o) / blocks
    return o.mean(1) + second @ (b + c) + third @ b @ c


def pool_by_rank(o, _):
    """Solve the ridge regression of time on the normalized running mean, in its primal form."""
    size, blocks = o.shape
    means = torch.stack([o[:, :count].mean(1) for count in range(1, blocks + 1)])
    v = means / means.norm(dim=1, keepdim=True)
    time = torch.arange(1, blocks + 1).to(o) / blocks
    return size**0.5 * (v.T @ v + RANK_RIDGE * torch.eye(size).to(o)).inverse() @ v.T @ time
