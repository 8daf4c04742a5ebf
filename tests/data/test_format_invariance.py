"""Within a layout, the same motion gives the same model input however it was stored."""

import numpy as np
import pytest
import torch

from hypergraph_ar.config import Config
from hypergraph_ar.data.loading import load, read_clips
from hypergraph_ar.data.transforms import SkeletonPipeline, collate
from hypergraph_ar.errors import InputError
from tests.helpers import writers as w


def create_model_input(path, layout):
    data = load(path, layout)
    return SkeletonPipeline(data.layout, Config(frames=8, normalise="body")).eval()(
        *collate([data[0]])
    )


def assert_same_input(path, layout, joints, directory):
    actual, expected = (
        create_model_input(path, layout),
        create_model_input(w.write_npy(directory / "x", joints), layout),
    )
    assert expected[1].all() and expected[0].std() > 0.1
    torch.testing.assert_close(actual, expected, atol=2e-4, rtol=0)


@pytest.mark.parametrize("name", w.SINGLE)
def test_input_is_invariant_to_format(name, tmp_path):
    assert_same_input(*w.write_single(name, tmp_path), tmp_path)


@pytest.mark.parametrize(
    "change",
    [
        lambda joints: joints * 1000,
        lambda joints: joints + np.array([5, -2, 7]),
        lambda joints: joints[..., [0, 2, 1]] * (1, -1, 1),
        lambda joints: joints * (1, -1, 1),
        lambda joints: joints * (1, 1, -1),
        lambda joints: joints - joints[0, 1],
    ],
    ids=["millimetres", "moved", "z up", "y down", "left-handed", "origin at the spine"],
)
def test_input_is_invariant_to_units_axes_and_position(change, tmp_path):
    joints = w.create_motion()
    assert_same_input(w.write_wide(tmp_path / "a", change(joints)), "ntu", joints, tmp_path)


@pytest.mark.parametrize("scale", [(3, 3), (0.001, 0.001), (1, -1)])
def test_input_is_invariant_to_image_size_and_position(scale, tmp_path):
    joints = w.create_pixels()
    assert_same_input(
        w.write_coco(tmp_path / "a", (joints + 70) * scale), "coco17", joints, tmp_path
    )


def test_normalized_landmarks_equal_pixels(tmp_path):
    joints = w.create_motion("mediapipe") * 100 + (200, 50, -300)
    frames = [w.create_landmarks(pose) for pose in joints / (640, 360, 640)]
    path = w.write(tmp_path / "a.json", {"width": 640, "height": 360, "frames": frames})
    assert_same_input(path, "mediapipe", joints, tmp_path)


def test_input_is_invariant_to_person_order(tmp_path):
    pair = np.stack([w.create_motion(), 1.2 * w.create_motion(seed=1) + 1])
    assert_same_input(w.write_npy(tmp_path / "a", pair[::-1]), "ntu", pair, tmp_path)


def test_input_is_invariant_to_padding(tmp_path):
    joints = w.create_motion()
    zeros, looped = np.pad(joints, ((2, 9), (0, 0), (0, 0))), np.tile(joints, (2, 1, 1))
    assert_same_input(w.write_npy(tmp_path / "a", zeros), "ntu", joints, tmp_path)
    assert_same_input(w.write_stgcn(tmp_path / "b", {"a": (0, looped)}), "ntu", joints, tmp_path)


@pytest.mark.parametrize("name", w.SINGLE)
def test_read_clips_equals_load(name, tmp_path):
    path, layout, _ = w.write_single(name, tmp_path)
    data = load(path)
    clips = read_clips(path, data.layout)
    assert data.layout.name == layout
    assert [(clip.id, clip.digest, clip.axis_scale) for clip in clips] == [
        (clip.id, clip.digest, clip.axis_scale) for clip in data
    ]


@pytest.mark.parametrize("name", ["coco", "mmpose", "deeplabcut", "pyskl 2D", "npy with scores"])
def test_read_clips_rejects_other_layout(name, tmp_path):
    path, _, _ = w.write_single(name, tmp_path)
    with pytest.raises(InputError, match=r"clip0.*coco17.*ntu"):
        read_clips(path, "ntu")


def test_read_clips_rejects_other_layout_of_same_size(tmp_path):
    with pytest.raises(InputError, match=r"body25.*ntu"):
        read_clips(w.write_single("openpose", tmp_path)[0], "ntu")
