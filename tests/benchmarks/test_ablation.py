import json

import pytest

import benchmarks
import hypergraph_ar as har
from benchmarks.experiments.ablation import STUDIES
from hypergraph_ar.runs.directory import RunDirectory

pytestmark = pytest.mark.usefixtures("no_plots")
COMPLETE_STUDIES = "variants", "time-pooling", "edge-pooling", "tokens", "backbone"


@pytest.mark.parametrize("study", STUDIES)
def test_ablate_varies_one_option_that_changes_scores(data, tmp_path, tiny, study):
    options = tiny | {"frames": 20, "budget": 40, "validation": 0.3}
    if study == "geometry":
        del options["heads"]  # Preset lite has no attention.
    report = benchmarks.ablate(data, study, tmp_path, seeds=1, **options)
    entries = report.results["entries"]
    assert len(entries) == len(STUDIES[study]) > 1
    first = entries[0]["options"]
    for entry in entries[1:]:
        changed = {name for name, value in entry["options"].items() if value != first[name]}
        assert len(changed) == 1 or changed == {"preset", "layers", "coupled_attention"}
    is_complete = study in COMPLETE_STUDIES
    assert first["preset"] == ("complete" if is_complete else "default")
    assert any("preset complete: all entries" in note for note in report.notes) == is_complete
    if first["model"] == "3mformer" and not is_complete:
        assert (first["hypergraph"], first["orders"]) == ("landmarks", [1, 2, 3])
    scores = [RunDirectory(entry["runs"][0]).held_out_scores.probabilities for entry in entries]
    # On a small grid, some of MSNet's configurations have the same windows.
    assert len({array.tobytes() for array in scores}) >= (3 if study == "msnet" else len(entries))


def test_ablate_command_runs_study_and_lists_all_in_help(data, tmp_path, cli):
    common = "--layout", "sbu", "--out", tmp_path, "--seeds", 1, "--epochs", 1, "--json"
    done = cli("ablate", data.source, "--study", "msnet-depth", *common)
    assert [entry["options"]["spd_depth"] for entry in json.loads(done.out)["entries"]] == [1, 2, 3]
    text = "".join(cli("ablate", "--help").out.split())
    assert all(study in text for study in STUDIES)


def test_ablate_rejects_override_of_varied_option(data, tmp_path):
    with pytest.raises(har.InputError, match="varies orders"):
        benchmarks.ablate(data, "orders", tmp_path, orders=1)
    with pytest.raises(har.InputError, match="varies layers"):
        benchmarks.ablate(data, "geometry", tmp_path, layers=2)
