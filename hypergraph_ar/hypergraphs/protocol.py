"""The types through which I/O, conversion and plotting use a hypergraph without importing it."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Protocol

from torch import Tensor

from hypergraph_ar.layouts import Layout

Edge = tuple[int, ...]
MAX_HYPEREDGES = 200_000


class HypergraphArguments(NamedTuple):
    """The unvalidated arguments of the ``Hypergraph`` constructor."""

    layout: Layout
    edges: Sequence[Iterable[int | str]]
    weights: Sequence[float]
    names: Sequence[str]


class HypergraphLike(Protocol):
    """The read-only subset of ``Hypergraph``'s interface."""

    @property
    def layout(self) -> Layout: ...
    @property
    def edges(self) -> tuple[Edge, ...]: ...
    @property
    def weights(self) -> tuple[float, ...]: ...
    @property
    def names(self) -> tuple[str, ...]: ...
    def members(self, index: int) -> list[str]: ...
    def get_label(self, index: int) -> str: ...
    def rank_edges(self, scores: Sequence[Any] | None = None) -> list[int]: ...
    def summary(self) -> str: ...
    def hyperedge_index(self) -> Tensor: ...
    def joint_degrees(self) -> Tensor: ...
