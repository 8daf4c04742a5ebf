"""Select and label the parts of a model's attention matrices that fit in a plot."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from hypergraph_ar.hypergraphs.hypergraph import Hypergraph
from hypergraph_ar.models.protocols import HyperedgeModel

MAX_HYPEREDGES_SHOWN = 16
MAX_TOKENS_SHOWN = 1280


@dataclass(frozen=True, eq=False)
class AttentionMap:
    """The attention of each query token (a row) to each key token, averaged over the heads.

    Args:
        groups: The labels of equal runs of consecutive rows and columns.
        tokens: The model's token count. Rows sum to 1 if all tokens are included.
        group_kind: What a group is: ``channel``, ``block``, ``hyperedge`` or ``joint``.
    """

    weights: NDArray[np.float32]
    groups: tuple[str, ...]
    tokens: int
    group_kind: str


@torch.no_grad()
def build_attention_maps(
    model: HyperedgeModel,
    m: Tensor,
    graph: Hypergraph,
    joint_scores: NDArray[Any],
    hyperedge_scores: NDArray[Any],
) -> dict[str, AttentionMap]:
    """Return the maps for one clip's features ``m``, limited to the highest-scoring groups."""
    maps = {}
    for name, attention in model.compute_attention_maps(m).items():
        tokens = torch.arange(attention.token_count).view(attention.group_count, -1)
        if attention.group_kind == "hyperedge":
            labels = [graph.get_label(index) for index in model.columns]
            scores, limit = hyperedge_scores[model.columns], MAX_HYPEREDGES_SHOWN
        elif attention.group_kind == "joint":
            labels = [f"{joint} ({n})" for n in graph.counts for joint in graph.layout.joints]
            scores = np.tile(joint_scores, len(graph.counts))
            limit = MAX_TOKENS_SHOWN // tokens.shape[1] or 1
        else:
            labels = [str(index + 1) for index in range(len(tokens))]
            scores, limit = np.zeros(len(tokens)), len(tokens)
        indices = np.sort(np.argsort(-scores, kind="stable")[:limit])
        weights = attention.compute_weights(tokens[indices].flatten()).cpu().numpy()
        groups = tuple(labels[index] for index in indices)
        maps[name] = AttentionMap(weights, groups, attention.token_count, attention.group_kind)
    return maps
