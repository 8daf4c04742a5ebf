import json

import matplotlib
import pytest
from PIL import Image

import hypergraph_ar as har
from hypergraph_ar.explainability.plotting import draw_hyperedges
from tests.helpers.datasets import (
    assert_cli_error,
    read_directory_contents,
    write_dataset,
    write_matrix,
)

FILE = "test/nod/test-nod-0.npy"


def test_explain_writes_four_plots_and_the_printed_summary(cli, clips, run, tmp_path):
    result = cli("explain", run.path, clips / FILE, "--out", tmp_path / "why", "--json")
    summary = json.loads(result.out)
    assert summary == json.loads((tmp_path / "why/explanation.json").read_text())
    (predicted,) = json.loads(cli("predict", run.path, clips / FILE, "--json").out)
    assert summary["probability"] == predicted["scores"][predicted["label"]]
    for part, count in (("joints", 15), ("hyperedges", len(run.hypergraph))):
        scores = [entry["score"] for entry in summary[part]]
        assert len(scores) == count and scores == sorted(scores, reverse=True)
    assert len(summary["pictures"]) == 4
    assert all(len(Image.open(path).getcolors(2**20)) > 50 for path in summary["pictures"])


def test_hyperedge_plot_names_the_clip_class_and_score(clips, run, tmp_path):
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        draw_hyperedges(har.explain(run, clips / FILE, "wave"), tmp_path / "a.svg")
    text = (tmp_path / "a.svg").read_text("utf-8")
    assert "test-nod-0: wave" in text and "log-odds" in text and "joint degree" not in text


def test_explain_selects_clip_and_class_for_a_model_without_hyperedges(cli, clips, tmp_path):
    run, out = har.train(clips, tmp_path / "run", layout="sbu", model="tangent"), tmp_path / "why"
    out.mkdir()
    (out / "attention.png").write_text("of an earlier run")
    flags = "--clip", "test-nod-0", "--label", "wave", "--force"
    result = cli("explain", run.path, clips, "--out", out, *flags)
    assert "test-nod-0: wave" in result.out and "hyperedge" not in result.out
    names = {file.name for file in out.iterdir()}
    assert names == {"explanation.json", "joints.png", "moments.png"}


@pytest.mark.parametrize(
    ("arguments", "fragments"),
    [
        ([""], ["18 clips", "--clip"]),
        (["", "--clip", "unknown-id"], ["'unknown-id'"]),
        ([FILE, "--label", "nodd"], ["Did you mean 'nod'"]),
    ],
)
def test_explain_writes_nothing_for_invalid_arguments(
    cli, clips, run, tmp_path, arguments, fragments
):
    file, *flags = arguments
    assert_cli_error(
        cli("explain", run.path, clips / file, "--out", tmp_path / "why", *flags), *fragments
    )
    assert not (tmp_path / "why").exists()


def test_explain_does_not_overwrite_files(cli, clips, run, tmp_path):
    file = tmp_path / "moments.png"
    file.write_text("mine")
    assert_cli_error(cli("explain", run.path, clips / FILE, "--out", tmp_path), file, "--force")
    assert_cli_error(cli("explain", run.path, clips / FILE, "--out", file), "is a file")
    assert read_directory_contents(tmp_path) == {file: b"mine"}


def test_explain_and_segments_reject_a_matrix_run(cli, tmp_path):
    data = write_dataset(tmp_path / "data", write_matrix)
    run = har.train(data, tmp_path / "run", model="tangent")
    assert_cli_error(cli("explain", run.path, data / FILE, "--out", tmp_path / "why"), "skeletons")
    assert_cli_error(cli("predict", run.path, data / FILE, "--segments"), "no frames")
