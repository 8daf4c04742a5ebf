"""Hypergraphs from DHG, and to and from networkx."""

from typing import TYPE_CHECKING

import networkx as nx

from hypergraph_ar.errors import InputError
from hypergraph_ar.hypergraphs.protocol import HypergraphArguments, HypergraphLike
from hypergraph_ar.layouts import Layout, get_layout

if TYPE_CHECKING:
    import dhg


def resolve_layout(layout: Layout | None, node_count: int | None = None) -> Layout:
    """Return the layout for another library's object, checking it against ``node_count``."""
    if layout is None:
        raise InputError("The object has no layout that maps its nodes to joints. Pass `layout`.")
    layout = get_layout(layout)
    if node_count is not None and node_count != len(layout.joints):
        raise InputError(
            f"The object has {node_count} nodes, but layout {layout.name!r} has "
            f"{len(layout.joints)} joints. Pass the layout that it was built on."
        )
    return layout


def from_dhg(graph: dhg.Hypergraph, like: HypergraphLike) -> HypergraphArguments:
    """Convert ``graph``. Hyperedges that are in ``like`` take its member order and name."""
    layout = resolve_layout(like.layout, graph.num_v)
    by_members = {frozenset(row[0]): row for row in zip(like.edges, like.names, strict=True)}
    edges, weights = graph.e
    rows = [by_members.get(frozenset(edge), (edge, "")) for edge in edges]
    return HypergraphArguments(
        layout, [edge for edge, _ in rows], weights, [name for _, name in rows]
    )


def to_networkx(hypergraph: HypergraphLike) -> nx.Graph:
    """Build a bipartite graph with the attribute ``layout``.

    Joints have ``bipartite=0``; hyperedges have ``bipartite=1``, ``weight`` and ``name``. Each
    link has the joint's ``position`` in the hyperedge.
    """
    graph = nx.Graph(layout=hypergraph.layout)
    graph.add_nodes_from(hypergraph.layout.joints, bipartite=0)
    for index, (weight, name) in enumerate(zip(hypergraph.weights, hypergraph.names, strict=True)):
        graph.add_node(index, bipartite=1, weight=weight, name=name)
        for position, joint in enumerate(hypergraph.members(index)):
            graph.add_edge(joint, index, position=position)
    return graph


def from_networkx(graph: nx.Graph, layout: Layout | None = None) -> HypergraphArguments:
    """Convert each node with ``bipartite=1`` to a hyperedge of its neighbors (names or indices).

    Members without a ``position`` come last. A string node is its hyperedge's default name.
    """
    layout = resolve_layout(layout or graph.graph.get("layout"))
    partition = dict(graph.nodes(data="bipartite"))
    for a, b in graph.edges:
        if {partition[a], partition[b]} != {0, 1}:
            raise InputError(
                f"The link {a!r} - {b!r} does not join a joint to a hyperedge. Set bipartite=0 "
                "on joints and bipartite=1 on hyperedges."
            )
    links = graph.to_undirected(as_view=True)
    edges, weights, names = [], [], []
    for node, fields in graph.nodes(data=True):
        if partition[node] == 1:
            positions = {j: link.get("position", float("inf")) for j, link in links[node].items()}
            edges.append(sorted(positions, key=positions.__getitem__))
            weights.append(fields.get("weight", 1))
            names.append(fields.get("name", node if isinstance(node, str) else ""))
    return HypergraphArguments(layout, edges, weights, names)
