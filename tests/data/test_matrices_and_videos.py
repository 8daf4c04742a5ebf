"""Ready matrices, videos and directories of frames."""

import itertools
import sys
from collections import Counter

import numpy as np
import pytest

from hypergraph_ar.data.loading import load, read_clips
from hypergraph_ar.errors import InputError
from tests.helpers import writers as w


def count_per_class(data, indices):
    return set(Counter(data.labels[index] for index in indices).values())


def test_fpha_covariances_keep_their_folders_and_the_zero_matrix(tmp_path):
    for subset, label in itertools.product(("train", "val"), (1, 2, 10)):
        w.write_mat(
            tmp_path / f"FPHA/{subset}/{label}/1",
            w.create_covariance(seed=label + len(subset)),
            "temp_2",
        )
    zero = w.write_mat(tmp_path / "FPHA/val/2/907", np.zeros((6, 6), np.uint8), "temp_2")
    data = load(tmp_path)
    assert (data.layout.name, data.layout.bones, data.classes) == ("matrix", (), ("1", "2", "10"))
    assert (len(data.split().train), len(data.split().test)) == (3, 4)
    assert all(clip.joints.shape == (1, 1, 6, 6) and clip.mask.all() for clip in data)
    np.testing.assert_allclose(data[0].joints[0, 0], w.create_covariance(seed=6), rtol=1e-6)
    assert not read_clips(zero, data.layout)[0].joints.any()


@pytest.mark.parametrize(("value", "message"), [(np.nan, "NaN"), (9, "not symmetric")])
def test_load_rejects_invalid_matrix(value, message, tmp_path):
    matrix = w.create_covariance()
    w.write_npy(tmp_path / "a/good", matrix)
    matrix[1, 4] = value
    w.write_npy(tmp_path / "a/bad", matrix)
    with pytest.raises(InputError, match=rf"bad\.npy: row 1, column 4: .*{message}"):
        load(tmp_path)


def test_matrix_layout_rejects_other_kinds_and_sizes(tmp_path):
    layout = load(w.write_npy(tmp_path / "six", w.create_covariance())).layout
    with pytest.raises(InputError, match=r"size 7.*'matrix' of size 6"):
        read_clips(w.write_npy(tmp_path / "seven", w.create_covariance(7)), layout)
    with pytest.raises(InputError, match=r"'ntu'.*'matrix'"):
        read_clips(w.write_ntu(tmp_path / "a", w.create_motion()), layout)


def test_sampled_protocols_draw_their_counts_from_each_class(tmp_path):
    for label, take in itertools.product(range(2), range(105)):
        w.write_npy(tmp_path / f"{label}/{take}", w.create_covariance(2, seed=200 * label + take))
    data = load(tmp_path)
    assert data.split().name == "hold-out"
    for name, train, test in (("cg", 20, 85), ("ucf-sub", 70, 30)):
        split = data.split(name)
        assert (count_per_class(data, split.train), count_per_class(data, split.test)) == (
            {train},
            {test},
        )
        assert not set(split.train) & set(split.test)


def test_frames_are_gray_resized_and_sorted(tmp_path):
    images = w.create_moving_bar(frames=12)
    images[:, 0] = 0
    (clip,) = load(w.write_frames(tmp_path, images))
    expected = images.reshape(12, 20, 2, 20, 3).mean((2, 4)).reshape(1, 12, 400, 1) / 255
    np.testing.assert_allclose(clip.joints, expected, atol=1e-6)
    assert clip.layout.name == "pixels" and clip.mask.all()


def test_cambridge_gesture_classes_are_below_sets(tmp_path):
    for seed, parts in enumerate(itertools.product((1, 2), range(2), range(11))):
        w.write_frames(tmp_path / "Set{}/{:04}/{:04}".format(*parts), w.create_moving_bar(2, seed))
    data = load(tmp_path)
    assert (data.classes, data.split().name) == (("0000", "0001"), "cg")
    assert count_per_class(data, data.split().train) == {20}


@pytest.mark.parametrize("suffix", [".avi", ".mp4"])
def test_video_equals_frame_directory(suffix, tmp_path):
    pytest.importorskip("av")
    (video,) = load(w.write_video(tmp_path / f"a{suffix}", w.create_moving_bar()))
    (frames,) = load(w.write_frames(tmp_path / "b", w.create_moving_bar()))
    np.testing.assert_allclose(video.joints, frames.joints, atol=0.05)


def test_ucf101_uses_split_lists(tmp_path):
    pytest.importorskip("av")
    names = [f"{c}/v_{c}_g0{g}_c01.avi" for g in (1, 2) for c in ("Biking", "Diving", "YoYo")]
    for seed, name in enumerate(names):
        w.write_video(tmp_path / "UCF-101" / name, w.create_moving_bar(2, 9 * seed))
    w.write(tmp_path / "info.json", {"version": 1})
    w.write(tmp_path / "ucfTrainTestlist/trainlist01.txt", " 1\r\n".join([*names[3:], ""]))
    w.write(tmp_path / "ucfTrainTestlist/testlist01.txt", "\r\n".join(names[:3]))
    w.write(tmp_path / "classes.txt", "biking\n\nYoYo\n")
    data = load(tmp_path)
    assert (data.classes, len(data.skipped)) == (("Biking", "YoYo"), 2)
    assert [data.ids[index] for index in data.split("split1").test] == [
        "v_Biking_g01_c01",
        "v_YoYo_g01_c01",
    ]


def test_video_playlist_opens_no_other_file(tmp_path):
    pytest.importorskip("av")
    w.write_video(tmp_path / "other.avi", w.create_moving_bar())
    with pytest.raises(InputError, match=r"list\.avi"):
        load(w.write(tmp_path / "list.avi", "ffconcat version 1.0\nfile other.avi\n"))


def test_video_error_names_missing_decoder(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "av", None)
    with pytest.raises(InputError, match=r"hypergraph-ar\[video\]"):
        load(w.write(tmp_path / "a.avi", "?"))


def test_load_ignores_images_beside_poses_by_default(tmp_path):
    w.write_npy(tmp_path / "wave/take", w.create_motion())
    w.write_frames(tmp_path / "wave/take", w.create_moving_bar())
    assert (load(tmp_path).layout.name, len(load(tmp_path, "pixels"))) == ("ntu", 1)
