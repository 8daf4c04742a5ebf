from collections import Counter

import pytest
import torch
from hypothesis import given
from torch.testing import assert_close

from hypergraph_ar import Hypergraph, InputError, build_hypergraph
from hypergraph_ar.hypergraphs.protocol import MAX_HYPEREDGES
from tests.helpers.hypergraphs import fast_settings, hypergraphs, make_chain


@fast_settings
@given(hypergraphs())
def test_incidence_degrees_and_smoothing_match_dense_equations(graph):
    h = torch.tensor(
        [[v in e for e in graph.edges] for v in range(len(graph.layout.joints))]
    ).double()
    w = torch.tensor(graph.weights, dtype=torch.float64)
    d_v, d_e = (w * h).sum(1), h.sum(0)
    root = torch.diag(torch.tensor([d**-0.5 if d else 0 for d in d_v.tolist()], dtype=w.dtype))
    assert_close(graph.incidence().to_dense(), h)
    assert_close(graph.joint_degrees(), d_v)
    assert_close(graph.edge_degrees(), d_e)
    assert_close(graph.smoothing(), root @ h @ w.diag() @ d_e.diag().inverse() @ h.T @ root)


@fast_settings
@given(hypergraphs())
def test_incidence_degrees_and_smoothing_match_dhg(graph):
    reference, x = graph.to_dhg(), torch.linspace(-1, 2, len(graph.layout.joints))[:, None]
    assert_close(graph.incidence().to_dense().float(), reference.H.to_dense())
    assert_close(graph.joint_degrees().float(), reference.D_v.to_dense().diag())
    assert_close(graph.edge_degrees().float(), reference.D_e.to_dense().diag())
    assert_close(graph.smoothing().float() @ x, reference.smoothing_with_HGNN(x))


def test_joint_degrees_sum_weights():
    graph = Hypergraph(make_chain(4), [(0, 1, 2), (2, 3)], [2, 5])
    assert graph.joint_degrees().tolist() == [2, 2, 7, 5]


def test_smoothing_weights_messages_as_well_as_degrees():
    smoothing = Hypergraph(make_chain(4), [(0, 1, 2), (2, 3)], [2, 5]).smoothing()
    assert smoothing[2, 0].item() == pytest.approx(2 / 3 / (7 * 2) ** 0.5)
    assert smoothing[2, 3].item() == pytest.approx(5 / 2 / (7 * 5) ** 0.5)


def test_smoothing_has_sqrt_degree_eigenvector():
    graph = Hypergraph(make_chain(4), [(0, 1), (1, 2), (2, 3), (3, 0), (0, 2)])
    eigenvector = graph.joint_degrees().sqrt()  # Eq. 14's eigenvector of eigenvalue 1.
    assert_close(graph.smoothing() @ eigenvector, eigenvector)


@pytest.mark.parametrize(
    "edges, weights, message",
    [
        ([["head"], ["left_hnd"]], (), "'left_hnd'. Did you mean 'left_hand'"),
        ([["head"], ["neck", "head", "Neck"]], (), "'mine' repeats 'neck'"),
        ([["head"], []], (), "'mine' is empty"),
        ([["head"], ["neck"]], (1, -2), "'mine' has weight -2"),
        ([["head"], ["neck"]], (1, float("nan")), "'mine' has weight nan"),
        ([["head"], [15]], (), "'mine' .* outside 0..14"),
        ([["head"], [1.5]], (), "1.5 is not a joint"),
        ([[0, 1], [1, 0]], (), "number 1 and 'mine' have the same joints"),
        ([[0], [1]], (1,), "2 hyperedges have 1 weights"),
    ],
)
def test_constructor_names_invalid_hyperedge(edges, weights, message):
    with pytest.raises(InputError, match=message):
        Hypergraph("sbu", edges, weights, ["", "mine"])


def test_constructor_rejects_too_many_hyperedges():
    with pytest.raises(InputError, match="200,001 hyperedges"):
        Hypergraph("sbu", [(0,)] * (MAX_HYPEREDGES + 1))


def test_union_keeps_first_order_weight_and_name():
    first = Hypergraph(make_chain(4), [(2, 1)], [3], ["a"])
    second = Hypergraph(make_chain(4), [(0,), (1, 2)], [4, 5], ["b", "c"])
    assert first | second == Hypergraph(make_chain(4), [(2, 1), (0,)], [3, 4], ["a", "b"])
    with pytest.raises(InputError, match="not those of"):
        first | Hypergraph(make_chain(5), [(0,)])


def test_filter_keeps_weights_and_names():
    graph = Hypergraph(make_chain(4), [(0,), (3, 1), (1,)], [1, 2, 3], "abc")
    assert graph.filter(lambda e: 1 in e) == Hypergraph(make_chain(4), [(3, 1), (1,)], [2, 3], "bc")
    assert graph.uncovered == ["j2"]


@fast_settings
@given(hypergraphs())
def test_budget_keeps_highest_weights_of_each_order(graph):
    selected = graph.budget(2)
    assert selected == graph.filter(selected.edges.__contains__)
    for order in graph.counts:
        assert (
            sorted(selected.of_order(order).weights) == sorted(graph.of_order(order).weights)[-2:]
        )


@pytest.mark.parametrize("cut", ["budget", "best", "auto"])
def test_budget_does_not_favor_low_joint_indices(cut):
    if cut == "auto":
        selected = build_hypergraph("auto", make_chain(132)).of_order(3)
    else:
        selected = getattr(build_hypergraph("complete", make_chain(40), [3]), cut)(1000)
    joints = len(selected.layout.joints)
    quarters = Counter(4 * joint // joints for edge in selected.edges for joint in edge)
    assert all(abs(quarters[quarter] - 750) < 90 for quarter in range(4))
    assert not selected.uncovered


@pytest.mark.parametrize("count", [0, -1])
def test_selection_rejects_count_below_one(count):
    graph = build_hypergraph("bones", "sbu")
    for cut in (graph.best, graph.budget, lambda n: build_hypergraph("auto", "sbu", budget=n)):
        with pytest.raises(InputError, match=f"must be >= 1, got {count}"):
            cut(count)
