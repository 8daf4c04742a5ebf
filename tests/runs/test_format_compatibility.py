"""Runs saved by a released version must keep their predictions.

Version 0.1.0 wrote everything in ``format-1``, and 0.2.0 ``format-2``, from generated clips. If a
test here fails, fix the loader or extend ``migrate_run_metadata``. Never regenerate the fixtures.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import hypergraph_ar as har
from hypergraph_ar.runs.directory import RunDirectory
from hypergraph_ar.runs.schema import FORMAT, FORMAT_1_DEFAULTS, migrate_run_metadata
from tests.helpers.datasets import load_weights

FIXTURES = Path(__file__).parent / "format-1"
FINISHED_RUNS = (
    "3mformer 3mformer-missing-options fused hgcn msnet msnet-matrices spdnet stgcn tangent"
)


def generate_skeleton_probes():
    """Yield a complete one-person clip, and a two-person clip with missing joints."""
    for people, frames in ((1, 7), (2, 23)):
        indices = np.arange(people * frames * 15 * 3).reshape(people, frames, 15, 3)
        joints = np.sin((indices % 45) ** 2) + 0.3 * np.cos(indices * 0.37)
        mask = (indices[..., 0] % 11 != 0) | (people == 1)
        yield har.Clip(f"{people}x{frames}", None, joints.astype(np.float32), mask)


def generate_matrix_probes():
    for index in (0, 1):
        samples = np.sin(np.arange(200).reshape(40, 5) ** 2 + index)
        samples[:, index] *= 3
        matrix = np.cov(samples.T)[None, None].astype(np.float32)
        yield har.Clip(f"matrix-{index}", None, matrix, np.ones(matrix.shape[:3], bool))


def assert_recorded_predictions(run):
    expected = json.loads((run.path / "probes.json").read_text())
    probes = generate_skeleton_probes() if run.layout.is_skeleton else generate_matrix_probes()
    actual = {clip.id: run.predict(clip).scores for clip in probes}
    assert actual == {name: pytest.approx(row, abs=1e-5) for name, row in expected.items()}


@pytest.mark.parametrize("name", FINISHED_RUNS.split())
def test_format_1_run_keeps_predictions_and_metrics(name):
    run = har.load_run(FIXTURES / name)
    assert (run.directory.metadata.format, run.classes) == (1, ("kick", "nod", "wave"))
    assert_recorded_predictions(run)
    actual, expected = har.evaluate(run).metrics(), run.metrics["test"]
    assert {name: actual[name] for name in expected} == expected


@pytest.mark.parametrize("name", ["3mformer", "tangent"])
def test_format_2_run_keeps_predictions(name):
    run = har.load_run(FIXTURES.with_name("format-2") / name)
    assert (run.directory.metadata.format, run.config.normalise) == (2, "scene")
    assert_recorded_predictions(run)


def test_format_1_checkpoint_resumes_to_recorded_weights(tmp_path):
    directory = shutil.copytree(FIXTURES / "unfinished", tmp_path / "run")
    run = har.train(FIXTURES / "clips", directory, resume=True, progress=False)
    expected = load_file(directory / "expected.safetensors")
    torch.testing.assert_close(load_weights(run), expected, atol=1e-5, rtol=1e-4)
    assert_recorded_predictions(run)


def test_format_1_runs_fuse_into_current_format(tmp_path):
    members = [har.load_run(FIXTURES / name) for name in ("3mformer", "tangent")]
    fused, clip = har.fuse(members, tmp_path), next(generate_skeleton_probes())
    expected = np.mean([member.predict(clip).scores for member in members], 0)
    assert fused.directory.metadata.format == FORMAT
    assert fused.predict(clip).scores == pytest.approx(expected, abs=1e-5)


def test_format_1_defaults_cover_every_config_field():
    assert FORMAT_1_DEFAULTS.keys() == har.Config.model_fields.keys(), (
        "Add each new option to FORMAT_1_DEFAULTS, with the value that keeps old runs unchanged."
    )


def test_missing_option_takes_frozen_default(monkeypatch):
    frozen = {**FORMAT_1_DEFAULTS, "views": not har.Config().views}
    monkeypatch.setattr("hypergraph_ar.runs.schema.FORMAT_1_DEFAULTS", frozen)
    assert RunDirectory(FIXTURES / "3mformer-missing-options").config.views == frozen["views"]


@pytest.mark.parametrize(
    ("name", "kind"), [("sbu", "skeleton"), ("matrix", "matrix"), ("pixels", "pixels")]
)
def test_migration_infers_layout_kind_only_in_format_1(name, kind):
    stored = RunDirectory(FIXTURES / "tangent").read_json("run.json")
    stored["layout"]["name"] = name
    assert migrate_run_metadata(stored)["layout"]["kind"] == kind
    stored["format"], stored["layout"]["kind"] = 2, "skeleton"
    assert migrate_run_metadata(stored)["layout"]["kind"] == "skeleton"


def test_fused_run_has_no_registry_key():
    fused = RunDirectory(FIXTURES / "fused")
    assert fused.metadata.registry_key is None
    assert [run.metadata.registry_key for run in fused.member_runs] == ["3mformer", "spdnet"]
