"""Batches of training clips, with the pipeline's deterministic steps computed only once."""

import logging
import math
from collections.abc import Iterator, Sequence
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, DistributedSampler

from hypergraph_ar.config import Config
from hypergraph_ar.data.clip import Clip
from hypergraph_ar.data.transforms import ScenePipeline, collate
from hypergraph_ar.data.transforms.scene import PreparedClips
from hypergraph_ar.runs.recognizer import Recognizer
from hypergraph_ar.training.distributed import DistributedContext

log = logging.getLogger(__name__)

#: Prepared clips stay on a CUDA device if they need at most this fraction of its free memory.
DEVICE_MEMORY_FRACTION = 0.25


class EpochSampler(DistributedSampler[int]):
    """An order that depends only on the seed and the epoch, repeated up to ``sample_count``."""

    def __init__(self, indices: Any, sample_count: int, seed: int) -> None:
        super().__init__(indices, num_replicas=1, rank=0, seed=seed)
        self.sample_count = sample_count

    def __len__(self) -> int:
        return self.sample_count

    def __iter__(self) -> Iterator[int]:
        return islice(cycle(super().__iter__()), self.sample_count)


class TrainingInputs:
    """The arguments of ``Recognizer.classify_prepared``, and the class index, of each clip.

    Args:
        directory: Contains the unnamed file that the prepared clips are memory-mapped from.
        device: On CUDA, batches are gathered on the device or in pinned memory.
    """

    def __init__(
        self,
        recognizer: Recognizer,
        clips: Sequence[Clip],
        classes: Sequence[str],
        directory: Path,
        device: torch.device,
    ) -> None:
        class_indices: dict[str | None, int] = {name: index for index, name in enumerate(classes)}
        self.clips, self.labels = clips, torch.tensor([class_indices[c.label] for c in clips])
        self.is_cuda = device.type == "cuda"
        self.prepared: PreparedClips | None = None
        if not isinstance(pipeline := recognizer.pipeline, ScenePipeline):
            return
        durations, outlier_counts = [], []
        with TemporaryFile(dir=directory) as file, torch.no_grad():
            for x, mask in recognizer.iterate_collated(clips, recognizer.context.config.batch_size):
                cells, log_duration, outlier_frames = pipeline.prepare(x, mask)
                file.write(cells.cpu().numpy().data)
                durations += log_duration.tolist()
                outlier_counts += outlier_frames.tolist()
            file.flush()
            mapped = np.memmap(file, np.float32, "r+", shape=(len(clips), *cells.shape[1:]))
        self.prepared = PreparedClips(*map(torch.as_tensor, (mapped, durations, outlier_counts)))
        if (
            self.is_cuda
            and mapped.nbytes < DEVICE_MEMORY_FRACTION * torch.cuda.mem_get_info(device)[0]
        ):
            self.prepared = PreparedClips(*(values.to(device) for values in self.prepared))
            self.labels = self.labels.to(device)

    def __len__(self) -> int:
        return len(self.clips)

    def log_outliers(self) -> None:
        counts = self.prepared.outlier_frames.tolist() if self.prepared else []
        if indices := np.flatnonzero(counts).tolist():
            log.info(
                f"Masked outliers in {sum(counts):,} frames of {len(indices):,} training clips, "
                f"such as {self.clips[indices[0]].id}."
            )

    def get_batch(self, indices: Sequence[int]) -> tuple[Tensor, ...]:
        """Return the inputs, then the class indices."""
        rows = self._pin_tensor(torch.tensor(indices)).to(self.labels.device, non_blocking=True)
        if self.prepared is None:
            batch = [*collate([self.clips[index] for index in indices]), self.labels[rows]]
        else:
            batch = [values.index_select(0, rows) for values in (*self.prepared, self.labels)]
        return tuple(map(self._pin_tensor, batch))

    def _pin_tensor(self, values: Tensor) -> Tensor:
        return values.pin_memory() if self.is_cuda and values.is_cpu else values

    def create_loader(self, config: Config, distributed: DistributedContext) -> DataLoader[int]:
        """Create a loader of this rank's shard of each batch, followed by the shard's loss weight.

        With prepared clips, an epoch's first clips fill its last batch, so that every step has the
        same shapes and reliable batch statistics.
        """

        def collate_shard(batch: list[int]) -> tuple[Any, ...]:
            shard = distributed.shard_items(batch)
            weight = len(shard) * distributed.world_size / len(batch)  # DDP averages over ranks.
            shard = shard or batch[:1]  # A rank with an empty shard must still join the all-reduce.
            return *self.get_batch(shard), weight

        indices: Any = range(len(self))
        batch_size = min(config.batch_size, len(self))
        sample_count = (
            math.ceil(len(self) / batch_size) * batch_size if self.prepared else len(self)
        )
        sampler = EpochSampler(indices, sample_count, config.seed * 1_000_003)
        return DataLoader(indices, batch_size, sampler=sampler, collate_fn=collate_shard)
