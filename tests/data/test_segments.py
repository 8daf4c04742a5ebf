"""Clips that a manifest's ``start`` and ``end`` cut from recordings."""

import pickle

import numpy as np
import pytest

from hypergraph_ar.data.dataset import BACKGROUND
from hypergraph_ar.data.loading import load, read_clips
from hypergraph_ar.data.splits import create_holdout_split
from hypergraph_ar.errors import InputError
from tests.helpers import writers as w


def write_recordings(directory, manifest, count=1):
    """Write recordings of 60 frames, with no body in the last 5."""
    recordings = np.random.default_rng(0).normal(size=(count, 60, 25, 3)).astype(np.float32)
    recordings[:, 55:] = np.nan
    for index, joints in enumerate(recordings):
        w.write_npy(directory / f"r{index}", joints)
    w.write(directory / "m.csv", manifest)
    return recordings


def test_manifest_cuts_segments_and_background(tmp_path):
    manifest = "file,start,end,label\nr0,45,55,wave\nr0,20,30,jump\nr0,31,41,Background\n"
    (joints,) = write_recordings(tmp_path, manifest)
    data = pickle.loads(pickle.dumps(load(tmp_path)))
    actual = [(*segment[1:], clip.label) for segment, clip in zip(data.segments, data, strict=True)]
    assert actual == [
        (0, 10, BACKGROUND),
        (10, 20, BACKGROUND),
        (20, 30, "jump"),
        (31, 41, BACKGROUND),
        (41, 45, BACKGROUND),
        (45, 55, "wave"),
    ]
    assert data.classes == ("jump", "wave", BACKGROUND) and data.ids[2].endswith("/r0@20-30")
    np.testing.assert_array_equal(data[2].joints[0], joints[20:30])
    assert [clip.digest for clip in data] == data.digests
    assert np.shares_memory(data[2].joints, data.recordings[0].joints)
    assert data[[2]].segments == [(0, 20, 30)] and read_clips(tmp_path)[0].mask.shape[1] == 60


@pytest.mark.parametrize(
    "table",
    [
        "start,end\n15,45",
        "Start Frame,End Frame,fps\n15.0,45.0,30",
        "start_time,end_time,startframe,endframe\n9,99,15,45",
        "start,end,fps\n0.5,1.5,30",
        "Start (s);End (s);Frame Rate\n0,5;1,5;29,97",
        "start;end;fps\n1,500;4,500;10",
        "start_s,end_s,fps\n1,3,15",
        "onset_ms,offset_ms,fps\n500,1500,30",
        "Begin Time (ms),End Time (ms),fps\n500,1500,30",
        "start,end,fps\n00:01:00,2:60.0,0.25",
    ],
)
def test_manifest_reads_frames_or_times(table, tmp_path):
    header, row = table.split("\n")
    separator = ";" if ";" in header else ","
    write_recordings(
        tmp_path,
        f"file,label,{header}\n".replace(",", separator) + separator.join(["r0", "a", row]),
    )
    data = load(tmp_path)
    assert data.segments[data.labels.index("a")] == (0, 15, 45)


def test_manifest_reads_a_row_of_units(tmp_path):
    write_recordings(tmp_path, "file,label,start,end,fps\n,,ms,ms,-\nr0,a,0,1000,30\n")
    assert load(tmp_path).segments[0] == (0, 0, 30)


def test_manifest_frame_rate_reaches_the_clips(tmp_path):
    write_recordings(tmp_path, "file,label,start_s,end_s,fps\nr0,a,1,2,12.5\n")
    assert {clip.frame_rate for clip in load(tmp_path)} == {12.5}


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("20,20,a,train", "line 3: the segment from 20 to 20 is empty"),
        ("30,20,a,train", "line 3: the segment from 30 to 20 is reversed"),
        ("50,61,a,train", "line 3: the segment from 50 to 61 ends after .*r0, which has 60 frames"),
        ("56,60,a,train", "line 3: the segment from 56 to 60 is empty"),
        ("-1,5,a,train", "line 3: `start` is '-1'"),
        ("20,,a,train", "line 3: `end` is ''"),
        ("20,soon,a,train", "line 3: `end` is 'soon'"),
        ("0,10,b,train", "line 3: 'r0' is listed before with other values"),
        ("20,30,a,test", "line 3: 'r0' has another split or fold than at .*line 2"),
        ("0.5,1.5,a,train", "line 2: the segment is in seconds, and .* states no frame rate"),
    ],
)
def test_manifest_refuses_invalid_segment_with_its_row(row, message, tmp_path):
    write_recordings(tmp_path, f"file,start,end,label,split\nr0,0,10,a,train\nr0,{row}\n")
    with pytest.raises(InputError, match=rf"m\.csv: {message}"):
        load(tmp_path)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("start,end,fps\nr0,a,1,2,30", "may be frames or seconds"),
        ("start_s,end_frame,fps\nr0,a,1,50,30", "different units"),
        ("start_frame,end_frame\nr0,a,1.5,9", "whole number of frames"),
        ('start,end\nr0,a,"1,200","1,500"', "decimal comma or a thousands separator"),
        ("start_s,end_s,fps\nr0,a,1,2,0", "the frame rate is '0'"),
    ],
)
def test_manifest_refuses_ambiguous_units(table, message, tmp_path):
    write_recordings(tmp_path, f"file,label,{table}\n")
    with pytest.raises(InputError, match=message):
        load(tmp_path)


@pytest.mark.parametrize("has_subjects", [False, True])
def test_splits_keep_a_recording_on_one_side(has_subjects, tmp_path):
    rows = [
        f"r{index},{start},{start + 10},{label},{(index + start) % 7 if has_subjects else ''}"
        for index in range(6)
        for start, label in ((7, "a"), (28 + (index == 0), "b"))  # r0 shows two subjects.
    ]
    write_recordings(tmp_path, "\n".join(["file,start,end,label,subject", *rows]), 6)
    data = load(tmp_path)
    names = [*data.list_folds("kfold:3"), *(data.list_folds("loso") if has_subjects else ())]
    validation = create_holdout_split(data, data.split().train, 0.3, seed=1)
    for split in [data.split(), validation, *map(data.split, names)]:
        train, test = (
            {data.segments[index].recording for index in side} for side in (split.train, split.test)
        )
        assert train and test and train.isdisjoint(test)


def test_match_trained_unit_gives_whole_recordings_to_a_run_trained_on_them(tmp_path):
    write_recordings(tmp_path, "file,label,split\nr0,a,train\nr1,b,test\n", 2)
    whole = load(tmp_path)
    w.write(tmp_path / "m.csv", "file,label,split,start,end\nr0,a,train,5,20\nr1,b,test,0,9\n")
    data = load(tmp_path)
    assert data.match_trained_unit(data.digests[:2]) is data
    matched = data.match_trained_unit(whole.digests[:1])
    assert (matched.fingerprint, matched.split()) == (whole.fingerprint, whole.split())


def test_load_reads_msrc12_without_options(real_data):
    data = load(real_data("msrc12"))
    assert (len(data.recordings), len(data.classes), len(set(data.subjects))) == (236, 13, 12)
    assert len(data) - data.labels.count(BACKGROUND) == 2511
