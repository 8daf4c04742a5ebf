"""A model defined outside the package, with options of its own."""

import json
import pickle

import pydantic
import pytest
from torch import nn

import benchmarks
import hypergraph_ar as har
from hypergraph_ar.models.registry import build_config, list_option_names, unregister_model
from hypergraph_ar.runs.directory import RunDirectory
from tests.helpers.datasets import has_same_weights, interrupt_at_step, run_python

OPTIONS = {"layout": "sbu", "epochs": 2, "batch_size": 6, "frames": 4}


class MLPOptions(pydantic.BaseModel):
    hidden_size: pydantic.PositiveInt = 8
    gains: tuple[float, ...] = (1.0,)


class MLP(nn.Sequential):
    def __init__(self, context):
        input_size = len(context.layout.joints) * context.config.coords
        hidden_size = context.config.hidden_size
        super().__init__(
            nn.Linear(input_size, hidden_size),
            nn.ReLU(),
            nn.Linear(hidden_size, context.num_classes),
        )

    def forward(self, x, mask=None):
        return super().forward(x.mean((1, 2)).flatten(1))


@pytest.fixture(autouse=True)
def registered_mlp(isolated_registry):
    har.register_model("mlp", har.ModelSpec(MLP, {"wide": {"hidden_size": 64}}, options=MLPOptions))


def test_model_option_is_compared_saved_and_loaded(clips, tmp_path):
    models = "mlp:hidden_size=3,mlp:hidden_size=7"
    report = benchmarks.compare(clips, tmp_path, models, seeds=1, costs=False, **OPTIONS)
    for entry, hidden_size in zip(report.results["entries"], (3, 7), strict=True):
        run = har.load_run(entry["runs"][0])
        assert run.config.hidden_size == run.model[0].out_features == hidden_size
        assert run.config.gains == (1.0,)
        actual = har.evaluate(run, clips).probabilities
        assert actual == pytest.approx(run.directory.held_out_scores.probabilities, abs=1e-6)


def test_model_option_is_checked_on_resume_and_inherited_by_finetuning(clips, tmp_path):
    options = OPTIONS | {"model": "mlp", "hidden_size": 5, "progress": False}
    expected = har.train(clips, tmp_path / "complete", **options)
    with interrupt_at_step(3):
        har.train(clips, tmp_path / "resumed", **options)
    with pytest.raises(har.InputError, match="hidden_size=5, not 6"):
        har.train(clips, tmp_path / "resumed", resume=True, hidden_size=6)
    resumed = har.train(clips, tmp_path / "resumed", resume=True, progress=False)
    assert has_same_weights(resumed, expected)
    tuned = har.train(clips, tmp_path / "tuned", init=resumed, progress=False)
    assert tuned.config.hidden_size == 5
    fused = har.fuse([resumed, tuned], tmp_path / "fused")
    assert fused.config.model.count("hidden_size=5") == 2


def test_metadata_is_readable_without_model_or_torch(clips, tmp_path):
    har.train(clips, tmp_path, model="mlp", hidden_size=5, progress=False, **OPTIONS)
    unregister_model("mlp")
    with pytest.raises(har.InputError, match="Unknown model 'mlp'"):
        har.load_run(tmp_path)
    script = (
        "import json, sys; from hypergraph_ar.runs.directory import RunDirectory;"
        "run = RunDirectory(sys.argv[1]);"
        "print(json.dumps([run.config.hidden_size, run.split.train.ids, 'torch' in sys.modules]))"
    )
    expected_ids = list(RunDirectory(tmp_path).split.train.ids)
    assert json.loads(run_python("-c", script, tmp_path)) == [5, expected_ids, False]


def test_build_config_applies_presets_and_validates_model_options():
    config = build_config({"model": "mlp", "preset": "wide"})
    assert pickle.loads(pickle.dumps(config)) == config
    assert config.with_options(seed=1).model_dump()["hidden_size"] == 64
    assert config.with_options(hidden_size="9").hidden_size == 9
    assert set(list_option_names("mlp")) - set(list_option_names("stgcn")) == {
        "hidden_size",
        "gains",
    }


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": "mlp", "hidden_size": 0}, "hidden_size=0.*greater than 0"),
        ({"model": "mlp", "hiden_size": 4}, "Did you mean 'hidden_size'"),
        ({"model": "stgcn", "hidden_size": 4}, "Unknown option 'hidden_size'"),
        ({"optimizer": "sgd", "optimiser": "sgd"}, "given twice"),
    ],
)
def test_build_config_rejects_invalid_options(options, message):
    with pytest.raises(har.InputError, match=message):
        build_config(options)


def test_model_option_cannot_shadow_builtin_option():
    options = pydantic.create_model("Options", dropout=(float, 0.5))
    har.register_model("shadow", har.ModelSpec(MLP, options=options))
    with pytest.raises(har.InputError, match="redeclares dropout"):
        build_config({"model": "shadow"})


def test_american_spellings_override_presets():
    american = {"optimizer": "adamw", "normalize": "center", "spd_normalize": False}
    stored = {"optimiser": "adamw", "normalise": "centre", "spd_normalise": False}
    assert har.Config(**american) == har.Config().with_options(**american) == har.Config(**stored)
    config = build_config({"preset": "paper", **american})
    assert config.model_dump(include=set(stored)) == stored
