"""A run's final weights, as a safetensors file with a checksum."""

import zlib
from collections.abc import Mapping
from pathlib import Path

import torch
from safetensors import safe_open
from safetensors.torch import load_file, save
from torch import Tensor, nn

from hypergraph_ar.utils.io import write_bytes


def _compute_checksum(weights: Mapping[str, Tensor]) -> str:
    total = 0
    for name in sorted(weights):
        total = zlib.crc32(weights[name].flatten().view(torch.uint8).numpy().data, total)
    return f"{total:08x}"


def write_weights(module: nn.Module, file: Path) -> None:
    """Save the parameters and buffers, atomically."""
    state = module.state_dict()
    weights = {name: value.cpu().contiguous().clone() for name, value in state.items()}
    write_bytes(file, save(weights, {"crc32": _compute_checksum(weights)}))


def read_weights(module: nn.Module, file: Path) -> None:
    """Load a file into ``module``. Verify the checksum if the file has one."""
    with safe_open(file, "pt") as saved:
        expected = (saved.metadata() or {}).get("crc32")
    weights = load_file(file)
    if expected and expected != _compute_checksum(weights):
        raise ValueError("wrong checksum")
    module.load_state_dict(weights)
