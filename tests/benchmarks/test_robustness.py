import io
import json
import sys
from dataclasses import replace

import numpy as np
import pytest
from torch import nn

import benchmarks
import hypergraph_ar as har
from benchmarks.experiments.corruptions import KINDS, Corruption
from hypergraph_ar.cli import main
from hypergraph_ar.data.transforms.normalize import BodyReference
from hypergraph_ar.runs.run import Run

LAYOUT = har.get_layout("sbu")
BODY, ALL = BodyReference(LAYOUT), tuple(range(15))


@pytest.fixture
def clip():
    """Two people with a shoulder-to-hip distance of 3, and 100 frames with a masked joint."""
    joints = np.zeros((2, 3000, 15, 3), np.float32)
    joints[:, :, LAYOUT.find_joints("left_shoulder", "right_shoulder"), 1] = 3
    mask = np.ones(joints.shape[:3], bool)
    mask[:, :100, 11] = False
    return har.Clip("still", None, joints, mask)


@pytest.mark.parametrize("scale", [None, (4, 1, 0.5)])
def test_noise_applies_sigma_to_selected_observed_joints_only(clip, scale):
    clip = replace(clip, axis_scale=scale)
    noisy = Corruption("noise", LAYOUT.ankles, 0.2).apply(clip, BODY)
    added = (noisy.joints - clip.joints) * (scale or 1)
    touched = clip.mask & np.isin(ALL, LAYOUT.ankles)
    assert (added.any(-1) == touched).all() and (noisy.mask == clip.mask).all()
    assert added[touched].std(0) == pytest.approx([0.2 * 3] * 3, rel=0.03)
    assert added[touched].mean(0) == pytest.approx([0] * 3, abs=0.03)


def test_noise_depends_only_on_clip_and_seed(data):
    def get_noise(clip, joints=(11,), amount=1, seed=0):
        noisy = Corruption("noise", joints, amount, seed).apply(clip, BODY)
        return (noisy.joints - clip.joints)[0, :8, 11] / amount

    first = get_noise(data[0])
    np.testing.assert_allclose(get_noise(replace(data[0], id="other"), ALL, 2), first, atol=1e-5)
    assert (
        min(abs(other - first).mean() for other in (get_noise(data[1]), get_noise(data[0], seed=1)))
        > 1
    )


def test_drop_masks_requested_fraction_and_never_all(clip):
    joints = Corruption("drop-joints", (0, 3), 0.3).apply(clip, BODY).mask
    assert (clip.mask ^ joints).mean((0, 1)) == pytest.approx(0.3 * np.isin(ALL, (0, 3)), abs=0.02)
    frames = Corruption("drop-frames", ALL, 0.3).apply(clip, BODY).mask
    unmasked = frames.any((0, 2))
    assert unmasked.mean() == pytest.approx(0.7, abs=0.03)
    assert (frames == clip.mask & unmasked[:, None]).all()
    assert Corruption("drop-frames", ALL, 1).apply(clip, BODY).mask.any((0, 2)).sum() == 1


@pytest.mark.parametrize("step", [2, 5])
def test_decimate_keeps_every_nth_frame_from_first_observed(clip, step):
    clip.mask[:, :3] = False
    mask = Corruption("decimate", ALL, step).apply(clip, BODY).mask
    assert np.flatnonzero(mask.any((0, 2))).tolist() == list(range(3, 3000, step))
    assert (mask[:, 3::step] == clip.mask[:, 3::step]).all()


@pytest.mark.parametrize(("fraction", "frame_count"), [(1e-6, 1), (0.1, 300)])
def test_sentinel_overwrites_whole_frames_and_keeps_mask(clip, fraction, frame_count):
    corrupted = Corruption("sentinel", ALL, fraction).apply(clip, BODY)
    frames = (corrupted.joints != clip.joints).any((0, 2, 3))
    assert frames.sum() == frame_count and (corrupted.mask == clip.mask).all()
    assert (corrupted.joints[clip.mask & frames[:, None]] == -9999).all()


@pytest.mark.parametrize(("up_axis", "vertical"), [(None, 1), ("-z", 2)])
def test_bystander_is_still_at_requested_distance_and_listed_first_or_second(
    clip, up_axis, vertical
):
    clip = replace(clip, joints=clip.joints[:1], mask=clip.mask[:1], up_axis=up_axis)
    indices = set()
    for seed in range(8):
        corrupted = Corruption("bystander", ALL, 4, seed).apply(clip, BODY)
        index = int((corrupted.joints[0] == clip.joints[0]).all())
        assert (corrupted.joints[1 - index] == clip.joints[0]).all() and corrupted.mask[index].all()
        offset = corrupted.joints[index] - clip.joints[0]
        np.testing.assert_allclose(np.linalg.norm(offset, axis=2), 4 * 3, rtol=1e-5)
        assert not offset[..., vertical].any() and not np.ptp(offset, axis=0).any()
        indices.add(index)
    assert indices == {0, 1}


@pytest.mark.usefixtures("no_plots")
def test_robustness_defaults_to_ankle_noise_and_caches_scores(compared, tmp_path, cli, monkeypatch):
    command = "robustness", compared.output_directory, "--out", tmp_path, "--map-clips", 0, "--json"
    results = json.loads(cli(*command).out)
    assert (results["levels"], results["joints"]) == ([0, 1, 1.5, 2], ["left_foot", "right_foot"])
    clean = {entry["label"]: entry["top1"][0] for entry in results["entries"]}
    assert clean == {entry["label"]: entry["top1"] for entry in compared.results["entries"]}
    assert "ST-GCN (published)" in (tmp_path / "robustness-noise-ankles.tex").read_text()
    monkeypatch.delattr(Run, "score")
    assert json.loads(cli(*command).out) == results


@pytest.fixture(scope="module")
def sensitive_run(data, tmp_path_factory, tiny):
    """A run without the scene pipeline, so that every corruption reaches its model."""
    return har.train(data, tmp_path_factory.mktemp("run"), model="spdnet", preset="joints", **tiny)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.usefixtures("no_plots")
def test_robustness_is_independent_of_batch_size(sensitive_run, tmp_path, kind):
    run, probabilities = sensitive_run.path, []
    for size in (1, 5):
        out = tmp_path / str(size)
        levels = KINDS[kind].default_levels[-1:]
        benchmarks.robustness(run, out, damage=kind, levels=levels, map_clips=0, batch_size=size)
        probabilities.append(
            [np.load(file)["probabilities"] for file in sorted(out.glob("measured/*"))]
        )
    np.testing.assert_allclose(*probabilities, atol=1e-5)
    assert not np.allclose(*probabilities[0], atol=1e-5), "the corruption has no effect"


@pytest.mark.usefixtures("no_plots")
def test_robustness_selects_and_names_entries_among_comparison_and_ablation(data, out, tiny):
    models = "3mformer:orders=1,2,3,3mformer:orders=1"  # The first repeats the plain model.
    benchmarks.compare(data, out, models, seeds=1, costs=False, **tiny)
    options = {"damage": "decimate", "levels": [2]}
    entries = benchmarks.robustness(out, out, **options).results["entries"]
    assert [e["label"] for e in entries] == ["3mformer", "3mformer:orders=1", "spdnet", "stgcn"]
    options |= {"models": "stgcn,3mformer", "names": {"3mformer": "Ours"}}
    entries = benchmarks.robustness(out, out, **options).results["entries"]
    assert [entry["name"] for entry in entries] == ["ST-GCN", "Ours"]


@pytest.mark.usefixtures("no_plots")
def test_robustness_prints_signs_in_cp1252(compared, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "stdout", stdout := io.TextIOWrapper(io.BytesIO(), "cp1252"))
    arguments = "--out", tmp_path, "--models", "spdnet", "--map-clips", 0, "--levels", 1
    assert main(["robustness", compared.output_directory, *arguments]) == 0
    stdout.flush()
    text = stdout.buffer.getvalue().decode("cp1252")
    assert "×1" in text and " ± " in text and "[-" in text


def test_sensitivity_map_finds_only_joint_used_by_model(data, tmp_path, register_model):
    class Hand(nn.Linear):
        def forward(self, x, mask):
            return super().forward(x[:, 0, -1, 5] - x[:, 0, 0, 5])

    register_model("hand", lambda context: Hand(3, 3))
    no_augmentation = {"normalise": "centre", "rotate": 0, "stretch": 0, "crop": 0}
    run = har.train(
        data, tmp_path / "run", model="hand", epochs=15, learning_rate=1, **no_augmentation
    )
    report = benchmarks.robustness(
        run.path, tmp_path, damage="drop-joints", levels=[1], map_clips=6
    )
    losses = report.results["entries"][0]["sensitivity"]
    assert max(losses, key=losses.get) == LAYOUT.joints[5] and losses[LAYOUT.joints[5]] > 0.1
    assert losses["head"] == pytest.approx(0, abs=1e-6) and len(report.plots) == 2


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--joints left_knea", "Did you mean 'left_knee'"),
        ("--models stgcn:width=8", "Unknown entry in models"),
        ("--protocol loso", "Choose from: given"),
        ("--levels a", "levels must be numbers > 0"),
        ("--sigma -1", ">= 0, got -1"),
        ("--sigma nan", "finite"),
        ("--damage blur", "Unknown damage"),
        ("--damage drop-frames --levels 2", "must be in [0, 1], got 2"),
        ("--damage decimate --levels 2.5", "must be integers >= 1, got 2.5"),
        ("--damage drop-frames --joints head", "takes no joints"),
        ("--damage drop-joints --sigma 1", "takes no sigma"),
    ],
)
def test_robustness_rejects_bad_input_before_writing(compared, tmp_path, cli, arguments, cause):
    done = cli("robustness", compared.output_directory, "--out", tmp_path, *arguments.split())
    assert done.status == 1 and cause in done.err and not list(tmp_path.iterdir())
