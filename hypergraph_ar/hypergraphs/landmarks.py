"""A small hypergraph on a layout's landmarks, whose geometry describes the pose."""

from collections.abc import Iterator, Sequence
from itertools import combinations, pairwise

import networkx as nx

from hypergraph_ar.hypergraphs.hypergraph import Edge, Hypergraph
from hypergraph_ar.hypergraphs.structural_builders import (
    from_named_groups,
    normalize_orders,
)
from hypergraph_ar.layouts import Layout

#: Of a part whose joint names are unknown: the joints in all pairs, and those in all larger sets.
LANDMARK_COUNT, EXTREMITY_COUNT = 10, 6
#: A smaller part of a person, such as a hand of four joints, has no hyperedges of its own.
MIN_PART_JOINTS = 12
_TORSO_NAMES = "spine_mid", "spine2", "spine", "torso", "belly", "chest", "pelvis", "hips", "neck"


def build_landmarks(layout: Layout, orders: Sequence[int] = (1, 2, 3)) -> Hypergraph:
    """Build every joint, all pairs of landmarks, all larger sets of extremities, and limb angles.

    A person's landmarks are found by name. Those of hands, animals and other skeletons are the
    joints that are farthest apart along the bones.
    """
    orders = normalize_orders(orders)
    tree = nx.empty_graph(len(layout.joints), nx.DiGraph)
    tree.add_edges_from((p, joint) for joint, p in enumerate(layout.parents) if p != joint)
    roots = [joint for joint, degree in tree.in_degree if not degree]
    edges: list[Edge] = [(joint,) for joint in tree]
    if person := list(_generate_person_edges(layout, orders)):
        edges += person
        used = {joint for edge in person for joint in edge}
        for root in (*layout.wrists, *roots):
            part = nx.descendants(tree, root)
            if len(part) >= MIN_PART_JOINTS and not part & used:
                edges += _generate_part_edges(tree, [root], orders, is_detail=True)
    else:
        edges += _generate_part_edges(tree, roots, orders, is_detail=False)
    selected = sorted((edge for edge in edges if len(set(edge)) == len(edge) in orders), key=len)
    return from_named_groups(layout, (("", edge) for edge in selected))


def _generate_sets(
    landmarks: Sequence[int], extremities: Sequence[int], orders: Sequence[int]
) -> Iterator[Edge]:
    yield from combinations(landmarks, 2)
    for order in orders:
        if order > 2:
            yield from combinations(extremities if len(extremities) >= order else landmarks, order)


def _generate_person_edges(layout: Layout, orders: Sequence[int]) -> Iterator[Edge]:
    """Generate nothing unless the layout names both shoulders, elbows and hands or wrists."""

    def find_bilateral(*parts: str) -> tuple[int, ...]:
        pairs = (layout.find_joints(f"left_{part}", f"right_{part}") for part in parts)
        return next((pair for pair in pairs if len(pair) == 2), ())

    shoulders, elbows, hips, knees = map(find_bilateral, ("shoulder", "elbow", "hip", "knee"))
    hands, ankles = find_bilateral("hand", "wrist"), layout.ankles
    if not (shoulders and elbows and hands):
        return
    torso = layout.torso if len(layout.torso) == 1 else layout.find_joints(*_TORSO_NAMES)[:1]
    head = layout.find_joints("head", "nose")[:1]
    extremities = [*head, *(torso or hips[:1]), *hands, *(ankles or shoulders)]
    yield from _generate_sets([*extremities, *elbows, *knees], extremities, orders)
    limbs = (shoulders, elbows, hands), (hips, knees, ankles)
    for chain in (*limbs, (hips, shoulders, elbows), (shoulders, hips, knees)):
        yield from zip(*chain, strict=False)


def _generate_part_edges(
    tree: nx.DiGraph, roots: list[int], orders: Sequence[int], is_detail: bool
) -> Iterator[Edge]:
    """Generate the edges of the subtrees at ``roots``; fewer if they are a detail of a person."""
    paths = nx.multi_source_dijkstra_path(tree, set(roots))
    undirected, landmarks = tree.subgraph(paths).to_undirected(), list[int]()
    distances = dict.fromkeys(sorted(paths), len(paths))
    while len(landmarks) < min(EXTREMITY_COUNT if is_detail else LANDMARK_COUNT, len(paths)):
        landmarks.append(max(distances, key=distances.__getitem__) if landmarks else roots[0])
        for joint, hops in nx.shortest_path_length(undirected, landmarks[-1]).items():
            distances[joint] = min(distances[joint], hops)
    root, *tips = landmarks[:EXTREMITY_COUNT]
    for path in (paths[tip] for tip in tips):
        if len(path) > 2:
            yield path[0], path[len(path) // 2], path[-1]
    if is_detail:
        yield from combinations(landmarks, 2)
        yield from ((root, *pair) for pair in pairwise(sorted(tips)))
    else:
        yield from _generate_sets(landmarks, [root, *tips], orders)
