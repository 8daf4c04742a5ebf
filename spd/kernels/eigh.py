"""Eigendecomposition of many small matrices on a CPU, one matrix to each vector lane.

The method is the textbook one: Householder reduction to tridiagonal form, then implicit QL sweeps
with Wilkinson's shift. LAPACK runs its long scalar recurrences for one matrix at a time. Here they
serve 16, and a lane that has converged is left as it is, so no matrix affects another.

Work arrays are ``(entries, LANES)``, with entry ``(i, j)`` of a matrix in row ``i * n + j``.
"""

from typing import Any

import numpy as np
from torch import Tensor

from spd.kernels import simd
from spd.kernels.simd import absolute, copysign, jit_kernel, jit_step, select_less, sqrt, zeros_like

LANES = 16
_LANE_TUPLE = (0,) * LANES
# Wilkinson's shift always converges, and takes two or three sweeps for an eigenvalue.
_MAX_SWEEPS = 60


def eigh(x: Tensor) -> tuple[Tensor, Tensor]:
    """Compute unsorted eigenvalues ``(B, n)``, and eigenvectors as the rows of ``(B, n, n)``."""
    count, n, _ = x.shape
    values, rows = x.new_empty(count, n), x.new_empty(count, n, n)
    work = x.new_zeros(2 * n * n + 3 * n, LANES)  # torch aligns it to the vectors' size.
    _solve(x.contiguous().numpy(), values.numpy(), rows.numpy(), work.numpy())
    return values, rows


@jit_kernel
def _solve(x: Any, values: Any, rows: Any, work: Any) -> None:
    count, n, _ = x.shape
    a = simd.as_rows(work, _LANE_TUPLE)
    z, d = a + n * n, a + 2 * n * n
    e, gains = d + n, d + 2 * n
    # The zero thresholds of an entry and of a sum of squares, for a largest entry of 1.
    negligible = np.finfo(x.dtype).eps / 8
    underflow = negligible**4
    for first in range(0, count, LANES):
        lane_count = min(LANES, count - first)
        for i in range(n):
            for lane in range(LANES):  # Unused lanes repeat the last matrix.
                source = x[first + min(lane, lane_count - 1), i]
                for j in range(i, n):
                    a[i * n + j, lane] = source[np.uint64(j)]
        scale = _normalize_entries(a, n, np.finfo(x.dtype).tiny)
        _reduce_to_tridiagonal(a, d, e, gains, n, underflow)
        _accumulate_reflectors(a, gains, z, n)
        for low in range(n - 1):
            for _ in range(_MAX_SWEEPS):
                if not _run_sweep(d, e, z, gains, low, n, negligible, underflow):
                    break
        for i in range(n):
            d[i] *= scale
            for lane in range(lane_count):
                values[first + lane, i] = d[i, lane]
                target = rows[first + lane, i]
                for j in range(n):
                    target[j] = z[i * n + j, lane]


@jit_step
def _normalize_entries(a: Any, n: int, min_scale: float) -> Any:
    """Divide the upper triangle by its largest magnitude, and return that scale."""
    scale = zeros_like(a) + min_scale
    for i in range(n):
        for j in range(i * n + i, i * n + n):
            scale = select_less(absolute(a[j]), scale, scale, absolute(a[j]))
    for i in range(n):
        for j in range(i * n + i, i * n + n):
            a[j] /= scale
    return scale


@jit_step
def _reduce_to_tridiagonal(a: Any, d: Any, e: Any, gains: Any, n: int, underflow: float) -> None:
    """Reduce the upper triangle to ``d`` and ``e``. Row ``k`` stores ``v`` of ``I - g v vᵀ``."""
    for k in range(n - 1):
        v, w = a + k * n, d  # The part of d that is not yet final is scratch space.
        energy = projection = zeros_like(a)
        for i in range(k + 1, n):
            energy += v[i] * v[i]
            w[i] = 0
        head = v[k + 1]
        norm = copysign(sqrt(energy), head)
        gain = select_less(underflow, energy, 1 / (energy + head * norm), 0)
        v[k + 1], d[k], e[k], gains[k] = head + norm, v[k], 0 - norm, gain
        for i in range(k + 1, n):  # w = g A v
            vi = v[i]
            total = w[i] + a[i * n + i] * vi
            for j in range(i + 1, n):
                entry = a[i * n + j]
                total += entry * v[j]
                w[j] += entry * vi
            w[i] = total * gain
            projection += total * gain * vi
        projection = projection * gain * 0.5
        for i in range(n - 1, k, -1):  # w -= projection v, and A -= v wᵀ + w vᵀ
            vi = v[i]
            w[i] = wi = w[i] - projection * vi
            for j in range(i, n):
                a[i * n + j] = a[i * n + j] - vi * w[j] - wi * v[j]
    d[n - 1] = a[n * n - 1]


@jit_step
def _accumulate_reflectors(a: Any, gains: Any, z: Any, n: int) -> None:
    """Multiply the reflectors into ``z``."""
    for i in range(n):
        for j in range(n):
            z[i * n + j] = i == j
    for k in range(n - 2, -1, -1):
        for row in range((k + 1) * n, n * n, n):
            projection = zeros_like(a)
            for j in range(k + 1, n):
                projection += z[row + j] * a[k * n + j]
            projection *= gains[k]
            for j in range(k + 1, n):
                z[row + j] -= projection * a[k * n + j]


@jit_step
def _run_sweep(
    d: Any, e: Any, z: Any, scratch: Any, low: int, n: int, negligible: float, underflow: float
) -> bool:
    """Run a QL sweep of the block from ``low``. Return False if all lanes' ``d[low]`` is final."""
    end, last = zeros_like(d) + (n - 1), d[n - 1]  # A lane's block ends at its first negligible e.
    for i in range(n - 2, low - 1, -1):
        size = absolute(e[i])
        end, last = select_less(negligible, size, end, i), select_less(negligible, size, last, d[i])
    scratch[0], top = end, low
    for lane in range(LANES):
        top = max(top, int(scratch[0, lane]))
    if top == low:
        return False
    g = (d[low + 1] - d[low]) / (2 * e[low])
    g = last - d[low] + e[low] / (g + copysign(sqrt(g * g + 1), g))
    p = zeros_like(d)
    s = c = p + 1
    for i in range(top - 1, low - 1, -1):
        f, b = s * e[i], c * e[i]
        energy = f * f + g * g
        r = sqrt(energy)
        e[i + 1] = select_less(i + 1, end, r, e[i + 1])
        active_energy = select_less(i, end, energy, 0)
        sine = select_less(underflow, active_energy, f / r, 0)
        c = select_less(underflow, active_energy, g / r, 1)
        below = d[i + 1] - p
        r = (d[i] - below) * sine + 2 * c * b
        p = sine * r
        d[i + 1] = below + p
        g, s = select_less(i, end, c * r - b, g), select_less(i, end, sine, 1)
        for j in range(i * n, i * n + n):
            upper, lower = z[j], z[j + n]
            z[j], z[j + n] = c * upper - sine * lower, sine * upper + c * lower
    d[low], e[low] = d[low] - p, select_less(low, end, g, e[low])
    return True
