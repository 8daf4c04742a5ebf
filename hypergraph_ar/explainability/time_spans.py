"""Relate the frames of a model's input to the frames of the clip."""

from bisect import bisect_left

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from hypergraph_ar.data.clip import Clip
from hypergraph_ar.data.transforms import ScenePipeline
from hypergraph_ar.models.geometric import GeometricThreeMformer
from hypergraph_ar.runs.recognizer import Recognizer

MIN_SPAN_COUNT, MAX_SPAN_COUNT = 4, 8


def _find_observed_frames(mask: NDArray[np.bool_]) -> list[int]:
    return np.flatnonzero(mask.any((0, 2)))[[0, -1]].tolist()


def find_used_frames(recognizer: Recognizer, x: Tensor, mask: Tensor) -> tuple[int, int]:
    """Return the first and the last frame that the pipeline resamples, for one collated clip."""
    first, last = _find_observed_frames(mask[0].cpu().numpy())
    if not isinstance(pipeline := recognizer.pipeline, ScenePipeline):
        return first, last

    def compute_duration(start: int) -> int:
        is_kept = torch.arange(mask.shape[2], device=mask.device)[:, None] >= start
        prepared = pipeline.prepare(x * is_kept[..., None], mask & is_kept)
        return round(prepared.log_duration.exp().item())

    # Leading frames with only bystanders or outliers can be masked without a change of duration.
    duration = compute_duration(first)
    starts = range(first + 1, last - duration + 2)
    first += bisect_left(starts, True, key=lambda start: compute_duration(start) != duration)
    return first, first + duration - 1


def compute_frame_times(recognizer: Recognizer, first: int, last: int) -> NDArray[np.float64]:
    """Compute the clip's fractional frame at the center of each frame of the model's input."""
    frames = recognizer.context.config.frames
    if isinstance(recognizer.pipeline, ScenePipeline):  # It averages over equal spans.
        return first + (np.arange(frames) + 0.5) / frames * (last - first)
    return np.linspace(first, last, frames)


def count_spans(recognizer: Recognizer) -> int:
    """Choose the span count. The geometric model masks whole blocks, so it divides their count."""
    config = recognizer.context.config
    if not isinstance(recognizer.model, GeometricThreeMformer):
        return min(config.frames, MAX_SPAN_COUNT)
    block_count = -(-config.frames // config.block_size)
    counts = range(MAX_SPAN_COUNT, MIN_SPAN_COUNT - 1, -1)
    return next((n for n in counts if block_count % n == 0), min(block_count, MAX_SPAN_COUNT))


def convert_to_clip_spans(
    bounds: NDArray[np.float64], mask: Tensor, clip: Clip
) -> NDArray[np.int64]:
    """Convert fractional frames of the collated ``mask`` to ``(start, end)`` frames of ``clip``.

    They differ if the clip was converted to the run's frame rate.
    """
    masks = mask[0].cpu().numpy(), clip.mask & np.isfinite(clip.joints).all(3)
    collated_range, clip_range = map(_find_observed_frames, masks)
    bounds = np.interp(bounds, collated_range, clip_range).round(6)
    edges = np.append(np.ceil(bounds[:-1]), bounds[-1].round() + 1).astype(np.int64)
    return np.column_stack([edges[:-1], edges[1:]])
