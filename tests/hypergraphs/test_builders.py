from itertools import combinations, pairwise, permutations
from math import comb

import networkx as nx
import numpy as np
import pytest

from hypergraph_ar import Hypergraph, InputError, Layout, build_hypergraph, get_layout
from hypergraph_ar.hypergraphs.structural_builders import build_bone_graph
from hypergraph_ar.layouts import BUILTIN
from tests.helpers.hypergraphs import make_chain, make_clip

# A cycle, a branch and an isolated joint.
KITE = Layout("kite", tuple("abcdefg"), ((0, 1), (1, 2), (2, 0), (2, 3), (3, 4), (3, 5)))


def to_member_sets(graph):
    return set(map(frozenset, graph.edges))


def test_complete_is_upper_triangle_of_each_order():
    graph = build_hypergraph("complete", "ntu", (3, 1, 2, 2))
    assert graph.counts == {n: comb(25, n) for n in (1, 2, 3)}
    assert all(list(edge) == sorted(edge) for edge in graph.edges)
    assert build_hypergraph("auto", "ntu") == graph


def test_complete_rejects_oversized_request_with_size_and_fix():
    size = sum(comb(133, n) for n in range(1, 6))
    with pytest.raises(InputError, match=rf"133 joints has {size:,} .*budget.*bones\+parts"):
        build_hypergraph("complete", make_chain(133), range(1, 6))


def test_auto_on_large_layout_is_deterministic_and_has_every_bone():
    graph = build_hypergraph("auto", make_chain(133))
    assert graph.counts == {1: 133, 2: 1000, 3: 1000}
    assert to_member_sets(build_hypergraph("paths", make_chain(133))) <= to_member_sets(graph)
    assert graph == build_hypergraph("auto", make_chain(133))


def test_budget_works_without_enumerating_connected_sets():
    star = Layout("star", make_chain(133).joints, tuple((0, joint) for joint in range(1, 133)))
    assert build_hypergraph("complete", star, [5], budget=50).counts == {5: 50}


def test_budget_prioritizes_earlier_terms():
    graph = build_hypergraph("bones+complete", "sbu", [2], budget=20)
    assert graph.counts == {2: 20}
    assert to_member_sets(build_hypergraph("bones", "sbu")) <= to_member_sets(graph)


def test_connected_matches_exhaustive_search():
    bones = build_bone_graph(KITE)
    subsets = (edge for n in (1, 3, 4) for edge in combinations(range(7), n))
    expected = {frozenset(edge) for edge in subsets if nx.is_connected(bones.subgraph(edge))}
    assert to_member_sets(build_hypergraph("connected", KITE, (1, 3, 4))) == expected


def test_paths_match_exhaustive_search_and_keep_path_order():
    bones, graph = build_bone_graph(KITE), build_hypergraph("paths", KITE, (2, 4))
    walks = (edge for n in (2, 4) for edge in permutations(range(7), n))
    assert to_member_sets(graph) == {frozenset(walk) for walk in walks if nx.is_path(bones, walk)}
    assert all(bones.has_edge(*step) for edge in graph.edges for step in pairwise(edge))


@pytest.mark.parametrize("k", [1, 2])
def test_k_hop_matches_adjacency_matrix_power(k):
    step = nx.to_numpy_array(build_bone_graph(KITE)) + np.eye(7)
    expected = {frozenset(np.flatnonzero(row)) for row in np.linalg.matrix_power(step, k)}
    assert to_member_sets(build_hypergraph(f"KHop:{k}", KITE)) == expected


@pytest.mark.parametrize(
    "name", [name for name in BUILTIN if name not in ("fpha", "mediapipe-hand")]
)
def test_parts_partition_the_body(name):
    graph = build_hypergraph("parts", name)
    assert graph.joint_degrees().tolist() == [1] * len(graph.layout.joints)
    arm = graph.members(graph.names.index("left arm"))
    assert {"left_shoulder", "left_elbow"} < set(arm)
    assert all(joint.startswith("left") and "foot" not in joint for joint in arm)


def test_parts_assign_fingers_to_their_arm():
    names = ["Hips", "Spine", "LeftArm", "LeftHand", "left_forefinger1", "tip2", "face-12"]
    layout = Layout("rig", tuple(names), ((0, 1), (1, 2), (2, 3), (3, 4), (4, 5)), 0)
    graph = build_hypergraph("parts", layout)
    expected = {"trunk": (0, 1), "left arm": (2, 3, 4, 5), "head": (6,)}
    assert dict(zip(graph.names, graph.edges, strict=True)) == expected


def test_parts_of_hand_layout_are_fingers():
    graph = build_hypergraph("parts", "fpha")
    assert graph.counts == {5: 5}
    assert graph.members(0) == ["wrist", "thumb_mcp", "thumb_pip", "thumb_dip", "thumb_tip"]


def test_mirror_groups_are_symmetric():
    layout, graph = get_layout("ntu"), build_hypergraph("mirror", "ntu")
    partner = dict(layout.mirror) | {right: left for left, right in layout.mirror}
    assert all(
        {partner.get(joint, joint) for joint in edge} == edge for edge in to_member_sets(graph)
    )
    assert graph.counts == {2: 10, 3: 2, 4: 8}


def test_build_hypergraph_omits_empty_order():
    assert build_hypergraph("paths+complete", make_chain(3), (2, 5)).counts == {2: 3}


def test_knn_uses_observed_positions_only():
    x = np.zeros((4, 5, 3))
    x[..., 0] = [0, 10, 1, 12, 5]
    mask = np.ones((4, 5), bool)
    x[:2, 1, 0], mask[:2, 1], mask[:, 4] = -1e6, False, False
    graph = build_hypergraph("knn:1", make_chain(5), clips=[make_clip(x, mask)])
    assert graph == Hypergraph(
        make_chain(5), [(0, 2), (1, 3), (4,)], (), ["near j0", "near j1", "near j4"]
    )


def test_comoving_ignores_global_translation():
    random = np.random.default_rng(0)
    x = np.arange(11.0)[:, None] + random.normal(0, 1e-3, (40, 11, 3))
    x += random.normal(0, 3, (40, 1, 3))
    one, other = random.normal(0, 1, (2, 40, 1, 3))
    x[:, [0, 7]] += one * [[1], [-1]]
    x[:, [2, 5]] += other
    graph = build_hypergraph("comoving:1", make_chain(11), clips=[make_clip(x)])
    by_name = dict(zip(graph.names, graph.edges, strict=True))
    assert (by_name["moves with j0"], by_name["moves with j2"]) == ((0, 7), (2, 5))


@pytest.mark.parametrize(
    "spec, orders, message",
    [
        ("bone", [1], "Did you mean 'bones'"),
        ("bones+", [1], "Unknown hypergraph builder or file ''"),
        ("bones:2", [1], "only khop, knn and comoving take a number"),
        ("khop:0", [1], "take a number"),
        ("knn", [1], "Give a dataset"),
        ("mirror", [1], "no hyperedge on layout 'kite'"),
        ("absent.yaml", [1], "absent.yaml"),
        ("paths", [0], r"orders must .* got \[0\]"),
        ("complete", [], r"orders must .* got \[\]"),
    ],
)
def test_build_hypergraph_rejects_invalid_spec(spec, orders, message):
    with pytest.raises(InputError, match=message):
        build_hypergraph(spec, KITE, orders)
