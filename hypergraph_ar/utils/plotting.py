"""Create and save figures without a display."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from hypergraph_ar.errors import InputError
from hypergraph_ar.utils.io import write_bytes

PLOT_SUFFIXES = ".png", ".svg", ".pdf"
_STYLE: Any = {
    "text.parse_math": False,  # A class or joint named $x$ stays text.
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "savefig.dpi": 130,
}


def check_plot_path(path: Path) -> None:
    """Raise ``InputError`` unless the suffix of ``path`` is in ``PLOT_SUFFIXES``."""
    if path.suffix.lower() not in PLOT_SUFFIXES:
        raise InputError(f"The plot path must end in {' or '.join(PLOT_SUFFIXES)}, got {path}.")


@contextmanager
def create_figure(path: Path, width: float, height: float) -> Iterator[Figure]:
    """Yield a figure of ``width`` by ``height`` inches, then save it to ``path``."""
    check_plot_path(path)
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure((width, height), layout="constrained")
        yield figure
        content = io.BytesIO()
        figure.savefig(content, format=path.suffix[1:].lower())
    path.parent.mkdir(parents=True, exist_ok=True)
    write_bytes(path, content.getvalue())
