from itertools import combinations, product

import numpy as np
import pytest
import torch
from torch.nn import functional as F
from torch.testing import assert_close

import hypergraph_ar as har
from baselines.ddnet import DDNet, TemporalConv, compute_joint_distances, compute_motion
from hypergraph_ar.errors import InputError


def create_bodies(frame_count):
    torch.manual_seed(0)
    x = torch.randn(2, 4, 3, frame_count, dtype=torch.float64)
    return x, torch.rand(2, 4, 1, frame_count) > 0.2


@pytest.mark.parametrize(
    ("joint_count", "coords", "num_classes", "expected"),
    [(22, 3, 14, 1_819_278), (15, 2, 21, 1_794_837)],
    ids=["shrec", "jhmdb"],
)
def test_ddnet_has_released_parameter_count(joint_count, coords, num_classes, expected):
    model = DDNet(joint_count, num_classes, coords=coords)
    assert sum(parameter.numel() for parameter in model.parameters()) == expected


def test_joint_distances_match_loop_over_pairs():
    x, mask = create_bodies(7)
    expected = [
        (x[:, u] - x[:, v]).norm(dim=1) * mask[:, u, 0] * mask[:, v, 0]
        for u, v in combinations(range(4), 2)
    ]
    actual = compute_joint_distances(x, mask, torch.triu_indices(4, 4, 1))
    assert_close(actual, torch.stack(expected, 1))


@pytest.mark.parametrize("frame_count", [2, 7])
def test_motion_matches_numpy_interpolation(frame_count):
    x, mask = create_bodies(frame_count)
    positions = (np.arange(frame_count) + 0.5) * (frame_count - 1) / frame_count - 0.5
    expected = np.zeros(x.shape)
    for body, joint, axis in product(range(2), range(4), range(3)):
        series = x[body, joint, axis].where(mask[body, joint, 0], torch.nan)
        difference = series.diff().nan_to_num().numpy()
        expected[body, joint, axis] = np.interp(positions, range(frame_count - 1), difference)
    assert_close(compute_motion(x, mask), torch.from_numpy(expected).flatten(1, 2))


@pytest.mark.parametrize("kernel_size", [1, 3])
def test_temporal_conv_matches_conv1d(kernel_size):
    torch.manual_seed(0)
    layer, x = TemporalConv(4, 6, kernel_size), torch.randn(2, 4, 7)
    hidden = F.conv1d(x, layer.weight, padding="same")
    expected = F.leaky_relu(F.batch_norm(hidden, None, None, training=True, eps=1e-3), 0.2)
    assert_close(layer(x), expected)


def test_ddnet_trains_on_batch_of_one_clip():
    model = har.create_model("ddnet", "sbu", 4, preset="paper", width=4)
    assert model(torch.randn(1, 1, 8, 15, 3)).isfinite().all()


def test_ddnet_rejects_wrong_joint_count():
    with pytest.raises(InputError, match=r"got \(1, 1, 8, 5, 3\)"):
        DDNet(4, 2, width=4)(torch.randn(1, 1, 8, 5, 3))
