"""Pose tools' files keep every landmark, person and class that they state."""

import json

import numpy as np
import pytest

from hypergraph_ar.data.loading import load
from hypergraph_ar.errors import InputError
from hypergraph_ar.layouts import BUILTIN
from tests.helpers import writers as w


def load_complete_clip(path, expected, layout=None):
    (clip,) = load(path, layout)
    assert clip.mask.all()
    np.testing.assert_allclose(clip.joints, expected.reshape(-1, *expected.shape[-3:]), atol=1e-4)
    return clip


def write_holistic_array(path, joints):
    return w.write_npy(path, w.with_holistic_visibility(joints))


def create_holistic_vectors(joints):
    parts = w.with_confidence(joints[:, :33]), joints[:, 33:]
    return np.hstack([part.reshape(len(joints), -1) for part in parts])


@pytest.mark.parametrize(
    ("write", "count", "layout"),
    [
        (w.write_holistic_csv, 75, None),
        (w.write_holistic_json, 75, None),
        (w.write_holistic_json, 543, None),
        (write_holistic_array, 543, "mediapipe-holistic"),
        (lambda path, joints: w.write_npy(path, create_holistic_vectors(joints)), 75, None),
    ],
)
def test_holistic_keeps_hands_and_face(write, count, layout, tmp_path):
    joints = w.create_fractions(3, count, 3)
    load_complete_clip(write(tmp_path / "a", joints), joints, layout)


def test_holistic_masks_undetected_hand(tmp_path):
    path = w.write_holistic_json(tmp_path / "a", w.create_fractions(3, 75, 3))
    frames = json.loads(path.read_text())
    frames[1]["left_hand_landmarks"] = None
    (clip,) = load(w.write(path, frames))
    assert np.argwhere(~clip.mask[0]).tolist() == [[1, joint] for joint in range(33, 54)]
    assert (clip.layout.name, clip.up_axis) == ("mediapipe-pose-hands", "-y")


def test_holistic_frame_files_form_clips_in_numeric_order(tmp_path):
    joints = w.create_fractions(11, 543, 3)
    for take in ("hello/0", "hello/1", "thanks/0"):
        for frame, vector in enumerate(create_holistic_vectors(joints)):
            w.write_npy(tmp_path / take / str(frame), vector)
    data = load(tmp_path)
    assert (data.labels, data.layout.name) == (["hello", "hello", "thanks"], "mediapipe-holistic")
    np.testing.assert_array_equal(data[2].joints[0], joints)


def test_zero_confidence_of_few_joints_is_masked(tmp_path):
    values = w.with_confidence(w.create_motion())
    values[:, 3, 3] = 0
    assert np.flatnonzero(~load(w.write_npy(tmp_path / "a", values))[0].mask[0, 0]).tolist() == [3]


@pytest.mark.parametrize("key", ["multi_hand_landmarks", "multiHandLandmarks", "hand_landmarks"])
def test_mediapipe_hands_have_hand_layout(key, tmp_path):
    joints = w.create_fractions(3, 21, 3)
    frames = [{key: [w.create_landmarks(pose)]} for pose in joints]
    clip = load_complete_clip(w.write(tmp_path / "a.json", {"fps": 24, "frames": frames}), joints)
    assert (clip.layout.name, clip.frame_rate) == ("mediapipe-hand", 24)


@pytest.mark.parametrize("name", ["body25", "body25b"])
def test_openpose_infers_body_model(name, tmp_path):
    joints = w.create_pixels(name)
    clip = load_complete_clip(w.write_openpose(tmp_path, joints), joints)
    assert (clip.layout.name, clip.up_axis) == (name, "-y")


def test_openpose_reports_undecided_body_model(tmp_path):
    path = w.write_openpose(tmp_path, w.create_fractions(20, 25, 2))
    assert "--layout body25b" in load(path).notes[0]
    assert load(path, "body25b").layout.name == "body25b"


def test_openpose_keeps_hands(tmp_path):
    joints = np.hstack([w.create_pixels("body25"), 100 * w.create_fractions(6, 42, 2)])
    path = w.write_openpose_with_hands(tmp_path, joints)
    assert load_complete_clip(path, joints).layout.index("right_hand_wrist") == 46
    load_complete_clip(path, joints[:, :25], "body25")


def test_alphapose_frames_by_image_name_are_sorted(tmp_path):
    joints = w.create_pixels("openpose18", 11)
    frames = {f"{n}.jpg": w.create_openpose_frame([pose]) for n, pose in enumerate(joints)}
    load_complete_clip(w.write(tmp_path / "a.json", dict(sorted(frames.items()))), joints)


@pytest.mark.parametrize(("count", "name"), [(26, "halpe26"), (133, "coco-wholebody")])
def test_coco_results_infer_layout(count, name, tmp_path):
    joints = w.create_fractions(3, count, 2)
    assert load_complete_clip(w.write_coco(tmp_path / "a", joints), joints).layout.name == name


def test_mmpose_reads_mirror_pairs(tmp_path):
    meta = {"keypoint_id2name": dict(enumerate("abc")), "flip_indices": [2, 1, 0]}
    frames = [{"frame_id": 0, "instances": [{"keypoints": w.create_fractions(3, 2)}]}]
    path = w.write(tmp_path / "a.json", {"meta_info": meta, "instance_info": frames})
    assert load(path).layout.mirror == ((0, 2),)


@pytest.mark.parametrize("is_flat", [False, True])
def test_ultralytics_summaries_are_read(is_flat, tmp_path):
    joints = w.create_pixels()
    entries = [
        {"frame": n, "keypoints": {"x": pose[:, 0], "y": pose[:, 1], "visible": [1] * 17}}
        for n, pose in enumerate(joints)
    ]
    content = entries[::-1] if is_flat else [[entry] for entry in entries]
    assert load_complete_clip(w.write(tmp_path / "a.json", content), joints).layout.name == "coco17"


@pytest.mark.parametrize("suffix", [[], [0.8], [7], [0.8, 7]])
def test_ultralytics_label_files_form_clip(suffix, tmp_path):
    joints = w.create_fractions(11, 17, 2)
    for frame, pose in enumerate(w.with_confidence(joints), 1):
        row = [0, 0.5, 0.5, 0.9, 0.9, *pose.ravel(), *suffix]
        w.write_table(tmp_path / f"cam2_{frame}.txt", [row], " ")
    load_complete_clip(tmp_path, joints)


def test_numbered_text_files_with_frame_counter_stay_clips(tmp_path):
    rows = [[n, *pose.ravel()] for n, pose in enumerate(w.create_fractions(5, 17, 2))]
    for take in (1, 2):
        w.write_table(tmp_path / f"take_{take}.txt", rows, " ")
    assert [clip.joints.shape for clip in load(tmp_path, "coco17")] == [(1, 5, 17, 2)] * 2


def test_azure_kinect_has_layout_and_frame_rate(tmp_path):
    joints = w.create_motion("azure-kinect")
    names = [
        "_".join(name.replace("hand_tip", "handtip").split("_")[:: -1 if "t_" in name else 1])
        for name in BUILTIN["azure-kinect"].joints
    ]
    frames = [
        {"frame_id": n, "timestamp_usec": 40_000 * n, "bodies": [{"joint_positions": pose}]}
        for n, pose in enumerate(joints)
    ]
    content = {"bone_list": [], "frames": frames, "joint_names": list(map(str.upper, names))}
    clip = load_complete_clip(w.write(tmp_path / "a.json", content), joints)
    assert (clip.layout.name, clip.frame_rate, clip.up_axis) == ("azure-kinect", 25, "-y")


def test_ctrgcn_removes_copied_person(tmp_path):
    joints = w.create_motion()
    rows = np.tile(joints.reshape(1, 6, 75), 2)
    path = w.write_npz(tmp_path / "a", x_train=rows, y_train=[0], x_test=rows + 1, y_test=[1])
    np.testing.assert_array_equal(load(path)[0].joints, joints[None])


@pytest.mark.parametrize("template", ["inst{}.{}.{}", "Person{} {} {}", "actor{}:{}_{}"])
def test_table_separates_people_by_prefix(template, tmp_path):
    joints = w.create_fractions(4, 2, 3, 2) * [[[9]], [[1]]] + [[[0]], [[50]]]
    header = [template.format(n, joint, axis) for n in (0, 1) for joint in "abd" for axis in "xy"]
    path = w.write_table(tmp_path / "a.csv", [header, *joints.reshape(4, -1)])
    assert load_complete_clip(path, joints.swapaxes(0, 1)).layout.joints == ("a", "b", "d")


@pytest.mark.parametrize("column", [0, 34])
def test_bare_table_rejects_unnamed_class_column(column, tmp_path):
    rows = np.insert(w.create_fractions(6, 34), column, [0, 0, 1, 1, 2, 2], axis=1)
    with pytest.raises(InputError, match=f"column {column + 1}: .*may be a class"):
        load(w.write_table(tmp_path / "a.csv", rows), "coco17")


def load_with_column(directory, column):
    rows = w.create_wide_rows(w.create_pixels())
    rows = [[cell, *row[1:]] for cell, row in zip(column, rows, strict=True)]
    return load(w.write_table(directory / "a.csv", rows))


def test_table_reads_or_names_class_column(tmp_path):
    assert load_with_column(tmp_path, ["Class ID", *"aaabbb"]).labels == ["a", "b"]
    assert "not read: asana" in load_with_column(tmp_path, ["asana", *"aaabbb"]).notes[0]


def test_table_orders_frames_by_image_number(tmp_path):
    (clip,) = load_with_column(tmp_path, ["image", *(f"{n}.jpg" for n in (10, 11, 12, 7, 8, 9))])
    np.testing.assert_allclose(clip.joints[0], np.roll(w.create_pixels(), 3, 0), atol=1e-4)


@pytest.mark.parametrize(
    ("heading", "format_time", "expected"),
    [
        ("time", lambda n: n / 25, 25),
        ("Time (ms)", lambda n: 40 * n, 25),
        ("timestamp", lambda n: 1_700_000_000_000 + 50 * n, 20),
        ("time", lambda n: f"12:00:{n / 10:06.3f}", 10),
        ("time", lambda n: 5 * n, None),
    ],
)
def test_time_column_gives_frame_rate_and_gaps(heading, format_time, expected, tmp_path):
    frames = [0, 1, 2, 5, 6, 7]
    (clip,) = load_with_column(tmp_path, [heading, *map(format_time, frames)])
    assert clip.frame_rate == (expected and pytest.approx(expected, rel=1e-4))
    assert np.flatnonzero(clip.mask[0, :, 0]).tolist() == (frames if expected else [*range(6)])


@pytest.mark.parametrize("intruder", ["furniture", "scrambled", "passer-by"])
def test_crowd_keeps_both_actors(intruder, tmp_path):
    random = np.random.default_rng(0)
    actors = np.stack([w.create_motion(frames=30, seed=n) + np.array([n, 0, 0]) for n in range(2)])
    actors[:, :, [5, 6, 7, 21, 22], 2] += 0.3 * np.sin(np.arange(30) / 3)[:, None]
    pose, travel = actors[0, 0], np.linspace(0, 1, 30)[:, None, None]
    other = {
        "furniture": 0.3 * pose + random.normal(0, 0.15, (30, 25, 3)),
        "scrambled": random.permutation(pose) + 0.3 * travel * random.normal(size=(25, 3)),
        "passer-by": pose + 4 * travel,
    }[intruder]
    data = load(w.write_npy(tmp_path / "a", np.stack([other + 5, *actors])))
    np.testing.assert_allclose(sorted(data[0].joints.tolist()), actors, atol=1e-6)
    assert "Only the 2 most active people were kept." in data.notes


def test_kinetics_rejects_conflicting_label(tmp_path):
    path = tmp_path / "kinetics_train/abcdefghijk"
    w.write_kinetics(path, w.create_pixels("openpose18"), "juggling", 4)
    entry = {"has_skeleton": True, "label": "yoga", "label_index": 9}
    w.write(tmp_path / "kinetics_train_label.json", {path.name: entry})
    with pytest.raises(InputError, match=r"abcdefghijk.*juggling.*yoga"):
        load(tmp_path)


def test_pyskl_numbered_splits_are_folds(tmp_path):
    clips = {name: (n % 2, w.create_motion(seed=n)) for n, name in enumerate("abcdef")}
    split = {}
    for number, held_out in enumerate(("ab", "cd", "ef"), 1):
        split[f"fold{number}_val"] = list(held_out)
        split[f"fold{number}_train"] = [name for name in clips if name not in held_out]
    assert load(w.write_pyskl(tmp_path / "a", clips, split)).folds == ("fold1", "fold2", "fold3")
