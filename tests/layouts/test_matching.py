"""Joints are matched by name across layouts."""

from dataclasses import replace

import numpy as np
import pytest

from hypergraph_ar.data.clip import Clip, match_clip_to_layout
from hypergraph_ar.data.loading import load
from hypergraph_ar.errors import InputError
from hypergraph_ar.layouts import BUILTIN, Layout
from tests.helpers import writers as w

KINECT = BUILTIN["kinect-v1"]


def list_source_indices(source, target):
    count = len(source.joints)
    joints = np.arange(count, dtype=np.float32).repeat(3).reshape(1, 1, count, 3)
    clip = Clip("a", None, joints, np.ones((1, 1, count), bool), source)
    return match_clip_to_layout(clip, target).joints[0, 0, :, 0].tolist()


@pytest.mark.parametrize(
    ("source", "target", "expected"),
    [
        ("ntu", "kinect-v1", [0, 1, 20, *range(3, 20)]),
        ("utd", "kinect-v1", [3, 2, 1, 0, *range(4, 20)]),
        ("azure-kinect", "kinect-v1", [0, 1, 3, 26, 5, 6, 7, 8, 12, 13, 14, 15, *range(18, 26)]),
        ("halpe26", "coco17", list(range(17))),
        ("body25", "openpose18", [*range(8), *range(9, 19)]),
        ("h36m", "sbu", [10, 8, 7, *range(11, 17), 4, 5, 6, 1, 2, 3]),
    ],
)
def test_match_clip_to_layout_uses_names_and_synonyms(source, target, expected):
    assert list_source_indices(BUILTIN[source], BUILTIN[target]) == expected


@pytest.mark.parametrize(
    ("source", "target", "missing"),
    [
        ("kinect-v1", "ntu", "left_hand_tip"),
        ("h36m", "kinect-v1", "left_hand"),
        ("body25b", "body25", "mid_hip"),
    ],
)
def test_match_clip_to_layout_names_missing_joints(source, target, missing):
    with pytest.raises(InputError, match=f"lacks .*{missing}"):
        list_source_indices(BUILTIN[source], BUILTIN[target])


def test_load_rejects_custom_layout_with_other_names(tmp_path):
    fingers = Layout("fingers", tuple(f"finger{n // 4}_{n % 4}" for n in range(20)), ())
    with pytest.raises(InputError, match="lacks finger0_0"):
        load(w.write_nw_ucla(tmp_path / "a", w.create_motion("kinect-v1")), fingers)


@pytest.mark.parametrize("joints", [tuple(map(str, range(20))), ("sacrum", *KINECT.joints[1:])])
def test_custom_layout_may_number_or_rename_joints(joints):
    assert list_source_indices(KINECT, replace(KINECT, joints=joints)) == list(range(20))


def test_custom_layout_overrides_usual_layout_of_tool(tmp_path):
    animal = Layout("animal", tuple(f"part_{chr(97 + n)}" for n in range(17)), ())
    (clip,) = load(w.write_coco(tmp_path / "a", w.create_pixels()), animal)
    np.testing.assert_allclose(clip.joints[0], w.create_pixels(), atol=1e-4)


@pytest.mark.parametrize(
    ("count", "candidates"),
    [(20, "'kinect-v1' or 'msr' or 'utd'"), (21, "'fpha' or 'mediapipe-hand'")],
)
def test_load_names_candidate_layouts(count, candidates, tmp_path):
    with pytest.raises(InputError, match=candidates):
        load(w.write_npy(tmp_path / "a", w.create_fractions(4, count, 3)))


@pytest.mark.parametrize(("name", "expected"), [("utd", "kinect-v1"), ("smpl", "smpl")])
def test_table_with_joint_names_gets_builtin_layout(name, expected, tmp_path):
    header = [f"{joint}_{axis}" for joint in BUILTIN[name].joints for axis in "xyz"]
    path = w.write_table(tmp_path / "a.csv", [header, *w.create_motion(name).reshape(6, -1)])
    assert load(path).layout == BUILTIN[expected]
