import csv
import json
import re
from pathlib import Path

import numpy as np
import pytest
from matplotlib.figure import Figure
from sklearn.metrics import balanced_accuracy_score, confusion_matrix, f1_score

import benchmarks
import hypergraph_ar as har
from benchmarks.demo import run_demo_experiments
from benchmarks.reporting.comparison_tables import build_accuracy_table
from benchmarks.reporting.display_names import format_display_name
from benchmarks.reporting.plotting import draw_sensitivity
from benchmarks.reporting.tables import Table, format_number, mark_best
from hypergraph_ar.runs.directory import RunDirectory


def read_report(report, suffix):
    return report.html_path.with_suffix(suffix).read_text("utf-8")


def test_report_escapes_class_names(compared):
    with (compared.output_directory / "compare-classes.csv").open() as file:
        assert {row["Class"] for row in csv.DictReader(file)} == {"'=1+1", "<b>", "a_b&c"}
    html, latex, markdown = (read_report(compared, suffix) for suffix in (".html", ".tex", ".md"))
    assert "<td>&lt;b&gt;</td>" in html and "<td>a_b&amp;c</td>" in html and "<b>" not in html
    assert r"\textless{}b\textgreater{} &" in latex and r"a\_b\&c &" in latex
    assert r"| \<b\> |" in markdown and r"| a\_b\&c |" in markdown
    assert html.count("src=") == html.count('src="data:image/png') == 3 and "href" not in html


def test_report_has_display_names_and_labels_and_no_markup(compared):
    html, latex = read_report(compared, ".html"), read_report(compared, ".tex")
    assert [row[0] for row in compared.tables[0].rows] == ["3Mformer", "ST-GCN", "SPDNet"]
    assert "`" not in html and "train clips" in html
    labels = re.findall(r"\\label\{(.*)\}", latex)
    assert {"tab:compare-accuracy", "fig:compare-confusion", "fig:compare-time"} < set(labels)
    assert len(set(labels)) == len(compared.tables) + len(compared.plots)


def test_report_metrics_match_scikit_learn(compared):
    for entry in compared.results["entries"]:
        pairs = [
            (s.labels, s.predicted)
            for s in (RunDirectory(r).held_out_scores for r in entry["runs"])
        ]
        expected = [f1_score(*pair, average="macro") for pair in pairs]
        assert entry["macro_f1"]["by_seed"] == pytest.approx(expected)
        expected = [balanced_accuracy_score(*pair) for pair in pairs]
        assert entry["mean_class_accuracy"]["by_seed"] == pytest.approx(expected)
        assert entry["confusion"] == sum(confusion_matrix(*pair) for pair in pairs).tolist()


@pytest.mark.parametrize(("class_count", "has_top5"), [(6, False), (60, True)])
def test_accuracy_table_has_top5_only_for_many_classes(compared, class_count, has_top5):
    entry = compared.results["entries"][0] | {"per_class": dict.fromkeys(range(class_count))}
    assert ("Top-5, %" in build_accuracy_table([entry], "test", "").header) == has_top5


def test_options_table_has_only_options_that_apply(compared):
    rows = {name: values for name, *values in compared.tables[-1].rows}
    assert rows["width"] == ["–", "16", "–"] and rows["embedding"] == ["8", "–", "–"]
    assert rows["optimiser"] == ["adamw", "adamw", "Riemannian Adam"]
    assert rows.keys().isdisjoint({"milestones", "nesterov", "time_pooling", "spd_variant"})


def test_table_sets_best_cells_in_bold_and_splits_long_latex():
    cells = mark_best([format_number(value, ".1f") for value in (90.04, 89.96, None, *[3] * 40)])
    table = Table("scores", "Scores.", ["Model", "Top-1"], [["a", cell] for cell in cells])
    latex = table.to_latex("tab:scores")
    assert latex.count(r"\textbf{90.0}") == table.to_markdown().count("**90.0**") == 2
    assert [latex.count(text) for text in (r"\textbf", r"\begin{table}", r"\label")] == [2, 2, 1]
    assert not any(cell.is_best for cell in mark_best(cells[3:]))


@pytest.mark.parametrize(
    ("label", "expected"),
    [
        ("stgcn-narrow:epochs=2", "ST-GCN (narrow, epochs: 2)"),
        ("time_pooling=rank", "Time pooling: rank"),
        ("my_model-narrow + msnet", "my_model-narrow + MSNet"),
    ],
)
def test_format_display_name_replaces_identifiers(label, expected):
    assert format_display_name(label) == expected


@pytest.mark.usefixtures("no_plots")
def test_compare_command_sets_display_name(compared, tmp_path, cli):
    runs = compared.output_directory.glob("runs/*/*/*")
    arguments = "--out", tmp_path, "--no-costs", "--name", "3mformer=<i>Ours"
    assert "<i>Ours" in cli("compare", *runs, *arguments).out
    assert "<td>&lt;i&gt;Ours</td>" in (tmp_path / "compare.html").read_text("utf-8")


def test_sensitivity_map_distinguishes_gain_from_zero(tmp_path, monkeypatch):
    figures, layout = [], har.get_layout("sbu")
    monkeypatch.setattr(Figure, "savefig", lambda figure, *_, **__: figures.append(figure))
    losses = dict.fromkeys(layout.joints, 0) | {"head": -0.1, "neck": 0.2}
    draw_sensitivity([{"name": "a", "sensitivity": losses}], layout, tmp_path / "map.png")
    scale = figures[0].axes[0].collections[-1].norm
    np.testing.assert_allclose(scale([-10, 0, 20]), [0.25, 0.5, 1])


def test_report_does_not_overwrite_unrelated_file(compared, tmp_path):
    (tmp_path / "compare.tex").write_text("mine")
    with pytest.raises(har.InputError, match="overwrite"):
        benchmarks.compare_runs(compared.output_directory, tmp_path)
    assert (tmp_path / "compare.tex").read_text() == "mine"


def test_demo_extension_reports_both_models(data, compared, tmp_path, tiny):
    run = compared.output_directory / "runs/3mformer/given/seed-0"
    summary = run_demo_experiments(data.source, run, tmp_path, tiny)
    assert json.loads(json.dumps(summary)) == summary and len(summary["top1"]) == 2
    assert {name: row[0] for name, row in summary["top1_with_noise"].items()} == summary["top1"]
    assert [Path(path).read_bytes()[1:4] for path in summary["pictures"]] == [b"PNG"] * 2
