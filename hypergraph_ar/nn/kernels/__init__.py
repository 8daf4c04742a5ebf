"""Fused CPU kernels for the steps that touch every hyperedge.

The PyTorch layers define the results. The kernels compute the same values a tile at a time, in
the cache, and recompute them for the gradient instead of storing them. numba compiles them on
first use and caches them on disk. It detects edits only to a kernel's own file, so delete
``__pycache__`` after changing ``primitives.py``, ``matmul.py`` or ``spd/kernels/simd.py``.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import torch
from torch import Tensor, nn

_ENABLED = ContextVar("kernels", default=True)


@contextmanager
def torch_only() -> Iterator[None]:
    """Disable the kernels, as second derivatives and ``torch.func`` require."""
    token = _ENABLED.set(False)
    try:
        yield
    finally:
        _ENABLED.reset(token)


def can_use_kernels(x: Tensor, *widths: int) -> bool:
    """Return whether the kernels support ``x``, with vectors of these ``widths``."""
    return (
        not (torch.compiler.is_compiling() or torch.jit.is_tracing())
        and _ENABLED.get()
        and x.device.type == "cpu"
        and x.dtype != torch.float64
        and all(width in (8, 16, 32, 64) for width in widths)
    )


def is_unmodified(module: nn.Module, expected_type: type) -> bool:
    """Return whether a kernel may skip calling ``module``: no subclass, hook or patched forward."""
    return type(module) is expected_type and not (
        module._forward_hooks
        or module._forward_pre_hooks
        or module._backward_hooks
        or module._backward_pre_hooks
        or "forward" in vars(module)
        or nn.modules.module._has_any_global_hook()
    )
