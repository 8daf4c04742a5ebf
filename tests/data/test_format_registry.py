"""Custom formats: priority, entry points and cache invalidation."""

from importlib import metadata

import numpy as np
import pytest

from hypergraph_ar.data.formats import BUILTIN_FORMATS, FORMATS, Format, register
from hypergraph_ar.data.formats.registry import ENTRY_POINT_GROUP, register_installed_formats
from hypergraph_ar.data.loading import load
from hypergraph_ar.data.poses import Poses
from hypergraph_ar.data.recording import Recording
from hypergraph_ar.errors import InputError
from tests.helpers import writers as w


def create_format(scale=1, **fields):
    def read_recordings(source):
        yield Recording(Poses.from_array(scale * np.load(source.path)))

    return Format("custom", r".*\.npy", read_recordings, **fields)


PLUGIN = create_format(2)


@pytest.fixture(autouse=True)
def restore_registry():
    formats = dict(FORMATS)
    register_installed_formats.cache_clear()
    yield
    FORMATS.clear()
    FORMATS.update(formats)
    register_installed_formats.cache_clear()


@pytest.fixture
def path(tmp_path):
    return w.write_npy(tmp_path / "clip", w.create_motion())


def patch_entry_points(monkeypatch, attribute):
    entry = metadata.EntryPoint("custom", f"{__name__}:{attribute}", ENTRY_POINT_GROUP)
    monkeypatch.setattr(metadata, "entry_points", metadata.EntryPoints([entry]).select)


def test_builtin_formats_are_tried_in_listed_order():
    assert tuple(FORMATS.values()) == BUILTIN_FORMATS


@pytest.mark.parametrize(("priority", "expected"), [(0, "npy"), (1, "custom")])
def test_register_orders_by_priority(path, priority, expected):
    register(create_format(fallback=True, priority=priority))
    assert load(path).format == expected


def test_load_rereads_unversioned_format(path):
    for scale in (1, 1000):
        register(create_format(scale))
        np.testing.assert_array_equal(load(path)[0].joints[0], scale * w.create_motion())


def test_load_caches_until_version_changes(path):
    for scale, version, expected_scale in ((1, "1", 1), (2, "1", 1), (2, "2", 2)):
        register(create_format(scale, version=version))
        np.testing.assert_array_equal(load(path)[0].joints[0], expected_scale * w.create_motion())


def test_load_registers_entry_point(path, monkeypatch):
    patch_entry_points(monkeypatch, "PLUGIN")
    np.testing.assert_array_equal(load(path)[0].joints[0], 2 * w.create_motion())


@pytest.mark.parametrize("attribute", ["ABSENT", "create_format"])
def test_load_error_names_invalid_entry_point(path, monkeypatch, attribute):
    patch_entry_points(monkeypatch, attribute)
    with pytest.raises(InputError, match=f"{attribute}' of entry-point group"):
        load(path)
