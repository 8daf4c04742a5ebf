"""DD-Net: the double-feature, double-motion network of Yang et al. (ACM Multimedia Asia 2019)."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from baselines.multiscale import PAPER_OPTIONS
from baselines.normalization import BatchNorm
from hypergraph_ar.data.transforms.scene import TIMING_CHANNELS
from hypergraph_ar.errors import InputError
from hypergraph_ar.models.registry import ModelContext, ModelSpec
from hypergraph_ar.nn.composite import reset_children
from hypergraph_ar.nn.skeleton_input import average_over_people, select_present_bodies

HEAD_CHANNELS = 128
HEAD_DROPOUT = 0.5


def select_bodies(x: Tensor, mask: Tensor | None) -> tuple[Tensor, Tensor, Tensor]:
    """Return the bodies that ``SkeletonInput`` keeps, their mask and their clip indices.

    The coordinates are not normalized, since that would distort the distances. Masked ones are 0.

    Shapes:
        - output: ``(B, J, coords, T)``, ``(B, J, 1, T)`` and ``(B,)``.
    """
    x, mask, clip_index = select_present_bodies(x, mask)
    x, mask = (part.permute(0, 2, 3, 1).contiguous() for part in (x, mask))
    return x, mask, clip_index


def compute_joint_distances(x: Tensor, mask: Tensor, pairs: Tensor) -> Tensor:
    """Return the distance within each pair of joints, or 0 if either joint is masked.

    Shapes:
        - x: ``(B, J, coords, T)``; mask: ``(B, J, 1, T)``; pairs: ``(2, P)``.
        - output: ``(B, P, T)``.
    """
    first, second = pairs
    squared_distance = (x.index_select(1, first) - x.index_select(1, second)).square().sum(2)
    is_valid = (mask.index_select(1, first) & mask.index_select(1, second))[:, :, 0]
    # The lower bound keeps the gradient finite where two joints coincide.
    return squared_distance.clamp(min=1e-24).sqrt() * is_valid


def compute_motion(x: Tensor, mask: Tensor) -> Tensor:
    """Return the frame differences, 0 where either frame is masked, resampled to ``T`` frames.

    Shapes:
        - x: ``(B, J, coords, T)``; mask: ``(B, J, 1, T)``; output: ``(B, J * coords, T)``.
    """
    if x.shape[-1] == 1:
        return torch.zeros_like(x).flatten(1, 2)
    difference = (x[..., 1:] - x[..., :-1]) * (mask[..., 1:] & mask[..., :-1])
    return F.interpolate(difference.flatten(1, 2), x.shape[-1], mode="linear")


class TemporalConv(nn.Module):
    """Apply a zero-padded temporal convolution, BatchNorm and a leaky ReLU.

    On DD-Net's few frames, one matrix product over all windows is faster than ``nn.Conv1d``.

    Args:
        kernel_size: Odd number of frames per window.

    Shapes:
        - input: ``(B, in_channels, T)``; output: ``(B, out_channels, T)``.
    """

    def __init__(self, in_channels: int, out_channels: int, kernel_size: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(out_channels, in_channels, kernel_size))
        self.norm = BatchNorm(out_channels, eps=1e-3)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Apply Glorot initialization and reset the BatchNorm."""
        nn.init.xavier_uniform_(self.weight)
        self.norm.reset_parameters()

    def forward(self, x: Tensor) -> Tensor:
        windows, kernel_size = x.mT, self.weight.shape[2]
        if padding := kernel_size // 2:
            windows = F.pad(windows, (0, 0, padding, padding)).unfold(1, kernel_size, 1).flatten(2)
        output = self.norm(F.linear(windows.flatten(0, 1), self.weight.flatten(1)))
        return F.leaky_relu(output, 0.2).unflatten(0, windows.shape[:2]).mT


def _create_pool(stride: int) -> nn.Module:
    """Return max pooling that maps ``T`` frames to ``ceil(T / stride)``."""
    return nn.MaxPool1d(stride, ceil_mode=True) if stride > 1 else nn.Identity()


def _create_embedding(in_channels: int, width: int, stride: int, dropout: float) -> nn.Sequential:
    """Return the three convolutions that embed one input feature in ``width`` channels."""
    return nn.Sequential(
        TemporalConv(in_channels, 2 * width, 1),
        nn.Dropout1d(dropout),
        TemporalConv(2 * width, width, 3),
        nn.Dropout1d(dropout),
        TemporalConv(width, width, 1),
        _create_pool(stride),
        nn.Dropout1d(dropout),
    )


class DDNet(nn.Module):
    """Classify joint distances and motion at two frame rates with temporal convolutions.

    Args:
        joint_count: Number of joints per frame.
        num_classes: Number of logits.
        coords: Number of coordinates per joint.
        timing: Whether the slow motion's embedding also takes the timing channels of ``x``.
        width: Number of channels in each feature's embedding.
        dropout: Probability of dropping a channel between convolutions.

    Shapes:
        - x: ``(clips, people, frames, joint_count, coords)``; mask: the same without coords.
        - output: ``(clips, num_classes)``.
    """

    pairs: Tensor

    def __init__(
        self,
        joint_count: int,
        num_classes: int,
        *,
        coords: int = 3,
        timing: bool = False,
        width: int = 64,
        dropout: float = 0.1,
    ) -> None:
        super().__init__()
        self.pose_shape, self.in_channels = (joint_count, coords), coords + TIMING_CHANNELS * timing
        # A single joint is paired with itself, since a convolution needs an input channel.
        pairs = torch.triu_indices(joint_count, joint_count, offset=int(joint_count > 1))
        self.register_buffer("pairs", pairs, persistent=False)
        self.distances = _create_embedding(pairs.shape[1], width, 2, dropout)
        self.slow_motion = _create_embedding(joint_count * self.in_channels, width, 2, dropout)
        self.fast_motion = _create_embedding(joint_count * coords, width, 1, dropout)
        self.blocks = nn.Sequential()
        for in_multiplier, out_multiplier, stride in (3, 2, 2), (2, 4, 2), (4, 8, 1):
            channels = out_multiplier * width
            self.blocks.append(TemporalConv(in_multiplier * width, channels, 3))
            self.blocks.append(TemporalConv(channels, channels, 3))
            self.blocks.extend([_create_pool(stride), nn.Dropout1d(dropout)])
        self.head = nn.Sequential()
        for in_channels in channels, HEAD_CHANNELS:
            dense = TemporalConv(in_channels, HEAD_CHANNELS, 1)  # Applied to one pooled frame.
            self.head.extend([dense, nn.Dropout(HEAD_DROPOUT)])
        self.classifier = nn.Linear(HEAD_CHANNELS, num_classes)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Apply Glorot initialization and reset the running statistics."""
        reset_children(self)
        nn.init.xavier_uniform_(self.classifier.weight)
        nn.init.zeros_(self.classifier.bias)

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        joint_count, coords = self.pose_shape
        if x.shape[3:] not in (self.pose_shape, (joint_count, self.in_channels)):
            raise InputError(
                f"x must have the shape (clips, people, frames, *{self.pose_shape}), got "
                f"{tuple(x.shape)}. Create the model with the data's `layout` and `coords`."
            )
        clip_count = x.shape[0]
        x, mask, clip_index = select_bodies(F.pad(x, (0, self.in_channels - x.shape[4])), mask)
        x, timing = x[:, :, :coords], x[:, :, coords:]
        slow_motion = compute_motion(x, mask)
        if self.in_channels > coords:
            slow_motion = torch.cat([slow_motion, timing.flatten(1, 2)], 1)
        embeddings = [
            self.distances(compute_joint_distances(x, mask, self.pairs)),
            self.slow_motion(slow_motion),
            self.fast_motion(compute_motion(x[..., ::2], mask[..., ::2])),
        ]
        pooled = self.blocks(torch.cat(embeddings, 1)).amax(2, keepdim=True)
        features = self.head(average_over_people(pooled, clip_index, clip_count))
        return self.classifier(features[:, :, 0])


def build_ddnet(context: ModelContext) -> nn.Module:
    """Build DD-Net with the options in ``context.config``."""
    options = context.config.model_dump(include={"coords", "width", "dropout"})
    options["timing"] = context.config.has_timing
    return DDNet(len(context.layout.joints), context.num_classes, **options)


_PAPER = PAPER_OPTIONS | {
    "frames": 32,
    "epochs": 400,
    "batch_size": 2048,
    "optimiser": "adamw",
    "learning_rate": 1e-3,
    "weight_decay": 0,
    "schedule": "steps",
    "milestones": (),
    "dropout": 0.1,
}

SPEC = ModelSpec(build_ddnet, presets={"paper": _PAPER}, uses_timing=True)
