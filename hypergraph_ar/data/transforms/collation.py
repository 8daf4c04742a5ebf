"""Clips of unequal lengths as one padded batch."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hypergraph_ar.data.clip import Clip

#: The most frames of padding in one batch, over all its clips and people.
MAX_PADDING_FRAMES = 8192


def is_all_true(flags: Tensor) -> bool:
    """Return whether all ``flags`` are true, or False during export, where values are unknown."""
    return not torch.compiler.is_exporting() and bool(flags.all())


def split_by_size(clips: Sequence[Clip]) -> Iterator[Sequence[Clip]]:
    """Split ``clips`` into consecutive batches with at most ``MAX_PADDING_FRAMES`` of padding."""
    start, people, frames, total = 0, 0, 0, 0
    for index, clip in enumerate(clips):
        clip_people, clip_frames = clip.mask.shape[:2]
        people, frames = max(people, clip_people), max(frames, clip_frames)
        total += clip_people * clip_frames
        if people * frames * (index - start + 1) - total > MAX_PADDING_FRAMES:
            yield clips[start:index]
            start, people, frames = index, clip_people, clip_frames
            total = people * frames
    yield clips[start:]


def collate(clips: Sequence[Clip]) -> tuple[Tensor, Tensor]:
    """Return joints ``(clips, people, frames, joints, coords)``, axes in one unit, and a mask.

    Padding and values that are not finite get a false mask, and masked values are zero.
    """
    shape = np.max([clip.joints.shape for clip in clips], axis=0).clip(min=1)
    joints = np.zeros((len(clips), *shape), np.float32)
    mask = np.zeros(joints.shape[:-1], bool)
    for row, clip in enumerate(clips):
        index: Any = row, *map(slice, clip.mask.shape[:2])
        valid = clip.mask.astype(bool, copy=False)
        if not np.isfinite(clip.joints).all():
            valid = valid & np.isfinite(clip.joints).all(-1)
        mask[index] = valid
        joints[index] = clip.joints if valid.all() else np.where(valid[..., None], clip.joints, 0)
        if clip.axis_scale is not None:
            joints[index] *= np.array(clip.axis_scale, np.float32)
    return torch.from_numpy(joints), torch.from_numpy(mask)
