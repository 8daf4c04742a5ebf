from dataclasses import replace

import numpy as np
import pytest
import torch

import hypergraph_ar as har
from hypergraph_ar.explainability.explanation import argsort_descending
from hypergraph_ar.layouts.plotting import compute_rest_pose
from hypergraph_ar.nn.attention import MultiHeadAttention
from hypergraph_ar.training.attribution import compute_log_odds
from tests.helpers.datasets import TINY, write_dataset

LAYOUT = har.get_layout("sbu")
MOVING = {
    "hands": LAYOUT.find_joints("left_hand", "right_hand"),
    "head": LAYOUT.find_joints("head"),
    "left": LAYOUT.find_joints("left_foot"),
    "right": LAYOUT.find_joints("right_foot"),
}
FRAMES = 32


def generate_motion(class_index, random, start):
    """Oscillate every joint, and displace the class's joints for 12 frames from ``start``."""
    time = np.arange(FRAMES)[:, None, None]
    joints = np.pad(compute_rest_pose(LAYOUT), ((0, 0), (0, 1))) + random.normal(
        0, 0.03, (FRAMES, 15, 3)
    )
    joints += random.normal(0, 0.1, (15, 3)) * np.sin(time / 5 + random.uniform(0, 6))
    moving = list(list(MOVING.values())[class_index])
    joints[start : start + 12, moving] += np.sin(np.linspace(0, np.pi, 12))[:, None, None]
    return joints.astype(np.float32)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    def write(path, class_index, random):
        np.save(path, generate_motion(class_index, random, random.integers(0, FRAMES - 11)))

    return har.load(write_dataset(tmp_path_factory.mktemp("data"), write, MOVING, (12, 3)), LAYOUT)


@pytest.fixture(scope="module")
def run(data, tmp_path_factory):
    options = {"epochs": 30, "batch_size": 12, "embedding": 24, "crop": 0, "hold": 0}
    return har.train(data, tmp_path_factory.mktemp("run"), progress=False, **options)


@pytest.fixture(scope="module")
def explained(data, run):
    return [har.explain(run, data[index], data.labels[index]) for index in data.split().test]


def test_explain_ranks_discriminative_joints_first(explained):
    first = [
        set(argsort_descending(explanation.joints)[: len(MOVING[explanation.label])])
        == set(MOVING[explanation.label])
        for explanation in explained
    ]
    print(f"The known joints rank first in {sum(first)} of {len(first)} clips.")
    assert np.mean(first) > 0.9


def test_top_hyperedges_contain_discriminative_joints(explained, run):
    overlaps = [
        not set(run.hypergraph.edges[index]).isdisjoint(MOVING[explanation.label])
        for explanation in explained
        for index in argsort_descending(explanation.hyperedges)[:10]
    ]
    assert np.mean(overlaps) > 0.6  # By chance, under a quarter would.


@torch.no_grad()
def compute_masked_log_odds(run, explanation, hyperedges, use_baseline):
    """Return the log-odds with ``hyperedges`` set to an empty clip's features, or to zeros."""
    x, mask = run.recogniser.pipeline(*run.recogniser.collate([explanation.clip]))
    m, empty = (
        run.model.compute_hyperedge_features(x, joint_mask) for joint_mask in (mask, mask & False)
    )
    columns = torch.as_tensor(run.model.columns).argsort()[list(hyperedges)]
    m[:, columns] = empty[:, columns] * use_baseline
    return compute_log_odds(
        run.model.classify(m), torch.tensor([run.classes.index(explanation.label)])
    ).item()


def sample_matching_orders(graph, selected, random):
    """Sample as many of each order as ``selected`` has: low orders have larger scores."""
    orders = np.array(list(map(len, graph.edges)))
    return [
        index
        for order, count in enumerate(np.bincount(orders[selected]))
        for index in random.permutation(np.flatnonzero(orders == order))[:count]
    ]


@pytest.mark.parametrize("use_baseline", [True, False], ids=["baseline", "zeros"])
def test_masking_top_hyperedges_lowers_log_odds_more_than_random(explained, run, use_baseline):
    random, graph, decreases = np.random.default_rng(0), run.hypergraph, []
    for explanation in explained:
        best = argsort_descending(explanation.hyperedges)[: len(graph) // 10]
        drawn = [random.choice(len(graph), len(best), replace=False) for _ in range(5)]
        drawn += [sample_matching_orders(graph, best, random) for _ in range(5)]
        unmasked, *masked = (
            compute_masked_log_odds(run, explanation, indices, use_baseline)
            for indices in [[], best, *drawn]
        )
        decreases.append(unmasked - np.array(masked))
    top, chance, matched = (part.mean(1) for part in np.split(np.array(decreases), [1, 6], axis=1))
    print(
        f"Decrease: top {top.mean():.2f}, random {chance.mean():.2f}, by order {matched.mean():.2f}"
    )
    assert (top > chance).all() and top.mean() > matched.mean()


def test_hyperedge_scores_sum_to_the_gain_over_an_empty_clip(explained, run):
    for explanation in explained[::3]:
        unmasked, empty = (
            compute_masked_log_odds(run, explanation, e, True)
            for e in ([], range(len(run.hypergraph)))
        )
        assert explanation.hyperedges.sum() == pytest.approx(unmasked - empty, rel=0.05)


@pytest.mark.parametrize("start", [1, 19])
def test_top_span_locates_the_motion_in_source_frames(run, start):
    joints = np.pad(generate_motion(1, np.random.default_rng(5), start), ((40, 3), (0, 0), (0, 0)))
    explanation = har.explain(run, har.Clip("x", None, joints[None], joints[None].any(3)))
    assert explanation.label == "head" and (explanation.spans[0, 0], explanation.spans[-1, 1]) == (
        40,
        40 + FRAMES,
    )
    assert 40 + start <= explanation.spans[explanation.moments.argmax()].mean() <= 40 + start + 12
    assert explanation.joint_moments.max(0).argmax() == LAYOUT.index("head")


@pytest.mark.parametrize("lead", [0, 1, 23])
def test_spans_cover_the_frames_of_the_actor(run, lead):
    actor = generate_motion(1, np.random.default_rng(5), 10)
    joints = np.full((2, lead + FRAMES + 9, 15, 3), np.nan, np.float32)
    joints[0], joints[1, lead : lead + FRAMES] = actor[0] + 9, actor
    joints[1, -1] = -9999
    actual, expected = har.explain(run, joints), har.explain(run, actor)
    assert actual.spans.tolist() == (expected.spans + lead).tolist()
    np.testing.assert_allclose(actual.moments, expected.moments, atol=1e-3)


def test_span_scores_match_masking_whole_blocks(run, explained):
    explanation = explained[0]
    assert explanation.spans[:, 0].tolist() == [0, 6, 11, 16, 21, 26]
    x, mask = run.recogniser.pipeline(*run.recogniser.collate([explanation.clip]))
    masks = mask & (torch.arange(24) // 4 != torch.arange(7)[:, None])[:, None, :, None]
    with torch.no_grad():
        logits = run.model(x * masks[..., None], masks)
    log_odds = compute_log_odds(logits, torch.full((7,), run.classes.index(explanation.label)))
    np.testing.assert_allclose(explanation.moments, log_odds[6] - log_odds[:6], atol=1e-4)


def test_spans_are_in_frames_of_a_clip_with_another_frame_rate(clips, tmp_path):
    har.train(clips, tmp_path, layout="sbu", frame_rate=30, progress=False, **TINY)
    joints = generate_motion(1, np.random.default_rng(5), 10)[:31]
    mask = np.pad(np.ones((1, 31, 15), bool), ((0, 0), (7, 0), (0, 0)))
    clip = har.Clip("x", None, np.pad(joints, ((7, 0), (0, 0), (0, 0)))[None], mask)
    for frame_rate in (15, 60):
        spans = har.explain(har.load_run(tmp_path, frame_rate=frame_rate), clip).spans - 7
        assert [*spans[:, 0], spans[-1, 1]] == [0, 6, 12, 18, 24, 31]


@pytest.mark.parametrize("kind", ["softmax", "kernel"])
def test_attention_weights_match_the_dense_reference(kind):
    torch.manual_seed(0)
    attention = MultiHeadAttention(5, 2, kind, 4).double()
    query, key = torch.randn(1, 5, 3).double(), torch.randn(1, 5, 7).double()
    heads = []
    for part in attention.slices:
        q, k = (x[0, part].T * (part.stop - part.start) ** -0.25 for x in (query, key))
        omega = attention.directions[:, part].T
        psi_q, psi_k = ((x @ omega - x.square().sum(1, True) / 2).exp() for x in (q, k))
        similarity = (q @ k.T).exp() if kind == "softmax" else psi_q @ psi_k.T
        heads.append(similarity / similarity.sum(1, True))
    torch.testing.assert_close(attention.compute_weights(query, key), torch.stack(heads).mean(0))


def test_attention_maps_of_the_default_model_have_normalized_rows(explained):
    maps = explained[0].attention
    assert {name: attention.tokens for name, attention in maps.items()} == {
        "channel": 8,
        "temporal-channel": 24,
    }
    for attention in maps.values():
        np.testing.assert_allclose(attention.weights.sum(1), 1, rtol=1e-4)


def test_attention_maps_of_the_complete_model_have_normalized_rows(data, tmp_path):
    options = {"preset": "complete", "epochs": 1, "embedding": 8, "frames": 18, "channels": 4}
    run = har.train(data, tmp_path, progress=False, **options)
    explanation = har.explain(run, data[0])
    assert {
        name: (attention.tokens, len(attention.weights))
        for name, attention in explanation.attention.items()
    } == {
        "channel": (4, 4),
        "channel-hyperedge": (4 * 575, 4 * 16),
        "order-channel-joint": (3 * 4 * 15, 3 * 4 * 15),
        "channel-block": (4 * 4, 4 * 4),
    }
    part = explanation.attention.pop("channel-hyperedge")
    assert set(part.groups) == set(
        map(run.hypergraph.get_label, argsort_descending(explanation.hyperedges)[:16])
    )
    assert part.weights.min() >= 0 and part.weights.sum(1).max() <= 1
    for attention in explanation.attention.values():
        np.testing.assert_allclose(attention.weights.sum(1), 1, rtol=1e-4)


@pytest.mark.parametrize(
    ("options", "maps"),
    [
        ({"preset": "lite", "layers": 0}, []),
        ({"variant": "backbone"}, []),
        ({"variant": "tp", "attention": "softmax"}, ["channel-hyperedge"]),
        ({"variant": "mp", "edge_pooling": "max"}, ["channel-block"]),
        ({"tokens": "channel", "time_pooling": "rank"}, ["channel"]),
        ({"model": "stgcn", "width": 2}, []),
        ({"model": "msnet"}, []),
    ],
    ids=str,
)
def test_explain_returns_the_scores_that_a_model_supports(clips, tmp_path, options, maps):
    data, options = har.load(clips, LAYOUT), TINY | {"epochs": 1, "channels": 4} | options
    graph = None if "model" in options else "bones"
    other = har.train(data, tmp_path, hypergraph=graph, progress=False, **options)
    one_frame = replace(data[0], joints=data[0].joints[:, :1], mask=data[0].mask[:, :1])
    explanation = har.explain(other, one_frame)
    assert list(explanation.attention) == maps and explanation.spans.tolist() == [[0, 1]]
    assert len(explanation.hyperedges) == (0 if "model" in options else 14)
    assert np.isfinite(explanation.joint_moments).all() and explanation.joints.any()
