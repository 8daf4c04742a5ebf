"""Let PyG's ``MessagePassing`` read type hints on Python 3.14 and later.

PyG 2.8 calls a private function of ``typing`` without an argument. Python 3.14 warns about that,
and 3.15 raises ``TypeError``.
"""

import warnings
from types import SimpleNamespace
from typing import Any, get_type_hints

from torch_geometric import inspector


def _evaluate_hint(hint: Any, names: dict[str, Any]) -> Any:
    holder = SimpleNamespace(__annotations__={"hint": hint})
    return None if hint is None else get_type_hints(holder, names, include_extras=True)["hint"]


def patch_eval_type() -> None:
    """Replace PyG's ``eval_type`` only if this PyG version's fails or warns on this Python."""
    try:
        with warnings.catch_warnings(action="error", category=DeprecationWarning):
            inspector.eval_type("int", {})
    except TypeError, DeprecationWarning:
        inspector.eval_type = _evaluate_hint
