import json
import shutil

import pytest

from tests.helpers.datasets import CLASSES, assert_cli_error


@pytest.mark.parametrize("with_data", [False, True])
def test_evaluate_reports_the_saved_metrics(cli, clips, run, with_data):
    printed = json.loads(cli("evaluate", run.path, *[clips][:with_data], "--json").out)
    plot_path = run.path / printed.pop("confusion")
    assert printed == run.metrics["test"]
    assert plot_path.read_bytes().startswith(b"\x89PNG")


def test_evaluate_prints_one_row_per_class(cli, run):
    lines = cli("evaluate", run.path).out.splitlines()
    assert [line.split()[:2] for line in lines[1:4]] == [[name, "2"] for name in CLASSES]
    assert "on 6 test clips" in lines[-1]


def test_evaluate_excludes_training_clips(cli, clips, run, tmp_path):
    assert_cli_error(cli("evaluate", run.path, clips / "train"), "did not train on")
    for split_name in ("train", "test"):
        shutil.copytree(clips / split_name, tmp_path, dirs_exist_ok=True)
    assert json.loads(cli("evaluate", run.path, tmp_path, "--json").out)["clips"] == 6


def test_evaluate_matches_classes_by_name(cli, clips, run, tmp_path):
    for name in CLASSES[1:]:
        shutil.copytree(clips / "test" / name, tmp_path / name)
    printed = json.loads(cli("evaluate", run.path, tmp_path, "--json").out)
    assert printed["per_class"] == run.metrics["test"]["per_class"] | {CLASSES[0]: None}
    (tmp_path / CLASSES[1]).rename(tmp_path / "jump")
    assert_cli_error(cli("evaluate", run.path, tmp_path), "'jump'", "kick, nod, wave")


def test_evaluate_overwrites_a_plot_only_with_force(cli, run, tmp_path):
    file = tmp_path / "mine.png"
    file.write_text("mine")
    assert_cli_error(cli("evaluate", run.path, "--out", file), file, "--force")
    assert file.read_text() == "mine"
    assert cli("evaluate", run.path, "--out", file, "--force").status == 0
    assert file.read_bytes().startswith(b"\x89PNG")


def test_evaluate_keeps_a_users_file_in_the_run_directory(cli, run, tmp_path):
    copy = shutil.copytree(run.path, tmp_path / "run")
    (copy / "confusion.png").write_text("mine")
    for _ in range(2):  # An identical plot is not saved again.
        printed = json.loads(cli("evaluate", copy, "--json").out)
        assert printed["confusion"] == str(copy / "confusion-2.png")
    assert (copy / "confusion.png").read_text() == "mine"
    assert (copy / "confusion-2.png").read_bytes().startswith(b"\x89PNG")


def test_evaluate_segments_rejects_trimmed_clips(cli, run):
    assert_cli_error(cli("evaluate", run.path, "--segments"), "`start` and `end`")


def test_evaluate_applies_stated_conventions(cli, run):
    assert_cli_error(cli("evaluate", run.path, "--frame-rate", 60), "frame_rate=60")
    assert cli("evaluate", run.path, "--handedness", "left").status == 0


def test_evaluate_names_a_missing_run(cli, tmp_path):
    assert_cli_error(cli("evaluate", tmp_path), tmp_path, "no run")


def test_evaluate_names_a_missing_dataset(cli, run, tmp_path):
    assert_cli_error(cli("evaluate", run.path, tmp_path / "nowhere"), "nowhere")
