"""Hypergraphs that follow from a layout alone."""

import random
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import combinations
from math import comb

import networkx as nx

from hypergraph_ar.errors import InputError
from hypergraph_ar.hypergraphs.hypergraph import Hypergraph, check_count
from hypergraph_ar.hypergraphs.protocol import MAX_HYPEREDGES, Edge
from hypergraph_ar.layouts import Layout
from hypergraph_ar.layouts.layout import normalize_joint_name

# A joint belongs to the first part that one word of its name matches. Limbs need left or right too.
_LIMB_WORDS = {
    "leg": {"hip", "thigh", "leg", "knee", "shin", "ankle", "foot", "heel", "toe"},
    "arm": {"shoulder", "arm", "forearm", "elbow", "wrist", "hand", "thumb", "finger"},
}
_MIDDLE_WORDS = {
    "head": {"head", "face", "nose", "eye", "ear", "mouth"},
    "trunk": {"neck", "shoulder", "spine", "chest", "thorax", "torso", "hip", "hips", "pelvis"},
}
_WALKS_PER_SET = 8


def _make_size_error(description: str, count: str) -> InputError:
    return InputError(
        f"{description} has {count} hyperedges, and the limit is {MAX_HYPEREDGES:,}. Use lower "
        "orders, a budget per order (budget=1000), or a sparse builder such as bones+parts."
    )


def normalize_orders(orders: Sequence[int]) -> list[int]:
    if not orders or min(orders) < 1:
        raise InputError(f"orders must contain one or more integers >= 1, got {list(orders)}.")
    return sorted(set(orders))


def build_bone_graph(layout: Layout) -> nx.Graph:
    """Build the graph with the joints as nodes and the bones as edges."""
    graph = nx.empty_graph(len(layout.joints))
    graph.add_edges_from(layout.bones)
    return graph


def from_named_groups(layout: Layout, groups: Iterable[tuple[str, Iterable[int]]]) -> Hypergraph:
    """Build a hypergraph from ``(name, members)`` pairs, dropping later duplicates."""
    unique: dict[frozenset[int], tuple[str, Edge]] = {}
    for name, members in groups:
        edge = tuple(members)
        unique.setdefault(frozenset(edge), (name, edge))
    edges, names = [edge for _, edge in unique.values()], [name for name, _ in unique.values()]
    return Hypergraph(layout, edges, names=names)


def build_complete(layout: Layout, orders: Sequence[int] = (1, 2, 3)) -> Hypergraph:
    """List every set of joints of each order, members ascending: the paper's upper triangle."""
    count, orders = len(layout.joints), normalize_orders(orders)
    if (total := sum(comb(count, order) for order in orders)) > MAX_HYPEREDGES:
        name = f"The complete hypergraph of orders {', '.join(map(str, orders))} on {count} joints"
        raise _make_size_error(name, f"{total:,}")
    return Hypergraph(layout, tuple(e for n in orders for e in combinations(range(count), n)))


def build_budgeted(layout: Layout, orders: Sequence[int], budget: int) -> Hypergraph:
    """Sample at most ``budget`` hyperedges of each order, without enumerating all of them.

    Up to half are connected sets, which follow the bones. The rest are random, and link distant
    joints. The seed is fixed, so a layout always gives the same hypergraph.
    """
    check_count(budget)
    count, orders = len(layout.joints), normalize_orders(orders)
    if (total := sum(min(comb(count, order), budget) for order in orders)) > MAX_HYPEREDGES:
        raise _make_size_error(f"A budget of {budget:,} per order", f"{total:,}")
    edges: list[Edge] = []
    for order in orders:
        if comb(count, order) <= budget:
            edges += build_complete(layout, [order]).edges
            continue
        rng = random.Random(order)
        sampled = _sample_connected(layout, order, budget // 2, rng)
        while len(sampled) < budget:
            sampled.add(tuple(sorted(rng.sample(range(count), order))))
        edges += sorted(sampled)
    return Hypergraph(layout, tuple(edges))


def _sample_connected(layout: Layout, order: int, count: int, rng: random.Random) -> set[Edge]:
    """Sample up to ``count`` connected sets by expanding from random joints."""
    neighbors = nx.to_dict_of_lists(build_bone_graph(layout))
    sampled: set[Edge] = set()
    for _ in range(_WALKS_PER_SET * count):
        members = [rng.randrange(len(neighbors))]
        while len(members) < order and (
            border := [j for member in members for j in neighbors[member] if j not in members]
        ):
            members.append(rng.choice(border))
        if len(members) == order:
            sampled.add(tuple(sorted(members)))
        if len(sampled) == count:
            break
    return sampled


def build_joints(layout: Layout) -> Hypergraph:
    """Build one hyperedge per joint."""
    return build_complete(layout, [1])


def build_bones(layout: Layout) -> Hypergraph:
    """Build one hyperedge per bone."""
    return from_named_groups(layout, (("", bone) for bone in layout.bones))


def _infer_body_part(joint: str) -> str | None:
    words = re.findall(r"[^\W\d_]+", normalize_joint_name(joint))
    prefix = words[0] if words and words[0] in ("left", "right") else None
    limbs = {f"{prefix} {limb}": terms for limb, terms in _LIMB_WORDS.items()} if prefix else {}
    matches = (part for part, terms in (limbs | _MIDDLE_WORDS).items() if terms & set(words))
    return next(matches, None)


def build_parts(layout: Layout) -> Hypergraph:
    """Group arms, legs, head and trunk by joint name, or else each unbranched chain of bones.

    A joint whose name matches no part, such as a fingertip, takes the part of its parent.
    """
    named, parents = list(map(_infer_body_part, layout.joints)), layout.parents
    groups = defaultdict(list)
    for joint in range(len(named)):
        ancestor = joint
        while not named[ancestor] and parents[ancestor] != ancestor:
            ancestor = parents[ancestor]
        groups[named[ancestor] or "trunk"].append(joint)
    if len(groups) > 1 and groups.keys() - _MIDDLE_WORDS.keys():
        return from_named_groups(layout, groups.items())
    graph = build_bone_graph(layout)
    unbranched = graph.subgraph(joint for joint, degree in graph.degree if degree <= 2)
    chains = [
        sorted(part | nx.node_boundary(graph, part)) for part in nx.connected_components(unbranched)
    ]
    return from_named_groups(layout, ((f"chain {n}", chain) for n, chain in enumerate(chains, 1)))


def _expand_hyperedges(
    layout: Layout, orders: Sequence[int], expand: Callable[[Edge], Iterator[Edge]]
) -> Hypergraph:
    """Start from single joints, and let ``expand`` add one member at a time."""
    level: set[Edge] = {(joint,) for joint in range(len(layout.joints))}
    edges: list[Edge] = []
    for order in range(1, normalize_orders(orders)[-1] + 1):
        if order > 1:
            previous, level = level, set()
            for edge in previous:
                level.update(expand(edge))
                if len(level) > MAX_HYPEREDGES:
                    raise _make_size_error(f"Order {order} on layout {layout.name!r}", "too many")
        if order in orders:
            edges += sorted(level)
    return from_named_groups(layout, (("", edge) for edge in edges))


def build_paths(layout: Layout, orders: Sequence[int] = (1, 2, 3)) -> Hypergraph:
    """List every path along the bones of each order, with members in path order."""
    graph = build_bone_graph(layout)
    return _expand_hyperedges(
        layout, orders, lambda e: ((*e, j) for j in graph[e[-1]] if j not in e)
    )


def build_connected(layout: Layout, orders: Sequence[int] = (1, 2, 3)) -> Hypergraph:
    """List every connected set of joints of each order."""
    graph = build_bone_graph(layout)
    return _expand_hyperedges(
        layout, orders, lambda e: (tuple(sorted((*e, j))) for j in nx.node_boundary(graph, e))
    )


def build_k_hop(layout: Layout, k: int = 1) -> Hypergraph:
    """Group each joint with the joints within ``k`` bones of it, nearest first."""
    reach = nx.all_pairs_shortest_path_length(build_bone_graph(layout), k)
    return from_named_groups(layout, ((f"around {layout.joints[j]}", near) for j, near in reach))


def build_mirror(layout: Layout) -> Hypergraph:
    """Group each left joint with its right partner, and each bone with its mirror image."""
    partner = dict(layout.mirror) | {right: left for left, right in layout.mirror}
    groups: list[Edge] = [*layout.mirror]
    groups += [(*bone, *(partner[j] for j in bone if j in partner)) for bone in layout.bones]
    paired = (dict.fromkeys(group) for group in groups if partner.keys() & set(group))
    return from_named_groups(layout, (("", group) for group in paired))
