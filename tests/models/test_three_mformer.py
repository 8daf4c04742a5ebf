from inspect import getfullargspec

import pytest
import torch
from torch.testing import assert_close

import hypergraph_ar as har
from hypergraph_ar.models.protocols import HyperedgeModel
from hypergraph_ar.models.registry import build_config
from hypergraph_ar.models.three_mformer import ThreeMformer


def measure_gains(training, **options):
    """Divide the M that TP receives by the M that the branches compute."""
    torch.manual_seed(0)
    model = har.create_model(
        "3mformer", "sbu", 4, dropout=0, **{"preset": "complete"} | options
    ).train(training)
    x, inputs = torch.randn(8, 1, 30, 15, 3), []
    model.time_first.register_forward_pre_hook(lambda _, args: inputs.extend(args))
    with torch.no_grad():
        model(x)
        return (inputs[0] / model.compute_hyperedge_features(x)).flatten(2).round(decimals=4)


@pytest.mark.parametrize(("options", "fraction"), [({}, 0.2), ({"edge_dropout": 0.5}, 0.5)])
def test_edge_dropout_drops_hyperedges_per_clip_and_preserves_mean(options, fraction):
    gain = measure_gains(True, **options)
    assert (gain == gain[..., :1]).all() and (gain[0] != gain[1]).any()
    assert gain.unique().tolist() == pytest.approx([0, 1 / (1 - fraction)])
    assert (gain == 0).float().mean().item() == pytest.approx(fraction, abs=0.03)


@pytest.mark.parametrize(("training", "preset"), [(False, "complete"), (True, "paper")])
def test_edge_dropout_is_off_in_evaluation_and_paper_preset(training, preset):
    assert (measure_gains(training, preset=preset) == 1).all()


@pytest.mark.parametrize(("preset", "edges"), [("joints", 15), ("anatomy", 15 + 14 + 4)])
def test_small_presets_have_expected_hyperedge_count(preset, edges):
    assert len(har.create_model("3mformer", "sbu", 4, preset=preset).columns) == edges


@pytest.mark.parametrize("layout", ["ntu", "coco17", "mediapipe", "fpha", "body25"])
def test_anatomy_preset_accepts_any_skeleton(layout):
    model = har.create_model("3mformer", layout, 4, preset="anatomy")
    assert model(torch.randn(2, 1, 30, len(har.get_layout(layout).joints), 3)).isfinite().all()


def test_constructor_defaults_match_complete_preset():
    defaults = getfullargspec(ThreeMformer.__init__).kwonlydefaults
    config = build_config({"preset": "complete"})
    assert config.with_options(**{k: v for k, v in defaults.items() if k != "timing"}) == config


def test_attention_maps_reproduce_mp_and_have_normalized_rows():
    torch.manual_seed(0)
    model = har.create_model("3mformer", "sbu", 4, preset="joints", heads=1, channels=3)
    model = model.double().eval()
    m = torch.randn(1, 15, 7, 3, dtype=torch.float64)
    assert isinstance(model, HyperedgeModel)
    maps = model.compute_attention_maps(m)
    assert [entry.group_count for entry in maps.values()] == [3, 15, 15, 7]
    weights = {name: a.compute_weights(torch.arange(a.token_count)) for name, a in maps.items()}
    for matrix in weights.values():
        assert_close(matrix.sum(1), matrix.new_ones(matrix.shape[1]))
    mp = model.edges_first.mp
    pooled = mp.compute_pooling_matrices().T @ m.flatten(2)
    assert_close(mp(m.flatten(2)), pooled + pooled @ mp.mixes[2].T @ weights["channel-block"].T)
