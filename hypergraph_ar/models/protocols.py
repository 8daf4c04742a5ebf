"""The interface that explanation and pruning require of a model."""

from collections.abc import Callable
from typing import Literal, NamedTuple, Protocol, runtime_checkable

from torch import Tensor


class TokenAttention(NamedTuple):
    """One attention matrix, evaluated on demand because it can have billions of entries.

    Args:
        group_kind: What each equal run of consecutive tokens represents. ``hyperedge`` groups
            follow the model's ``columns``; ``joint`` groups list all joints once per order.
        compute_weights: Maps ``n`` token indices to the ``(n, n)`` weights of those queries (rows)
            and keys (columns), averaged over the heads.
    """

    group_kind: Literal["channel", "block", "hyperedge", "joint"]
    group_count: int
    token_count: int
    compute_weights: Callable[[Tensor], Tensor]


@runtime_checkable
class HyperedgeModel(Protocol):
    """A model that classifies a tensor M of shape ``(clips, hyperedges, blocks, channels)``."""

    #: The hyperedge index of each column of M.
    columns: list[int]

    def compute_hyperedge_features(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        """Compute M from the model's input."""

    def classify(self, m: Tensor) -> Tensor:
        """Compute the logits from M."""

    def compute_attention_maps(self, m: Tensor) -> dict[str, TokenAttention]:
        """Return the attention for the M of one clip, by token type."""
