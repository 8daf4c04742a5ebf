"""Small matrix operations on rows of channels."""

from typing import Any

import torch

from spd.kernels import simd
from spd.kernels.simd import get_width, jit_step

SIMD_WIDTH = 16 if torch.backends.cpu.get_cpu_capability() == "AVX512" else 8
MAX_UNROLL_WIDTH = 32 if SIMD_WIDTH == 16 else 8  # Ten rows of this width fit the registers.


@jit_step
def fill_rows(out: Any, value: Any, count: int) -> None:
    for i in range(count):
        out[i] = value


@jit_step
def _count_accumulators(out: Any) -> int:
    """Return how many accumulators of these rows fit the registers, a compile-time constant."""
    return 8 if get_width(out) <= MAX_UNROLL_WIDTH else 4


@jit_step
def add_product(out: Any, x: Any, matrix: Any, count: int) -> None:
    """Compute ``out += x @ matrix`` for ``count`` rows."""
    sums = _count_accumulators(out)
    for i in range(0, count - sums + 1, sums):
        o = out + i
        e, f, g, h = a, b, c, d = o[0], o[1], o[2], o[3]
        if sums == 8:
            e, f, g, h = o[4], o[5], o[6], o[7]
        for k in range(get_width(x)):
            row = matrix[k]
            a, b = a + row * x[i, k], b + row * x[i + 1, k]
            c, d = c + row * x[i + 2, k], d + row * x[i + 3, k]
            if sums == 8:
                e, f = e + row * x[i + 4, k], f + row * x[i + 5, k]
                g, h = g + row * x[i + 6, k], h + row * x[i + 7, k]
        o[0], o[1], o[2], o[3] = a, b, c, d
        if sums == 8:
            o[4], o[5], o[6], o[7] = e, f, g, h
    for i in range(count - count % sums, count):
        a = out[i]
        for k in range(get_width(x)):
            a += matrix[k] * x[i, k]
        out[i] = a


@jit_step
def add_outer(out: Any, x: Any, y: Any, count: int) -> None:
    """Compute ``out += x.T @ y`` over ``count`` rows."""
    sums = _count_accumulators(out)
    for k in range(0, get_width(x), sums):
        o = out + k
        e, f, g, h = a, b, c, d = o[0], o[1], o[2], o[3]
        if sums == 8:
            e, f, g, h = o[4], o[5], o[6], o[7]
        for i in range(count):
            row = y[i]
            a, b = a + row * x[i, k], b + row * x[i, k + 1]
            c, d = c + row * x[i, k + 2], d + row * x[i, k + 3]
            if sums == 8:
                e, f = e + row * x[i, k + 4], f + row * x[i, k + 5]
                g, h = g + row * x[i, k + 6], h + row * x[i, k + 7]
        o[0], o[1], o[2], o[3] = a, b, c, d
        if sums == 8:
            o[4], o[5], o[6], o[7] = e, f, g, h


@jit_step
def apply_softmax(z: Any, planes: int, stride: int, count: int) -> None:
    """Apply softmax in place across ``planes`` blocks of ``count`` rows, ``stride`` apart."""
    for i in range(count):
        peak = z[i]
        for f in range(1, planes):
            peak = simd.maximum(peak, z[f * stride + i])
        for f in range(planes):
            z[f * stride + i] -= peak
    for f in range(planes):
        for i in range(f * stride, f * stride + count):
            z[i] = simd.exp(z[i])
    for i in range(count):
        total = z[i]
        for f in range(1, planes):
            total += z[f * stride + i]
        total = 1 / total
        for f in range(planes):
            z[f * stride + i] *= total


@jit_step
def transpose_matrix(out: Any, x: Any, height: int, length: int, stride: int) -> None:
    """Write a ``(height, length)`` matrix of floats, transposed, into rows ``stride`` apart."""
    for i in range(height):
        for j in range(length):
            out[0, j * stride + i] = x[0, i * length + j]
