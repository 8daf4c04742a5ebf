"""Optimizers and learning-rate schedules."""

import math

import torch
from torch import nn

from hypergraph_ar.config import Config

WARMUP_FRACTION = 0.15  # The fraction of a one-cycle schedule in which the learning rate rises.


def make_optimizer(model: nn.Module, config: Config) -> torch.optim.Optimizer:
    """Create SGD with momentum 0.9, or AdamW without weight decay on biases and gains."""
    weights, rate, decay = list(model.parameters()), config.learning_rate, config.weight_decay
    if config.optimiser == "sgd":
        return torch.optim.SGD(
            weights, rate, momentum=0.9, weight_decay=decay, nesterov=config.nesterov, fused=True
        )
    groups = [
        {"params": [weight for weight in weights if weight.ndim > 1], "weight_decay": decay},
        {"params": [weight for weight in weights if weight.ndim <= 1], "weight_decay": 0},
    ]
    return torch.optim.AdamW(groups, rate, fused=True)


def compute_lr_factor(config: Config, step: int, steps_per_epoch: int) -> float:
    """Return the multiplier of ``learning_rate`` at a zero-based ``step``."""
    warmup_steps = config.warmup_epochs * steps_per_epoch
    if step < warmup_steps:
        return (step + 0.5) / warmup_steps
    if config.schedule == "steps":
        return 0.1 ** sum(step // steps_per_epoch >= epoch for epoch in config.milestones)
    if config.schedule == "decay":
        from spd import Recipe  # geoopt is slow to import.

        return Recipe(schedule="paper").lr_factor(step // steps_per_epoch)
    progress = (step + 0.5) / (config.epochs * steps_per_epoch)
    if progress > 1:  # The scheduler also computes the rate after the last step.
        return 0.0
    warmup = config.warmup_epochs / config.epochs or WARMUP_FRACTION
    if progress < warmup:
        return progress / warmup
    return (1 + math.cos(math.pi * (progress - warmup) / (1 - warmup))) / 2
