"""The directory of stores: private, bounded in size, and with one store for each source."""

import hashlib
import os
import re
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from hypergraph_ar.data.store import (
    VERSION,
    Builder,
    Store,
    build_memory_store,
    read_source_path,
    write_store,
)
from hypergraph_ar.errors import InputError
from hypergraph_ar.utils.io import open_atomic

if TYPE_CHECKING:
    from filelock import BaseFileLock

DIRECTORY_VARIABLE = "HYPERGRAPH_AR_CACHE"
SIZE_VARIABLE = "HYPERGRAPH_AR_CACHE_GB"
DEFAULT_SIZE_GB = 20
MAX_IDLE_SECONDS = 30 * 24 * 3600
_FILE_NAME = re.compile(r"[\da-f]{16}(-[\da-f]{16}-v\d+\.store|\.partial)")
_KEY_LENGTH = 16


def get_cache_directory() -> Path:
    """Return where stores are kept: ``HYPERGRAPH_AR_CACHE``, or else the user's cache."""
    from platformdirs import user_cache_dir

    if value := os.environ.get(DIRECTORY_VARIABLE):
        return Path(value).expanduser().absolute()
    try:
        return Path(user_cache_dir("hypergraph-ar"))
    except RuntimeError:  # The user has no home directory. A relative path is never created.
        return Path("~")


def open_cached_store(
    source: Path, fingerprints: dict[str, Callable[[Store], bool]], build: Builder
) -> Store:
    """Open a store of ``source``, or build one that replaces all others of it.

    One process builds while others wait. The file is written atomically, and a process that
    has a replaced or evicted store open keeps reading that.

    Args:
        fingerprints: For each fingerprint, whether an existing store with it can be reused. A new
            store gets the first.
    """
    size_limit, directory = _read_size_limit(), get_cache_directory()
    user_id = os.getuid() if os.name == "posix" else 0  # Users can share a directory, but no store.
    key = _hash_text(f"{user_id} {source}")

    def get_path(fingerprint: str) -> Path:
        return directory / f"{key}-{_hash_text(fingerprint)}-v{VERSION}.store"

    def open_existing() -> tuple[Path, Store] | None:
        for fingerprint, is_reusable in fingerprints.items():
            with suppress(OSError, ValueError):
                if is_reusable(store := Store(path := get_path(fingerprint))):
                    return path, store
        return None

    try:
        if not (opened := open_existing()):
            if not (writable_directory := _create_directory(directory)):
                return build_memory_store(build)
            directory = writable_directory
            with _create_lock(directory, key):
                if not (opened := open_existing()):
                    path = get_path(next(iter(fingerprints)))
                    with open_atomic(path, directory / f"{key}.partial", mode=0o600) as file:
                        write_store(file, build, source)
                    for replaced in set(directory.glob(f"{key}-*.store")) - {path}:
                        with suppress(OSError):  # Windows keeps a file that a process has open.
                            replaced.unlink()
                    opened = path, Store(path)
    except OSError as error:
        raise InputError(
            f"Cannot write the converted clips to {directory}: {error.strerror}. Set "
            f"{DIRECTORY_VARIABLE} to a directory that is writable and has free space."
        ) from error
    with suppress(OSError):  # A read-only cache is used as it is.
        os.utime(opened[0], ns=(time.time_ns(),) * 2)  # The default clock has steps of some ms.
        _evict_stores(opened[0], size_limit)
    return opened[1]


def _hash_text(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:_KEY_LENGTH]


def _create_lock(directory: Path, key: str, blocking: bool = True) -> BaseFileLock:
    from filelock import FileLock  # Slow to import, and reopening a store needs no lock.

    return FileLock(directory / f"{key}.lock", blocking=blocking, mode=0o600)


def _read_size_limit() -> float:
    value = os.environ.get(SIZE_VARIABLE) or DEFAULT_SIZE_GB
    with suppress(ValueError):
        if float(value) >= 0:
            return float(value) * 1e9
    raise InputError(f"{SIZE_VARIABLE} must be a number of gigabytes >= 0, got {value!r}.")


def _create_directory(directory: Path) -> Path | None:
    """Create ``directory``. In place of an unwritable default, return a temporary one if any."""
    if os.environ.get(DIRECTORY_VARIABLE):
        directory.mkdir(0o700, parents=True, exist_ok=True)
        return directory
    with suppress(OSError):
        if directory.is_absolute():
            directory.mkdir(0o700, parents=True, exist_ok=True)
            directory.chmod(0o700)  # This also fails on a read-only file system.
            return directory
    with suppress(OSError):
        return Path(_create_temporary_directory().name)
    return None


@cache
def _create_temporary_directory() -> TemporaryDirectory[str]:
    """Create a private directory that is removed when the process exits."""
    return TemporaryDirectory(prefix="hypergraph-ar-", ignore_cleanup_errors=True)


def _evict_stores(current: Path, size_limit: float) -> None:
    """Remove the files that ``_iter_evictable`` selects, unless another process is writing them."""
    for path in list(_iter_evictable(current, size_limit)):
        with suppress(OSError), _create_lock(path.parent, path.name[:_KEY_LENGTH], False) as lock:
            path.unlink()
            Path(lock.lock_file).unlink()


def _iter_evictable(current: Path, size_limit: float) -> Iterator[Path]:
    """Yield partial files, stale stores, and the least recently used ones over ``size_limit``."""
    paths = (path for path in current.parent.iterdir() if _FILE_NAME.fullmatch(path.name))
    stats = {path: path.stat() for path in paths}
    total_size = stats.pop(current).st_size
    for path in sorted(stats, key=lambda path: -stats[path].st_mtime):
        is_idle = time.time() - stats[path].st_mtime > MAX_IDLE_SECONDS
        is_stale = path.suffix == ".partial" or is_idle or _is_orphaned(path)
        if is_stale or (total_size := total_size + stats[path].st_size) > size_limit:
            yield path


def _is_orphaned(path: Path) -> bool:
    try:
        return not read_source_path(path).exists()
    except OSError, ValueError:  # Another user's store, or one of a version without a source.
        return False
