"""Labels, subjects and splits from paths."""

import itertools

import numpy as np
import pytest
from scipy.io import savemat

from hypergraph_ar.data.ingest.path_pattern import PathPattern
from hypergraph_ar.data.loading import load, read_clips
from hypergraph_ar.errors import InputError
from tests.helpers import writers as w

UTD_PATTERN = "a{label}_s{subject}_t{take}"


@pytest.mark.parametrize(
    ("pattern", "path", "expected"),
    [
        (UTD_PATTERN, "Skeleton/A12_S3_T1_skeleton.mat", {"label": "12", "subject": "3"}),
        (UTD_PATTERN, "a1_s2_t3/frame_000_keypoints.json", {"label": "1", "subject": "2"}),
        (UTD_PATTERN, "data1_s2_t3.mat", None),
        (UTD_PATTERN + "_skeleton", "a1_s2_t3_inertial.mat", None),
        ("{subject}/{label}", "data/ann/wave/0.npy", {"subject": "ann", "label": "wave"}),
        ("{subject}/{label}", "ann/wave.npy", {"subject": "ann", "label": "wave"}),
        ("{subject}/{label}.*", "data/ann/wave.npy", {"subject": "ann", "label": "wave"}),
        (r"{split}\*\{label}-*", "test/x/pick up-1.npy", {"split": "test", "label": "pick up"}),
        ("{label}_{subject:w}_{take:d}", "pick_up_bo_2.npy", {"label": "pick_up", "subject": "bo"}),
        ("{label} (*)", "wave (2).npy", {"label": "wave"}),
    ],
)
def test_pattern_reads_fields(pattern, path, expected):
    assert PathPattern(pattern).parse_path(path) == expected


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        ("{label", "is invalid"),
        ("{take}", "none of {label}"),
        ("{label}_{subjects}", "write {subject}"),
        ("{label:x}", "must be d or w"),
        ("{label}_{subject}", "reads it as .*'a1'.* or as .*'a1_s2'"),
        ("a{label}_s{subject}", "reads its subject as '2_t3'"),
        ("{split}_s*", "the split is 'a1'"),
        ("x{label}", "no file matches pattern='x{label}'. The paths are a1_s2_t3.npy"),
    ],
)
def test_load_rejects_invalid_or_ambiguous_pattern(pattern, message, tmp_path):
    w.write_npy(tmp_path / "a1_s2_t3", w.create_motion())
    with pytest.raises(InputError, match=message):
        load(tmp_path, pattern=pattern)


def test_load_reads_utd_mhad_cross_subject(tmp_path):
    random = np.random.default_rng(0)
    for action, subject in itertools.product((1, 2, 10), range(1, 5)):
        joints = random.normal(size=(20, 3, 7))
        savemat(tmp_path / f"a{action}_s{subject}_t1_skeleton.mat", {"d_skel": joints})
    w.write_npy(tmp_path / "calibration", np.eye(3))
    data = load(tmp_path, "utd", UTD_PATTERN)
    split = data.split("subjects:1,3")
    assert (data.classes, data.pattern) == (("1", "2", "10"), UTD_PATTERN)
    assert [data.subjects[index] for index in split.train] == ["1", "3"] * 3
    assert [data.subjects[index] for index in split.test] == ["2", "4"] * 3
    last = data[data.find_index("a10_s4_t1_skeleton")]
    np.testing.assert_allclose(last.joints[0], joints.transpose(2, 0, 1), rtol=1e-6)
    assert "do not match the pattern were ignored: calibration.npy" in data.notes[0]


def test_load_merges_spellings_of_a_subject(tmp_path):
    for seed, name in enumerate(["a_S01", "b_s1", "c_s10"]):
        w.write_npy(tmp_path / name, w.create_motion(seed=seed))
    assert load(tmp_path, pattern="{label}_{subject}").subjects == ["S01", "S01", "s10"]


def test_read_clips_labels_only_a_file_that_matches(tmp_path):
    for name, label in (("a7_s1_t1", "7"), ("new", None)):
        file = w.write_npy(tmp_path / name, w.create_motion())
        assert read_clips(file, pattern=UTD_PATTERN)[0].label == label
