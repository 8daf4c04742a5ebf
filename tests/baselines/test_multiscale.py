import pytest
import torch
from torch.nn import functional as F
from torch.testing import assert_close

import hypergraph_ar as har
from baselines.multiscale import MultiScaleTemporalConv, compute_directed_adjacency
from hypergraph_ar.errors import InputError

MODELS = "ctrgcn", "stgcnpp", "hypergcn", "ddnet"


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        # The input BatchNorm is shared by all people; the released one has 150 parameters each.
        ("ctrgcn", 1_446_672 - 150),
        ("stgcnpp", 1_403_144),
        # Also without the edge weights into virtual joints, and with a BatchNorm of the input.
        ("hypergcn", 1_041_677 - 6_400 - 6_048 + 150),
    ],
)
def test_graph_network_has_released_parameter_count(name, expected):
    model = har.create_model(name, "ntu", 60, preset="paper")
    assert sum(parameter.numel() for parameter in model.parameters()) == expected


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("joints", ["a", "abc"])
def test_baseline_trains_on_one_2d_frame_without_bones(name, joints):
    torch.manual_seed(0)
    model = har.create_model(name, har.Layout("points", tuple(joints), ()), 4, coords=2, width=8)
    logits = model(torch.randn(2, 1, 1, len(joints), 2))
    logits.square().sum().backward()
    assert logits.shape == (2, 4)
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())


@pytest.mark.parametrize("name", MODELS)
def test_reset_parameters_overwrites_all_state(name):
    model = har.create_model(name, "sbu", 4, width=8)
    for value in model.state_dict().values():
        value.fill_(7)
    model.reset_parameters()
    assert [key for key, value in model.state_dict().items() if (value == 7).any()] == []


@pytest.mark.parametrize(("name", "width"), [("ctrgcn", 3), ("stgcnpp", 5), ("hypergcn", 6)])
def test_graph_network_rejects_unusable_width(name, width):
    with pytest.raises(InputError, match="width"):
        har.create_model(name, "sbu", 4, width=width)


def test_directed_adjacency_is_column_normalized():
    layout = har.Layout("fork", tuple("abc"), ((0, 1), (0, 2)), root=0)
    inward = torch.tensor([[0.0, 1, 1], [0, 0, 0], [0, 0, 0]])
    expected = torch.stack([torch.eye(3), inward, inward.T / 2])
    assert_close(compute_directed_adjacency(layout), expected)


@pytest.mark.parametrize(("stride", "padding_mode"), [(1, "zeros"), (2, "zeros"), (2, "replicate")])
def test_temporal_conv_matches_loop_over_frames(stride, padding_mode):
    torch.manual_seed(0)
    options = {"stride": stride, "padding_mode": padding_mode}
    layer = MultiScaleTemporalConv(9, kernel_size=3, dilations=(1, 4), **options).double()
    x = torch.randn(2, 9, 7, 5, dtype=torch.float64)
    hidden = F.batch_norm(layer.reduce(x), None, None, training=True).relu().split([3, 2, 2], 1)

    expected = []
    for frame in range(0, 7, stride):
        outputs = []
        for conv, chunk, dilation in zip(layer.branches[:2], hidden[:2], (1, 4), strict=True):
            output = conv.bias[:, None]
            for tap, index in enumerate((frame - dilation, frame, frame + dilation)):
                if index in range(7) or padding_mode == "replicate":
                    output = output + conv.weight[:, :, tap, 0] @ chunk[:, :, min(max(index, 0), 6)]
            outputs.append(output)
        outputs.append(hidden[2][:, :, max(frame - 1, 0) : frame + 2].amax(2))
        pointwise = layer.pointwise
        outputs.append(pointwise.weight.flatten(1) @ x[:, :, frame] + pointwise.bias[:, None])
        expected.append(torch.cat(outputs, 1))

    assert_close(layer(x), torch.stack(expected, 2))
