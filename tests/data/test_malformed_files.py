"""Corrupt, unsafe and oversized files raise InputError and have no side effects."""

import io
import os
import pickle
import re
import sys
import tracemalloc
import zipfile
import zlib

import numpy as np
import pytest

from hypergraph_ar.data.loading import load, read_clips
from hypergraph_ar.data.parsers.restricted_pickle import read_pickle
from hypergraph_ar.errors import InputError
from tests.helpers import writers as w

# Where the fault is, or for a file that is whole but has other joints, which ones.
LOCATION = re.compile(
    r"\b(line|column|frame|person|entry|byte|header|hierarchy|annotation|joints)\b"
)
BINARY = (".npy", ".npz", ".mat")


def corrupt_bytes(content, random):
    index = int(random.integers(len(content)))
    noise = bytes(random.choice(list(b'\x00\xff\n,;"{}[]-.e9x '), 3).tolist())
    return [
        content[:index],
        content[:index] + noise + content[index + 3 :],
        content[:index] + content[index + int(random.integers(1, 200)) :],
        content[:index] + content[index // 2 :],
    ][random.integers(4)]


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("name", w.SINGLE)
def test_corrupt_file_error_names_file_and_location(name, tmp_path):
    path, layout, _ = w.write_single(name, tmp_path)
    file = min(path.iterdir()) if path.is_dir() else path
    content, random = file.read_bytes(), np.random.default_rng(zlib.crc32(name.encode()))
    messages = []
    for _ in range(25):
        file.write_bytes(corrupt_bytes(content, random))
        try:
            assert all(np.isfinite(clip.joints).all() for clip in read_clips(path, layout))
        except InputError as error:
            messages.append(str(error))
    assert messages and all(file.name in message for message in messages)
    if file.suffix not in BINARY:
        assert [m for m in messages if not LOCATION.search(m.partition(file.name)[2])] == []


class ReducePayload:
    def __init__(self, call):
        self.call = call

    def __reduce__(self):
        return self.call


@pytest.mark.parametrize("carrier", ["pyskl", "pickle", "labels", "npy", "npz"])
def test_read_pickle_executes_no_payload(carrier, tmp_path):
    mark = tmp_path / "ran"
    payload = ReducePayload((os.mkdir, (str(mark),)))
    if carrier == "labels":
        path = w.write_stgcn(tmp_path, {"a": (payload, w.create_motion())})
    elif carrier == "pyskl":
        path = w.write_pyskl(tmp_path / "a", {"a": (payload, w.create_motion())})
    elif carrier == "pickle":
        path = w.write(tmp_path / "a.pkl", pickle.dumps(payload))
    else:
        path = getattr(w, f"write_{carrier}")(tmp_path / "a", np.array([payload]))
    with pytest.raises(InputError, match=r"could run code|arrays of numbers"):
        load(path)
    assert not mark.exists()


def test_read_pickle_rejects_numpy_functions(tmp_path):
    payload = ReducePayload((np.save, (str(tmp_path / "ran.npy"), 1)))
    with pytest.raises(InputError, match=r"numpy\.save"):
        load(w.write(tmp_path / "a.pkl", pickle.dumps(payload)))


@pytest.mark.parametrize("protocol", [0, 2, 4, 5])
def test_read_pickle_equals_pickle_loads(protocol, tmp_path):
    array = np.arange(24, dtype=">f2").reshape(2, 3, 4)
    value = [array, array.T, array[:0], np.int64(3), np.str_("é"), np.array(["a", 1], object)]
    values = read_pickle(w.write(tmp_path / "a.pkl", pickle.dumps(value, protocol)))
    for actual, expected in zip(values, value, strict=True):
        np.testing.assert_array_equal(np.asarray(actual), expected)


def create_npy_header(shape):
    file = io.BytesIO()
    fields = {"descr": "<f4", "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(file, fields)
    return file.getvalue() + bytes(64)


def create_npz(name, content):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for member in (name, "y_train.npy"):
            archive.writestr(member, content)
    return file.getvalue()


def create_oversized_pickle():
    rebuild, arguments, state = np.zeros(1).__reduce__()
    return pickle.dumps(ReducePayload((rebuild, arguments, (1, (10**6, 25, 300), *state[2:]))))


BODY = {"keypoints": [5, 5, 1] * 17}
OVERSIZED_FILES = {
    "frames.skeleton": "2000000000\n1\n",
    "bodies.skeleton": "1\n2000000000\n",
    "joints.skeleton": "1\n1\n7 0\n2000000000\n",
    "a.npy": create_npy_header((10**9, 25, 3)),
    "a.npz": create_npz("joints.npy", create_npy_header((10**9, 25, 3))),
    "ctr.npz": create_npz("x_train.npy", create_npy_header((10**9, 300, 150))),
    "a.csv": "frame,a_x,a_y\n0,1,2\n1,1,2\n2000000000,1,2\n",
    "a.json": [{"frame_id": index, "instances": [BODY]} for index in (0, 1, 10**12)],
    "coco.json": [{"image_id": index, **BODY} for index in (0, 1, 2, 3, 10**12)],
    "deep.json": "[" * 100_000,
    "a.bvh": "HIERARCHY\nROOT a\nMOTION\nFrames: 2000000000\nFrame Time: 1\n",
    "bytes.pkl": b"\x80\x04\x8e" + (2**40).to_bytes(8, "little"),
    "memo.pkl": b"\x80\x04Nr\xff\xff\xff\x7f.",
    "array.pkl": create_oversized_pickle(),
}


@pytest.mark.parametrize("name", OVERSIZED_FILES)
def test_load_rejects_oversized_declarations_before_allocating(name, tmp_path):
    path = w.write(tmp_path / name, OVERSIZED_FILES[name])
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=re.escape(name)):
            load(path)
        assert tracemalloc.get_traced_memory()[1] < 2**25
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(("name", "message"), [("absent", "no such file"), ("", "no clips")])
def test_load_rejects_path_without_clips(name, message, tmp_path):
    with pytest.raises(InputError, match=message):
        load(tmp_path / name)


def test_load_propagates_import_error(tmp_path, monkeypatch):
    path = w.write_bvh(tmp_path / "a", w.create_motion())
    with monkeypatch.context() as patch, pytest.raises(ImportError):
        patch.setitem(sys.modules, "pymotion.io.bvh", None)
        load(path)
    assert len(load(path)) == 1
