"""The layouts of the two inputs that are not skeletons: precomputed matrices, and video frames."""

from functools import cache

from hypergraph_ar.layouts.layout import Layout

GRID_SIZE = 20
PIXELS = Layout("pixels", tuple(f"pixel_{i}" for i in range(GRID_SIZE**2)), (), kind="pixels")


@cache
def create_matrix_layout(size: int) -> Layout:
    """Return the layout of ``size × size`` matrices: a joint for each row."""
    return Layout("matrix", tuple(f"row_{index}" for index in range(size)), (), kind="matrix")
