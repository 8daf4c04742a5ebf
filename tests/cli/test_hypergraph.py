import json

import numpy as np
import pytest

import hypergraph_ar as har
from tests.helpers.hypergraphs import write_arm_data


def test_hypergraph_prints_saves_and_plots_the_same_hypergraph(cli, tmp_path):
    out, plot_path = tmp_path / "new" / "a.json", tmp_path / "a.png"
    result = cli(
        "hypergraph", "parts", "--layout", "sbu", "--out", out, "--picture", plot_path, "--json"
    )
    summary = json.loads(result.out)
    assert (summary["hyperedges"], summary["orders"]) == (6, {"1": 1, "2": 1, "3": 4})
    assert set(summary["degrees"].values()) == {1}
    assert har.Hypergraph.load(out, "sbu") == har.build_hypergraph("parts", "sbu")
    assert plot_path.read_bytes().startswith(b"\x89PNG")


def test_hypergraph_lists_uncovered_joints(cli):
    assert "In no hyperedge: head." in cli("hypergraph", "mirror", "--layout", "sbu").out


def test_hypergraph_applies_orders_and_budget(cli):
    result = cli("hypergraph", "--layout", "ntu", "--orders", "1,4", "--budget", 30, "--json")
    assert json.loads(result.out)["orders"] == {"1": 25, "4": 30}


def test_hypergraph_builders_read_only_training_clips(cli, tmp_path):
    directory, layout = write_arm_data(tmp_path / "clips")
    names = sorted(path.relative_to(directory) for path in directory.rglob("*.npy"))
    rows = [f"{name},{name.parent},{'train' if name.stem < '2' else 'test'}" for name in names]
    (directory / "list.csv").write_text("\n".join(["file,label,split", *rows]))
    for name in (name for name in names if name.stem >= "2"):
        np.save(directory / name, np.load(directory / name)[:, :, [0, 3, 1, 4, 2]])
    data, out = har.load(directory / "list.csv", layout), tmp_path / "a.json"
    result = cli(
        "hypergraph", "knn:1", "--data", directory / "list.csv", "--layout", layout, "--out", out
    )
    assert result.status == 0, result.err
    trained = [data[index] for index in data.split().train]
    saved = har.Hypergraph.load(out, data.layout)
    assert saved == har.build_hypergraph("knn:1", data.layout, clips=trained)
    assert saved != har.build_hypergraph("knn:1", data.layout, clips=data)


def test_hypergraph_overwrites_only_with_force(cli, tmp_path):
    out, plot_path = tmp_path / "a.json", tmp_path / "a.svg"
    plot_path.write_text("mine")
    arguments = "hypergraph", "joints", "--layout", "sbu", "--budget", 1, "--out", out
    result = cli(*arguments, "--picture", plot_path)
    assert result.status == 1 and "--force" in result.err
    assert plot_path.read_text() == "mine" and not out.exists()
    assert cli(*arguments, "--picture", plot_path, "--force").status == 0
    assert "<svg" in plot_path.read_text()


@pytest.mark.parametrize(
    "arguments, message",
    [
        ("bones", "Pass --layout"),
        ("knn --layout ntu", "a dataset"),
        ("bones --layout ntu --protocol xsub", "Add --data"),
        ("complete --layout mediapipe --orders 1,2,3,4,5", "284,273 hyperedges"),
        ("bones --layout ntu --budget 0", "budget=0"),
        ("bones --layout ntu --out a.txt", ".json"),
        ("bones --layout ntu --out a.json --picture a.gif", ".png"),
    ],
)
def test_hypergraph_writes_nothing_for_invalid_arguments(
    cli, tmp_path, monkeypatch, arguments, message
):
    monkeypatch.chdir(tmp_path)
    result = cli("hypergraph", *arguments.split())
    assert (result.status, result.out) == (1, "")
    assert message in result.err
    assert not list(tmp_path.iterdir())
