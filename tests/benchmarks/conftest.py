import shutil

import numpy as np
import pytest

import benchmarks
import hypergraph_ar as har
from benchmarks.reporting.report import Report
from hypergraph_ar.layouts.plotting import compute_rest_pose
from hypergraph_ar.models.registry import unregister_model

CLASSES = "=1+1", "<b>", "a_b&c"
TINY = {"epochs": 1, "frames": 10, "embedding": 8, "channels": 4, "heads": 2, "width": 16}


@pytest.fixture(scope="session")
def tiny():
    """Options that make every model small."""
    return TINY


@pytest.fixture(scope="session")
def make_data(tmp_path_factory):
    """A manifest of clips in which each class moves a different joint."""

    def make(classes=CLASSES, seed=0):
        directory, random = tmp_path_factory.mktemp("clips"), np.random.default_rng(seed)
        pose, rows = np.pad(compute_rest_pose(har.get_layout("sbu")), ((0, 0), (0, 1))), []
        for number in range(24):
            clip = pose + random.normal(0, 0.05, (8 + number % 5, *pose.shape))
            clip[:, (5, 11, 14)[number % 3], 2] += np.linspace(0, 1, len(clip))
            np.save(directory / f"{number}.npy", clip)
            split = "test" if number < 12 else "train"
            rows.append(f"{number}.npy,{classes[number % len(classes)]},{split}")
        (directory / "clips.csv").write_text("\n".join(["file,label,split", *rows]))
        return har.load(directory / "clips.csv", "sbu")

    return make


@pytest.fixture(scope="session")
def data(make_data):
    return make_data()


@pytest.fixture(scope="session")
def compared(data, tmp_path_factory):
    """A finished comparison, which tests must not change."""
    out = tmp_path_factory.mktemp("compared")
    return benchmarks.compare(data, out, "3mformer,stgcn,spdnet", seeds=2, costs=False, **TINY)


@pytest.fixture
def no_plots(monkeypatch):
    """Omit the plots, which take most of a report's time."""
    monkeypatch.setattr(Report, "add_plot", lambda *_: None)


@pytest.fixture
def out(compared, tmp_path):
    """A copy of that comparison's output directory."""
    return shutil.copytree(compared.output_directory, tmp_path / "out")


@pytest.fixture
def register_model(request):
    """Register a model until the end of the test."""

    def register(name, model):
        har.register_model(name, model)
        request.addfinalizer(lambda: unregister_model(name))

    return register
