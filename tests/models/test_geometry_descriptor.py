from dataclasses import replace

import numpy as np
import pytest
import torch
from pyriemann.estimation import Covariances
from sklearn.decomposition import PCA
from torch.testing import assert_close

import hypergraph_ar as har
from hypergraph_ar.hypergraphs.geometry import HyperedgeGeometry, count_features
from hypergraph_ar.models.geometry_descriptor import MIN_DEVIATION, GeometryDescriptor
from tests.helpers.hypergraphs import make_chain

LAYOUT = replace(make_chain(5), torso=(2,))
PLAIN = {
    "num_components": 9,
    "partner": False,
    "num_time_features": 0,
    "mean_weight": 0,
    "ridge": 0,
}


def sample_batch(coords=3, channels=0):
    torch.manual_seed(0)
    x = torch.randn(6, 1, 11, 5, coords + channels, dtype=torch.float64)
    return x, torch.ones(x.shape[:4], dtype=torch.bool)


def fit_descriptor(x, mask, **options):
    descriptor = GeometryDescriptor(LAYOUT, **PLAIN | options).double()
    descriptor.fit(lambda: zip(x.split(3), mask.split(3), strict=True))
    return descriptor


@pytest.mark.parametrize("coords", [2, 3])
def test_descriptor_matches_scikit_learn_and_pyriemann(coords):
    """The first four clips are the training set."""
    x, mask = sample_batch(coords, channels=2)
    graph, parts = har.build_hypergraph("landmarks", LAYOUT), []
    for order in (1, 2, 3):
        geometry = HyperedgeGeometry(graph.of_order(order)).double()
        values = geometry(x[:, 0, ..., :coords])[0].numpy()
        assert values.shape[3] == count_features(order, coords)
        channels = [values, np.diff(values, axis=1, prepend=values[:, :1])]
        values = np.concatenate(channels + [x[:, 0, ..., coords, None]] * (order == 1), 3)
        deviation = np.sqrt(values[:4].var((0, 1)).mean(0)).clip(min=MIN_DEVIATION)
        rows = (values / deviation).reshape(6 * 11, -1)
        components = PCA(3, svd_solver="full").fit(rows[:44]).transform(rows)
        parts.append(components.reshape(6, 11, 3) / components[:44].std())
    samples = np.concatenate([*parts, x[:, 0, ..., -1].mean(2, True)], 2)
    expected = Covariances("scm").transform(samples.transpose(0, 2, 1))
    actual = fit_descriptor(x[:4], mask[:4], coords=coords, timing=True)(x, mask).numpy()
    signs = np.sign(actual[0, 0] * expected[0, 0])  # A component's sign is arbitrary.
    np.testing.assert_allclose(actual * np.outer(signs, signs), expected, atol=1e-6)


def test_missing_joint_adds_no_variance():
    x, mask = sample_batch()
    descriptor, still = fit_descriptor(x, mask, mean_weight=1), x[:, :, :1].expand_as(x)
    gaps = mask.clone()
    gaps[:, :, 3:6, 4] = False
    assert_close(descriptor(still, gaps), descriptor(still, mask), atol=1e-4, rtol=0)


def test_fit_ignores_masked_values_and_absent_people():
    x, mask = sample_batch()
    mask[:3, :, :, 4] = False
    padded = (
        torch.cat([part, torch.zeros_like(part)], 1) for part in (x + 9 * ~mask[..., None], mask)
    )
    actual, expected = fit_descriptor(*padded), fit_descriptor(x, mask)
    assert_close(actual(x, mask).abs(), expected(x, mask).abs())


@pytest.mark.parametrize(
    ("streams", "channels"),
    [(["joint"], 6), (["bone"], 3), (["motion"], 9), (["bone", "motion"], 6)],
)
def test_streams_select_features(streams, channels):
    descriptor = fit_descriptor(*sample_batch(), streams=streams)
    assert descriptor.compute_features(*sample_batch())[0][0].shape[3] == 5 * channels


def test_large_layout_keeps_only_landmarks_in_order_1():
    assert GeometryDescriptor(make_chain(500)).geometry.counts[1] <= 20


def test_reset_parameters_discards_fit():
    descriptor = fit_descriptor(*sample_batch())
    descriptor.reset_parameters()
    assert_close(descriptor.state_dict(), GeometryDescriptor(LAYOUT, **PLAIN).double().state_dict())
