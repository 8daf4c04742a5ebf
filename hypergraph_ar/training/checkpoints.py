"""Checkpoints that are written atomically, verified when read, and unable to run code."""

import io
import zipfile
import zlib
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch.plugins import TorchCheckpointIO

from hypergraph_ar.errors import InputError
from hypergraph_ar.runs.directory import CHECKPOINT, METADATA, SPLIT, RunDirectory
from hypergraph_ar.utils.io import write_bytes

_FIX = "Restore it from a copy, or delete it and add --resume to start from the first epoch."


class DeferredCheckpointIO(TorchCheckpointIO):
    """Buffers a run's checkpoint in ``save_checkpoint`` until :meth:`write_checkpoint` is called.

    During Lightning's save, the other ranks wait at a barrier that a failed write would not reach.
    """

    def __init__(self, directory: RunDirectory) -> None:
        self.directory, self.path, self.content = directory, directory.path / CHECKPOINT, b""
        self.owner = [
            zlib.crc32((directory.path / name).read_bytes()) for name in (METADATA, SPLIT)
        ]

    def save_checkpoint(self, checkpoint: Any, path: Any, storage_options: Any = None) -> None:
        if Path(path).resolve() != self.path.resolve():  # Such as a user's ModelCheckpoint.
            super().save_checkpoint(checkpoint, path, storage_options)
            return
        buffer = io.BytesIO()
        torch.save(checkpoint | {"owner": self.owner}, buffer)
        self.content = buffer.getvalue()

    def write_checkpoint(self) -> None:
        with self.directory.wrap_write_errors(CHECKPOINT) as file:
            write_bytes(file, self.content)

    def load_checkpoint(self, path: Any, *args: Any, **kwargs: Any) -> dict[str, Any]:
        with self.directory.wrap_read_errors(CHECKPOINT, _FIX) as file:
            with zipfile.ZipFile(file) as archive:  # torch.load does not test the checksums.
                if corrupt_entry := archive.testzip():
                    raise ValueError(f"wrong checksum for {corrupt_entry}")
            checkpoint = torch.load(file, map_location="cpu", weights_only=True)
            if "history" not in checkpoint or checkpoint.get("owner", self.owner) != self.owner:
                raise InputError(f"{file} does not belong to the {METADATA} beside it. {_FIX}")
            return checkpoint
