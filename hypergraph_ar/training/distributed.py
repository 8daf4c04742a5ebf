"""The processes that ``torchrun`` starts for one training. Without it, this process alone."""

import atexit
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import distributed

from hypergraph_ar.errors import InputError


@dataclass(frozen=True)
class DistributedContext:
    """This process's rank. Every process must make the same calls in the same order."""

    rank: int = 0
    world_size: int = 1
    local_world_size: int = 1

    @classmethod
    def get_current(cls) -> Self:
        if not distributed.is_torchelastic_launched():
            return cls()
        return cls(*(int(os.environ[name]) for name in ("RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE")))

    @property
    def is_global_zero(self) -> bool:
        """Whether this is the one process that writes and prints."""
        return self.rank == 0

    def init_process_group(self, device: torch.device) -> None:
        """Initialize the process group, with one device per local rank."""
        if self.world_size == 1 or distributed.is_initialized():
            return
        if device.index is not None:
            raise InputError(f"device={device} would be shared by all ranks. Omit the index.")
        if device.type == "cuda":
            if self.local_world_size > torch.cuda.device_count():
                raise InputError(
                    f"{self.local_world_size} processes have {torch.cuda.device_count()} CUDA "
                    "devices. Start one process per device, or use device=cpu."
                )
            torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
        distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
        atexit.register(distributed.destroy_process_group)

    def shard_items[Item](self, items: Sequence[Item]) -> Sequence[Item]:
        """Return this rank's contiguous shard. The shards partition ``items`` in rank order."""
        first, last = (
            -(-len(items) * rank // self.world_size) for rank in (self.rank, self.rank + 1)
        )
        return items[first:last]

    def run_and_all_gather[Item](self, action: Callable[[], Item]) -> list[Item]:
        """Gather the results of ``action``. An ``InputError`` on one rank is raised on all."""
        if self.world_size == 1:
            return [action()]
        result: Any
        try:
            result = action()
        except (InputError, OSError) as error:
            result = error if isinstance(error, InputError) else InputError(str(error))
        results: list[Any] = [None] * self.world_size
        distributed.all_gather_object(results, result)
        for result in results:
            if isinstance(result, InputError):
                raise result
        return results

    def run_on_rank_zero[Item](self, action: Callable[[], Item]) -> Item | None:
        """Call ``action`` on rank 0, and return its result on every rank."""
        return self.run_and_all_gather(lambda: action() if self.is_global_zero else None)[0]

    def check_equal_across_ranks(self, value: object) -> None:
        """Raise ``InputError`` unless all ranks have the same ``value``."""
        if any(other != value for other in self.run_and_all_gather(lambda: value)):
            raise InputError(
                "The processes differ in their options, their data or what they find in --out. "
                "Run the same command on every node, with --out on a shared file system."
            )
