"""Hypergraphs as PyTorch Geometric data objects."""

from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Batch
from torch_geometric.data.hypergraph_data import HyperGraphData

from hypergraph_ar.errors import InputError
from hypergraph_ar.hypergraphs.convert import resolve_layout
from hypergraph_ar.hypergraphs.protocol import HypergraphArguments, HypergraphLike
from hypergraph_ar.layouts import Layout


class SkeletonData(HyperGraphData):
    """A ``HyperGraphData`` that counts hyperedges in constant time and classifies keys by name.

    PyG infers both from tensor sizes, which fails when there are as many hyperedges as joints.
    """

    @property
    def num_edges(self) -> int:
        return len(self.edge_weight)

    @property
    def num_nodes(self) -> int:
        return self._store.num_nodes

    @num_nodes.setter
    def num_nodes(self, count: int) -> None:
        self._store.num_nodes = count

    def is_edge_attr(self, key: str) -> bool:
        return key.startswith("edge_") and key != "edge_index"

    def is_node_attr(self, key: str) -> bool:
        return key in ("x", "mask", "pos", "batch") or key.startswith("node_")


def to_pyg(hypergraph: HypergraphLike, x: Tensor | None = None, **attributes: Any) -> SkeletonData:
    """Build a data object with ``edge_index``, ``edge_weight``, ``edge_name`` and ``layout``.

    ``edge_weight`` is float32, like the features that it usually multiplies; ``edge_weight64``
    keeps the exact values for :func:`from_pyg`.
    """
    weights = torch.tensor(hypergraph.weights, dtype=torch.float64)
    return SkeletonData(
        x=x,
        edge_index=hypergraph.hyperedge_index(),
        edge_weight=weights.float(),
        edge_weight64=weights,
        edge_name=list(hypergraph.names),
        layout=hypergraph.layout,
        num_nodes=len(hypergraph.layout.joints),
        **attributes,
    )


def from_pyg(data: HyperGraphData, layout: Layout | None = None) -> HypergraphArguments:
    """Invert :func:`to_pyg`. A plain ``HyperGraphData`` needs its ``layout``."""
    if isinstance(data, Batch):
        raise InputError("data is a batch of several hypergraphs. Pass one, such as batch[0].")
    node_count = data.to_dict().get("num_nodes")
    layout = resolve_layout(layout or getattr(data, "layout", None), node_count)
    count = int(data.edge_index[1].max()) + 1 if data.edge_index.numel() else 0
    edges: list[list[int]] = [[] for _ in range(count)]
    for joint, edge in data.edge_index.T.tolist():
        edges[edge].append(joint)
    weights = data.edge_weight if "edge_weight" in data else torch.ones(len(edges))
    if "edge_weight64" in data:  # Exact, except where the user has since changed a weight.
        weights = torch.where(data.edge_weight64.float() == weights, data.edge_weight64, weights)
    names = data.edge_name if "edge_name" in data else ()
    return HypergraphArguments(layout, edges, weights.tolist(), names)
