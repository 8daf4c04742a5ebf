from itertools import pairwise

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import hypergraph_ar as har
from hypergraph_ar.hypergraphs.geometry import HyperedgeGeometry, count_features

BONES = (0, 1), (1, 2), (1, 3), (3, 4), (1, 5)
LAYOUT = har.Layout("small", tuple("abcdef"), BONES, root=0, torso=(0, 1))
# The orders are interleaved and the members unsorted, since the output follows both.
EDGES = (4, 0, 2), (3,), (5, 1, 0, 4, 2), (2, 5), (0,), (3, 1, 5, 2), (4, 3), (1, 2, 3)
GEOMETRY = HyperedgeGeometry(har.Hypergraph(LAYOUT, EDGES)).double()
dimensions = pytest.mark.parametrize("coords", [2, 3])


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def compute_reference(x, mask, edge):
    """Compute one hyperedge's features in one frame, from the class's docstring."""

    def soften(offset):
        return offset / (np.linalg.norm(offset) + 0.1)

    points = x[list(edge)]
    if len(edge) == 1:
        parent = LAYOUT.parents[edge[0]]
        torso = [joint for joint in LAYOUT.torso if mask[joint]] or mask
        return [*points[0], *points[0] - x[torso].mean(0), *(points[0] - x[parent]) * mask[parent]]
    features = []
    for a, b in pairwise(points) if len(edge) != 3 else ():
        features += [np.linalg.norm(a - b), *soften(a - b)]
    for a, b, c in zip(points, points[1:], points[2:], strict=False):
        features += [soften(q - p) @ soften(r - p) for p, q, r in ((a, b, c), (b, a, c), (c, a, b))]
        u, v = soften(b - a), soften(c - a)
        features += [*np.cross(u, v)] if len(a) == 3 else [np.linalg.det([u, v])]
    return features


@dimensions
@pytest.mark.parametrize("missing_fraction", [0, 0.3])
def test_geometry_matches_loop_over_hyperedges(coords, missing_fraction):
    x, mask = torch.randn(3, 7, 6, coords).double(), torch.rand(3, 7, 6) >= missing_fraction
    expected = torch.zeros(3, 7, len(EDGES), count_features(5, coords)).double()
    expected_mask = torch.stack([mask[..., list(edge)].all(2) for edge in EDGES], 2)
    for clip, frame, index in expected_mask.nonzero().tolist():
        row = compute_reference(x[clip, frame].numpy(), mask[clip, frame].numpy(), EDGES[index])
        assert len(row) == count_features(len(EDGES[index]), coords)
        expected[clip, frame, index, : len(row)] = torch.tensor(row)
    actual = GEOMETRY(x.where(mask[..., None], torch.nan), mask if missing_fraction else None)
    assert_close(actual, (expected, expected_mask), rtol=0, atol=2e-5)


@dimensions
def test_distances_and_angles_are_invariant_to_rotation_and_translation(coords):
    x, generator = torch.randn(5, 6, coords).double(), torch.randn(coords, coords).double()
    moved = x @ (generator - generator.T).matrix_exp() + 10 * torch.randn(coords)
    is_invariant = (GEOMETRY(x)[0] - GEOMETRY(moved)[0]).abs().amax(0) < 1e-9
    pair, triple = [True] + [False] * coords, [True] * 3 + ([True] if coords == 2 else [False] * 3)
    for edge, flags in zip(EDGES, is_invariant.tolist(), strict=True):
        if (order := len(edge)) > 1:
            expected = pair * (order - 1) * (order != 3) + triple * (order - 2)
            assert flags[: len(expected)] == expected


@dimensions
def test_gradients_are_bounded_at_coincident_and_masked_joints(coords):
    x, mask = torch.randn(3, 6, coords).double(), torch.ones(3, 6, dtype=torch.bool)
    x[0], x[1, 2], x[2, 4], mask[2, 4] = 1, x[1, 5], torch.nan, False
    GEOMETRY(x.requires_grad_(), mask)[0].sin().sum().backward()
    assert 0 < x.grad.abs().max() < 100 and not x.grad[2, 4].any()


def test_gradients_match_finite_differences():
    x = torch.randn(6, 3, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(lambda x: GEOMETRY(x)[0], x, fast_mode=True)


def test_geometry_rejects_other_joint_count():
    with pytest.raises(har.InputError, match=r"\(\.\.\., 6, coords\), got \(4, 3\)"):
        GEOMETRY(torch.zeros(4, 3))
