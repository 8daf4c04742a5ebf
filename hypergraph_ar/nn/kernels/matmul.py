"""The general matrix product of the kernels."""

from typing import Any

from hypergraph_ar.nn.kernels.primitives import SIMD_WIDTH
from spd.kernels.simd import get_width, jit_step, zeros_like

#: What ``matmul`` does with ``out``: replace it, add to it, or add to its lower triangle.
SET, ADD, ADD_LOWER = range(3)
#: With AVX2's sixteen registers, the accumulators of a larger tile would spill to memory.
TILE_ROW_COUNT = 6 if SIMD_WIDTH == 16 else 4


@jit_step
def matmul(out: Any, a: Any, b: Any, sizes: Any, strides: Any, mode: int) -> None:
    """Compute ``a @ b`` in tiles of ``TILE_ROW_COUNT`` rows by two vectors, which share loads.

    Args:
        sizes: The rows of ``a``, the rows of ``b``, and the vectors per row of ``b`` and ``out``.
        strides: The floats from one row of ``a`` to the next, and from one column to the next.
    """
    (height, inner, vectors), (step, column_step) = sizes, strides
    for top in range(0, height, TILE_ROW_COUNT):
        # At the edges a tile repeats the last row or vector, and stores the same value twice.
        last = min(top + TILE_ROW_COUNT, height) - 1
        i0, i1, i2 = top, min(top + 1, last), min(top + 2, last)
        i3, i4, i5 = min(top + 3, last), min(top + 4, last), last
        o0, o1, o2 = out + i0 * vectors, out + i1 * vectors, out + i2 * vectors
        o3, o4, o5 = out + i3 * vectors, out + i4 * vectors, out + i5 * vectors
        for u in range(0, last // get_width(out) + 1 if mode == ADD_LOWER else vectors, 2):
            v = min(u + 1, vectors - 1)
            u0 = u1 = u2 = u3 = u4 = u5 = v0 = v1 = v2 = v3 = v4 = v5 = zeros_like(out)
            if mode != SET:
                u0, u1, u2, u3, u4, u5 = o0[u], o1[u], o2[u], o3[u], o4[u], o5[u]
                v0, v1, v2, v3, v4, v5 = o0[v], o1[v], o2[v], o3[v], o4[v], o5[v]
            for k in range(inner):
                left, right, j = b[k * vectors + u], b[k * vectors + v], k * column_step
                x0, x1, x2 = a[0, i0 * step + j], a[0, i1 * step + j], a[0, i2 * step + j]
                u0, u1, u2 = u0 + left * x0, u1 + left * x1, u2 + left * x2
                v0, v1, v2 = v0 + right * x0, v1 + right * x1, v2 + right * x2
                x3, x4, x5 = a[0, i3 * step + j], a[0, i4 * step + j], a[0, i5 * step + j]
                u3, u4, u5 = u3 + left * x3, u4 + left * x4, u5 + left * x5
                v3, v4, v5 = v3 + right * x3, v4 + right * x4, v5 + right * x5
            o0[u], o1[u], o2[u], o3[u], o0[v], o1[v], o2[v], o3[v] = u0, u1, u2, u3, v0, v1, v2, v3
            if TILE_ROW_COUNT == 6:  # Otherwise the compiler drops these sums.
                o4[u], o5[u], o4[v], o5[v] = u4, u5, v4, v5
