"""Import DHG, which creates ``~/.cache/dhg`` on import, where the home is not writable."""

from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from types import ModuleType


def import_dhg() -> ModuleType:
    """Import ``dhg``. Only its dataset downloads use the cache directory."""
    try:
        return import_module("dhg")
    except OSError, RuntimeError:  # `Path.home` raises the second for a user without a home.
        from unittest.mock import patch  # Slow to import.

        with TemporaryDirectory() as home, patch.object(Path, "home", return_value=Path(home)):
            return import_module("dhg")
