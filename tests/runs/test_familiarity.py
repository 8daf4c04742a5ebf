import shutil
from statistics import median_low

import numpy as np
import pytest
import torch

import hypergraph_ar as har
from hypergraph_ar.runs.familiarity import Familiarity, FamiliarityFilter


def compute_motion(joints):
    variances = np.nanvar(joints, 0).sum(1)
    noise = np.nanmean((np.diff(joints, axis=0) ** 2).sum(2), 0) / 2
    return np.sqrt((variances - noise).max())


@pytest.mark.parametrize("coords", [2, 3])
def test_statistics_match_a_slow_reference(coords):
    random, layout = np.random.default_rng(0), har.get_layout("sbu")
    joints = 50 + random.normal(size=(21, 15, coords)).cumsum(0)
    mask, reference = random.random((21, 15)) < 0.9, random.uniform(0.5, 1, len(layout.bones))
    joints[~mask] = np.nan
    radius = median_low(np.sqrt(np.nanvar(joints, 1).sum(1)))
    first, second = np.array(layout.bones).T
    errors = []
    for lengths in np.linalg.norm(joints[:, first] - joints[:, second], axis=2):
        actual, expected = (v[np.isfinite(lengths)] for v in (lengths, reference))
        ratios = (actual / actual.sum()) / (expected / expected.sum())
        errors.append(np.average(np.abs(np.log(ratios)), weights=expected))
    expected = [
        compute_motion(joints) / radius,
        min(compute_motion(joints[:10]), compute_motion(joints[10:])) / radius,
        median_low(np.nanmean(np.linalg.norm(np.diff(joints, axis=0), axis=2), 1)) / radius,
        median_low(errors),
    ]
    x = torch.tensor(np.nan_to_num(joints), dtype=torch.float32)[None, None]
    familiarity = FamiliarityFilter(layout, Familiarity(bone_lengths=reference))
    actual = familiarity.compute_statistics(x, torch.tensor(mask)[None, None])
    assert [value.item() for value in actual] == pytest.approx(expected, rel=1e-3)


def test_limits_accept_held_out_clips_with_a_sentinel_frame_or_a_still_bystander(clips, run):
    data = har.load(clips, "sbu")
    for index in data.split().test:
        joints = data[index].joints[:, : run.directory.clip_frames].copy()
        with_bystander = np.concatenate([joints[:, :1] + 9 + 0 * joints, joints])
        joints[:, 2, 3] = -9999
        for array in (joints, with_bystander):
            assert har.predict_segments(run, array)[0].label is not None


@pytest.mark.parametrize("content", ["{", '{"max_speed": -1}', '{"bone_lengths": [1]}'])
def test_damaged_limits_are_named(run, tmp_path, content):
    copy = shutil.copytree(run.path, tmp_path / "run")
    (copy / "familiarity.json").write_text(content)
    with pytest.raises(har.InputError, match=r"familiarity\.json is damaged"):
        har.Stream(copy, segments=True)
