"""SPDNet and MSNet: SPD matrices in, class logits out."""

from collections.abc import Iterable, Sequence
from functools import reduce
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from spd import spectral
from spd.layers import BiMap, LogEig, ReEig, SubSec, TrilCon, apply_congruence
from spd.normalization import HalfWhiten, RunningStandardization
from spd.presets import Architecture, Variant
from spd.validation import SPDInputError, check_matrices

#: Adam moves a logit in proportion to the number of features. Outside this range the logits are
#: scaled to match its nearer end, so that one learning rate serves every input size.
MIN_EFFECTIVE_WIDTH, MAX_EFFECTIVE_WIDTH = 1000, 5000


class _Network(nn.Module):
    """A trunk of BiMap–ReEig pairs, then one branch per selection, then a linear layer.

    A branch is BiMap, ReEig, selection, LogEig and TrilCon. ``None`` selects the whole matrix.
    """

    trunk: Sequence[BiMap]
    branches: Sequence[BiMap]
    selections: Sequence[SubSec | None]

    def __init__(
        self,
        architecture: Architecture,
        num_classes: int,
        selections: Sequence[SubSec | None],
        fast: bool,
        dtype: torch.dtype | None,
    ) -> None:
        super().__init__()
        if num_classes < 1:
            raise SPDInputError(f"num_classes must be >= 1, got {num_classes}.")
        self.architecture, self.fast = architecture, fast
        sizes = list(architecture.sizes)
        self.whiten: HalfWhiten | None = None
        if architecture.normalise:
            self.whiten = HalfWhiten(sizes[0], architecture.threshold, dtype)
            sizes[0] = max(sizes[:2])
        self.padding = sizes[0] - architecture.sizes[0]
        self.trunk = _to_module_list(BiMap(a, b, dtype) for a, b in pairwise(sizes[:-1]))
        self.branches = _to_module_list(BiMap(sizes[-2], sizes[-1], dtype) for _ in selections)
        self.selections = _to_module_list(selections)
        self.reeig, self.logeig, self.trilcon = ReEig(architecture.threshold), LogEig(), TrilCon()
        shapes = [(s.count, s.window**2) if s else (1, sizes[-1]) for s in selections]
        width = sum(count * n * (n + 1) // 2 for count, n in shapes) + architecture.normalise
        self.standardise = (
            RunningStandardization(width, dtype) if architecture.normalise else nn.Identity()
        )
        self.head = nn.Linear(width, num_classes, dtype=dtype)
        self._initialize_head()
        effective_width = min(max(width, MIN_EFFECTIVE_WIDTH), MAX_EFFECTIVE_WIDTH)
        self.gain = effective_width / width if architecture.normalise else 1.0

    def reset_parameters(self) -> None:
        """Reinitialize all parameters and running statistics."""
        for module in self.modules():
            if isinstance(module, BiMap | HalfWhiten | RunningStandardization | nn.Linear):
                module.reset_parameters()
        self._initialize_head()

    def _initialize_head(self) -> None:
        if self.architecture.normalise:
            # With more features than samples, training never corrects large initial weights.
            nn.init.normal_(self.head.weight, std=1e-4)
            nn.init.zeros_(self.head.bias)

    def forward(self, x: Tensor) -> Tensor:
        with spectral.disable_autocast(x):
            return self.gain * self.head(self.standardise(self.features(x)))

    def features(self, x: Tensor) -> Tensor:
        """Return the log-domain features ``(B, width)``, before any standardization."""
        if x.ndim != 3:
            raise SPDInputError(
                f"Expected a batch of matrices (batch, n, n), got shape {tuple(x.shape)}. "
                "For one matrix, pass x[None]."
            )
        x = check_matrices(x, self.architecture.sizes[0])
        extra = []
        if self.whiten:
            x, *extra = self.whiten(x)
        x = _pad_with_identity(x.to(self.head.weight.dtype), self.padding)
        with spectral.disable_autocast(x):
            logs = self._compute_logs_fast(x) if self.fast else self._compute_logs_layered(x)
            return torch.cat([*map(self.trilcon, logs), *extra], dim=-1)

    def _compute_logs_layered(self, x: Tensor) -> list[Tensor]:
        for bimap in self.trunk:
            x = self.reeig(bimap(x))
        logs = []
        for bimap, subsec in zip(self.branches, self.selections, strict=True):
            y = self.reeig(bimap(x))
            logs.append(self.logeig(subsec(y) if subsec else y.unsqueeze(1)))
        return logs

    def _compute_logs_fast(self, x: Tensor) -> list[Tensor]:
        """Compute the same logarithms with, for most inputs, no eigendecomposition but LogEig's.

        Neither a BiMap nor a principal submatrix can lower the smallest eigenvalue (Cauchy
        interlacing). So only the first ReEig can act, a branch's BiMaps multiply into one, and
        an input that is above the threshold needs no ReEig at all.
        """
        threshold = self.reeig.threshold
        low = spectral.is_below_threshold(x, threshold)

        def rectify_low(y: Tensor) -> Tensor:
            return y.index_put((low,), spectral.rectify(y[low], threshold)) if low.any() else y

        trunk = [bimap.weight for bimap in self.trunk]
        if trunk and low.any():
            x = rectify_low(apply_congruence(x, trunk.pop(0)))
        shared = [reduce(torch.matmul, trunk)] if trunk else []
        logs = []
        for bimap, subsec in zip(self.branches, self.selections, strict=True):
            y = apply_congruence(x, reduce(torch.matmul, [*shared, bimap.weight]))
            if subsec and subsec.count > 1:
                y = subsec.select(y if self.trunk else rectify_low(y))
            else:  # On the whole matrix, the logarithm's own floor does the work of ReEig.
                y = y.unsqueeze(1)
            logs.append(spectral.logm(y, threshold))
        return logs


def _to_module_list(modules: Iterable[Any]) -> Any:
    """Return a ``ModuleList`` that can be annotated with the type of its members."""
    return nn.ModuleList(modules)


def _pad_with_identity(x: Tensor, padding: int) -> Tensor:
    """Extend each matrix by an identity block."""
    if padding:
        x = nn.functional.pad(x, (0, padding, 0, padding))
        x.diagonal(dim1=-2, dim2=-1)[:, -padding:] = 1
    return x


def _resolve_architecture(architecture: Architecture | int) -> Architecture:
    if isinstance(architecture, Architecture):
        return architecture
    return Architecture.default(architecture)


class SPDNet(_Network):
    """BiMap–ReEig pairs, LogEig and a linear layer (Huang and Van Gool, 2017).

    Args:
        architecture: The sizes, or the input size ``n`` for the default. Windows are unused.
        num_classes: Number of logits.
        fast: False runs every layer in turn. Both implementations give the same result.
        dtype: Data type of the weights and all arithmetic, also under autocast.

    Shapes:
        - input: ``(B, n, n)``.
        - output: ``(B, num_classes)``.
    """

    def __init__(
        self,
        architecture: Architecture | int,
        num_classes: int,
        *,
        fast: bool = True,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(_resolve_architecture(architecture), num_classes, [None], fast, dtype)


class MSNet(_Network):
    """SPDNet with branches that classify principal submatrices (Chen et al., 2023).

    Arguments and shapes are those of :class:`SPDNet`. ``variant`` chooses the branches: the whole
    matrix (``H``), every proper window (``PS``), both (``AS``), the architecture's selected
    windows (``S``), or those and the whole matrix (``MS``).
    """

    def __init__(
        self,
        architecture: Architecture | int,
        num_classes: int,
        variant: Variant = "MS",
        *,
        fast: bool = True,
        dtype: torch.dtype | None = None,
    ) -> None:
        architecture = _resolve_architecture(architecture)
        selections = [
            SubSec(architecture.side, window, architecture.step)
            for window in architecture.list_branch_windows(variant)
        ]
        super().__init__(architecture, num_classes, selections, fast, dtype)
