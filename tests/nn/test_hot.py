import copy
import pickle
import random
from itertools import combinations, product

import pytest
import torch
from torch.testing import assert_close
from torch_geometric import typing as pyg_typing
from torch_geometric.data import Batch

from hypergraph_ar import Hypergraph, InputError, Layout
from hypergraph_ar.nn import HoTLayer, Incidence
from tests.nn import dense_hot as dense

KINDS = "1->1", "1->n", "n->1", "n->n"
JOINTS, IN, OUT, HEADS = 5, 3, 8, 2
every_kind = pytest.mark.parametrize("kind", KINDS)
both_attentions = pytest.mark.parametrize("attention", ["softmax", "kernel"])


@pytest.fixture(autouse=True)
def seed_generator():
    torch.manual_seed(0)


def make_layer(kind, order=3, **options):
    return HoTLayer(IN, OUT, kind, order, heads=HEADS, **options).double()


def make_graph(edges, joints=JOINTS):
    return Hypergraph(Layout("dots", tuple(f"j{n}" for n in range(joints)), ()), edges)


def sample_graph(seed, joints=7, edges=9):
    """Sample mixed orders, with unsorted members and the last joint in no hyperedge."""
    rng = random.Random(seed)
    sets = [edge for n in (1, 2, 3) for edge in combinations(range(joints - 1), n)]
    return make_graph([rng.sample(edge, len(edge)) for edge in rng.sample(sets, edges)], joints)


def sample_features(kind, graph, *graphs):
    count = len(graph) if kind[0] == "n" else len(graph.layout.joints)
    return torch.randn(*graphs, count, IN, dtype=torch.float64, requires_grad=True)


def run_layer(layer, x, graph):
    return layer(x, graph.hyperedge_index(), num_nodes=len(graph.layout.joints))


def add_gradients(output, x, layer):
    probe = torch.randn(output.shape, generator=torch.Generator().manual_seed(1)).double()
    return output, *torch.autograd.grad((output * probe).sum(), [x, *layer.parameters()])


def compute_reference(layer, kind, order, edges, x):
    """Evaluate the dense equations with these departures from the paper.

    All kinds: members join the attention class, and the MLP acts on each tuple alone. Maps have a
    bias. Keys use the class i = j only, and queries leave out the sum over all inputs.

    From hyperedges (m > 1): only listed tuples are inputs, and the classes in which position p of
    the input equals position q of the output are merged, with uniform attention.
    """
    m, n = (order if symbol == "n" else 1 for symbol in (kind[0], kind[-1]))
    inputs, outputs = (
        dense.find_rows(JOINTS, edges if symbol == "n" else dense.list_tuples(JOINTS, 1))
        for symbol in (kind[0], kind[-1])
    )
    dense_x = torch.randn(JOINTS**m, IN).double().index_copy(0, torch.tensor(inputs), x)
    listed = torch.tensor([row in inputs for row in range(JOINTS**m)])[:, None]
    weight, bias = layer.local.weight.view(n, 2, OUT, m, IN), layer.local.bias.view(n, 2, OUT)

    def merge_classes(predicate):
        return dense.merge_classes(JOINTS, m, n, predicate) & listed

    if m == 1:  # The paper's own classes: i is the q-th of n distinct joints.
        exact = dense.list_classes(JOINTS, 1, n)
        patterns = [(0, *(0 if k == q else k + 1 for k in range(n))) for q in range(n)]
        local = [(exact[patterns[q]] & listed, weight[q, :, :, 0]) for q in range(n)]
    else:
        local = [
            (merge_classes(lambda part, p=p, q=q: part[p] == part[m + q]), weight[q, :, :, p])
            for p, q in product(range(m), range(n))
        ]
    if kind == "n->n":
        local.append(
            (merge_classes(lambda part: part[:m] == part[m:]), layer.itself.weight.view(2, OUT, IN))
        )

    query = dense.apply_linear(dense_x, [(mask, w[0].T) for mask, w in local]) + bias[:, 0].sum(0)
    w_key, w_value = layer.key_value.weight.T.chunk(2, 1)
    terms = []
    for head in torch.arange(OUT).chunk(HEADS):
        sigma = dense.apply_softmax_kernel
        if layer.attention.kind == "kernel":
            sigma = dense.make_performer_kernel(layer.attention.directions[:, head])
        maps = w_value[:, head], layer.output.weight.T[head]
        everything = merge_classes(lambda part: True)
        terms.append(dense.Term(everything, query[:, head], dense_x @ w_key[:, head], *maps, sigma))
        for mask, w in local:
            # With one input in the class, Eq. 6 gives 1 whatever the query and the key are.
            any_query, any_key = (torch.randn(size, 4).double() for size in mask.T.shape)
            maps = w[1].T[:, head], torch.eye(OUT).double()[head]
            terms.append(dense.Term(mask, any_query * (m == 1), any_key, *maps))
    mlp = [(linear.weight.T, linear.bias) for linear in (layer.mlp_in, layer.mlp_out)]
    return dense.apply_hot(dense_x, terms, bias[:, 1].sum(0), mlp)[outputs]


@pytest.mark.parametrize("m, n, bell", [(1, 1, 2), (1, 2, 5), (1, 3, 15), (2, 2, 15), (3, 2, 52)])
def test_reference_classes_partition_all_pairs(m, n, bell):
    masks = torch.stack(list(dense.list_classes(JOINTS, m, n).values()))
    assert len(masks) == bell
    assert (masks.sum(0) == 1).all()


@every_kind
@both_attentions
@pytest.mark.parametrize("order", [1, 2, 3])
@pytest.mark.parametrize("complete", [True, False])
def test_layer_matches_dense_outputs_and_gradients(kind, attention, order, complete):
    edges = list(combinations(range(JOINTS), order))
    if not complete:
        rng = random.Random(order)
        edges = [rng.sample(edge, order) for edge in rng.sample(edges, 4)]
    graph = make_graph(edges)
    layer, x = make_layer(kind, order, attention=attention), sample_features(kind, graph)
    expected = add_gradients(compute_reference(layer, kind, order, edges, x), x, layer)
    for layer.route in ("matmul", "scatter"):
        assert_close(
            add_gradients(run_layer(layer, x, graph), x, layer), expected, rtol=0, atol=1e-11
        )


@every_kind
def test_routes_agree_on_mixed_orders(kind):
    graph = sample_graph(0)
    layer, x = make_layer(kind, route="matmul"), sample_features(kind, graph, 4)
    expected = add_gradients(run_layer(layer, x, graph), x, layer)
    layer.route = "scatter"
    assert_close(add_gradients(run_layer(layer, x, graph), x, layer), expected)


@pytest.mark.skipif(not pyg_typing.WITH_TORCH_SCATTER, reason="needs the scatter extra")
@pytest.mark.parametrize("kind, sums", [("1->n", 1), ("n->1", 1), ("n->n", 2)])
def test_scatter_route_uses_torch_scatter(kind, sums, monkeypatch):
    import torch_scatter

    graph, calls, scatter = sample_graph(0), [], torch_scatter.scatter
    monkeypatch.setattr(torch_scatter, "scatter", lambda *a: calls.append(a) or scatter(*a))
    layer, x = make_layer(kind, route="scatter"), sample_features(kind, graph, 4)
    result = add_gradients(run_layer(layer, x, graph), x, layer)
    assert len(calls) == sums
    monkeypatch.setattr(pyg_typing, "WITH_TORCH_SCATTER", False)
    for layer.route in ("scatter", "matmul"):
        assert_close(add_gradients(run_layer(layer, x, graph), x, layer), result)
    assert len(calls) == sums


@every_kind
@both_attentions
@pytest.mark.parametrize("route", ["matmul", "scatter"])
def test_pyg_batch_matches_separate_graphs(kind, attention, route):
    """The second graph has as many hyperedges as joints, and the third has none."""
    graphs = [sample_graph(1), sample_graph(2, 5, 5), sample_graph(3, 4, 0), sample_graph(4, 8, 3)]
    layer, xs = (
        make_layer(kind, attention=attention, route=route),
        [sample_features(kind, g) for g in graphs],
    )
    batch = Batch.from_data_list([graph.to_pyg() for graph in graphs])
    separate = [run_layer(layer, x, graph) for x, graph in zip(xs, graphs, strict=True)]
    assert_close(layer(torch.cat(xs), batch.edge_index, batch.batch), torch.cat(separate))


@every_kind
@both_attentions
def test_shared_hypergraph_matches_separate_graphs(kind, attention):
    graph = sample_graph(0)
    layer, x = make_layer(kind, attention=attention), sample_features(kind, graph, 4)
    together = layer(x, Incidence(graph.hyperedge_index(), 7, 3))
    assert not torch.allclose(together[0], together[1])
    assert_close(together, torch.stack([run_layer(layer, one, graph) for one in x]))


def test_batch_accepts_any_hyperedge_order():
    batch = Batch.from_data_list([sample_graph(seed).to_pyg() for seed in range(3)])
    layer, x, new = make_layer("n->n"), torch.randn(27, IN).double(), torch.randperm(27)
    mixed = torch.stack([batch.edge_index[0], new[batch.edge_index[1]]])
    expected = layer(x, batch.edge_index, batch.batch)
    assert_close(layer(x[new.argsort()], mixed, batch.batch)[new], expected)


@every_kind
@both_attentions
def test_layer_is_permutation_equivariant(kind, attention):
    graph, joints, edges = sample_graph(0), torch.randperm(7), torch.randperm(9)
    new_index = joints.argsort()
    permuted = make_graph([new_index[list(graph.edges[index])] for index in edges], 7)
    before, after = (edges if symbol == "n" else joints for symbol in (kind[0], kind[-1]))
    layer, x = make_layer(kind, attention=attention), sample_features(kind, graph)
    assert_close(run_layer(layer, x[before], permuted), run_layer(layer, x, graph)[after])


def test_output_depends_on_member_order():
    layer, x = make_layer("1->n"), torch.randn(JOINTS, IN).double()
    one, other = (run_layer(layer, x, make_graph([edge])) for edge in [(0, 1, 2), (2, 1, 0)])
    assert not torch.allclose(one, other)


def test_smaller_hyperedge_uses_first_positions():
    large, small, graph = make_layer("1->n", 3), make_layer("1->n", 2), make_graph([(3, 1), (0, 4)])
    small.load_state_dict(
        {
            name: value[: 2 * 2 * OUT] if name.startswith("local") else value
            for name, value in large.state_dict().items()
        }
    )
    x = sample_features("1->n", graph)
    assert_close(run_layer(large, x, graph), run_layer(small, x, graph))


@both_attentions
def test_n_to_1_layer_returns_one_row_per_joint(attention):
    edges = [(0, 1), (1, 2), (2, 3), (3, 0), (0, 2)]
    layer, x = make_layer("n->1", 2, attention=attention), torch.randn(5, IN).double()
    out = layer(x, make_graph(edges, 4).hyperedge_index())
    assert_close(out, compute_reference(layer, "n->1", 2, edges, x)[:4])


def test_layer_trains_after_inference_copy_and_pickle():
    graph, layer = sample_graph(0), make_layer("n->n")
    x, incidence = sample_features("n->n", graph, 2), Incidence(graph.hyperedge_index(), 7, 3)
    with torch.inference_mode():
        expected = layer(x, incidence)
    for clone in (copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))):
        out, *gradients = add_gradients(clone(x, incidence), x, clone)
        assert_close(out, expected)
        assert all(gradient.any() for gradient in gradients)


@pytest.mark.parametrize(
    "kind, shape, hyperedges, message",
    [
        ("1->n", (5, IN), [[0, 1, 2, 3], [0, 0, 0, 0]], "Hyperedge 0 has 4 members"),
        ("1->n", (5, IN), [[0, 1], [0, 2]], "Hyperedge 1 is empty"),
        ("1->n", (5, IN), [[0, 5], [0, 0]], "joint 5, outside 0..4"),
        ("1->n", (5, IN), [[0, 3, 3], [0, 1, 1]], "Hyperedge 1 repeats joint 3"),
        ("n->1", (5, IN), [[0, 1], [0, 1]], "got 5 rows.* 2 hyperedges"),
        ("1->n", (2, 2, 5, IN), [[0], [0]], r"shape \(2, 2, 5, 3\)"),
    ],
)
def test_layer_rejects_invalid_input(kind, shape, hyperedges, message):
    with pytest.raises(InputError, match=message):
        make_layer(kind)(torch.zeros(shape).double(), torch.tensor(hyperedges))


def test_layer_rejects_incidence_of_another_order():
    incidence = Incidence(torch.tensor([[0, 1], [0, 0]]), JOINTS, 2)
    with pytest.raises(InputError, match=r"order 4 .* order 2"):
        make_layer("1->n", 4)(torch.zeros(JOINTS, IN).double(), incidence)
