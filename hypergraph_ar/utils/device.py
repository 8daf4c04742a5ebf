"""Resolve the ``device`` option."""

import torch

from hypergraph_ar.errors import InputError


def resolve_device(name: str | torch.device) -> torch.device:
    """Return an available device for a torch device string. ``auto`` prefers CUDA to the CPU."""
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        device = torch.device(name)
        backend = torch.get_device_module(device.type)
    except RuntimeError:
        raise InputError(
            f"Option device={name} is not a torch compute device. Use auto, cpu, cuda or cuda:1."
        ) from None
    device_count = backend.device_count() if backend.is_available() else 0
    if (device.index or 0) >= device_count:
        raise InputError(
            f"Option device={name}, but torch finds {device_count or 'no'} {device.type.upper()} "
            "device(s). Use device=cpu."
        )
    return torch.device("cpu") if device.type == "cpu" else device
