"""The ways in which pose tools, and the scripts around them, save one clip."""

import pickle
import re

import numpy as np
import pytest

from hypergraph_ar.data.loading import load
from hypergraph_ar.errors import InputError
from hypergraph_ar.layouts import get_layout
from tests.helpers import writers as w

NAMES = get_layout("mediapipe").joints


def assert_holds(path, joints, layout=None):
    (clip,) = load(path, layout)
    assert clip.mask.all()
    np.testing.assert_allclose(clip.joints, joints.reshape(-1, *joints.shape[-3:]), atol=1e-4)


def test_track_people_handles_reordered_detections(tmp_path):
    large, small = 1.5 * w.create_pixels("body25"), w.create_pixels("body25", seed=1) + 500
    for index in range(6):
        frame = w.create_openpose_frame([large[index], small[index]][:: 1 if index % 2 else -1])
        w.write(tmp_path / f"v_{index:012}_keypoints.json", frame)
    assert_holds(tmp_path, np.stack([large, small]))


def test_select_actors_caps_people_and_masks_absent_ones(tmp_path):
    people = np.stack([w.create_pixels(seed=n) * (1 - n / 10) + 400 * n for n in range(8)])
    people[:, 0], people[2:, 1:3] = 0, 0
    data = load(w.write_pyskl(tmp_path / "a", {"a": (0, people)}))
    assert data[0].mask.all(2).tolist() == [[False] + [True] * 5] * 2
    assert "Only the 2 most active people were kept." in data.notes


def test_missing_frame_is_masked(tmp_path):
    directory = w.write_openpose(tmp_path, w.create_pixels("body25"))
    (directory / "video_000000000002_keypoints.json").unlink()
    assert load(directory)[0].mask.any(2).tolist() == [[True, True, False, True, True, True]]


def test_openpose_separates_videos_in_one_directory(tmp_path):
    for video in ("take1", "take2"):
        for index, pose in enumerate(w.create_pixels("body25")):
            w.write(
                tmp_path / f"wave/{video}_{index:012}_keypoints.json",
                w.create_openpose_frame([pose]),
            )
    assert load(tmp_path).ids == ["wave/take1", "wave/take2"]


def test_alphapose_frames_are_sorted_by_number(tmp_path):
    assert_holds(
        w.write_coco(tmp_path / "a", w.create_pixels(frames=12)), w.create_pixels(frames=12)
    )


def test_mmpose_reads_layout_from_meta_info(tmp_path):
    meta = {"keypoint_id2name": {"1": "tail", "0": "snout"}, "skeleton_links": [[0, 1]]}
    frames = [{"frame_id": 1, "instances": [{"keypoints": [[1, 2], [3, 4]]}]}]
    layout = load(w.write(tmp_path / "a.json", {"meta_info": meta, "instance_info": frames})).layout
    assert (layout.joints, layout.bones) == (("snout", "tail"), ((0, 1),))


@pytest.mark.parametrize(
    "frame",
    [
        w.create_landmarks,
        lambda pose: {"pose_landmarks": [w.create_landmarks(pose)]},
        lambda pose: {"pose_landmarks": {"landmark": w.create_landmarks(pose)}},
        lambda pose: {
            "Landmarks": w.create_landmarks(pose * 2),
            "worldLandmarks": w.create_landmarks(pose),
        },
        lambda pose: {"landmarks": w.with_confidence(pose)},
        lambda pose: dict(
            sorted(zip(map(str.upper, NAMES), w.create_landmarks(pose), strict=True))
        ),
        lambda pose: [
            {"id": index, **point} for index, point in enumerate(w.create_landmarks(pose))
        ][::-1],
    ],
)
@pytest.mark.parametrize(
    "wrap",
    [
        list,
        lambda frames: {"fps": 30, "data": frames},
        lambda frames: {f"frame_{index}": frame for index, frame in enumerate(frames)},
    ],
)
def test_mediapipe_variants_agree(frame, wrap, tmp_path):
    joints = w.create_motion("mediapipe", frames=3)
    assert_holds(w.write(tmp_path / "a.json", wrap(list(map(frame, joints)))), joints)


def test_mediapipe_masks_omitted_landmarks(tmp_path):
    frames = [
        dict(zip(NAMES, w.create_landmarks(pose), strict=True))
        for pose in w.create_motion("mediapipe")
    ]
    del frames[0]["nose"]
    (clip,) = load(w.write(tmp_path / "a.json", [None, *frames]))
    assert np.argwhere(~clip.mask[0, 1:]).tolist() == [[0, 0]] and not clip.mask[0, 0].any()


def test_deeplabcut_reads_video_once(tmp_path):
    w.write_deeplabcut(tmp_path / "m1DLC", w.create_pixels(seed=1))
    w.write_deeplabcut(tmp_path / "m1DLC_filtered", w.create_pixels())
    w.write(tmp_path / "m1DLC_meta.pickle", pickle.dumps({"data": {"nframes": 6}}))
    for stray in ("m1DLC.h5", "m1.mp4", "m1DLC_labeled.mp4", "plots/1.png", "plots/2.png"):
        w.write(tmp_path / stray, b"?")
    assert_holds(tmp_path, w.create_pixels())


ARM = """HIERARCHY
ROOT rig:Hips {
  OFFSET 0 0 0
  CHANNELS 6 Xposition Yposition Zposition Zrotation Xrotation Yrotation
  JOINT Upper Arm
  {
    OFFSET 0 2 0
    CHANNELS 3 Xrotation Yrotation Zrotation
    JOINT ROOT_Hand
    {
      OFFSET 1 0 0
      CHANNELS 3 Zrotation Xrotation Yrotation
      End site
      {
        OFFSET 1 0 0
      }
    }
  }
}
MOTION
Frames:\t2
Frame Time:\t.04

0 0 0 0 0 0 0 0 0 0 0 0
5 0 1 90 0 0 90 90 0 0 0 0

"""


def test_bvh_rotations_are_applied_in_the_order_of_their_channels(tmp_path):
    path = w.write(tmp_path / "a.BVH", "\ufeff" + ARM.replace("\n", "\r\n"))
    # Rx(90) Ry(90) takes x to y, and the root's Rz(90) takes y to -x.
    rest = [[0, 0, 0], [0, 2, 0], [1, 2, 0], [2, 2, 0]]
    assert_holds(path, np.array([rest, [[5, 0, 1], [3, 0, 1], [2, 0, 1], [1, 0, 1]]]))
    (clip,) = load(path)
    assert clip.layout.joints == ("Hips", "Upper Arm", "ROOT_Hand", "ROOT_Hand_end")
    assert (clip.layout.bones, clip.frame_rate) == (((0, 1), (1, 2), (2, 3)), 25)


def test_bvh_omits_reference_root(tmp_path):
    near, far = (load(w.write_reference_bvh(tmp_path / str(x), x)) for x in (0, 700))
    assert near.layout.joints == ("Hips", "Chest", "Chest_end") and near.layout.torso == (0,)
    np.testing.assert_allclose(far[0].joints - (700, 0, 0), near[0].joints, atol=1e-3)
    # The chest turns by 90 degrees about z in the last frame, which only its End Site shows.
    np.testing.assert_allclose(near[0].joints[0, 3, 2], [-7, 120, 5], atol=1e-4)


@pytest.mark.parametrize(
    ("name", "resave"),
    [
        ("ntu", lambda text: "\r".join(text.splitlines())),
        ("bvh", lambda text: "\r".join(text.splitlines())),
        ("sbu", lambda text: text.replace(",", ";")),
        ("sbu", lambda text: text.replace(",", ";").replace(".", ",")),
        ("sbu", lambda text: re.sub(r"[^,\n]+", r'"\g<0>"', text)),
    ],
)
def test_resaved_text_equals_original(name, resave, tmp_path):
    path, _, _ = w.write_single(name, tmp_path)
    expected = load(path)[0].digest
    assert load(w.write(path, resave(path.read_text())))[0].digest == expected


def test_bvh_rejects_missing_frames(tmp_path):
    with pytest.raises(InputError, match="after 2 of its 9 frames"):
        load(w.write(tmp_path / "a.bvh", ARM.replace("Frames:\t2", "Frames: 9")))


@pytest.mark.parametrize(
    "store",
    [
        lambda path, joints: w.write_mat(path, joints.transpose(1, 2, 0), "d_skel"),
        lambda path, joints: w.write_npy(path, joints.transpose(2, 0, 1)),
        lambda path, joints: w.write_npy(path, joints[:, None]),
        lambda path, joints: w.write_npy(path, np.asfortranarray(joints.astype(">f8"))),
        lambda path, joints: w.write_npy(path, joints.reshape(6, -1)),
        lambda path, joints: w.write_npy(path, w.with_confidence(joints)),
        lambda path, joints: w.write_npz(path, arr_0=joints, fps=30, names=np.array([{}])),
        lambda path, joints: w.write(path.with_suffix(".json"), {"fps": 30, "keypoints": joints}),
        lambda path, joints: w.write(path.with_suffix(".pkl"), pickle.dumps(joints)),
        lambda path, joints: w.write_table(path.with_suffix(".txt"), joints.reshape(6, -1), " "),
        lambda path, joints: w.write_table(path.with_suffix(".csv"), joints.reshape(6, -1)),
    ],
)
def test_arrays_reorder_axes_with_layout(store, tmp_path):
    assert_holds(
        store(tmp_path / "a", w.create_motion("kinect-v1")),
        w.create_motion("kinect-v1"),
        "kinect-v1",
    )


def test_square_clip_is_not_read_as_matrix(tmp_path):
    joints = w.create_motion("sbu", frames=45)
    assert_holds(w.write_npy(tmp_path / "a", joints.reshape(45, 45)), joints, "sbu")


def test_arrays_mask_joints_by_confidence(tmp_path):
    scores = np.ones((6, 17))
    scores[3, 5] = 0.01
    (clip,) = load(w.write_npz(tmp_path / "a", keypoints=w.create_pixels(), scores=scores))
    assert np.argwhere(~clip.mask).tolist() == [[0, 3, 5]]


@pytest.mark.parametrize("joints", [w.create_motion("msr"), np.full((4, 25, 3), 0.5)])
def test_arrays_require_layout_if_ambiguous(joints, tmp_path):
    with pytest.raises(InputError, match="--layout"):
        load(w.write_npy(tmp_path / "a", joints))
