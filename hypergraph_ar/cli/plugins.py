"""Load entry points, and report a failure in one line."""

from importlib.machinery import PathFinder
from importlib.metadata import EntryPoint
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from hypergraph_ar.errors import InputError


def _get_origin(package: str) -> str | None:
    spec = find_spec(package)
    return spec.origin if spec else None


def check_not_shadowed(module_name: str) -> None:
    """Raise ``InputError`` if the working directory shadows the module's top-level package."""
    package, directory = module_name.partition(".")[0], Path.cwd()
    if directory == Path(__file__).resolve().parents[2]:  # A source checkout.
        return
    local_spec = PathFinder.find_spec(package, [str(directory)])
    if local_spec and local_spec.origin and local_spec.origin == _get_origin(package):
        raise InputError(
            f"{local_spec.origin} shadows the installed package {package!r}. Rename it, or run "
            "`hypergraph-ar` instead of `python -m hypergraph_ar`."
        )


def load_entry_point(entry_point: EntryPoint) -> Any:
    """Return the entry point's object, or raise ``InputError`` with the cause."""
    try:
        return entry_point.load()
    except Exception as error:  # Importing a module can raise any exception.
        check_not_shadowed(entry_point.module)
        cause = f"{type(error).__name__}: {error}".splitlines()[0]
        raise InputError(
            f"Cannot import {entry_point.module} ({cause}). Reinstall the package that provides it."
        ) from error
