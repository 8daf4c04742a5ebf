"""The ten-block spatial-temporal network that ST-GCN and HGCN share."""

from collections.abc import Callable, Sequence
from itertools import pairwise

from torch import Tensor, nn

from baselines.layers import BatchNormDropoutReLU
from hypergraph_ar.config import Stream
from hypergraph_ar.layouts import Layout
from hypergraph_ar.models.registry import ModelContext
from hypergraph_ar.nn.composite import CompositeModule
from hypergraph_ar.nn.skeleton_input import SkeletonInput, average_over_people

# Each block's width, as a multiple of `width`. The frame count halves where the width doubles.
WIDTH_MULTIPLIERS = (1, 1, 1, 1, 2, 2, 2, 4, 4, 4)
NARROW_WIDTH = 32

#: Maps ``(in_channels, out_channels)`` to a block's spatial convolution.
SpatialFactory = Callable[[int, int], nn.Module]


class Shortcut(nn.Conv2d):
    """Apply a 1x1 convolution to every ``frame_stride``-th frame.

    The input is sliced first, because PyTorch's strided convolution writes out of bounds in the
    backward pass on AVX2 CPUs if a channels-last input has fewer than 8 channels.
    """

    def __init__(self, in_channels: int, out_channels: int, frame_stride: int) -> None:
        super().__init__(in_channels, out_channels, 1)
        self.frame_stride = frame_stride

    def forward(self, x: Tensor) -> Tensor:
        # Slicing in this axis order keeps the gradient channels-last too.
        return super().forward(x.permute(0, 2, 3, 1)[:, :: self.frame_stride].permute(0, 3, 1, 2))


class Block(CompositeModule):
    """Spatial convolution, BN, ReLU, 9x1 temporal convolution, BN, dropout, residual, ReLU.

    Args:
        spatial: The spatial convolution, from ``in_channels`` to ``out_channels``.
        dropout: Dropout probability.
        is_first: Whether to omit the temporal stride, the dropout and the residual.
    """

    def __init__(
        self,
        spatial: nn.Module,
        in_channels: int,
        out_channels: int,
        *,
        dropout: float = 0.0,
        is_first: bool = False,
    ) -> None:
        super().__init__()
        stride = 1 if is_first else out_channels // in_channels
        self.spatial, self.middle = spatial, BatchNormDropoutReLU(out_channels)
        self.temporal = nn.Conv2d(out_channels, out_channels, (9, 1), (stride, 1), (4, 0))
        self.end = BatchNormDropoutReLU(out_channels, 0 if is_first else dropout)
        self.residual: nn.Module | None = None if is_first else nn.Identity()
        if not is_first and in_channels != out_channels:
            shortcut = Shortcut(in_channels, out_channels, stride)
            self.residual = nn.Sequential(shortcut, nn.BatchNorm2d(out_channels))

    def forward(self, x: Tensor) -> Tensor:
        output = self.temporal(self.middle(self.spatial(x)))
        return self.end(output, None if self.residual is None else self.residual(x))


class Backbone(CompositeModule):
    """Input BatchNorm, ten blocks, the mean over frames, joints and people, and a classifier.

    Args:
        layout: The skeleton of the input.
        num_classes: Number of logits.
        create_spatial: Creates a block's spatial convolution.
        coords: Number of coordinates per joint.
        streams: The input features of :class:`SkeletonInput`.
        timing: Whether the input features include the timing channels.
        width: Number of channels in the first four blocks.
        dropout: Dropout probability in all blocks but the first.

    Shapes:
        - x: ``(clips, people, frames, joints, coords)``; mask: the same without coords.
        - output: ``(clips, num_classes)``.
    """

    def __init__(
        self,
        layout: Layout,
        num_classes: int,
        create_spatial: SpatialFactory,
        *,
        coords: int = 3,
        streams: Sequence[Stream] = ("joint",),
        timing: bool = False,
        width: int = 64,
        dropout: float = 0.1,
    ) -> None:
        super().__init__()
        self.input = SkeletonInput(layout, coords, streams, timing)
        widths = [
            self.input.out_channels,
            *(width * multiplier for multiplier in WIDTH_MULTIPLIERS),
        ]
        self.blocks = nn.Sequential()
        for index, channels in enumerate(pairwise(widths)):
            spatial = create_spatial(*channels)
            self.blocks.append(Block(spatial, *channels, dropout=dropout, is_first=index == 0))
        self.classifier = nn.Linear(widths[-1], num_classes)

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        features, clip_index = self.input(x, mask)
        # The permutation gives the channels-last format, in which convolutions are fastest.
        pooled = self.blocks(features.permute(0, 3, 1, 2)).permute(0, 2, 3, 1).mean((1, 2))
        return self.classifier(average_over_people(pooled, clip_index, x.shape[0]))


def build_backbone(context: ModelContext, create_spatial: SpatialFactory) -> Backbone:
    """Build the network with the options in ``context.config``."""
    options = context.config.model_dump(include={"coords", "streams", "width", "dropout"})
    options["timing"] = context.config.has_timing
    return Backbone(context.layout, context.num_classes, create_spatial, **options)
