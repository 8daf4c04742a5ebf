import json
import sys

import numpy as np
import pytest
import torch
from torch import nn

import hypergraph_ar as har
from hypergraph_ar.models.registry import unregister_model
from tests.helpers.datasets import (
    TINY,
    assert_cli_error,
    read_directory_contents,
    run_python,
    write_dataset,
    write_skeleton,
)

CLASSES = "a,b", "it's", "挥手"
SIZES = (1, 1, 1), (1, 2, 9), (4, 1, 30), (7, 3, 300)  # Clips, people and frames.
WITHOUT_TORCH = """
import json, sys
sys.modules["torch"] = sys.modules["hypergraph_ar"] = None
import numpy as np, onnxruntime

session = onnxruntime.InferenceSession(sys.argv[1])
scores = [session.run(["scores"], dict(np.load(file)))[0].tolist() for file in sys.argv[2:]]
print(json.dumps({"scores": scores, **session.get_modelmeta().custom_metadata_map}))
"""


def generate_batch(data, sizes, random):
    """Return rescaled training poses, with gaps, padding, absent people and NaN under the mask."""
    poses = np.concatenate([clip.joints[0] for clip in data])
    frames = random.integers(len(poses), size=(*sizes[:2], 1)) + np.arange(sizes[2])
    joints = poses[frames % len(poses)] * 100 + 500
    mask = random.random(joints.shape[:-1]) < 0.9
    mask[1::3, 0] &= sizes[1] == 1
    mask[2::3, :, sizes[2] // 2 :] = False
    joints[~mask] = np.nan
    joints[0, 0, 0, 0], mask[0, 0, 0, 0] = np.inf, True
    return {"joints": joints, "mask": mask}


def generate_messy_batch(data):
    """Return a clip with a still bystander listed first, with gaps, with a sentinel, and all."""
    actor = max((clip.joints[0] for clip in data), key=len)
    joints = np.stack([np.stack([np.broadcast_to(actor[0] + 3, actor.shape), actor])] * 4)
    mask = np.ones(joints.shape[:-1], bool)
    mask[1:3, 0] = False
    mask[1::2, :, 1::2] = False
    joints[2:, :, 4] = -9999
    return {"joints": joints, "mask": mask}


def assert_onnx_matches_predict(file, run, data):
    """Run ``file`` in a process that cannot import torch, and return its metadata."""
    random = np.random.default_rng(0)
    batches = [generate_messy_batch(data), *(generate_batch(data, n, random) for n in SIZES)]
    paths = [file.with_name(f"{index}.npz") for index in range(len(batches))]
    for path, arrays in zip(paths, batches, strict=True):
        np.savez(path, **arrays)
    output = json.loads(run_python("-c", WITHOUT_TORCH, file, *paths))
    for arrays, scores in zip(batches, output.pop("scores"), strict=True):
        rows = zip(*arrays.values(), strict=True)
        expected = [run.predict(har.Clip("clip", None, j, m)).scores for j, m in rows]
        print(f"{arrays['mask'].shape[:3]}: {np.abs(np.subtract(scores, expected)).max():.1e}")
        np.testing.assert_allclose(scores, expected, rtol=0, atol=1e-4)
    assert np.ptp(expected, axis=0).max() > 1e-3, "the input is ignored"
    return output


@pytest.mark.filterwarnings("error::UserWarning")
def test_export_contains_the_scene_stage_and_the_stated_conventions(cli, tmp_path):
    data = har.load(write_dataset(tmp_path / "data", write_skeleton, CLASSES), "sbu")
    options = {"orders": "1,2,3", "actors": 2, "up_axis": "y", "handedness": "right", "epochs": 6}
    trained = har.train(data, tmp_path / "run", progress=False, **TINY | options)
    file, flags = tmp_path / "model.onnx", ["--up-axis=z", "--handedness=left", "--json"]
    result = cli("export", trained.path, "--out", file, *flags)
    assert json.loads(result.out)["largest_difference"] < 1e-4 and not result.err
    assert sys.prefix.encode() not in file.read_bytes()
    run = har.load_run(trained.path, up_axis="z", handedness="left")
    assert np.abs(run.predict(data[0]).scores - trained.predict(data[0]).scores).max() > 1e-3
    metadata = assert_onnx_matches_predict(file, run, data)
    assert tuple(json.loads(metadata["classes"])) == run.classes == CLASSES
    assert tuple(json.loads(metadata["joints"])) == data.layout.joints
    conventions = (json.loads(metadata[f"{kind}_conventions"]) for kind in ("training", "input"))
    assert [[*values.values()] for values in conventions] == [
        ["y", "right", None],
        ["z", "left", None],
    ]


def test_export_supports_a_fusion_of_other_models_and_pipelines(clips, tmp_path):
    """An export takes many seconds, so one file contains all of these."""
    data, complete = har.load(clips, "sbu"), {"channels": 4, "heads": 2}
    members = [
        {"preset": "lite", "layers": 0, "normalise": "centre", "views": True, "crop": 0},
        {"preset": "complete", "orders": "1,3", "layers": 2, **complete},
        {"preset": "paper", "frames": 20, "orders": 2, "variant": "tp-mp", **complete},
        {"model": "stgcn", "width": 2, "normalise": "centre"},
        {"model": "hgcn", "width": 2, "normalise": "centre"},
    ]
    shared = TINY | {"learning_rate": 0.01, "mirror": True, "progress": False}
    runs = [har.train(data, tmp_path / str(n), **shared | m) for n, m in enumerate(members)]
    run = har.fuse(runs, tmp_path / "fused")
    assert har.export(run, tmp_path / "model.onnx") < 1e-4
    assert_onnx_matches_predict(tmp_path / "model.onnx", run, data)


def test_export_rejects_another_frame_rate(clips, tmp_path):
    har.train(clips, tmp_path / "run", layout="sbu", frame_rate=30, progress=False, **TINY)
    with pytest.raises(har.InputError, match=r"frame_rate=15.*30 frames per second"):
        har.export(har.load_run(tmp_path / "run", frame_rate=15), tmp_path / "model.onnx")
    assert not (tmp_path / "model.onnx").exists()


class InconsistentModel(nn.Linear):
    def __init__(self, context):
        super().__init__(3, context.num_classes)

    def forward(self, x, mask):
        return super().forward(x.mean((1, 2, 3))) * (1 + torch.compiler.is_exporting())


@pytest.mark.parametrize(
    ("supports_onnx", "message"), [(True, "differ by"), (False, "does not support ONNX")]
)
def test_export_writes_no_file_for_an_inconsistent_model(
    cli, clips, tmp_path, request, supports_onnx, message
):
    har.register_model(
        "inconsistent", har.ModelSpec(InconsistentModel, supports_onnx=supports_onnx)
    )
    request.addfinalizer(lambda: unregister_model("inconsistent"))
    options = {"model": "inconsistent", "normalise": "paper", "epochs": 1}
    run = har.train(clips, tmp_path / "run", layout="sbu", progress=False, **options)
    assert_cli_error(cli("export", run.path, "--out", tmp_path / "model.onnx"), message)
    assert not (tmp_path / "model.onnx").exists()


def test_export_rejects_an_spd_model(cli, clips, tmp_path):
    run = har.train(clips, tmp_path / "run", layout="sbu", model="tangent")
    assert_cli_error(
        cli("export", run.path, "--out", tmp_path / "model.onnx"), "eigendecompositions"
    )


def test_export_does_not_overwrite_files(cli, run, tmp_path):
    file = tmp_path / "model.onnx"
    file.write_text("mine")
    assert_cli_error(cli("export", run.path, "--out", file), file, "--force")
    assert_cli_error(cli("export", run.path, "--out", run.path / "run.json", "--force"), ".onnx")
    assert read_directory_contents(tmp_path) == {file: b"mine"}
