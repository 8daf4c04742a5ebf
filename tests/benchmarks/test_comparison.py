import contextlib
import json
import pickle
import shutil
from importlib.metadata import entry_points
from pathlib import Path

import numpy as np
import pydantic
import pytest
import torch
from torch import nn

import benchmarks
import hypergraph_ar as har
from benchmarks.experiments.model_entries import Entry, parse_entries, resolve_entries
from benchmarks.speed import profiling
from hypergraph_ar.config import SHARED_TRAINING_OPTIONS
from hypergraph_ar.models import registry
from hypergraph_ar.runs.directory import RunDirectory
from hypergraph_ar.training import lightning_module

pytestmark = pytest.mark.usefixtures("no_plots")
PLUGIN = """
from torch import nn

class Pooled(nn.Linear):
    def forward(self, x, mask=None):
        return super().forward(x.mean((1, 2)).flatten(1))

def build(context):
    return Pooled(len(context.layout.joints) * context.config.coords, context.num_classes)
"""


class PooledMLP(nn.Sequential):
    def forward(self, x, mask=None):
        return super().forward(x.mean((1, 2)).flatten(1))


def get_weight_mtimes(out):
    return {path: path.stat().st_mtime_ns for path in out.glob("runs/*/*/*/weights.safetensors")}


def test_compare_reports_metrics_of_saved_runs(compared):
    saved = json.loads((compared.output_directory / "compare.json").read_text())
    assert [entry["label"] for entry in saved["entries"]] == ["3mformer", "stgcn", "spdnet"]
    for entry in saved["entries"]:
        directories = [
            compared.output_directory / f"runs/{entry['label']}/given/seed-{seed}"
            for seed in (0, 1)
        ]
        top1 = [RunDirectory(directory).metrics["test"]["top1"] for directory in directories]
        assert entry["top1"]["by_seed"] == pytest.approx(top1)
        assert entry["top1"]["sd"] == pytest.approx(np.std(top1, ddof=1))
    first, _, last = saved["entries"]
    gap = last["top1"]["mean"] - first["top1"]["mean"]
    assert last["against_first"]["mean"] == pytest.approx(gap)


def test_compare_reports_top5_of_more_than_five_classes(make_data, tmp_path, tiny):
    data = make_data("abcdefghij")  # Ten classes do not align with the three movements.
    report = benchmarks.compare(data, tmp_path, "spdnet", seeds=1, costs=False, **tiny)
    (entry,) = report.results["entries"]
    scores = RunDirectory(entry["runs"][0]).held_out_scores
    top5_classes = np.argsort(-scores.probabilities)[:, :5]
    expected = (top5_classes == scores.labels[:, None]).any(1).mean()
    assert entry["top1"]["mean"] < entry["top5"]["mean"] == pytest.approx(expected)
    assert expected < 1


def test_compare_shares_training_options_and_reports_exceptions(compared):
    first, stgcn, _ = (entry["options"] for entry in compared.results["entries"])
    assert {"streams", "crop", "epochs", "learning_rate"} <= set(
        SHARED_TRAINING_OPTIONS
    ) and "width" not in SHARED_TRAINING_OPTIONS
    assert [first[name] for name in SHARED_TRAINING_OPTIONS] == [
        stgcn[name] for name in SHARED_TRAINING_OPTIONS
    ]
    (note,) = (note for note in compared.notes if "differs" in note)
    assert note.startswith("SPDNet differs from 3Mformer") and "learning_rate" in note


def test_compare_counts_and_excludes_repeated_test_clips(data, compared, tmp_path):
    assert (
        compared.results["repeated_clips"] == 0 and "unseen" not in compared.html_path.read_text()
    )
    directory = shutil.copytree(data.source.parent, tmp_path / "data")
    for number in range(5):
        shutil.copy(directory / f"{number + 12}.npy", directory / f"{number}.npy")
    shutil.copy(directory / "6.npy", directory / "7.npy")  # One unseen clip must be misclassified.
    report = benchmarks.compare(
        directory, tmp_path / "out", "tangent", seeds=1, costs=False, layout="sbu"
    )
    (entry,) = report.results["entries"]
    scores = RunDirectory(entry["runs"][0]).held_out_scores
    unseen = [int(Path(name).stem) >= 5 for name in scores.ids]
    assert report.results["repeated_clips"] == 5 and sum(unseen) == 7
    assert entry["top1_unseen"]["mean"] == pytest.approx(scores.is_correct()[unseen].mean())
    assert entry["top1_unseen"]["mean"] < entry["top1"]["mean"]
    assert (
        "5 of those 12 clips" in report.html_path.read_text()
        and "unseen" in report.tables[0].to_csv()
    )


def test_compare_rejects_edited_hypergraph_file(data, tmp_path, tiny):
    file = tmp_path / "edges.json"
    arguments = data, tmp_path / "out", f"hgcn:hypergraph={file.name}"
    with contextlib.chdir(tmp_path):
        har.build_hypergraph("bones", "sbu").save(file)
        benchmarks.compare(*arguments, seeds=1, costs=False, **tiny)
        file.unlink()
        har.build_hypergraph("bones+parts", "sbu").save(file)
        with pytest.raises(har.InputError, match="other hyperedges"):
            benchmarks.compare(*arguments, seeds=1, costs=False, **tiny)


def test_compare_measures_costs_of_default_model(compared, tmp_path, monkeypatch):
    def measure_peak_memory(model, inputs, bf16):
        return len(pickle.loads(pickle.dumps(model))(*inputs))

    monkeypatch.setattr(profiling, "measure_peak_memory", measure_peak_memory)
    monkeypatch.setattr(profiling, "MIN_SECONDS", 0)
    run = compared.output_directory / "runs/3mformer/given/seed-0"
    costs = benchmarks.compare_runs(run, tmp_path).results["entries"][0]["costs"]
    assert costs["peak_bytes"] == costs["batch"] == 12
    assert costs["flops"] > 1e4 and costs["latency_seconds"] > 0


def test_compare_reuses_finished_runs_for_added_model_or_seed(data, out, tiny):
    before = get_weight_mtimes(out)
    models = "spdnet,msnet:spd_variant=H"
    report = benchmarks.compare(data, out, models, seeds=3, costs=False, **tiny)
    after = get_weight_mtimes(out)
    assert before.items() <= after.items() and len(after) == len(before) + 4
    assert out / "runs/msnet_spd_variant=H/given/seed-2/weights.safetensors" in after
    assert report.results["entries"][1]["options"]["spd_variant"] == "H"


def test_compare_resumes_to_identical_weights(data, tmp_path, tiny, compared):
    def interrupt_second_seed(module):
        if module.config.seed == 1:
            raise OSError("interrupted")

    with pytest.MonkeyPatch.context() as patch, pytest.raises(OSError, match="interrupted"):
        patch.setattr(lightning_module.ClassificationModule, "on_train_end", interrupt_second_seed)
        benchmarks.compare(data, tmp_path, "stgcn", seeds=2, costs=False, **tiny)
    before = get_weight_mtimes(tmp_path)
    benchmarks.compare(data, tmp_path, "stgcn", seeds=2, costs=False, **tiny)
    assert len(before) == 1 and before.items() < get_weight_mtimes(tmp_path).items()
    weights = "runs/stgcn/given/seed-1/weights.safetensors"
    assert (tmp_path / weights).read_bytes() == (compared.output_directory / weights).read_bytes()


def test_compare_rejects_changed_options_or_data_before_training(make_data, data, out, tiny):
    before, dropped = get_weight_mtimes(out), {k: v for k, v in tiny.items() if k != "frames"}
    for dataset, options, cause in (
        (data, tiny | {"epochs": 2}, "epochs=1, not 2"),
        (data, dropped, "frames=10, not"),
        (make_data(seed=1), tiny, "other clips"),
    ):
        with pytest.raises(har.InputError, match=cause):
            benchmarks.compare(dataset, out, "hgcn,3mformer", **options)
    assert get_weight_mtimes(out) == before


def test_compare_command_groups_finished_runs_by_seed(compared, tmp_path, cli):
    done = cli(
        "compare",
        *compared.output_directory.glob("runs/*/*/*"),
        "--out",
        tmp_path,
        "--no-costs",
        "--json",
    )
    actual = {entry["label"]: entry["top1"] for entry in json.loads(done.out)["entries"]}
    assert actual == {entry["label"]: entry["top1"] for entry in compared.results["entries"]}


@pytest.mark.parametrize("model", ["spdnet", "msnet"])  # In a compared group, and in a new one.
def test_compare_runs_rejects_different_splits_or_classes(
    compared, make_data, data, tmp_path, tiny, model
):
    others = [
        ("splits", make_data(seed=1), {}),
        ("splits", data, {"validation": 0.3}),
        ("classes", make_data("xyz"), {}),
    ]
    for number, (cause, dataset, options) in enumerate(others):
        other = har.train(dataset, tmp_path / str(number), model=model, seed=7, **tiny, **options)
        with pytest.raises(har.InputError, match=f"different {cause}"):
            benchmarks.compare_runs([compared.output_directory, other.path], tmp_path / "report")
    assert not (tmp_path / "report").exists()


def test_compare_accepts_installed_model_and_caches_costs(data, tmp_path, monkeypatch, cli):
    (tmp_path / "my_models.py").write_text(PLUGIN)
    (info := tmp_path / "my_models-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: my-models\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[hypergraph_ar.models]\npooled = my_models:build\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(profiling, "measure_peak_memory", lambda *_: None)
    points = {point.name: point for point in entry_points(group=registry.ENTRY_POINTS)}
    monkeypatch.setattr(registry, "_find_entry_points", lambda: points)
    command = "compare", data.source, "--layout", "sbu", "--models", "pooled", "--seeds", 1
    command += "--epochs", 1, "--out", tmp_path / "out"
    (entry,) = json.loads(cli(*command, "--json").out)["entries"]
    assert entry["parameters"] == 46 * 3 and entry["costs"]["flops"] == 2 * 45 * 3
    assert entry["costs"]["latency_seconds"] > 0
    monkeypatch.delattr(profiling, "measure_median_seconds")
    assert "Latency" in cli(*command).out


def test_compare_scores_registered_model_on_validation_clips(data, tmp_path, register_model, tiny):
    exec(PLUGIN, plugin := {})
    register_model("custom", har.ModelSpec(plugin["build"], {"default": {"learning_rate": 9}}))
    report = benchmarks.compare(
        data, tmp_path, ["custom", "hgcn-narrow"], seeds=1, validation=0.3, costs=False, **tiny
    )
    run = RunDirectory(report.results["entries"][0]["runs"][0])
    assert run.config.learning_rate == har.Config().learning_rate
    assert report.results["side"] == "validation"
    assert set(run.split.held_out.ids) < {data.ids[index] for index in data.split().train}


def test_compare_varies_option_of_registered_model(data, tmp_path, register_model):
    class Options(pydantic.BaseModel):
        hidden_size: int  # Required, so no config of this model can be built without it.
        tags: list[str] = ["unhashable"]

    def build(context):
        size = context.config.hidden_size
        return PooledMLP(nn.Linear(45, size), nn.ReLU(), nn.Linear(size, context.num_classes))

    register_model("mlp", har.ModelSpec(build, options=Options))
    models = "mlp:hidden_size=4,mlp:hidden_size=8,tangent"
    report = benchmarks.compare(data, tmp_path, models, seeds=1, epochs=1, costs=False)
    small, large, _ = report.results["entries"]
    assert (small["parameters"], large["parameters"]) == (49 * 4 + 3, 49 * 8 + 3)
    assert ["hidden_size", "4", "8", "–"] in report.tables[-1].rows
    assert har.load_run(large["runs"][0]).config.hidden_size == 8
    regrouped = benchmarks.compare_runs(tmp_path, tmp_path, costs=False)
    assert [entry["label"] for entry in regrouped.results["entries"]] == models.split(",")


def test_entry_override_replaces_shared_option_in_other_spelling():
    (entry,) = parse_entries("stgcn:optimiser=sgd")
    assert har.Config(**entry.resolve_training_options({"optimizer": "adamw"})).optimiser == "sgd"


def test_resolve_entries_gives_scene_options_only_to_scene_pipelines():
    entries = parse_entries("3mformer,3mformer:variant=tp,stgcn:normalize=center")
    default, complete, centered = map(
        registry.build_config, resolve_entries(entries, {"hold": 0.1})
    )
    assert (default.hold, complete.hold, centered.hold) == (0.1, 0, 0)
    assert (complete.preset, complete.frames, complete.normalise) == ("complete", 30, "body")
    with pytest.raises(har.InputError, match="hold needs normalise=scene"):
        resolve_entries(entries[1:], {"hold": 0.1})


def test_resolve_entries_disables_scene_options_of_default_preset(register_model):
    register_model("custom", har.ModelSpec(None, {"default": {"hold": 0.1}}))
    for shared, expected in ({}, har.Config().hold), ({"normalise": "body"}, 0):
        (options,) = resolve_entries([Entry("custom")], shared)
        assert registry.build_config(options).hold == expected


def test_parse_entries_assigns_overrides_to_models():
    assert parse_entries(
        "3Mformer:orders=1,2:hypergraph=khop:2, stgcn,msnet:spd_depth=2,epochs=3"
    ) == [
        Entry("3mformer", {"orders": "1,2", "hypergraph": "khop:2"}),
        Entry("stgcn"),
        Entry("msnet", {"spd_depth": "2", "epochs": "3"}),
    ]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--models stgnc", "Did you mean 'stgcn'"),
        ("--models stgcn,stgcn", "listed twice"),
        ("--models stgcn:seed=1", "cannot override seed"),
        ("--models stgcn,hgcn:hypergraph=nothing", "Unknown hypergraph"),
        ("--seeds 0", "seeds must be an integer >= 1, got 0"),
        ("--jobs 0", "jobs must be an integer >= 1, got 0"),
        ("--name stgnc=Mine", "Unknown entry in names 'stgnc'"),
        ("--name Mine", "ENTRY=NAME"),
        ("--protocol loso", "subjects are not known"),
        ("--set seed=1", "sets each run's seed"),
        ("--set epoch=1", "Did you mean 'epochs'"),
    ],
)
def test_compare_rejects_bad_input_before_writing(data, tmp_path, cli, arguments, cause):
    done = cli("compare", data.source, "--layout", "sbu", "--out", tmp_path, *arguments.split())
    assert done.status == 1 and cause in done.err and not list(tmp_path.iterdir())


def test_count_flops_includes_fused_kernels():
    model, x = (
        har.create_model("3mformer", "sbu", 3, preset="complete", orders=2),
        torch.randn(2, 1, 20, 15, 3),
    )
    fused = profiling.count_flops(model, [x])
    # The kernels do not run in float64.
    assert fused == profiling.count_flops(model.double(), [x.double()]) > 1e6
