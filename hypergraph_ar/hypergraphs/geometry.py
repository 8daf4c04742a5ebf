"""The geometry of hyperedges: distances, directions and angles between their members."""

from itertools import combinations

import torch
from torch import Tensor, nn

from hypergraph_ar.data.transforms.body_model import create_torso_weights
from hypergraph_ar.data.transforms.masked import compute_lengths, create_selection_matrix
from hypergraph_ar.errors import InputError
from hypergraph_ar.hypergraphs.hypergraph import Hypergraph

#: Added to a distance before dividing by it, in body sizes. It bounds the gradient of a direction.
SOFTENING = 0.1


def _compute_direction(offset: Tensor) -> tuple[Tensor, Tensor]:
    """Compute the length and the softened direction. Both have finite gradients at zero."""
    length = offset.square().sum(1, True).clamp(min=1e-12).sqrt()
    return length, offset / (length + SOFTENING)


def _list_normal_axes(coords: int) -> list[tuple[int, int]]:
    return [(1, 2), (2, 0), (0, 1)] if coords == 3 else list(combinations(range(coords), 2))


def count_features(order: int, coords: int) -> int:
    """Count the geometric features of one hyperedge."""
    pair, triple = 1 + coords, 3 + len(_list_normal_axes(coords))
    small = {1: 3 * coords, 2: pair, 3: triple}
    return small.get(order, (order - 1) * pair + (order - 2) * triple)


class HyperedgeGeometry(nn.Module):
    r"""Compute each hyperedge's geometry from joint positions in body sizes. It has no parameters.

    With :math:`u(d) = d / (|d| + 0.1)`, the features of each order are:

    - 1: the position, the offset from the torso, and the offset from the parent joint.
    - 2: the distance :math:`|a - b|`, and the direction :math:`u(a - b)`.
    - 3: the cosines at the three members, as products of their sides' directions, and the normal
      :math:`u(b - a) \times u(c - a)`, which is one number in 2D.
    - 4 and up: those of each consecutive pair of members, then of each consecutive triple.

    Args:
        hypergraph: Any hypergraph. Its layout supplies the torso and the parents.

    Shapes:
        - x: ``(..., joints, coords)``; mask: the same without coords, or ``None``.
        - output: features ``(..., hyperedges, features)`` in the hypergraph's order, zero-padded
          to the widest order, and a mask ``(..., hyperedges)``. A hyperedge with a masked member is
          masked and zero.
    """

    parents: Tensor
    torso: Tensor
    incidence: Tensor

    def __init__(self, hypergraph: Hypergraph) -> None:
        super().__init__()
        layout, edges, count = hypergraph.layout, hypergraph.edges, len(hypergraph.layout.joints)
        #: The hyperedge indices, sorted by order, and the number of each order.
        self.columns = sorted(range(len(edges)), key=lambda index: len(edges[index]))
        self.counts = dict(sorted(hypergraph.counts.items()))
        for order in self.counts:
            members = zip(*(edge for edge in edges if len(edge) == order), strict=True)
            matrices = torch.stack([create_selection_matrix(row, count) for row in members])
            self.register_buffer(f"members_{order}", matrices, persistent=False)
        for name, constant in {
            "parents": create_selection_matrix(layout.parents, count),
            "torso": create_torso_weights(layout)[:, None],
            "incidence": torch.cat([self.get_members(n).sum(0) for n in self.counts], 1),
        }.items():
            self.register_buffer(name, constant, persistent=False)

    def get_members(self, order: int) -> Tensor:
        """Return the ``(order, joints, hyperedges)`` matrices that select each member."""
        return getattr(self, f"members_{order}")

    def compute_mask(self, mask: Tensor) -> Tensor:
        """Map a floating-point joint mask to that of the hyperedges, in ``columns`` order."""
        return ((1 - mask) @ self.incidence < 0.5).to(mask.dtype)

    def compute_features(self, x: Tensor, mask: Tensor, order: int) -> list[Tensor]:
        """Compute one order's features, as pieces to concatenate along axis 1.

        Shapes:
            - x: ``(any, coords, ..., joints)``, zero where masked.
            - mask: floating-point, ``(any, 1, ..., joints)``.
            - output: ``(any, features, ..., hyperedges)``, finite but arbitrary where masked.
        """
        members = self.get_members(order)
        if order == 1:
            torso = x @ self.torso / (mask @ self.torso).clamp(min=1e-9)
            bone = (x - x @ self.parents) * (mask @ self.parents)
            return [torch.cat([x, x - torso, bone], 1) @ members[0]]
        pairs = [_compute_direction(x @ (members[i] - members[i + 1])) for i in range(order - 1)]
        pieces = [] if order == 3 else [piece for pair in pairs for piece in pair]
        for index in range(order - 2):
            ab, bc = pairs[index][1], pairs[index + 1][1]
            ac = _compute_direction(x @ (members[index] - members[index + 2]))[1]
            pieces += [(ab * ac).sum(1, True), -(ab * bc).sum(1, True), (ac * bc).sum(1, True)]
            pieces += [
                (ab[:, i] * ac[:, j] - ab[:, j] * ac[:, i])[:, None]
                for i, j in _list_normal_axes(x.shape[1])
            ]
        return pieces

    def compute_partner_features(
        self, x: Tensor, partner: Tensor, partner_mask: Tensor, order: int
    ) -> list[Tensor]:
        """Compute features between two people, which are zero where the partner is masked.

        Order 1 has the distance and direction to the partner's same joint. Order 2 has the distance
        from each member to the partner's other member, such as from a hand to the other's head.
        """
        members = self.get_members(order)
        if order == 1:
            return [piece * partner_mask @ members[0] for piece in _compute_direction(partner - x)]
        return [
            compute_lengths(x @ first - partner @ second + 1e-6) * (partner_mask @ second)
            for first, second in ((members, members.flip(0)) if order == 2 else ())
        ]

    def forward(self, x: Tensor, mask: Tensor | None = None) -> tuple[Tensor, Tensor]:
        joint_count = len(self.parents)
        if x.ndim < 2 or x.shape[-2] != joint_count:
            raise InputError(f"x must have shape (..., {joint_count}, coords), got {(*x.shape,)}.")
        mask = torch.ones_like(x[..., 0]) if mask is None else mask.to(x.dtype)
        rows = x.where(mask[..., None] > 0, 0).reshape(-1, *x.shape[-2:]).mT
        width = max(count_features(order, x.shape[-1]) for order in self.counts)
        parts = [
            torch.cat(self.compute_features(rows, mask.reshape(-1, 1, joint_count), order), 1).mT
            for order in self.counts
        ]
        features = torch.cat([nn.functional.pad(p, (0, width - p.shape[2])) for p in parts], 1)
        inverse = sorted(range(len(self.columns)), key=self.columns.__getitem__)
        edge_mask = self.compute_mask(mask)[..., inverse]
        features = features[:, inverse].view(*edge_mask.shape, width)
        return features * edge_mask[..., None], edge_mask > 0
