"""Check for the libraries of optional extras."""

from importlib.util import find_spec

from hypergraph_ar.errors import InputError


def require_extra(extra: str, *modules: str) -> None:
    """Raise ``InputError`` if one of the ``modules`` of ``extra`` is not installed."""
    for module in modules:
        if find_spec(module) is None:
            raise InputError(
                f"Module {module} is not installed. Run: pip install 'hypergraph-ar[{extra}]'"
            )
