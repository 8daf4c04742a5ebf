"""The Higher-order Transformer layer, evaluated on listed hyperedges only."""

from typing import Literal, get_args

import torch
from torch import Tensor, nn
from torch_geometric import typing as pyg_typing
from torch_geometric.nn import MessagePassing
from torch_geometric.nn.inits import reset
from torch_geometric.utils import to_dense_batch

from hypergraph_ar.config import Attention
from hypergraph_ar.errors import InputError, make_unknown_name_error
from hypergraph_ar.nn.attention import MultiHeadAttention
from hypergraph_ar.nn.incidence import Incidence
from hypergraph_ar.utils import pyg_compat

Kind = Literal["1->1", "1->n", "n->1", "n->n"]
Route = Literal["auto", "matmul", "scatter"]

# With more slots, the dense incidence matrix is so sparse that scatter is faster.
MAX_MATMUL_SLOTS = 512

pyg_compat.patch_eval_type()


class HoTLayer(MessagePassing):
    r"""Eq. 3-6 of Wang and Koniusz, "3Mformer" (CVPR 2023), between joints and hyperedges.

    .. math::
        a_j = L(X)_j + \sum_h \sum_i \alpha^h_{ij} X_i W^V_h W^O_h, \qquad
        f_j = a_j + \mathrm{MLP}(a_j)

    The attention runs over all inputs of the same graph, with queries :math:`L^Q(X)`. The maps
    :math:`L` and :math:`L^Q` pass messages along the incidence, with weights for each position:

    - ``1->1``: a linear map of the joint.
    - ``1->n``: a sum over the hyperedge's members.
    - ``n->1``: for each position, the mean of the hyperedges that contain the joint there.
    - ``n->n``: ``n->1`` followed by ``1->n``, plus a linear map of the hyperedge itself.

    Args:
        in_channels: Size of each input row.
        out_channels: Size of each output row.
        kind: ``1->1``, ``1->n`` (default), ``n->1`` or ``n->n``.
        order: Maximum members per hyperedge (default 1). Smaller ones use the first positions.
        heads: Number of attention heads (default 4).
        attention: ``kernel`` (default; linear cost) or exact ``softmax``.
        features: Random features per head of ``kernel`` attention (default 4).
        route: Aggregate by incidence ``matmul`` or by ``scatter``; ``auto`` selects by size.

    Shapes:
        - x: ``(rows, in_channels)`` with an optional PyG ``batch`` vector over the joints, or
          ``(graphs, rows, in_channels)`` when all graphs share the hypergraph. Rows are joints
          for ``1->``, and hyperedges for ``n->``.
        - hyperedges: a ``(2, memberships)`` index or an :class:`Incidence`; not for ``1->1``.
        - output: as ``x``, with the output rows and ``out_channels``.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kind: Kind = "1->n",
        order: int = 1,
        *,
        heads: int = 4,
        attention: Attention = "kernel",
        features: int = 4,
        route: Route = "auto",
    ) -> None:
        super().__init__(aggr="sum", node_dim=0)
        for name, value, choices in [
            ("kind", kind, Kind),
            ("attention", attention, Attention),
            ("route", route, Route),
        ]:
            if value not in get_args(choices):
                raise make_unknown_name_error(name, value, get_args(choices))
        if min(order, heads, features) < 1:
            raise InputError(f"{order=}, {heads=} and {features=} must all be >= 1.")
        self.in_channels, self.out_channels = in_channels, out_channels
        self.order, self.route = order, route
        self.from_edges, self.to_edges = kind[0] == "n", kind[-1] == "n"
        pair_channels = 2 * out_channels  # A query and a skip term, or a key and a value.
        with torch.random.fork_rng([]):  # Only reset_parameters advances the generator.
            self.local = nn.Linear(
                in_channels * (order if self.from_edges else 1),
                pair_channels * (order if self.to_edges else 1),
            )
            self.itself = nn.Linear(in_channels, pair_channels, False) if kind == "n->n" else None
            self.key_value = nn.Linear(in_channels, pair_channels, bias=False)
            self.attention = MultiHeadAttention(out_channels, heads, attention, features)
            self.output = nn.Linear(out_channels, out_channels, bias=False)
            self.mlp_in = nn.Linear(out_channels, out_channels)
            self.mlp_out = nn.Linear(out_channels, out_channels)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Reinitialize all weights and random features."""
        for child in self.children():
            reset(child)
        if self.to_edges:
            self.local.weight.data *= self.order**-0.5  # A sum over members keeps its variance.

    def forward(
        self,
        x: Tensor,
        hyperedges: Tensor | Incidence | None = None,
        batch: Tensor | None = None,
        num_nodes: int | None = None,
    ) -> Tensor:
        """Apply the layer. ``n->1`` needs ``num_nodes`` if the last joints are in no hyperedge."""
        if x.ndim != 2 and (x.ndim != 3 or batch is not None):
            raise InputError(
                f"x has shape {tuple(x.shape)}. Pass (rows, channels) with an optional `batch`, or "
                "(graphs, rows, channels) without one."
            )
        incidence = self._resolve_incidence(x, hyperedges, batch, num_nodes)
        graphs = x if x.ndim == 3 else x[None]
        query, skip = self._compute_local(graphs, incidence, shared=x.ndim == 3).chunk(2, 1)
        key_value = self.key_value(graphs)
        if not x.shape[-2]:  # No hyperedge to attend to.
            attended = query * 0
        elif batch is None:
            attended = self.attention(query, *key_value.mT.chunk(2, 1))
        else:
            edge_batch = batch if incidence is None else incidence.get_edge_batch(batch)
            attended = self._attend_within_graphs(
                query[0].T,
                edge_batch if self.to_edges else batch,
                key_value[0],
                edge_batch if self.from_edges else batch,
                int(batch.max()) + 1,
            )
        a = self.output(attended.mT) + skip.mT  # (graphs, rows, channels)
        out = a + self.mlp_out(self.mlp_in(a).relu())
        return out if x.ndim == 3 else out[0]

    def _resolve_incidence(
        self,
        x: Tensor,
        hyperedges: Tensor | Incidence | None,
        batch: Tensor | None,
        num_nodes: int | None,
    ) -> Incidence | None:
        if not (self.from_edges or self.to_edges):
            return None
        if hyperedges is None:
            raise InputError(
                "hyperedges is None, which only kind 1->1 accepts. Pass `data.edge_index`."
            )
        if not isinstance(hyperedges, Incidence):
            if not self.from_edges:
                num_nodes = x.shape[-2]
            elif batch is not None:
                num_nodes = len(batch)
            elif num_nodes is None:
                num_nodes = int(hyperedges[0].max()) + 1 if hyperedges.numel() else 1
            hyperedges = Incidence(hyperedges, num_nodes, self.order)
        rows = hyperedges.num_edges if self.from_edges else hyperedges.num_nodes
        if (rows, hyperedges.order) != (x.shape[-2], self.order):
            unit = "hyperedges" if self.from_edges else "joints"
            raise InputError(
                f"A layer of order {self.order} got {x.shape[-2]} rows, but the incidence has "
                f"order {hyperedges.order} and {rows} {unit}. The row counts and orders must match."
            )
        return hyperedges

    def _compute_local(self, x: Tensor, incidence: Incidence | None, shared: bool) -> Tensor:
        """Compute the queries and skip terms, ``(graphs, 2 * out_channels, output rows)``."""
        if incidence is None:
            return self.local(x).mT
        is_small = shared and incidence.num_slots <= MAX_MATMUL_SLOTS
        dense = is_small if self.route == "auto" else self.route == "matmul"
        joints = x
        if self.from_edges:
            if dense:
                slots = incidence.to_dense(x) @ x
            else:
                slots = self._sum_rows(x, incidence.index.flip(0), incidence.num_slots)
            slots = slots / incidence.slot_sizes.clamp(min=1)[:, None]
            joints = slots.reshape(x.shape[0], incidence.num_nodes, -1)
        joints = self.local(joints)
        if not self.to_edges:
            return joints.mT
        slots = joints.reshape(x.shape[0], incidence.num_slots, -1)
        if dense:
            edges = slots.mT.contiguous() @ incidence.to_dense(slots)
        else:
            edges = self._sum_rows(slots, incidence.index, incidence.num_edges).mT
        return edges if self.itself is None else edges + self.itself(x).mT

    def _sum_rows(self, x: Tensor, index: Tensor, rows: int) -> Tensor:
        """Sum the rows of ``(graphs, rows, channels)`` from ``index[0]`` into ``index[1]``."""
        source = x.transpose(0, 1).contiguous()
        return self.propagate(index, x=(source, None), size=(len(source), rows)).transpose(0, 1)

    def aggregate(self, inputs: Tensor, index: Tensor, dim_size: int) -> Tensor:
        if pyg_typing.WITH_TORCH_SCATTER:  # PyG itself never calls it for sums.
            return pyg_typing.torch_scatter.scatter(inputs, index, 0, None, dim_size, "sum")
        return super().aggregate(inputs, index, dim_size=dim_size)

    def _attend_within_graphs(
        self, query: Tensor, query_graph: Tensor, key_value: Tensor, key_graph: Tensor, graphs: int
    ) -> Tensor:
        """Attend within each graph of a PyG batch, padding all graphs to one length."""
        queries, keys = query_graph.argsort(stable=True), key_graph.argsort(stable=True)
        query, is_valid = to_dense_batch(query[queries], query_graph[queries], batch_size=graphs)
        key_value, mask = to_dense_batch(key_value[keys], key_graph[keys], batch_size=graphs)
        key, value = key_value.mT.chunk(2, 1)
        return self.attention(query.mT, key, value, mask).mT[is_valid][queries.argsort()].T[None]
