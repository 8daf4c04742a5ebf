"""Cut training windows from annotated recordings, as prediction cuts them.

A window has a segment's class if its center is in the segment's core, which excludes a margin at
each end. All other windows are background, so that a timeline separates repetitions that touch.
"""

import math
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from statistics import median_low
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from hypergraph_ar.data.clip import Clip
from hypergraph_ar.data.collection import BACKGROUND, Segment, Subset
from hypergraph_ar.data.dataset import Dataset
from hypergraph_ar.data.segment_clips import slice_frames

#: Upper limits for the defaults of the augmentations that move a window's center.
RECORDING_OPTIONS: Mapping[str, float] = {"crop": 0.25, "time_warp": 0.2, "hold": 0.0}
#: The margin, as a fraction of the window and at most of the segment.
MARGIN_FRACTION = 0.25
#: The number of window centers in one window's length.
CENTERS_PER_WINDOW = 12
#: Half of the windows have a length between these multiples, as if the speed were different.
LENGTH_FACTORS = 0.8, 1.6
#: The probability that a window across a cut continues in a randomly chosen recording.
SPLICE_PROBABILITY = 0.3
#: The fraction of background windows that is kept, and their maximum number per other window.
BACKGROUND_FRACTION, MAX_BACKGROUND_RATIO = 0.5, 2
#: Beyond both limits, a random subset of the windows is used.
MAX_WINDOWS, MAX_WINDOWS_PER_SEGMENT = 20_000, 4
# Independent of the training seed, so that runs with different seeds have the same windows.
WINDOW_SEED = 0


class LabeledWindow(NamedTuple):
    """A class, and one range of frames or two that are concatenated."""

    label: str | None
    parts: tuple[Segment, ...]


class TrainingWindows(Sequence[Clip]):
    """The clips of ``windows``, cut from ``recordings`` on access."""

    def __init__(self, recordings: Sequence[Clip], windows: Sequence[LabeledWindow]) -> None:
        self.recordings, self.windows = recordings, windows

    def __len__(self) -> int:
        return len(self.windows)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return TrainingWindows(self.recordings, self.windows[index])
        label, parts = self.windows[index]
        clips = [slice_frames(self.recordings[p.recording], p.start, p.end) for p in parts]
        joints, mask = clips[0].joints, clips[0].mask
        if len(clips) > 1:
            joints = np.concatenate([clip.joints for clip in clips], 1)
            mask = np.concatenate([clip.mask for clip in clips], 1)
        clip_id = f"{clips[0].id}[{parts[0].start}:{parts[0].end}]"
        return replace(clips[0], id=clip_id, label=label, joints=joints, mask=mask)


def list_actions(data: Dataset, indices: Sequence[int]) -> list[int]:
    """Return ``indices`` without the background clips of recordings."""
    return [i for i in indices if not data.segments or data.labels[i] != BACKGROUND]


def compute_window_length(data: Dataset, indices: Sequence[int]) -> int:
    """Compute the median frame count of the clips at ``indices``, without background clips."""
    return median_low(data[index].mask.shape[1] for index in list_actions(data, indices))


def compute_margin(data: Dataset, length: int) -> int:
    """Compute the margin of a segment of ``length`` frames; 0 without a background class."""
    return int(length * MARGIN_FRACTION) if data.segments and BACKGROUND in data.classes else 0


def sample_training_windows(data: Dataset, indices: Sequence[int]) -> Sequence[Clip]:
    """Return the clips at ``indices`` and, if they are segments, windows of their recordings.

    Windows contain only those segments and the short gaps between them.
    """
    if not data.segments:
        return Subset(data, indices)
    length, random = compute_window_length(data, indices), np.random.default_rng(WINDOW_SEED)
    selected, members = set(indices), defaultdict[int, list[int]](list)
    for index, segment in enumerate(data.segments):
        members[segment.recording].append(index)
    windows, cuts = list[LabeledWindow](), {}
    for recording in sorted({data.segments[index].recording for index in indices}):
        source = data.recordings[recording]
        included = [index for index in members[recording] if index in selected]
        is_allowed = _find_covered_frames(data, included, source.mask.shape[1], length // 2)
        for index in set(members[recording]) - selected:
            is_allowed[data.segments[index].start : data.segments[index].end] = False
        actions = sorted(list_actions(data, included), key=data.segments.__getitem__)
        windows += _cut_windows(data, recording, actions, is_allowed, length, random)
        key = data.subjects[included[0]], len(source.mask), source.axis_scale, source.up_axis
        frames = _find_cuts([data.segments[index] for index in actions], is_allowed, length)
        cuts[recording] = (*key, source.frame_rate), frames
    windows = _splice_windows(_limit_windows(windows, len(indices), random), cuts, random)
    whole = [LabeledWindow(data.labels[index], (data.segments[index],)) for index in indices]
    return TrainingWindows(data.recordings, whole + windows)


def _find_covered_frames(
    data: Dataset, indices: Sequence[int], frame_count: int, max_gap: int
) -> NDArray[np.bool_]:
    """Mark the frames of the segments at ``indices``, and of gaps of fewer than ``max_gap``."""
    is_covered, position = np.zeros(frame_count, bool), 0
    spans = sorted(data.segments[index][1:] for index in indices)
    for start, end in [*spans, (frame_count, frame_count)]:
        is_covered[min(start, position) if start - position < max_gap else start : end] = True
        position = max(position, end)
    return is_covered


def _cut_windows(
    data: Dataset,
    recording: int,
    actions: Sequence[int],
    is_allowed: NDArray[np.bool_],
    length: int,
    random: Generator,
) -> list[LabeledWindow]:
    """Cut windows around evenly spread random centers, and label each by its center."""
    frame_count, step = len(is_allowed), max(length / CENTERS_PER_WINDOW, 1)
    labels = np.full(frame_count, BACKGROUND if BACKGROUND in data.classes else None, object)
    for index in actions:
        _, start, end = data.segments[index]
        margin = compute_margin(data, min(length, end - start))
        labels[start + margin : end - margin] = data.labels[index]
    is_present = data.recordings[recording].mask.any((0, 2))
    count = int(frame_count / step)
    centers = ((np.arange(count) + random.random(count)) * step).astype(int)
    low, high = map(math.log, LENGTH_FACTORS)
    exponents = random.uniform(low, high, count) * random.integers(2, size=count)
    lengths = (length * np.exp(exponents)).round().astype(int)
    starts = centers - lengths // 2
    return [
        LabeledWindow(label, (Segment(recording, start, end),))
        for label, start, end in zip(
            labels[centers], starts.tolist(), (starts + lengths).tolist(), strict=True
        )
        if label is not None
        and 0 <= start < end <= frame_count
        and is_allowed[start:end].all()
        and is_present[start:end].any()
    ]


def _limit_windows(
    windows: Sequence[LabeledWindow], segment_count: int, random: Generator
) -> list[LabeledWindow]:
    def choose_subset(items: Sequence[LabeledWindow], count: float) -> list[LabeledWindow]:
        return [items[index] for index in sorted(random.permutation(len(items))[: int(count)])]

    background = [window for window in windows if window.label == BACKGROUND]
    actions = [window for window in windows if window.label != BACKGROUND]
    count = min(BACKGROUND_FRACTION * len(background), MAX_BACKGROUND_RATIO * len(actions))
    limit = max(MAX_WINDOWS, MAX_WINDOWS_PER_SEGMENT * segment_count)
    return choose_subset(actions + choose_subset(background, count), limit)


def _find_cuts(spans: Sequence[Segment], is_allowed: NDArray[np.bool_], length: int) -> list[int]:
    """Find the middle of each gap between ``spans`` that has half a window on both sides."""
    cuts, reach, position = [], math.ceil(length * LENGTH_FACTORS[1] / 2) + 1, math.inf
    for index, (_, start, end) in enumerate(spans):
        if position <= start:
            cut = int(position + start) // 2
            if cut >= reach and is_allowed[cut - reach : cut + reach].sum() == 2 * reach:
                cuts.append(cut)
        position = max(position, end) if index else end
    return cuts


def _splice_windows(
    windows: Sequence[LabeledWindow],
    cuts: Mapping[int, tuple[Hashable, Sequence[int]]],
    random: Generator,
) -> list[LabeledWindow]:
    """Replace the frames beyond a cut by those beyond another, so that any class follows any.

    Args:
        cuts: For each recording, a key that compatible recordings share, and its cut frames.
    """
    partners = defaultdict[Hashable, list[tuple[int, int]]](list)
    for recording, (key, frames) in cuts.items():
        partners[key] += [(recording, frame) for frame in frames]
    spliced = []
    for label, parts in windows:
        recording, start, end = parts[0]
        key, frames = cuts[recording]
        inside = frames[bisect_right(frames, start) : bisect_left(frames, end)]
        if inside and random.random() < SPLICE_PROBABILITY:
            cut = inside[int(random.integers(len(inside)))]
            other, frame = partners[key][random.integers(len(partners[key]))]
            if cut > start + (end - start) // 2:
                parts = Segment(recording, start, cut), Segment(other, frame, frame + end - cut)
            else:
                parts = Segment(other, frame - (cut - start), frame), Segment(recording, cut, end)
        spliced.append(LabeledWindow(label, parts))
    return spliced
