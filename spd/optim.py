"""The optimizer for models that contain BiMaps."""

from collections.abc import Iterable
from typing import Literal

import geoopt
import torch
from torch import Tensor

from spd.presets import Recipe


def make_optimizer(
    parameters: Iterable[Tensor], recipe: Recipe | None = None
) -> torch.optim.Optimizer:
    """Create the optimizer of :func:`create_riemannian_optimizer` from a ``recipe``."""
    recipe = recipe or Recipe()
    return create_riemannian_optimizer(
        parameters, recipe.method, recipe.lr, recipe.stiefel_lr, recipe.weight_decay
    )


def create_riemannian_optimizer(
    parameters: Iterable[Tensor],
    method: Literal["adam", "sgd"],
    lr: float,
    stiefel_lr: float,
    weight_decay: float,
) -> torch.optim.Optimizer:
    """Create one optimizer for all of a model's ``parameters``, which keeps BiMaps orthonormal.

    Its first group has the Euclidean parameters, with ``lr`` and ``weight_decay``. The second has
    the Stiefel weights, with ``stiefel_lr`` and no weight decay, since their norm is fixed.
    """
    tensors = list(parameters)
    euclidean = [p for p in tensors if not isinstance(p, geoopt.ManifoldParameter)]
    stiefel = [p for p in tensors if isinstance(p, geoopt.ManifoldParameter)]
    groups = [
        {"params": euclidean, "weight_decay": weight_decay},
        {"params": stiefel, "lr": stiefel_lr},
    ]
    classes = {"adam": geoopt.optim.RiemannianAdam, "sgd": geoopt.optim.RiemannianSGD}
    optimizer = classes[method](groups, lr=lr)
    optimizer.register_load_state_dict_post_hook(_cast_steps_to_int)
    return optimizer


def _cast_steps_to_int(optimizer: torch.optim.Optimizer) -> None:
    """Undo PyTorch's float32 cast of geoopt's step counts, which alters rounding on resume."""
    for state in optimizer.state.values():
        if "step" in state:
            state["step"] = int(state["step"])
