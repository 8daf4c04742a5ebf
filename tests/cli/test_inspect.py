import json

import numpy as np
import pytest
from PIL import Image

from hypergraph_ar.data.clip import Clip
from hypergraph_ar.data.diagnostics import find_outlier_frames, iter_layout_warnings
from hypergraph_ar.data.loading import load
from hypergraph_ar.data.plotting import project_front_view
from hypergraph_ar.layouts import get_layout
from tests.helpers import writers as w


@pytest.fixture
def directory(tmp_path):
    incomplete = w.create_motion(frames=8)
    incomplete[:2, 3], incomplete[5] = np.nan, 0
    clips = {
        "train/$a$/1": incomplete,
        "train/[b]/2": w.create_motion(),
        "test/[b]/3": w.create_motion(),
    }
    for name, joints in clips.items():
        w.write_npy(tmp_path / "data" / name, joints)
    w.write(tmp_path / "data/test/[b]/empty.npy", b"")
    return tmp_path / "data"


def test_inspect_reports_dataset_statistics(cli, directory):
    report = json.loads(cli("inspect", directory, "--json").out)
    assert (report["format"], report["layout"], report["clips"]) == ("npy", "ntu", 3)
    assert report["classes"] == {"$a$": 1, "[b]": 2}
    assert report["frames"] == {"min": 6, "median": 6, "max": 8}
    assert report["missing"]["by_joint"] == {"head": pytest.approx(2 / 19)}
    assert report["missing"]["empty_frames"] == 1
    assert report["splits"]["given"]["duplicates"] == [["[b]/2", "[b]/3"]]
    assert "empty.npy" in report["skipped"][0]


def test_inspect_lists_problems_in_text_output(cli, directory):
    out = cli("inspect", directory).out
    assert all(text in out for text in ("head 10.5%", "[b]/3 is training clip [b]/2", "empty.npy"))


def test_inspect_strict_stops_at_an_invalid_file(cli, directory):
    result = cli("inspect", directory, "--strict")
    assert (result.status, result.out) == (1, "") and "empty.npy" in result.err


def test_inspect_animates_the_selected_clip(cli, directory, tmp_path):
    assert not cli("inspect", directory, "--clip", "$a$/1", "--draw", tmp_path / "a.gif").status
    with Image.open(tmp_path / "a.gif") as animation:
        assert animation.n_frames == 8


@pytest.mark.parametrize(
    "write_clip",
    [
        lambda path: w.write_npy(path, w.create_motion(frames=2)),
        lambda path: w.write_npy(path, w.create_covariance()),
        lambda path: w.write_frames(path, w.create_moving_bar(2)),
    ],
)
def test_inspect_draws_every_input_kind(cli, write_clip, tmp_path):
    assert not cli("inspect", write_clip(tmp_path / "clip"), "--draw", tmp_path / "a.png").status
    with Image.open(tmp_path / "a.png") as image:
        assert (np.asarray(image.convert("L"))[80:] < 200).sum() > 100


def test_project_front_view_is_upright_for_any_up_axis(tmp_path):
    data = load(w.write_npy(tmp_path / "a", w.create_motion()[..., [0, 2, 1]] * (1, 1, -1)))
    np.testing.assert_allclose(
        project_front_view(data[0], data.layout)[0], w.create_motion()[..., :2]
    )


def test_inspect_overwrites_only_with_force(cli, directory, tmp_path):
    plot_path = w.write(tmp_path / "a.svg", "mine")
    assert "--force" in cli("inspect", directory, "--draw", plot_path).err
    assert plot_path.read_text() == "mine"
    assert not cli("inspect", directory, "--draw", plot_path, "--force").status
    assert "<svg" in plot_path.read_text()


def test_inspect_rejects_an_unknown_clip(cli, directory, tmp_path):
    assert "0 to 2" in cli("inspect", directory, "--clip", 9, "--draw", tmp_path / "a.png").err


def test_inspect_reports_shared_subjects_and_imbalance(cli, tmp_path):
    names = ["train_a_1_0", "train_a_1_1", "train_a_2_0", "test_a_2_1", "test_b_3_0"]
    for seed, name in enumerate(names):
        w.write_npy(tmp_path / name, w.create_motion(seed=seed))
    result = cli("inspect", tmp_path, "--pattern", "{split}_{label}_{subject}_*", "--json")
    report = json.loads(result.out)
    split = report["splits"]["given"]
    assert (split["shared_subjects"], split["untrained_classes"]) == (["2"], ["b"])
    assert "'a' has 4 clips and 'b' has 1" in report["notes"][-1]


@pytest.mark.parametrize(
    ("joint_slice", "value"),
    [(slice(None), -9999), (slice(3, 4), 500), (slice(None), -1), (slice(5, 9), -9999)],
)
def test_find_outlier_frames_finds_sentinels(joint_slice, value):
    joints = w.create_motion(frames=9)
    joints[..., 0] += np.arange(9)[:, None]  # Travel is no outlier.
    joints[4, joint_slice] = value
    clip = Clip("a", None, joints[None], np.ones((1, 9, 25), bool))
    assert find_outlier_frames(clip).tolist() == [4]


def test_inspect_matches_joints_to_another_layout_by_name(cli, tmp_path):
    file = w.write_ntu(tmp_path / "a/b", w.create_motion())
    report = json.loads(cli("inspect", file, "--layout", "kinect-v1", "--json").out)
    assert (report["layout"], report["joints"]) == ("kinect-v1", 20)
    expected = load(file)[0].joints[:, :, [0, 1, 20, *range(3, 20)]]
    np.testing.assert_array_equal(load(file, "kinect-v1")[0].joints, expected)


def test_inspect_reports_outlier_frames(cli, tmp_path):
    joints = w.create_motion(frames=9)
    joints[2, 3, 0] = 700
    report = json.loads(cli("inspect", w.write_npy(tmp_path / "a/b", joints), "--json").out)
    assert report["outlier_frames"] == {"a/b": [2]} and "a/b (frame 2)" in report["notes"][-1]


def create_rigid_clips(order):
    """Return Kinect v1 bodies that swing their arms, with the joints in ``order``."""
    angles = np.linspace(0, 3, 12)[:, None]
    joints = np.zeros((12, 20, 3))
    joints[:, :4, 1] = 0, 0.1, 0.45, 0.65
    for side, arm, leg in ((-1, slice(4, 8), slice(12, 16)), (1, slice(8, 12), slice(16, 20))):
        reach = np.array([0, 0.28, 0.52, 0.6])
        joints[:, arm, 0] = side * (0.18 + reach * np.sin(angles))
        joints[:, arm, 1] = 0.38 - reach * np.cos(angles)
        joints[:, leg, 0], joints[:, leg, 1] = 0.1 * side, (-0.08, -0.5, -0.9, -0.96)
    return [Clip("a", None, joints[None, :, order], np.ones((1, 12, 20), bool))]


def test_layout_warnings_name_the_layout_that_fits():
    kinect, utd_order = get_layout("kinect-v1"), [3, 2, 1, 0, *range(4, 20)]
    assert not list(iter_layout_warnings(create_rigid_clips(list(range(20))), kinect))
    assert not list(iter_layout_warnings(create_rigid_clips(utd_order), get_layout("utd")))
    (warning,) = iter_layout_warnings(create_rigid_clips(utd_order), kinect)
    assert warning.endswith("Pass --layout utd.")


def test_layout_warnings_name_bones_of_varying_length():
    order = [*range(7), 11, 8, 9, 10, 7, *range(12, 20)]  # The hands are swapped.
    (warning,) = iter_layout_warnings(create_rigid_clips(order), get_layout("kinect-v1"))
    assert "left_wrist to left_hand" in warning and "knee" not in warning
