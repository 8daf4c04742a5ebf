import dhg
import networkx as nx
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch_geometric.data import Batch
from torch_geometric.data.hypergraph_data import HyperGraphData

from hypergraph_ar import Hypergraph, InputError
from tests.helpers.hypergraphs import fast_settings, hypergraphs, make_chain

GRAPH = Hypergraph(make_chain(4), [(2, 0, 1), (3, 2)], [0.1, 5], ["top", "end"])
ROUND_TRIPS = {
    "pyg": lambda graph: Hypergraph.from_pyg(graph.to_pyg()),
    "pyg batch": lambda graph: Hypergraph.from_pyg(
        Batch.from_data_list([GRAPH.to_pyg(), graph.to_pyg()])[1]
    ),
    "dhg": lambda graph: Hypergraph.from_dhg(graph.to_dhg(), graph),
    "networkx": lambda graph: Hypergraph.from_networkx(graph.to_networkx()),
}


@pytest.mark.parametrize("library", ROUND_TRIPS)
@fast_settings
@given(hypergraphs(st.floats(0, 1e300)))
def test_round_trip_is_lossless(library, graph):
    assert ROUND_TRIPS[library](graph) == graph


@pytest.mark.parametrize("library", ROUND_TRIPS)
def test_round_trip_accepts_empty_hypergraph(library):
    assert ROUND_TRIPS[library](Hypergraph(make_chain(3), ())) == Hypergraph(make_chain(3), ())


def test_to_pyg_counts_nodes_when_joint_and_edge_counts_are_equal():
    """PyG's base class infers the nodes from the index, and omits the isolated last joint."""
    graph = Hypergraph(make_chain(3), [(0,), (1,), (1, 0)])
    data = graph.to_pyg(torch.zeros(3, 2))
    assert isinstance(data, HyperGraphData)
    assert data.validate()
    assert (data.num_nodes, data.num_edges) == (3, 3)
    assert data.is_node_attr("x") and not data.is_edge_attr("x")
    assert data.is_edge_attr("edge_weight") and not data.is_node_attr("edge_weight")
    assert Batch.from_data_list([data, data]).edge_index[:, 4:].tolist() == [
        [3, 4, 4, 3],
        [3, 4, 5, 5],
    ]


def test_from_pyg_reads_modified_weight():
    data = GRAPH.to_pyg()
    data.edge_weight[1] = 7
    assert Hypergraph.from_pyg(data).weights == (0.1, 7)


def test_from_pyg_converts_plain_object_with_layout():
    data = HyperGraphData(edge_index=torch.tensor([[2, 3, 0, 1], [0, 1, 0, 1]]))
    assert Hypergraph.from_pyg(data, make_chain(5)) == Hypergraph(make_chain(5), [(2, 0), (3, 1)])
    with pytest.raises(InputError, match="Pass `layout`"):
        Hypergraph.from_pyg(data)


def test_conversion_rejects_batch_and_wrong_node_count():
    data = GRAPH.to_pyg()
    with pytest.raises(InputError, match="several hypergraphs"):
        Hypergraph.from_pyg(Batch.from_data_list([data, data]))
    with pytest.raises(InputError, match=r"4 nodes.* 5 joints"):
        Hypergraph.from_pyg(data, make_chain(5))
    with pytest.raises(InputError, match=r"4 nodes.* 5 joints"):
        Hypergraph.from_dhg(GRAPH.to_dhg(), make_chain(5))


def test_from_dhg_reads_edits_and_keeps_order_and_names():
    edited = GRAPH.to_dhg()
    edited.remove_hyperedges([[0, 1, 2]])
    edited.add_hyperedges([[1, 0]], [3.0])
    expected = Hypergraph(make_chain(4), [(3, 2), (0, 1)], [5, 3], ["end", ""])
    assert Hypergraph.from_dhg(edited, GRAPH) == expected


def test_from_dhg_converts_plain_object_with_layout():
    converted = Hypergraph.from_dhg(dhg.Hypergraph(4, [[3, 1], [0]]), make_chain(4))
    assert converted == Hypergraph(make_chain(4), [(1, 3), (0,)])


def test_to_networkx_preserves_incidence():
    matrix = nx.bipartite.biadjacency_matrix(GRAPH.to_networkx(), GRAPH.layout.joints, range(2))
    assert matrix.toarray().tolist() == GRAPH.incidence().to_dense().tolist()


def test_from_networkx_orders_members_by_position():
    graph = GRAPH.to_networkx()
    links = list(graph.edges(data=True))
    graph.clear_edges()
    graph.add_edges_from(reversed(links))
    assert Hypergraph.from_networkx(graph) == GRAPH


def test_from_networkx_converts_plain_graph_with_layout():
    graph = nx.Graph([("j1", "pair"), ("j0", "pair")])
    with pytest.raises(InputError, match="bipartite=0"):
        Hypergraph.from_networkx(graph, make_chain(3))
    nx.set_node_attributes(graph, {"j0": 0, "j1": 0, "pair": 1}, "bipartite")
    assert Hypergraph.from_networkx(graph, make_chain(3)) == Hypergraph(
        make_chain(3), [(1, 0)], (), ["pair"]
    )
