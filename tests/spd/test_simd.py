from numba.core.caching import CacheImpl

from spd.kernels.simd import jit_kernel


def add_one(value):
    return value + 1


def test_jit_kernel_caches_only_where_a_directory_is_writable(monkeypatch):
    assert jit_kernel(add_one).stats.cache_path
    monkeypatch.setattr(CacheImpl, "_locator_classes", [])  # None finds a writable directory.
    kernel = jit_kernel(add_one)
    assert (kernel.stats.cache_path, kernel(2)) == (None, 3)
