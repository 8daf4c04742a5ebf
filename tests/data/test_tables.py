"""Tables as people and spreadsheets save them."""

import re

import numpy as np
import pytest

from hypergraph_ar.data.loading import load
from hypergraph_ar.errors import InputError
from tests.helpers import writers as w

SAVED = {
    "semicolons and decimal commas": lambda text: text.replace(",", ";").replace(".", ","),
    "quoted decimal commas": lambda text: re.sub(r"(-?\d+)\.(\d+)", r'"\1,\2"', text),
    "tabs": lambda text: text.replace(",", "\t"),
    "byte-order mark": lambda text: "\ufeff" + text,
    "UTF-16": lambda text: text.encode("utf-16"),
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "upper case": str.upper,
    "title rows": lambda text: "sep=,\nSession 4, exported 2024\n,,\n" + text,
    "empty rows": lambda text: text.replace("\n", "\n,,\n\n"),
    "empty columns": lambda text: text.replace("\n", ",,\n"),
    "full-width digits": lambda text: text.replace("7", "７"),
    "blanks": lambda text: text.replace(",", " , "),
}


@pytest.mark.parametrize("saved", SAVED)
@pytest.mark.parametrize("writer", [w.write_wide, w.write_long, w.write_deeplabcut])
def test_pose_table_variants_equal_clean_file(writer, saved, tmp_path):
    text = writer(tmp_path / "clean", w.create_pixels()).read_text()
    (clip,) = load(w.write(tmp_path / "saved.csv", SAVED[saved](text)))
    assert clip.layout.name == "coco17"
    np.testing.assert_allclose(clip.joints[0], w.create_pixels(), atol=1e-4)


@pytest.mark.parametrize("saved", [name for name in SAVED if name != "quoted decimal commas"])
def test_manifest_variants_equal_clean_file(saved, tmp_path):
    for seed in range(2):
        w.write_npy(tmp_path / f"clips/c{seed}", w.create_motion(seed=seed))
    text = "file,label,subject,split\nclips/c0,1,5,train\nclips/c1,2,8,test\n"
    w.write(tmp_path / "list.csv", SAVED[saved](text))
    data = load(tmp_path)
    assert (data.labels, data.subjects, data.split().test) == (["1", "2"], ["5", "8"], (1,))


@pytest.mark.parametrize("heading", ["{} {} (px)", "{1}_{0}", "{}.{}", "{}{}"])
def test_columns_are_found_by_name_in_any_order(heading, tmp_path):
    rows = w.create_wide_rows(w.create_pixels())
    rows[0][1:] = (heading.format(name[:-2], name[-1].upper()) for name in rows[0][1:])
    (clip,) = load(w.write_table(tmp_path / "a.csv", [row[::-1] for row in rows]))
    np.testing.assert_allclose(clip.joints[0], w.create_pixels(), atol=1e-4)


@pytest.mark.parametrize(
    "column",
    [
        ["time", *(f"00:00:0{index}.5" for index in range(6))],
        ["timestamp", 0, 0, 0, 1, 1, 1],
        ["filename", *(f"img{index}.jpg" for index in range(6))],
        ["", *range(6)],
    ],
)
def test_rows_without_frame_numbers_are_consecutive(column, tmp_path):
    rows = [
        [cell, *row[1:]]
        for cell, row in zip(column, w.create_wide_rows(w.create_pixels()), strict=True)
    ]
    (clip,) = load(w.write_table(tmp_path / "a.csv", rows))
    np.testing.assert_allclose(clip.joints[0], w.create_pixels(), atol=1e-4)


def test_pose_table_contains_dataset(tmp_path):
    header, *rows = w.create_wide_rows(w.create_pixels())
    takes = [("t1", "Wave", "ann"), ("t2", "wave", "bo"), ("t3", "jump", "bo")]
    lines = [[*take, *row] for take in takes for row in rows]
    data = load(w.write_table(tmp_path / "a.csv", [["clip", "label", "subject", *header], *lines]))
    assert (data.labels, data.subjects) == (["Wave", "Wave", "jump"], ["ann", "bo", "bo"])


@pytest.mark.parametrize("cell", ["", "NaN", "NA", "#N/A", "inf"])
def test_pose_table_masks_joint_with_empty_cell(cell, tmp_path):
    rows = w.create_wide_rows(w.create_pixels())
    rows[2][3] = cell
    assert np.argwhere(~load(w.write_table(tmp_path / "a.csv", rows))[0].mask).tolist() == [
        [0, 1, 1]
    ]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ('0,"1,234",5\n', "line 2: '1,234' may have a decimal comma"),
        ("0,1,2\n1,abc,3\n", r"line 3, column 2 \(a_x\): 'abc' is not a number"),
        ("0,1,2\n0,3,4\n", "line 3: an earlier row has the same frame"),
        ("0,1,5,2,5\n", "line 2: more cells than"),
        ("0,1,2\nTotal,1,2\n", "line 3: 'Total' starts a summary"),
        ("0,1,2\n1,3\n", "line 3: expected 3 cells, got 2"),
    ],
)
def test_pose_table_error_names_ambiguous_location(rows, message, tmp_path):
    with pytest.raises(InputError, match=rf"a\.csv: {message}"):
        load(w.write(tmp_path / "a.csv", "frame,a_x,a_y\n" + rows))


@pytest.mark.parametrize("merged", [(1,), (0, 1, 2)], ids=["label", "clip, label and subject"])
def test_merged_cells_apply_to_the_rows_below(merged, tmp_path):
    header, *rows = w.create_wide_rows(w.create_pixels())
    lines = [
        [*("" if row[0] and index in merged else cell for index, cell in enumerate(take)), *row]
        for take in [("t1", "wave", "ann"), ("t2", "wave", "bo"), ("t3", "jump", "bo")]
        for row in rows
    ]
    data = load(w.write_table(tmp_path / "a.csv", [["clip", "label", "subject", *header], *lines]))
    assert (data.labels, data.subjects) == (["wave", "wave", "jump"], ["ann", "bo", "bo"])
    assert {clip.mask.sum() for clip in data} == {6 * 17}


def test_frames_without_label_stay_unlabeled(tmp_path):
    labels = ["label", "wave", "wave", "", "", "#N/A", "NaN"]
    rows = [
        [label, *row]
        for label, row in zip(labels, w.create_wide_rows(w.create_pixels()), strict=True)
    ]
    assert load(w.write_table(tmp_path / "a.csv", rows)).labels == ["wave", None]


@pytest.mark.parametrize("cell", ["#DIV/0!", "#REF!", "#NAME?", "#N/A", "nan"])
@pytest.mark.parametrize(("row", "column"), [("b,{},bo", "label"), ("b,wave,{}", "subject")])
def test_manifest_rejects_spreadsheet_error_codes(cell, row, column, tmp_path):
    for name in "ab":
        w.write_npy(tmp_path / name, w.create_motion())
    w.write(tmp_path / "list.csv", f"file,label,subject\na,jump,ann\n{row.format(cell)}\n")
    with pytest.raises(InputError, match=f"line 3: no {column} is given"):
        load(tmp_path)


def test_numeric_class_names_are_normalized(tmp_path):
    for name in "abc":
        w.write_npy(tmp_path / name, w.create_motion())
    w.write(tmp_path / "list.csv", "file;label\na;2E+00\nb;2,0\nc;2\n")
    assert load(tmp_path).classes == ("2",)


def test_load_aligns_joint_order_and_spelling(tmp_path):
    w.write(tmp_path / "run/a.csv", "snout_x,snout_y,tail_x,tail_y\n1,2,3,4\n")
    w.write(tmp_path / "run/b.csv", "Tail X,Tail Y,Snout X,Snout Y\n3,4,1,2\n")
    first, second = load(tmp_path, strict=True)
    assert first.layout == second.layout
    np.testing.assert_array_equal(first.joints, second.joints)
