from inspect import getfullargspec

import pytest
import torch
from torch import nn
from torch.testing import assert_close
from torch.utils.flop_counter import FlopCounterMode

import hypergraph_ar as har
from hypergraph_ar.config import COMPLETE_OPTIONS, HypergraphOptions, ThreeMformerOptions
from hypergraph_ar.models.geometric import GeometricThreeMformer
from hypergraph_ar.models.protocols import HyperedgeModel
from hypergraph_ar.models.registry import build_config

X = torch.randn(3, 2, 8, 15, 5, generator=torch.Generator().manual_seed(0))
#: A value other than the default for each option that describes 3Mformer.
CHANGED_OPTIONS = {
    "hypergraph": "bones",
    "orders": "1,2",
    "budget": 20,
    "architecture": "complete",
    "block_size": 4,
    "block_stride": 2,
    "embedding": 12,
    "channels": 4,
    "layers": 2,
    "coupled_attention": False,
    "heads": 2,
    "attention": "softmax",
    "features": 6,
    "backbone": "graph",
    "variant": "mp",
    "edge_dropout": 0.5,
    "edge_pooling": "max",
    "time_pooling": "rank",
    "tokens": "channel",
    "streams": "bone,motion",
    "dropout": 0.5,
}


def create_model(seed=0, **options):
    torch.manual_seed(seed)
    return har.create_model("3mformer", "sbu", 4, **options)


def test_changed_options_cover_config():
    assert {*ThreeMformerOptions.model_fields, *HypergraphOptions.model_fields} <= {
        *CHANGED_OPTIONS
    }


@pytest.mark.parametrize(("name", "value"), CHANGED_OPTIONS.items())
def test_option_changes_logits_or_selects_complete(name, value):
    if name in (*COMPLETE_OPTIONS, "architecture"):
        config = build_config({name: value})
        assert (config.preset, config.architecture) == ("complete", "complete")
        assert config.model_dump() == build_config({name: value, "preset": "complete"}).model_dump()
    else:
        changed, default = (create_model(**options)(X) for options in ({name: value}, {}))
        assert (changed - default).abs().max() > 1e-5


@pytest.mark.parametrize(
    ("preset", "name"),
    [("lite", name) for name in (*COMPLETE_OPTIONS, "attention", "features", "heads")]
    + [("complete", "coupled_attention")],
)
def test_preset_rejects_option_without_effect(preset, name):
    with pytest.raises(har.InputError, match=f"{name}=.* does not apply"):
        create_model(preset=preset, **{name: CHANGED_OPTIONS[name]})


def test_streams_select_different_features():
    names = "joint", "bone", "motion", "joint,bone", "joint,motion", "bone,motion"
    models = [create_model(streams=name, normalise="body").eval() for name in names]
    assert len({tuple(model(X[..., :3])[0].tolist()) for model in models}) == len(names)


def test_constructor_defaults_match_config():
    defaults = getfullargspec(GeometricThreeMformer.__init__).kwonlydefaults
    assert har.Config(**{k: v for k, v in defaults.items() if k != "timing"}) == har.Config()


@pytest.mark.parametrize("preset", ["default", "lite"])
def test_parameters_are_constant_and_flops_linear_in_frames(preset):
    counts, flops = set(), []
    for frames in (30, 150, 300):
        model = create_model(preset=preset, frames=frames).eval()
        with FlopCounterMode(display=False) as counter:
            model(torch.zeros(1, 1, frames, 15, 3)).sum().backward()
        counts.add(sum(weight.numel() for weight in model.parameters()))
        flops.append(counter.get_total_flops())
    assert len(counts) == 1 and flops[0] < flops[2] <= 10 * flops[0]
    assert (flops[1] - flops[0]) / 120 == pytest.approx((flops[2] - flops[1]) / 150, rel=0.02)


def test_hooks_run_once_on_each_stage():
    model, calls = create_model(), []
    with nn.modules.module.register_module_forward_hook(lambda module, *_: calls.append(module)):
        model(X)
    stages = model.embed, *model.embed.orders, *model.hot, model.mp, *model.temporal, model.tp
    stages += (model.second_order,)
    assert [calls.count(stage) for stage in stages] == [1] * len(stages)


@pytest.mark.parametrize("preset", ["default", "lite"])
def test_reset_parameters_overwrites_every_tensor_repeatably(preset):
    first, second = (create_model(seed, preset=preset) for seed in (0, 1))
    for tensor in first.state_dict().values():
        tensor.fill_(7)
    for model in (first, second):
        torch.manual_seed(2)
        model.reset_parameters()
    assert_close(first.state_dict(), second.state_dict(), rtol=0, atol=0)


def test_hyperedge_weight_scales_features_in_column_order():
    edges, weights = [(0, 1, 2), (3,), (4, 5)], (4, 1, 0)
    plain, weighted = (
        create_model(hypergraph=har.Hypergraph("sbu", edges, w)).eval()
        for w in ((1, 1, 1), weights)
    )
    assert isinstance(weighted, HyperedgeModel) and weighted.columns == [1, 2, 0]
    expected = plain.compute_hyperedge_features(X) * torch.tensor([0.25, 0, 1])[:, None, None]
    assert_close(weighted.compute_hyperedge_features(X), expected)


def test_attention_maps_have_normalized_rows():
    model = create_model().eval()
    maps = model.compute_attention_maps(model.compute_hyperedge_features(X[:1]))
    assert [entry.token_count for entry in maps.values()] == [8, 96]
    for entry in maps.values():
        sums = entry.compute_weights(torch.arange(entry.token_count)).sum(1)
        assert_close(sums, torch.ones_like(sums))
