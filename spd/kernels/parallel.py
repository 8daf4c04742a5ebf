"""Run work on PyTorch's own CPU threads.

PyTorch's OpenMP threads busy-wait for milliseconds after every operation, and would contend with a
thread pool. On Linux the work therefore runs on them, where LAPACK also starts no nested threads.
"""

import ctypes
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

import torch
from torch import Tensor

#: The minimum matrix entries per thread that amortize its start.
_GRAIN_SIZE = 2048

_Task = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
# Looked up through PyTorch's library, so that it is the OpenMP runtime which PyTorch links to.
_openmp_parallel = (
    getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)
    if sys.platform == "linux"
    else None
)


def run_in_parallel(work: Callable[[], None]) -> None:
    """Call ``work`` once on each of ``torch.get_num_threads()`` threads, and wait for them all."""
    errors: list[BaseException] = []

    def run_task(_: object) -> None:
        try:
            work()
        except BaseException as error:  # Nothing can be raised through the C caller.
            errors.append(error)

    # Always use all threads: OpenMP would terminate those that a smaller count omits.
    thread_count = torch.get_num_threads()
    if _openmp_parallel:
        _openmp_parallel(_Task(run_task), None, thread_count, 0)
    else:
        with ThreadPoolExecutor(thread_count) as pool:
            pool.map(run_task, range(thread_count))
    if errors:
        raise errors[0]


def map_batch(function: Callable[[Tensor], Sequence[Tensor]], x: Tensor) -> Sequence[Tensor]:
    """Compute ``function(x)`` without gradients, for a function of each matrix separately.

    On a CPU, ``torch.linalg`` would factorize the matrices one after another. ``x`` is
    ``(B, n, n)`` and every output has ``B`` rows.
    """
    x = x.detach()
    threads = min(torch.get_num_threads(), len(x), x.numel() // _GRAIN_SIZE)
    if threads < 2 or not x.is_cpu:
        return function(x)
    queue = enumerate(x.tensor_split(threads))
    results: dict[int, Sequence[Tensor]] = {}
    run_in_parallel(lambda: results.update((index, function(chunk)) for index, chunk in queue))
    return [torch.cat(parts) for parts in zip(*(results[i] for i in range(threads)), strict=True)]
