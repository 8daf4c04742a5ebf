import json
import shutil
from dataclasses import replace

import numpy as np
import pytest

import benchmarks
import hypergraph_ar as har
from benchmarks.experiments import parallel
from hypergraph_ar.data.dataset import Split
from hypergraph_ar.runs.directory import RunDirectory
from hypergraph_ar.runs.scores import Scores

pytestmark = pytest.mark.usefixtures("no_plots")
PATTERN = "{label}_{subject}_{take}"
CLIP_COUNTS = {"P1": 3, "P2": 9, "P10": 12}


@pytest.fixture(scope="module")
def subject_data(data, tmp_path_factory):
    """Three subjects. The first one's labels are shifted, so that its fold scores lowest."""
    directory = tmp_path_factory.mktemp("subjects")
    for number, subject in enumerate(np.repeat(list(CLIP_COUNTS), list(CLIP_COUNTS.values()))):
        name = f"{'abc'[(number + (subject == 'P1')) % 3]}_{subject}_{number}.npy"
        shutil.copy(data.source.parent / f"{number}.npy", directory / name)
    return har.load(directory, "sbu", PATTERN)


def pool_scores(entry):
    return Scores.concatenate([RunDirectory(run).held_out_scores for run in entry["runs"]])


def test_compare_pools_folds_and_resumes(subject_data, tmp_path, cli, monkeypatch):
    command = "compare", subject_data.source, "--layout=sbu", "--pattern", PATTERN, "--json"
    command += "--protocol=loso", "--models=tangent", "--seeds=1", "--no-costs", "--out", tmp_path
    paths = []

    def interrupt_second_run(data, path, **options):
        paths.append(path.parent.name)
        if len(paths) == 2:
            raise OSError("interrupted")
        har.train(data, path, **options)

    monkeypatch.setattr(parallel, "train", interrupt_second_run)
    assert cli(*command).status == 1
    (entry,) = json.loads(cli(*command).out)["entries"]
    assert paths == ["loso_P1", "loso_P2", "loso_P2", "loso_P10"]
    scores = pool_scores(entry)
    assert sorted(scores.ids) == sorted(subject_data.ids)
    by_fold = [RunDirectory(run).metrics["test"]["top1"] for run in entry["runs"]]
    assert entry["per_subject"] == pytest.approx(dict(zip(CLIP_COUNTS, by_fold, strict=True)))
    assert entry["top1"]["mean"] == pytest.approx(scores.is_correct().mean())
    assert entry["top1"]["mean"] != pytest.approx(np.mean(by_fold))
    assert entry["macro_f1"]["mean"] == pytest.approx(scores.metrics()["macro_f1"])

    regrouped = benchmarks.compare_runs(tmp_path, tmp_path, costs=False)
    corrupted = benchmarks.robustness(tmp_path, tmp_path, damage="bystander", protocol="loso")
    assert regrouped.results["entries"][0]["top1"] == entry["top1"]
    assert corrupted.results["entries"][0]["top1"][0] == entry["top1"]
    for report in (regrouped, corrupted):
        assert [row[0] for row in report.tables[2].rows] == list(CLIP_COUNTS)


@pytest.mark.parametrize(("format", "weights"), [("pyskl", [1, 1]), ("npy", [3, 21])])
def test_compare_averages_only_published_folds(subject_data, tmp_path, format, weights):
    first = [index for index, subject in enumerate(subject_data.subjects) if subject == "P1"]
    sides = tuple(first), tuple(sorted({*range(24)} - {*first}))
    splits = {"fold1": Split("fold1", *sides[::-1], ""), "fold2": Split("fold2", *sides, "")}
    # Training on its own test clips makes the second fold score higher.
    splits["fold2"] = replace(splits["fold2"], train=sides[1])
    folded = replace(subject_data, protocols=splits, folds=tuple(splits), format=format)
    report = benchmarks.compare(folded, tmp_path, "tangent", seeds=1, costs=False)
    (entry,) = report.results["entries"]
    top1 = [RunDirectory(run).metrics["test"]["top1"] for run in entry["runs"]]
    assert top1[0] != top1[1]
    assert entry["top1"]["mean"] == pytest.approx(np.average(top1, weights=weights))


def test_fuse_reports_fused_and_member_scores_over_folds(subject_data, tmp_path):
    arguments = subject_data, tmp_path, "tangent,tangent:streams=bone"
    results = benchmarks.fuse(*arguments, protocol="kfold:2").results
    fused, *members = map(pool_scores, results["entries"])
    assert sorted(fused.ids) == sorted(subject_data.ids) and len(results["subjects"]) == 3
    expected = np.mean([member.probabilities for member in members], 0)
    np.testing.assert_allclose(fused.probabilities, expected)
    assert benchmarks.fuse(*arguments, protocol="kfold:2").results == results
    runs = [*results["entries"][0]["runs"], results["entries"][1]["runs"][0]]
    with pytest.raises(har.InputError, match="same folds"):
        benchmarks.compare_runs(runs, tmp_path)


@pytest.mark.parametrize("command", ["compare", "fuse", "ablate --study=orders"])
@pytest.mark.parametrize(
    ("protocol", "cause"), [("kfold:4", "4 folds need 4 subjects"), ("subjects:P7", "'P7'")]
)
def test_experiment_rejects_impossible_protocol_before_writing(
    subject_data, tmp_path, cli, command, protocol, cause
):
    flags = "--layout=sbu", "--pattern", PATTERN, "--protocol", protocol, "--out", tmp_path
    result = cli(*command.split(), subject_data.source, *flags)
    assert result.status == 1 and cause in result.err and not list(tmp_path.iterdir())
