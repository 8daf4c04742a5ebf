"""NTU's text, and the faults that its real files have."""

import numpy as np
import pytest

from benchmarks.reading import format_ntu_text, read_line_by_line
from hypergraph_ar.data.formats.ntu import parse
from hypergraph_ar.data.loading import load, read_clips
from hypergraph_ar.errors import InputError
from tests.helpers import writers as w

ID = w.BODY_ID


def load_clip(directory, frames):
    return load(w.write(directory / "a.skeleton", format_ntu_text(frames)))[0]


@pytest.mark.parametrize("ending", [b"\r\n", b"\n", b" \n"])
def test_parse_equals_line_by_line_reference(tmp_path, ending):
    random = np.random.default_rng(0)
    joints = random.normal(size=(9, 2, 25, 3)) * 10.0 ** random.integers(-7, 4, (9, 2, 25, 3))
    joints[0, 0, :3] = [[0, 1, -2], [np.nan, 0.5, 10], [-0.0, 1e-12, 123456]]
    text = format_ntu_text([dict(enumerate(bodies, ID)) for bodies in joints]).replace(
        b"\r\n", ending
    )
    expected = read_line_by_line(w.write(tmp_path / "a.skeleton", text))
    np.testing.assert_array_equal(parse(text).joints, expected)


def test_load_skips_empty_and_truncated_files(tmp_path):
    text = w.write_ntu(tmp_path / "good", w.create_motion()).read_bytes()
    w.write(tmp_path / "cut.skeleton", b"\n".join(text.split(b"\n")[:40]))
    w.write(tmp_path / "empty.skeleton", b"")
    data = load(tmp_path)
    assert len(data) == 1 and "Skipped as unusable: 2" in data.notes[-1]
    assert "cut.skeleton: line 40: the file ends inside a frame" in data.skipped[0]
    assert "empty.skeleton: line 1: the file is empty" in data.skipped[1]
    for strictly in (read_clips, lambda path: load(path, strict=True)):
        with pytest.raises(InputError, match=r"cut\.skeleton: line 40"):
            strictly(tmp_path)


def test_load_ignores_archive_with_note(tmp_path):
    w.write_ntu(tmp_path / "good", w.create_motion())
    w.write(tmp_path / "nturgbd_skeletons.zip", b"PK\x03\x04")
    data = load(tmp_path)
    assert (len(data), data.skipped) == (1, ())
    assert "ignored: nturgbd_skeletons.zip" in data.notes[0]


def test_load_masks_empty_frames_and_invalid_joints(tmp_path):
    joints = w.create_motion()
    joints[1, 3, 0], joints[2, 1], joints[4] = np.nan, 0, 0
    clip = load_clip(tmp_path, [{}] * 10 + [{ID: pose} for pose in joints])
    assert clip.mask[0].sum(1).tolist() == [0] * 10 + [25, 24, 24, 25, 0, 25]
    assert np.isfinite(clip.joints).all()


def test_select_actors_prefers_moving_body(tmp_path):
    joints, furniture = w.create_motion(frames=20), 1.3 * w.create_motion(seed=1)[0] + 1
    jitter = np.random.default_rng(0).normal(0, 0.002, (20, 25, 3))
    frames = [{ID: furniture + jitter[index], ID + 9: pose} for index, pose in enumerate(joints)]
    np.testing.assert_allclose(load_clip(tmp_path, frames).joints[0], joints, atol=1e-6)


def test_parse_distinguishes_ids_equal_as_floats(tmp_path):
    near, far = w.create_motion(frames=30), w.create_motion(frames=30, seed=1) + np.array([2, 0, 0])
    frames = [{ID + 20: pose} for pose in near[:10]]
    for index in range(10, 30):
        bodies = [(ID, far[index]), (ID + 1, near[index])]
        frames.append(dict(bodies[:: 1 if index % 2 else -1]))
    assert float(ID) == float(ID + 1)
    clip = load_clip(tmp_path, frames)
    np.testing.assert_allclose(clip.joints[0], near, atol=1e-6)
    np.testing.assert_allclose(clip.joints[1, 10:], far[10:], atol=1e-6)
    assert not clip.mask[1, :10].any()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_parse_is_invariant_to_encoding(encoding):
    content = format_ntu_text([{ID: pose} for pose in w.create_motion()])
    actual = parse(content.decode().encode(encoding))
    np.testing.assert_array_equal(actual.joints, parse(content).joints)


@pytest.mark.parametrize("line", [b"", b"1 2", b"1 x 3 0"])
def test_parse_error_names_invalid_joint_line(line):
    lines = format_ntu_text([{ID: pose} for pose in w.create_motion()]).split(b"\n")
    lines[9] = line
    with pytest.raises(InputError, match="line 10: expected 3 numbers"):
        parse(b"\n".join(lines))


@pytest.mark.parametrize(
    ("stem", "expected"),
    [("S001C001P001R001A001", "ntu60"), ("S018C001P001R001A061", "ntu120"), ("custom", "ntu")],
)
def test_load_names_published_dataset(tmp_path, stem, expected):
    assert load(w.write_ntu(tmp_path / stem, w.create_motion())).name == expected
