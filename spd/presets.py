"""Network sizes and training settings: the published ones, and a default for any input."""

import math
from dataclasses import dataclass
from typing import Literal, get_args

from spd.validation import SPDInputError

Variant = Literal["H", "PS", "AS", "S", "MS"]
VARIANTS: tuple[Variant, ...] = get_args(Variant)

#: The default grid grows with the input up to this side length, that is to 100×100 matrices.
MAX_GRID_SIZE = 10


@dataclass(frozen=True, slots=True)
class Architecture:
    """The sizes of an SPDNet or MSNet.

    Args:
        sizes: Matrix size at the input and after each BiMap. MSNet has one last BiMap per
            branch, and needs the last size to be a square, ``side²``.
        windows: MSNet's selected windows. The whole matrix, ``side``, need not be listed.
        step: Stride of the windows.
        threshold: Floor of every ReEig.
        normalise: Divide each input by its mean eigenvalue, keep the logarithm of that as one
            more feature, half-whiten the input and standardize the features. The unit of the data
            then has no effect, and the first BiMap may enlarge its input. Not in the paper.
    """

    sizes: tuple[int, ...]
    windows: tuple[int, ...] = ()
    step: int = 1
    threshold: float = 1e-4
    normalise: bool = True

    def __post_init__(self) -> None:
        if len(self.sizes) < 2 or min(self.sizes) < 1:
            raise SPDInputError(
                f"sizes must be positive and list the input and at least one BiMap, such as "
                f"(63, 36), got {self.sizes}."
            )

    @classmethod
    def default(cls, size: int) -> Architecture:
        """Return the default architecture for ``size × size`` inputs."""
        grid_size = min(max(math.ceil(math.sqrt(max(size, 0))), 2), MAX_GRID_SIZE)
        if grid_size < 6:
            return cls((size, grid_size**2), tuple(k for k in (2, 3) if k < grid_size) or (1,))
        windows = (3, 5) if grid_size % 2 else (2, 4) if grid_size == 6 else (4, 6)
        return cls((size, grid_size**2), windows, step=2)

    @property
    def side(self) -> int:
        """Side length of the grid that MSNet's windows slide over."""
        side = math.isqrt(self.sizes[-1])
        if side**2 != self.sizes[-1]:
            raise SPDInputError(
                f"MSNet's last size must be a square, got {self.sizes[-1]}. Use {side**2}."
            )
        return side

    def list_branch_windows(self, variant: Variant) -> tuple[int, ...]:
        """List the window of each branch in one of MSNet's five configurations."""
        if variant not in VARIANTS:
            raise SPDInputError(f"Unknown MSNet variant {variant!r}. Choose from {VARIANTS}.")
        grid_size = self.side
        selected = tuple(window for window in self.windows if window != grid_size)
        # Single cells count only on a 2×2 grid, which has no other proper window.
        proper = tuple(
            window
            for window in range(2 if grid_size > 2 else 1, grid_size)
            if (grid_size - window) % self.step == 0
        )
        windows = {
            "H": (grid_size,),
            "PS": proper,
            "AS": (*proper, grid_size),
            "S": selected,
            "MS": (*selected, grid_size),
        }[variant]
        if not windows:
            raise SPDInputError(
                f"MSNet-{variant} needs a window smaller than its {grid_size}×{grid_size} grid. "
                "Add one to `windows`, enlarge the last size, or use variant 'H'."
            )
        return windows


@dataclass(frozen=True, slots=True)
class Recipe:
    """How to train. The defaults suit :meth:`Architecture.default`.

    Args:
        method: Riemannian Adam or plain Riemannian SGD.
        lr: Initial rate of the Euclidean parameters.
        stiefel_lr: Initial rate of the BiMaps. Under Adam it is the length of a whole matrix's
            step, not of one entry's, which is why it is so much larger.
        weight_decay: L2 penalty on the Euclidean parameters.
        schedule: ``"cosine"`` falls to zero; ``"paper"`` is ×0.8 every 50 epochs, down to a tenth.
    """

    method: Literal["adam", "sgd"] = "adam"
    lr: float = 3e-4
    stiefel_lr: float = 0.03
    weight_decay: float = 1e-3
    label_smoothing: float = 0.1
    epochs: int = 20
    batch_size: int = 30
    schedule: Literal["cosine", "paper"] = "cosine"

    def __post_init__(self) -> None:
        rules = {
            "method": (self.method in ("adam", "sgd"), "'adam' or 'sgd'"),
            "schedule": (self.schedule in ("cosine", "paper"), "'cosine' or 'paper'"),
            "lr": (self.lr >= 0, ">= 0"),
            "stiefel_lr": (self.stiefel_lr >= 0, ">= 0"),
            "weight_decay": (self.weight_decay >= 0, ">= 0"),
            "label_smoothing": (0 <= self.label_smoothing <= 1, "from 0 to 1"),
            "epochs": (self.epochs >= 1, ">= 1"),
            "batch_size": (self.batch_size >= 1, ">= 1"),
        }
        for name, (valid, expected) in rules.items():
            if not valid:
                raise SPDInputError(f"{name} must be {expected}, got {getattr(self, name)!r}.")

    def lr_factor(self, epoch: int) -> float:
        """Return the multiplier of both rates in a zero-based epoch, for ``LambdaLR``."""
        if self.schedule == "paper":
            return max(0.8 ** (epoch // 50), 0.1)
        return (1 + math.cos(math.pi * epoch / self.epochs)) / 2


@dataclass(frozen=True, slots=True)
class Preset:
    """One dataset's published settings, with the size of its published split."""

    architecture: Architecture
    recipe: Recipe
    num_classes: int
    train_size: int
    test_size: int


def _make_published_settings(
    sizes: tuple[int, ...], windows: tuple[int, ...], threshold: float, epochs: int
) -> tuple[Architecture, Recipe]:
    return (
        Architecture(sizes, windows, threshold=threshold, normalise=False),
        Recipe("sgd", 1e-2, 1e-2, 0.0, 0.0, epochs, batch_size=30, schedule="paper"),
    )


#: From Chen et al. (2023). Their per-dataset 1e-5 and 1e-4 are read as ReEig thresholds.
PRESETS = {
    "cg": Preset(
        *_make_published_settings((100, 80, 50, 25), (2, 3, 4, 5), 1e-5, 500), 9, 180, 720
    ),
    "fpha": Preset(*_make_published_settings((63, 56, 46, 36), (5, 6), 1e-4, 3500), 45, 600, 575),
    "ucf-sub": Preset(
        *_make_published_settings((100, 80, 49), (2, 6, 7), 1e-5, 500), 50, 3500, 1500
    ),
}
