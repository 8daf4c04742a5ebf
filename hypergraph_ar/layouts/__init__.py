"""Skeleton layouts: which joints there are and how bones join them."""

import re
from pathlib import Path

from hypergraph_ar.errors import make_unknown_name_error
from hypergraph_ar.layouts.builtin import BUILTIN
from hypergraph_ar.layouts.io import read_layout
from hypergraph_ar.layouts.layout import Layout
from hypergraph_ar.layouts.non_skeleton import PIXELS

__all__ = ["BUILTIN", "Layout", "get_layout"]


def get_layout(layout: str | Path | Layout) -> Layout:
    """Return a built-in layout by name, or the one in a JSON, TOML or YAML file."""
    if isinstance(layout, Layout):
        return layout
    for candidate in (*BUILTIN.values(), PIXELS):
        if re.sub("[-_ ]", "", str(layout).lower()) == candidate.name.replace("-", ""):
            return candidate
    if Path(layout).suffix:
        return read_layout(Path(layout).expanduser())
    raise make_unknown_name_error("layout", str(layout), [*BUILTIN, "or a JSON, TOML or YAML file"])
