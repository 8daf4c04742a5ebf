from itertools import combinations, pairwise

import pytest

from hypergraph_ar import Layout, build_hypergraph, get_layout
from hypergraph_ar.layouts import BUILTIN
from tests.helpers.hypergraphs import make_chain

# A spine from the head (0) to the tail (5), with four legs of three joints.
SPINE = [(joint, joint + 1) for joint in range(5)]
LEGS = [(base, hip) for base, hip in ((1, 6), (1, 9), (3, 12), (3, 15))]
LEGS += [(hip + step, hip + step + 1) for _, hip in LEGS for step in (0, 1)]
ANIMAL = Layout("animal", make_chain(18).joints, (*SPINE, *LEGS))
BONELESS = Layout("markers", make_chain(14).joints, ())
TWO_PARTS = Layout("two parts", make_chain(8).joints, ((0, 1), (1, 2), (4, 5), (5, 6), (6, 7)))
LAYOUTS = [*map(get_layout, BUILTIN), ANIMAL, BONELESS, TWO_PARTS, *map(make_chain, (3, 5, 200))]


def list_member_sets(layout, order):
    return set(map(frozenset, build_hypergraph("landmarks", layout, (order,)).edges))


@pytest.mark.parametrize(
    "layout", LAYOUTS, ids=lambda layout: f"{layout.name}:{len(layout.joints)}"
)
def test_landmarks_have_every_joint_and_bounded_higher_orders(layout):
    graph = build_hypergraph("landmarks", layout, range(1, 6))
    assert graph.counts[1] == len(layout.joints)
    for order in range(2, min(len(layout.joints), 5) + 1):
        assert 1 <= graph.counts[order] <= 110
    assert graph.of_order(3).edges == build_hypergraph("landmarks", layout, (3,)).edges


@pytest.mark.parametrize("name", [n for n in BUILTIN if get_layout(n).find_joints("left_elbow")])
def test_landmarks_of_person_connect_hands_and_bend_at_elbows(name):
    layout = get_layout(name)
    hands = layout.find_joints("left_hand", "right_hand") or layout.wrists
    assert set(hands) in list_member_sets(layout, 2)
    edges = build_hypergraph("landmarks", layout).edges
    for side, hand in zip(("left", "right"), hands, strict=True):
        assert (*layout.find_joints(f"{side}_shoulder", f"{side}_elbow"), hand) in edges


def test_landmarks_of_kinect_have_93_hyperedges():
    assert build_hypergraph("landmarks", "kinect-v1").counts == {1: 20, 2: 45, 3: 28}


@pytest.mark.parametrize("layout", [get_layout("fpha"), ANIMAL], ids=["hand", "animal"])
def test_landmarks_of_unnamed_skeleton_pair_all_tips(layout):
    ends = [joint for bone in layout.bones for joint in bone]
    tips = [joint for joint in set(ends) if ends.count(joint) == 1]
    assert len(tips) >= 5
    assert set(map(frozenset, combinations(tips, 2))) <= list_member_sets(layout, 2)


def test_landmarks_of_chain_span_its_length():
    landmarks = sorted(set().union(*list_member_sets(make_chain(200), 2)))
    assert (landmarks[0], landmarks[-1], len(landmarks)) == (0, 199, 10)
    assert max(b - a for a, b in pairwise(landmarks)) <= 25


@pytest.mark.parametrize(("joints", "expected"), [(1, {1: 1}), (2, {1: 2, 2: 1})])
def test_landmarks_omit_orders_above_joint_count(joints, expected):
    assert build_hypergraph("landmarks", make_chain(joints)).counts == expected
