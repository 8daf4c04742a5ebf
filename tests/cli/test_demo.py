import json
import shlex
from pathlib import Path

import pytest
from PIL import Image

import hypergraph_ar as har
from hypergraph_ar.cli import demo
from tests.helpers.datasets import assert_cli_error, read_directory_contents


@pytest.fixture(autouse=True)
def empty_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_demo_learns_and_writes_a_run_plots_and_reports(cli):
    result = cli("demo", "--out", "new/directory", "--json")
    summary, run = json.loads(result.out), har.load_run("new/directory")
    assert summary["synthetic"] and "synthetic" in result.err
    assert (run.config.model, list(run.hypergraph.counts)) == ("3mformer", [1, 2, 3])
    assert summary["test"] == run.metrics["test"] and summary["test"]["top1"] > 0.85

    data = har.load(summary["data"])
    splits = run.directory.split.train, run.directory.split.held_out
    trained, tested = ({data.subjects[data.find_index(name)] for name in s.ids} for s in splits)
    assert (len(trained), len(tested), trained & tested) == (12, 6, set())

    experiments = summary["experiments"]
    assert experiments["top1"]["3mformer"] == pytest.approx(summary["test"]["top1"])
    assert all(noisy[-1] < noisy[0] for noisy in experiments["top1_with_noise"].values())
    assert all(Path(page).exists() for page in experiments["reports"])
    assert len(summary["pictures"]) == 4
    for path in summary["pictures"]:
        with Image.open(path) as image:
            assert image.convert("L").entropy() > 0.2, f"{path} is blank"


def test_demo_uses_the_next_unused_directory_and_prints_valid_commands(cli, monkeypatch):
    monkeypatch.setattr(demo, "DEFAULT_DIRECTORY", "my demo")
    monkeypatch.setattr(demo, "DATASET_SIZE", {"train": 2, "test": 4, "takes": 1})
    monkeypatch.setattr(demo, "OPTIONS", demo.OPTIONS | {"epochs": 1, "learning_rate": 1e-12})
    Path("my demo").mkdir()
    Path("my demo-2").write_text("mine")
    result = cli("demo")
    assert Path("my demo-2").read_text() == "mine" and not read_directory_contents(Path("my demo"))
    top1 = har.load_run("my demo-3").metrics["test"]["top1"]
    assert top1 < 0.4 and f"Top-1 {top1:.1%}" in result.out and "synthetic" in result.out
    hints = [shlex.split(line) for line in result.out.partition("Try next:\n")[2].splitlines()]
    assert [cli(*arguments[1:]).status for arguments in hints] == [0, 0, 0]


@pytest.mark.parametrize("name", ["out", "out/notes.txt"])
def test_demo_does_not_overwrite_files(cli, tmp_path, name):
    file = tmp_path / name
    file.parent.mkdir(exist_ok=True)
    file.write_text("mine")
    assert_cli_error(cli("demo", "--out", "out"), "out", "another --out")
    assert read_directory_contents(tmp_path) == {file: b"mine"}
