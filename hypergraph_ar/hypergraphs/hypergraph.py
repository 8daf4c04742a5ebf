"""The ``Hypergraph`` class."""

import math
import operator
import random
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import torch
from torch import Tensor

from hypergraph_ar.errors import InputError
from hypergraph_ar.hypergraphs import io
from hypergraph_ar.hypergraphs.protocol import MAX_HYPEREDGES, Edge
from hypergraph_ar.layouts import Layout, get_layout
from hypergraph_ar.utils.dhg_compat import import_dhg
from hypergraph_ar.utils.io import check_no_overwrite

if TYPE_CHECKING:
    import dhg
    import networkx as nx
    from torch_geometric.data.hypergraph_data import HyperGraphData


def check_count(count: int) -> None:
    """Raise ``InputError`` if ``count``, the number of hyperedges to keep, is below 1."""
    if count < 1:
        raise InputError(f"The number of hyperedges to keep must be >= 1, got {count}.")


def _resolve_joint_index(layout: Layout, joint: int | str) -> int:
    try:
        return layout.index(joint) if isinstance(joint, str) else operator.index(joint)
    except TypeError:
        raise InputError(f"{joint!r} is not a joint. Pass its name or its index.") from None


@dataclass(frozen=True, init=False, repr=False)
class Hypergraph:
    """Groups of a layout's joints. A group's size is its order.

    ``to_pyg``, ``to_dhg`` and ``to_networkx`` convert it, and the ``from_`` methods convert back.

    Args:
        edges: Joint names or indices, stored as indices. Members keep this order, since HoT weighs
            each position differently.
        weights: One non-negative number per hyperedge; all 1 by default.
        names: One name per hyperedge; empty where it has none.
    """

    layout: Layout
    edges: tuple[Edge, ...]
    weights: tuple[float, ...]
    names: tuple[str, ...]

    def __init__(
        self,
        layout: Layout | str | Path,
        edges: Sequence[Iterable[int | str]],
        weights: Iterable[float] = (),
        names: Iterable[str] = (),
    ) -> None:
        if len(edges) > MAX_HYPEREDGES:
            raise InputError(
                f"{len(edges):,} hyperedges are more than the limit of {MAX_HYPEREDGES:,}. "
                "List fewer groups."
            )
        layout = get_layout(layout)
        indices = tuple(
            tuple(_resolve_joint_index(layout, joint) for joint in edge) for edge in edges
        )
        object.__setattr__(self, "layout", layout)
        object.__setattr__(self, "edges", indices)
        object.__setattr__(self, "weights", tuple(map(float, weights)) or (1.0,) * len(edges))
        object.__setattr__(self, "names", tuple(names) or ("",) * len(edges))
        self._validate_edges()

    def _validate_edges(self) -> None:
        edges = self.edges
        if not len(edges) == len(self.weights) == len(self.names):
            raise InputError(
                f"{len(edges)} hyperedges have {len(self.weights)} weights and "
                f"{len(self.names)} names. Pass one of each per hyperedge, or none."
            )
        first_indices: dict[frozenset[int], int] = {}
        for index, edge in enumerate(edges):
            first = first_indices.setdefault(frozenset(edge), index)
            if message := self._find_edge_error(edge, self.weights[index]):
                raise InputError(f"Hyperedge {self._format_edge(index)} {message}")
            if first != index:
                raise InputError(
                    f"Hyperedges {self._format_edge(first)} and {self._format_edge(index)} have "
                    "the same joints. Remove one, and adjust the other's weight if needed."
                )

    def _format_edge(self, index: int) -> str:
        return repr(self.names[index]) if self.names[index] else f"number {index + 1}"

    def _find_edge_error(self, edge: Edge, weight: float) -> str | None:
        joints = self.layout.joints
        if not edge:
            return "is empty. Add a joint or remove it."
        if min(edge) < 0 or max(edge) >= len(joints):
            return f"{edge} uses a joint outside 0..{len(joints) - 1}. Indices are 0-based."
        if len(set(edge)) < len(edge):
            return f"repeats {joints[Counter(edge).most_common(1)[0][0]]!r}. List each joint once."
        if not 0 <= weight < math.inf:
            return f"has weight {weight:g}. It must be finite and >= 0."
        return None

    def __len__(self) -> int:
        return len(self.edges)

    def __repr__(self) -> str:
        return f"Hypergraph({self.layout.name!r}, {self.summary()})"

    @property
    def counts(self) -> dict[int, int]:
        """The number of hyperedges of each order that occurs, lowest order first."""
        return dict(sorted(Counter(map(len, self.edges)).items()))

    def summary(self) -> str:
        """Format the number of hyperedges of each order."""
        orders = ", ".join(f"{count:,} of order {order}" for order, count in self.counts.items())
        return f"{len(self):,} hyperedges ({orders or 'none'})"

    def members(self, index: int) -> list[str]:
        """Return the names of a hyperedge's joints, in order."""
        return [self.layout.joints[joint] for joint in self.edges[index]]

    def get_label(self, index: int) -> str:
        """Return a hyperedge's name, or its members' names if it has none."""
        return self.names[index] or ", ".join(self.members(index))

    @property
    def uncovered(self) -> list[str]:
        """The joints that are in no hyperedge."""
        covered = {joint for edge in self.edges for joint in edge}
        return [name for joint, name in enumerate(self.layout.joints) if joint not in covered]

    def check_layout(self, layout: Layout) -> None:
        """Raise ``InputError`` if the joints of ``layout`` differ from those of ``self.layout``."""
        if layout.joints != self.layout.joints:
            raise InputError(
                f"The hypergraph is on layout {self.layout.name!r}, whose joints are not those of "
                f"{layout.name!r}. Build it on that layout."
            )

    def select(self, indices: Iterable[int]) -> Self:
        """Return the hyperedges at ``indices``, in that order."""
        selected, columns = list(indices), (self.edges, self.weights, self.names)
        arguments: list[Any] = [[column[index] for index in selected] for column in columns]
        return type(self)(self.layout, *arguments)

    def filter(self, keep: Callable[[Edge], bool]) -> Self:
        """Return the hyperedges whose members pass ``keep``."""
        return self.select(index for index, edge in enumerate(self.edges) if keep(edge))

    def of_order(self, order: int) -> Self:
        """Return the hyperedges with ``order`` members."""
        return self.filter(lambda edge: len(edge) == order)

    def rank_edges(self, scores: Sequence[Any] | None = None) -> list[int]:
        """Return the indices sorted by descending ``scores``, which default to the weights.

        A seeded shuffle breaks ties, since the listed order favors low joint indices.
        """
        rank = self.weights if scores is None else scores
        if len(rank) != len(self):
            raise InputError(f"scores must have length {len(self)}, got {len(rank)}.")
        shuffled = random.Random(0).sample(range(len(self)), len(self))
        return sorted(shuffled, key=rank.__getitem__, reverse=True)

    def best(self, count: int, scores: Sequence[Any] | None = None) -> Self:
        """Return the first ``count`` hyperedges of :meth:`rank_edges`, in their listed order."""
        check_count(count)
        return self.select(sorted(self.rank_edges(scores)[:count]))

    def budget(self, per_order: int, scores: Sequence[Any] | None = None) -> Self:
        """Return the best ``per_order`` hyperedges of each order, as in :meth:`best`."""
        check_count(per_order)
        by_order: dict[int, list[int]] = {order: [] for order in self.counts}
        for index in self.rank_edges(scores):
            by_order[len(self.edges[index])].append(index)
        return self.select(sorted(i for ranked in by_order.values() for i in ranked[:per_order]))

    def union(self, *others: Hypergraph) -> Self:
        """Merge the hyperedges. A duplicate keeps its first member order, weight and name."""
        rows: dict[frozenset[int], tuple[Edge, float, str]] = {}
        graphs: list[Hypergraph] = [self, *others]
        for graph in graphs:
            graph.check_layout(self.layout)
            for row in zip(graph.edges, graph.weights, graph.names, strict=True):
                rows.setdefault(frozenset(row[0]), row)
        return type(self)(self.layout, *zip(*rows.values(), strict=True)) if rows else self

    __or__ = union

    def hyperedge_index(self) -> Tensor:
        """Return PyG's ``(2, memberships)`` joint and hyperedge indices, in member order."""
        joints = [joint for edge in self.edges for joint in edge]
        edges = [index for index, edge in enumerate(self.edges) for _ in edge]
        return torch.tensor([joints, edges], dtype=torch.long)

    def incidence(self) -> Tensor:
        """Return the sparse ``(joints, hyperedges)`` matrix :math:`H`, in float64."""
        index = self.hyperedge_index()
        ones = torch.ones(index.shape[1], dtype=torch.float64)
        size = len(self.layout.joints), len(self)
        return torch.sparse_coo_tensor(index, ones, size, check_invariants=False).coalesce()

    def joint_degrees(self) -> Tensor:
        """Return the summed weight of each joint's hyperedges (Eq. 12)."""
        return self.incidence() @ torch.tensor(self.weights, dtype=torch.float64)

    def edge_degrees(self) -> Tensor:
        """Return each hyperedge's member count (Eq. 13)."""
        return torch.tensor([len(edge) for edge in self.edges], dtype=torch.float64)

    def smoothing(self) -> Tensor:
        """Return Eq. 14's operator :math:`D_v^{-1/2} H W D_e^{-1} H^T D_v^{-1/2}`.

        Its shape is ``(joints, joints)``. A joint of degree 0 has a zero row and column.
        """
        from scipy.sparse import csr_array

        degrees, (joints, edges) = self.joint_degrees(), self.hyperedge_index()
        edge_scale = torch.tensor(self.weights, dtype=torch.float64) / self.edge_degrees()
        values = torch.where(degrees > 0, degrees.rsqrt(), 0)[joints] * edge_scale.sqrt()[edges]
        half = csr_array(
            (values.numpy(), (joints.numpy(), edges.numpy())), shape=(len(degrees), len(self))
        )
        return torch.from_numpy((half @ half.T).toarray())

    def save(self, path: str | Path, *, overwrite: bool = False) -> None:
        """Write a JSON file, which :meth:`load` and ``--hypergraph`` read."""
        io.check_suffix(Path(path))
        check_no_overwrite(Path(path), overwrite)
        io.write_hypergraph(self, path)

    @staticmethod
    def load(path: str | Path, layout: Layout | str | Path) -> Hypergraph:
        """Read a JSON, TOML or YAML file of groups of joints."""
        arguments = io.read_arguments(path, get_layout(layout))
        try:
            return Hypergraph(*arguments)
        except InputError as error:
            raise InputError(f"{path}: {error}") from None

    # The methods below defer their imports, because each of those libraries is slow to load.

    def draw(
        self, path: str | Path, scores: Sequence[float] | None = None, *, overwrite: bool = False
    ) -> None:
        """Draw the hyperedges of highest score, or weight, into a PNG, SVG or PDF file."""
        from hypergraph_ar.hypergraphs import plotting

        check_no_overwrite(Path(path), overwrite)
        plotting.draw_hypergraph(self, Path(path).expanduser(), scores)

    def to_pyg(self, x: Tensor | None = None, **attributes: Any) -> HyperGraphData:
        """Convert to a PyG data object, with ``x`` as the joints' features."""
        from hypergraph_ar.hypergraphs.pyg import to_pyg

        return to_pyg(self, x, **attributes)

    @staticmethod
    def from_pyg(data: HyperGraphData, layout: Layout | None = None) -> Hypergraph:
        """Invert :meth:`to_pyg`. ``layout`` is required if ``data`` has none."""
        from hypergraph_ar.hypergraphs.pyg import from_pyg

        return Hypergraph(*from_pyg(data, layout))

    def to_dhg(self) -> dhg.Hypergraph:
        """Convert to a DHG hypergraph, which sorts the members and drops the names."""
        joint_count = len(self.layout.joints)
        return import_dhg().Hypergraph(joint_count, list(self.edges), list(self.weights))

    @staticmethod
    def from_dhg(graph: dhg.Hypergraph, like: Hypergraph | Layout) -> Hypergraph:
        """Convert ``graph``, taking the member order and names from ``like``."""
        from hypergraph_ar.hypergraphs.convert import from_dhg

        reference = like if isinstance(like, Hypergraph) else Hypergraph(like, ())
        return Hypergraph(*from_dhg(graph, reference))

    def to_networkx(self) -> nx.Graph:
        """Convert to a bipartite graph of joint names and hyperedge indices."""
        from hypergraph_ar.hypergraphs.convert import to_networkx

        return to_networkx(self)

    @staticmethod
    def from_networkx(graph: nx.Graph, layout: Layout | None = None) -> Hypergraph:
        """Invert :meth:`to_networkx`. ``layout`` is required if ``graph`` has none."""
        from hypergraph_ar.hypergraphs.convert import from_networkx

        return Hypergraph(*from_networkx(graph, layout))
