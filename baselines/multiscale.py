"""The layers that CTR-GCN, ST-GCN++ and Hyper-GCN share.

Features have the shape ``(B, C, T, J)``: bodies, channels, frames and joints, stored channels-last.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import pairwise
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from baselines.backbone import NARROW_WIDTH, WIDTH_MULTIPLIERS, Shortcut
from baselines.layers import BatchNormDropoutReLU
from baselines.normalization import BatchNorm
from baselines.stgcn import compute_spatial_partition
from hypergraph_ar.errors import InputError
from hypergraph_ar.layouts import Layout
from hypergraph_ar.models.registry import ModelContext, ModelSpec
from hypergraph_ar.nn.composite import reset_children
from hypergraph_ar.nn.skeleton_input import SkeletonInput, average_over_people

PaddingMode = Literal["zeros", "replicate"]

#: The options that the published recipes have in common.
PAPER_OPTIONS = {
    "normalise": "centre",
    "streams": "joint",
    "crop": 0,
    "rotate": 0,
    "stretch": 0,
    "mirror": False,
    "balance": False,
    "label_smoothing": 0,
    "max_gradient_norm": 0,
    "dropout": 0,
}


def compute_directed_adjacency(layout: Layout) -> Tensor:
    """Return the self-loop, inward and outward matrices, ``(3, J, J)``, each column-normalized."""
    edges = (compute_spatial_partition(layout)[[0, 2, 1]] > 0).float()
    return F.normalize(edges, p=1, dim=1)


def iterate_block_shapes(in_channels: int, width: int) -> Iterator[tuple[int, int, int, bool]]:
    """Yield ``(in_channels, out_channels, stride, has_residual)`` for ST-GCN's ten blocks."""
    yield in_channels, width, 1, False
    for previous, current in pairwise(WIDTH_MULTIPLIERS):
        yield width * previous, width * current, current // previous, True


def create_residual(in_channels: int, out_channels: int, stride: int = 1) -> nn.Module:
    """Return the identity, or a 1x1 convolution and BatchNorm if the shape changes."""
    if in_channels == out_channels and stride == 1:
        return nn.Identity()
    return nn.Sequential(Shortcut(in_channels, out_channels, stride), BatchNorm(out_channels))


class MultiScaleTemporalConv(nn.Module):
    """Concatenate dilated temporal convolutions, 3-frame max pooling and a 1x1 convolution.

    All branches but the last start with a 1x1 convolution, BatchNorm and ReLU, which run as one
    layer. The first branch also takes the remainder of ``channels``.

    Args:
        channels: Number of input and output channels, ``C``.
        kernel_size: Odd number of frames in each dilated convolution.
        dilations: One dilation per convolution branch.
        stride: Temporal stride.
        padding_mode: Temporal padding of the dilated convolutions.

    Shapes:
        - input: ``(B, C, T, J)``; output: ``(B, C, ceil(T / stride), J)``.
    """

    def __init__(
        self,
        channels: int,
        *,
        kernel_size: int,
        dilations: Sequence[int],
        stride: int = 1,
        padding_mode: PaddingMode = "zeros",
    ) -> None:
        super().__init__()
        branch_count = len(dilations) + 2
        branch_channels, remainder = divmod(channels, branch_count)
        if not branch_channels:
            raise InputError(
                f"A block needs at least {branch_count} channels, one per temporal branch, got "
                f"{channels}. Increase `width`."
            )
        self.split_sizes = [branch_channels + remainder] + [branch_channels] * len(dilations)
        self.reduce = nn.Conv2d(channels, sum(self.split_sizes), 1)
        self.activation = BatchNormDropoutReLU(sum(self.split_sizes))
        self.branches = nn.ModuleList(
            nn.Conv2d(
                size,
                size,
                (kernel_size, 1),
                stride=(stride, 1),
                padding=(kernel_size // 2 * dilation, 0),
                dilation=(dilation, 1),
                padding_mode=padding_mode,
            )
            for size, dilation in zip(self.split_sizes[:-1], dilations, strict=True)
        )
        self.branches.append(nn.MaxPool2d((3, 1), (stride, 1), (1, 0)))
        self.pointwise = Shortcut(channels, branch_channels, stride)

    def reset_parameters(self) -> None:
        """Reinitialize all parameters and running statistics."""
        reset_children(self)

    def forward(self, x: Tensor) -> Tensor:
        inputs = self.activation(self.reduce(x)).split(self.split_sizes, 1)
        outputs = [branch(chunk) for branch, chunk in zip(self.branches, inputs, strict=True)]
        return torch.cat([*outputs, self.pointwise(x)], 1)


class MultiScaleBlock(nn.Module):
    """Apply a spatial and a temporal layer, each followed by BatchNorm, a residual and ReLU.

    Args:
        spatial: Maps ``in_channels`` to ``out_channels``.
        temporal: Keeps ``out_channels`` and applies ``stride``.
        stride: Temporal stride of the outer residual.
        has_residual: Whether the block's input is added after ``temporal`` too.
    """

    def __init__(
        self,
        spatial: nn.Module,
        temporal: nn.Module,
        in_channels: int,
        out_channels: int,
        stride: int = 1,
        has_residual: bool = True,
    ) -> None:
        super().__init__()
        self.spatial, self.middle = spatial, BatchNormDropoutReLU(out_channels)
        self.spatial_residual = create_residual(in_channels, out_channels)
        self.temporal, self.end = temporal, BatchNormDropoutReLU(out_channels)
        self.residual = create_residual(in_channels, out_channels, stride) if has_residual else None

    def reset_parameters(self) -> None:
        """Reinitialize all parameters and running statistics."""
        reset_children(self)

    def forward(self, x: Tensor) -> Tensor:
        output = self.temporal(self.middle(self.spatial(x), self.spatial_residual(x)))
        return self.end(output, None if self.residual is None else self.residual(x))


class MultiScaleNetwork(nn.Module):
    """Input BatchNorm, ``blocks``, the mean over frames, joints and people, and a classifier.

    Args:
        input_layer: Selects the present people and normalizes their features.
        blocks: Map the input features to ``channels`` channels.
        num_classes: Number of logits.
        classifier_std: Standard deviation of the classifier's initial weights.
        dropout: Dropout probability before the classifier.

    Shapes:
        - x: ``(clips, people, frames, joints, coords)``; mask: the same without coords.
        - output: ``(clips, num_classes)``.
    """

    def __init__(
        self,
        input_layer: SkeletonInput,
        blocks: Sequence[nn.Module],
        channels: int,
        num_classes: int,
        *,
        classifier_std: float,
        dropout: float = 0.0,
    ) -> None:
        super().__init__()
        self.input, self.blocks = input_layer, nn.Sequential(*blocks)
        self.dropout, self.classifier = nn.Dropout(dropout), nn.Linear(channels, num_classes)
        self.classifier_std = classifier_std
        nn.init.normal_(self.classifier.weight, std=classifier_std)

    def reset_parameters(self) -> None:
        """Reinitialize all parameters and running statistics."""
        reset_children(self)
        nn.init.normal_(self.classifier.weight, std=self.classifier_std)

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        features, clip_index = self.input(x, mask)
        pooled = self.blocks(features.permute(0, 3, 1, 2)).permute(0, 2, 3, 1).mean((1, 2))
        return self.classifier(self.dropout(average_over_people(pooled, clip_index, x.shape[0])))


def create_specs(
    build: Callable[[ModelContext], nn.Module], paper_options: Mapping[str, Any]
) -> tuple[ModelSpec, ModelSpec]:
    """Return the specs of a network at its published width and at half of it."""
    narrow, create_spec = {"width": NARROW_WIDTH}, partial(ModelSpec, build, uses_timing=True)
    return (
        create_spec(presets={"default": {"streams": "joint"}, "paper": paper_options}),
        create_spec(presets={"default": narrow, "paper": {**paper_options, **narrow}}),
    )
