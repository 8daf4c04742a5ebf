"""The store in the cache."""

import functools
import os
import pickle
import shutil
import stat
import subprocess
import sys
import tempfile
from dataclasses import replace

import numpy as np
import pytest

from hypergraph_ar.data import loading, store_cache
from hypergraph_ar.data.ingest import index_builder, parallel_reader
from hypergraph_ar.data.loading import load
from hypergraph_ar.errors import InputError
from hypergraph_ar.layouts import get_layout
from tests.helpers import writers as w


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("HYPERGRAPH_AR_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def directory(tmp_path, cache):
    for seed in range(6):
        w.write_ntu(tmp_path / f"data/{seed % 2}/c{seed}", w.create_motion(seed=seed))
    return tmp_path / "data"


def raise_keyboard_interrupt(*_):
    raise KeyboardInterrupt


def test_store_is_reused_without_writing_to_data_directory(directory, monkeypatch):
    files, first = sorted(directory.rglob("*")), load(directory)
    monkeypatch.setattr(loading, "build_index", lambda *_: pytest.fail("The store was rebuilt."))
    second = load(directory)
    assert [clip.digest for clip in second] == first.digests
    assert not second[0].joints.flags.writeable and sorted(directory.rglob("*")) == files


def test_store_is_rebuilt_for_change_of_same_size_and_mtime(directory, cache):
    first, file = load(directory), directory / "0/c0.skeleton"
    before = file.stat()
    file.write_bytes(file.read_bytes().replace(b" 3.", b" 4."))
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert load(directory)[0].joints[..., 2].max() > 4 > first[0].joints[..., 2].max()
    file.unlink()
    assert len(load(directory)) == 5 and len(list(cache.glob("*.store"))) == 1


def test_store_is_absent_after_interrupted_build(directory, cache, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(index_builder, "assign_labels", raise_keyboard_interrupt)
        load(directory)
    assert {file.suffix for file in cache.iterdir()} <= {".lock"}
    assert len(load(directory)) == 6


def test_store_is_rebuilt_if_truncated(directory, cache):
    expected = load(directory).fingerprint
    (store,) = cache.glob("*.store")
    os.truncate(store, 1000)
    assert load(directory).fingerprint == expected


def test_store_is_built_once_by_concurrent_processes(directory, cache):
    script = (
        "import sys, time, hypergraph_ar.data.loading as loading; build = loading.build_index\n"
        "loading.build_index = lambda *a: print('built') or time.sleep(0.5) or build(*a)\n"
        "print(loading.load(sys.argv[1]).fingerprint)"
    )
    command = [sys.executable, "-c", script, directory]
    processes = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for _ in range(2)]
    words = [word for process in processes for word in process.communicate()[0].split()]
    assert sorted(words) == sorted(["built", *[load(directory).fingerprint] * 2])


def test_parallel_read_equals_serial_read(directory, tmp_path, monkeypatch):
    w.write(directory / "0/empty.skeleton", b"")
    serial = load(directory)
    monkeypatch.setenv("HYPERGRAPH_AR_CACHE", str(tmp_path / "other"))
    monkeypatch.setattr(parallel_reader, "PARALLEL_BYTES", 0)
    parallel = load(directory)
    assert (parallel.fingerprint, parallel.skipped) == (serial.fingerprint, serial.skipped)


def test_load_shows_progress_on_terminal(directory, monkeypatch, capsys):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    load(directory)
    assert "Reading clips" in capsys.readouterr().err


def test_store_pickles_by_path(directory):
    data = load(directory)
    assert len(pickle.dumps(data.clips)) < 1000
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(data))[3].joints, data[3].joints)


def test_store_write_error_names_cache_variable(directory, cache):
    cache.write_text("a file")
    with pytest.raises(InputError, match="HYPERGRAPH_AR_CACHE"):
        load(directory)


def list_stores(cache):
    return sorted(cache.glob("*.store"))


def test_store_is_private(directory, cache):
    load(directory)
    assert stat.S_IMODE(cache.stat().st_mode) == 0o700
    assert {stat.S_IMODE(file.stat().st_mode) for file in cache.iterdir()} == {0o600}


def test_store_is_evicted_when_source_is_gone(directory, cache):
    for number in range(3):
        directory = directory.rename(directory.with_name(f"data{number}"))
        load(directory)
    assert len(list_stores(cache)) == 1
    kept = shutil.copytree(directory, directory.with_name("kept"))
    load(kept)
    shutil.rmtree(directory)
    w.write(cache / "notes.store", "not ours")
    w.write(cache / f"{'0' * 16}.partial", "left by a killed process")
    load(kept)
    assert [file.suffix for file in cache.iterdir() if file.suffix != ".lock"] == [".store"] * 2
    assert (cache / "notes.store").exists()


def test_cache_evicts_least_recently_used_store_over_size_limit(directory, cache, monkeypatch):
    sources = [shutil.copytree(directory, directory.with_name(name)) for name in "abc"]
    load(sources[0])
    evicted = load(sources[1])
    monkeypatch.setenv("HYPERGRAPH_AR_CACHE_GB", str(2.5e-9 * list_stores(cache)[0].stat().st_size))
    load(sources[0])
    load(sources[2])
    assert {store_cache.read_source_path(store).name for store in list_stores(cache)} == {"a", "c"}
    assert [clip.digest for clip in pickle.loads(pickle.dumps(evicted))] == evicted.digests
    monkeypatch.setenv("HYPERGRAPH_AR_CACHE_GB", "lots")
    with pytest.raises(InputError, match="HYPERGRAPH_AR_CACHE_GB must be"):
        load(directory)


def test_store_is_not_copied_for_a_layout(directory, cache):
    plain = load(directory)
    stores = list_stores(cache)
    assert load(directory, "ntu").fingerprint == plain.fingerprint and list_stores(cache) == stores
    arm = replace(
        get_layout("ntu"), joints=plain.layout.joints[4:7], bones=(), root=None, torso=(), mirror=()
    )
    np.testing.assert_array_equal(load(directory, arm)[0].joints, plain[0].joints[:, :, 4:7])
    assert len(list_stores(cache)) == 1 and load(directory).fingerprint == plain.fingerprint


def test_store_reused_for_a_layout_does_not_ask_for_one(tmp_path, cache):
    file = w.write_npy(tmp_path / "a/b", w.create_motion())
    assert "assumed" in " ".join(load(file).notes)
    assert "assumed" not in " ".join(load(file, "ntu").notes)


def test_store_is_rebuilt_for_another_reader_version(directory, cache):
    load(directory)
    stores = list_stores(cache)
    data = load(directory, replace(get_layout("ntu"), reader_version=1))
    assert data.layout.reader_version == 1 and list_stores(cache) != stores


@pytest.mark.parametrize("has_temporary_directory", [True, False])
def test_load_works_without_writable_home(
    has_temporary_directory, directory, tmp_path, monkeypatch
):
    expected = load(directory).digests
    not_a_directory = w.write(tmp_path / "home", "a file")
    monkeypatch.delenv("HYPERGRAPH_AR_CACHE")
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    monkeypatch.setenv("HOME", str(not_a_directory))
    root = tmp_path if has_temporary_directory else not_a_directory
    monkeypatch.setattr(tempfile, "tempdir", str(root))
    create_uncached = store_cache._create_temporary_directory.__wrapped__
    monkeypatch.setattr(
        store_cache, "_create_temporary_directory", functools.cache(create_uncached)
    )
    assert [clip.digest for clip in pickle.loads(pickle.dumps(load(directory)))] == expected
    assert len(list(tmp_path.glob("hypergraph-ar-*/*.store"))) == has_temporary_directory
    if has_temporary_directory:
        store_cache._create_temporary_directory().cleanup()
