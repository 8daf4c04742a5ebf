"""The published datasets and their protocols."""

import itertools

import numpy as np
import pytest

from hypergraph_ar.data.loading import load
from hypergraph_ar.errors import InputError
from tests.helpers import writers as w


def get_split_sizes(data):
    return {name: (len(split.train), len(split.test)) for name, split in data.protocols.items()}


def test_nw_ucla_has_the_published_counts(real_data):
    data = load(real_data("nw-ucla"))
    assert (len(data), len(data.classes), data.split().name) == (1484, 10, "xview")
    assert get_split_sizes(data)["xview"] == (1020, 464)
    assert data[data.find_index("a12_s01_e01_v01")].label == "carry"


def test_nw_ucla_repeats_two_classes_of_view_2_in_view_3(real_data):
    data = load(real_data("nw-ucla"))
    pairs = [(data.ids[a], data.ids[b]) for a, b in data.find_duplicates(data.split())]
    assert len(pairs) == 95 and {test[:3] for _, test in pairs} == {"a02", "a03"}
    assert all(train.replace("v02", "v03") == test for train, test in pairs)


def test_msraction3d_has_the_published_counts(real_data):
    data = load(real_data("msraction3d"))
    assert (get_split_sizes(data), len(data.classes), len(data.skipped)) == (
        {"xsub": (284, 273)},
        20,
        10,
    )
    assert sum(not clip.mask.any(2).all() for clip in data) == 13


def test_sbu_has_the_published_folds(real_data):
    data = load(real_data("sbu"))
    assert [test for _, test in get_split_sizes(data).values()] == [55, 52, 56, 54, 65]
    assert (len(data), len(data.classes), len(data.folds)) == (282, 8, 5)
    assert "fold 1 of 5" in data.split().description
    assert data.split("Fold-3").name == "fold3"


@pytest.mark.parametrize(
    ("name", "shape"),
    [
        ("openpose", (1, 9, 137, 2)),
        ("kinetics_skeleton", (1, 150, 18, 2)),
        ("deeplabcut/single_animal.csv", (1, 12, 4, 2)),
        ("deeplabcut/multi_animal.csv", (2, 31, 3, 2)),
    ],
)
def test_real_samples_load(real_data, name, shape):
    (clip,) = load(real_data("samples") / name)
    assert (clip.joints.shape, clip.label) == (shape, None)
    assert np.isfinite(clip.joints).all() and not clip.joints[~clip.mask].any()


def test_coco_rejects_still_images(real_data):
    files = list((real_data("samples") / "coco_results").iterdir())
    assert len(files) == 2
    for file in files:
        with pytest.raises(InputError, match="separate still images"):
            load(file)


def write_ntu(directory, setups):
    for seed, numbers in enumerate(itertools.product(setups, (1, 2), (1, 3), (1, 60))):
        name = "S{:03}C{:03}P{:03}R001A{:03}".format(*numbers)
        w.write_ntu(directory / name, w.create_motion(frames=2, seed=seed))
    return load(directory)


def collect_train_id_parts(data, protocol, part):
    return {data.ids[index][part] for index in data.split(protocol).train}


def test_ntu60_splits_by_performer_and_camera_and_says_it_is_partial(tmp_path):
    data = write_ntu(tmp_path, [1])
    assert (list(data.protocols), data.classes) == (["xsub", "xview"], ("A001", "A060"))
    assert collect_train_id_parts(data, "X-Sub", slice(8, 12)) == {"P001"}
    assert collect_train_id_parts(data, "X-View", slice(4, 8)) == {"C002"}
    assert "partial copy, with 4 of the 40,091" in " ".join(data.notes)


def test_ntu120_splits_by_setup(tmp_path):
    data = write_ntu(tmp_path, [1, 18])
    assert collect_train_id_parts(data, "xset", slice(4)) == {"S018"}
    assert data.split("xsub").published == (63_026, 50_919)


def test_ntu_excludes_listed_missing_clips(tmp_path):
    w.write(tmp_path / "NTU_RGBD_samples_with_missing_skeletons.txt", "S001C001P001R001A001\r\n")
    data = write_ntu(tmp_path, [1])
    assert len(data) == 7 and "S001C001P001R001A001.skeleton" in data.skipped[0]


def test_kinetics_uses_directories_and_finds_empty_clips_from_their_content(tmp_path):
    for seed, (subset, label) in enumerate(itertools.product(("train", "val"), (1, 0))):
        joints = w.create_pixels("openpose18", seed=seed)
        w.write_kinetics(
            tmp_path / f"kinetics_{subset}/c{seed}", joints, ("walk", "run")[label], label
        )
    w.write_kinetics(tmp_path / "kinetics_test/unknown", w.create_pixels("openpose18", seed=9))
    w.write_kinetics(tmp_path / "kinetics_val/absent", w.create_pixels("openpose18"), "run", 1)
    empty = {"data": [{"frame_index": 1, "skeleton": []}], "label": "run", "label_index": 1}
    w.write(tmp_path / "kinetics_val/empty.json", empty)
    listed = {"empty": {"has_skeleton": True}, "absent": {"has_skeleton": False}}
    w.write(tmp_path / "kinetics_val_label.json", listed)
    data = load(tmp_path)
    assert (get_split_sizes(data), data.classes) == ({"given": (2, 2)}, ("walk", "run"))
    assert "empty.json: no frame contains a body" in data.skipped[0]
    assert "absent.json" in data.skipped[1]


def test_fpha_uses_its_split_file(tmp_path):
    takes = [f"Subject_{n}/{action}/1" for n in (1, 2, 3) for action in ("pour_milk", "write")]
    for seed, take in enumerate(takes):
        w.write_fpha(
            tmp_path / "Hand_pose_annotation_v1" / take, w.create_motion("fpha", seed=seed)
        )
    lines = ["Training 2", *(f"{take} 0" for take in takes[2:4]), "Test 2", *takes[:2]]
    w.write(tmp_path / "data_split_action_recognition.txt", "\n".join(lines))
    for path in (tmp_path, tmp_path / "Hand_pose_annotation_v1"):
        data = load(path)
        assert [data.ids[index] for index in data.split().train] == takes[2:4]
        assert data.classes == ("pour_milk", "write")
        assert "in neither subset of official: 2" in " ".join(data.notes)


def test_msr_screen_coordinates_are_put_in_one_unit(tmp_path):
    x, y, z = np.moveaxis(w.create_motion("msr"), -1, 0)
    screen = np.stack([160 + 285 * x / z, 120 - 285 * y / z, 250 * z, 0 * z], -1).reshape(-1, 4)
    text = "".join("  {:.5e} {:.5e} {:.5e} {:g}\r\n".format(*row) for row in screen)
    (clip,) = load(w.write(tmp_path / "a01_s01_e01_skeleton.txt", text))
    extents = np.ptp(clip.joints * clip.axis_scale, axis=(0, 1, 2))
    np.testing.assert_allclose(extents, np.ptp(w.create_motion("msr"), axis=(0, 1)), rtol=0.1)


def test_pyskl_splits_are_protocols(tmp_path):
    names = [f"S001C001P00{n}R001A00{n % 2 + 1}" for n in range(4)]
    clips = {
        name: (n % 2, w.create_motion(seed=n).astype(np.float16)) for n, name in enumerate(names)
    }
    split = {"xview_train": names[:3], "xview_val": names[3:]}
    split |= {"xsub_train": names[:2], "xsub_val": names[2:]}
    data = load(w.write_pyskl(tmp_path / "ntu60_3danno", clips, split))
    assert list(get_split_sizes(data).items()) == [("xsub", (2, 2)), ("xview", (3, 1))]
    assert data.classes == ("A001", "A002")


def test_labels_that_count_from_one_give_as_many_classes_as_there_are(tmp_path):
    clips = {f"c{label}": (label, w.create_motion(frames=2) + label) for label in range(1, 52)}
    assert load(w.write_pyskl(tmp_path / "a", clips)).classes == tuple(map(str, range(1, 52)))


def test_ctrgcn_is_unpadded_and_keeps_the_joint_at_its_origin(tmp_path):
    clips = [(label, w.create_motion(seed=label)) for label in (0, 59, 1)]
    data = load(w.write_ctrgcn(tmp_path / "NTU60_CV", clips[:2], clips[2:]))
    assert (get_split_sizes(data), data.classes) == ({"xview": (2, 1)}, ("A001", "A002", "A060"))
    assert data[0].mask.shape == (1, 6, 25) and data[0].mask.all()


def test_stgcn_merges_clips_across_protocols(tmp_path):
    clips = [(f"S001C001P00{n}R001A001.skeleton", (0, w.create_motion(seed=n))) for n in range(3)]
    for protocol, cut in (("xsub", 1), ("xview", 2)):
        w.write_stgcn(tmp_path / protocol, dict(clips[:cut]))
        w.write_stgcn(tmp_path / protocol, dict(clips[cut:]), "val")
    data = load(tmp_path)
    assert (len(data), get_split_sizes(data)) == (3, {"xsub": (1, 2), "xview": (2, 1)})


def test_stgcn_takes_kinetics_scores_and_labels_in_an_array(tmp_path):
    joints = w.with_confidence(w.create_pixels("openpose18") / (340, 256) - 0.5)
    joints[2, 4] = 0
    w.write_stgcn(tmp_path, {"a": (0, joints)})
    (tmp_path / "train_label.pkl").unlink()
    w.write_npy(tmp_path / "train_label", [7])
    (clip,) = load(tmp_path)
    assert (clip.label, clip.joints.shape) == ("7", (1, 6, 18, 2))
    assert np.argwhere(~clip.mask).tolist() == [[0, 2, 4]]
