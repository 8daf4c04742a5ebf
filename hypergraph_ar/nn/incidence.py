"""The joint at each position of each hyperedge."""

import torch
from torch import Tensor, nn
from torch_geometric.utils import cumsum

from hypergraph_ar.errors import InputError


def _validate_index(nodes: Tensor, edges: Tensor, sizes: Tensor, count: int, order: int) -> None:
    if sizes.max() > order:
        raise InputError(
            f"Hyperedge {int(sizes.argmax())} has {int(sizes.max())} members, but the layer "
            f"has order {order}. Increase `order`, or filter the hypergraph."
        )
    if sizes.min() == 0:
        raise InputError(f"Hyperedge {int(sizes.argmin())} is empty. Use consecutive indices.")
    if invalid := nodes[(nodes < 0) | (nodes >= count)].tolist():
        raise InputError(
            f"hyperedge_index contains joint {invalid[0]}, outside 0..{count - 1}. Put the joints "
            "in row 0, and pass features for all of them."
        )
    pairs, counts = (edges * count + nodes).unique(return_counts=True)
    if duplicates := pairs[counts > 1].tolist():
        edge, joint = divmod(duplicates[0], count)
        raise InputError(f"Hyperedge {edge} repeats joint {joint}. List each joint once.")


class Incidence(nn.Module):
    """A PyG ``hyperedge_index`` prepared for HoT layers; build it once if it never changes.

    A *slot* is a joint at a position, numbered ``joint * order + position``. Members take their
    positions from the order in which ``hyperedge_index`` lists them.

    Args:
        hyperedge_index: ``(2, memberships)``: joints in row 0, their hyperedges in row 1.
        num_nodes: Number of joints.
        order: Maximum members per hyperedge.
    """

    index: Tensor
    slot_sizes: Tensor
    _matrix: Tensor | None

    def __init__(self, hyperedge_index: Tensor, num_nodes: int, order: int) -> None:
        super().__init__()
        nodes, edges = hyperedge_index[:, hyperedge_index[1].argsort(stable=True)]
        sizes = edges.bincount()
        if len(sizes):
            _validate_index(nodes, edges, sizes, num_nodes, order)
        self.num_nodes, self.num_edges, self.order = num_nodes, len(sizes), order
        slots = nodes * order + torch.arange(len(edges), device=edges.device) - cumsum(sizes)[edges]
        slot_sizes = slots.bincount(minlength=self.num_slots)
        self.register_buffer("index", torch.stack([slots, edges]), persistent=False)
        self.register_buffer("slot_sizes", slot_sizes, persistent=False)
        self.register_buffer("_matrix", None, persistent=False)

    @property
    def num_slots(self) -> int:
        return self.num_nodes * self.order

    @property
    def nodes(self) -> Tensor:
        """The joint of each membership."""
        return self.index[0] // self.order

    def to_dense(self, like: Tensor) -> Tensor:
        """Return the dense ``(slots, hyperedges)`` incidence matrix, in the dtype of ``like``."""
        if self._matrix is None or self._matrix.dtype != like.dtype:
            with torch.inference_mode(False):  # It outlives this call, and training may follow.
                matrix = like.new_zeros(self.num_slots, self.num_edges)
                matrix[self.index[0], self.index[1]] = 1
            self._matrix = matrix
        return self._matrix

    def get_edge_batch(self, batch: Tensor) -> Tensor:
        """Return the graph of each hyperedge, from the graph of each joint."""
        return batch.new_zeros(self.num_edges).scatter_(0, self.index[1], batch[self.nodes])

    def compute_joint_means(self) -> Tensor:
        """Compute the ``(hyperedges, joints)`` matrix that averages each joint's hyperedges."""
        matrix = torch.zeros(self.num_edges, self.num_nodes, device=self.index.device)
        matrix[self.index[1], self.nodes] = 1
        return matrix / matrix.sum(0).clamp(min=1)
