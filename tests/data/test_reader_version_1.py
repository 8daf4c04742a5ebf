"""A run of format 1 gets the clips that it was trained on, also from files now read otherwise.

``reader_version_1.json`` has the layouts, ids and digests that release 0.1.0 gave for ``WRITERS``.
"""

import json
from pathlib import Path

import numpy as np
import pytest
from pydantic import TypeAdapter

from hypergraph_ar.data.loading import load, read_clips
from hypergraph_ar.layouts import BUILTIN, Layout
from hypergraph_ar.runs.directory import RunDirectory
from tests.helpers import writers as w


def write_table(path, header, first_cells):
    values = w.create_fractions(len(first_cells), len(header) - 1)
    rows = ([cell, *row] for cell, row in zip(first_cells, values, strict=True))
    return w.write_table(path.with_suffix(".csv"), [header, *rows])


def write_copied_person(path):
    rows = np.tile(w.create_fractions(1, 4, 75), 2)
    return w.write_npz(path, x_train=rows, y_train=[0], x_test=rows + 1, y_test=[1])


def write_crowd(path):
    people = w.create_fractions(3, 1, 25, 3) + w.create_fractions(3, 20, 25, 3, seed=1) / 64
    people[2] = w.create_fractions(20, 25, 3, seed=2) / 4
    return w.write_npy(path, people + 2)


WRITERS = {
    "bvh": w.write_reference_bvh,
    "holistic csv": lambda path: w.write_holistic_csv(path, w.create_fractions(3, 54, 3)),
    "holistic json": lambda path: w.write_holistic_json(path, w.create_fractions(3, 75, 3)),
    "openpose hands": lambda path: w.write_openpose_with_hands(path, w.create_fractions(3, 67, 2)),
    "body25b": lambda path: w.write_openpose(path, w.create_pixels("body25b").round()),
    "ctr-gcn": write_copied_person,
    "crowd": write_crowd,
    "instances": lambda path: write_table(
        path, ["frame", "p1.a.x", "p1.a.y", "p2.a.x", "p2.a.y"], [0, 1]
    ),
    "time gap": lambda path: write_table(path, ["time", "a_x", "a_y"], [0, 0.1, 0.2, 0.6]),
    "image order": lambda path: write_table(path, ["file", "a_x", "a_y"], ["10.jpg", "9.jpg"]),
    "class column": lambda path: write_table(path, ["target", "a_x", "a_y"], "ab"),
}


@pytest.mark.parametrize("name", WRITERS)
def test_saved_layout_gives_released_clips(name, tmp_path):
    expected = json.loads(Path(__file__).with_name("reader_version_1.json").read_text())[name]
    path = WRITERS[name](tmp_path / "clips/a")
    layout = Layout.from_dict(expected["layout"] | {"kind": "skeleton"})
    for clips in (load(path, layout), read_clips(path, layout)):
        assert [[clip.id, clip.digest] for clip in clips] == expected["clips"]
    current = load(path)
    assert (current.layout, current[0].digest) != (layout, expected["clips"][0][1])


def test_run_layout_has_reader_version_of_its_format():
    (path, *_) = sorted(Path(__file__).parents[1].glob("runs/format-1/*/run.json"))
    assert RunDirectory(path.parent).layout.reader_version == 1
    adapter = TypeAdapter(Layout)
    assert adapter.validate_python(adapter.dump_python(BUILTIN["sbu"])).reader_version == 2
