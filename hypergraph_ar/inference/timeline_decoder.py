"""Turn a sequence of classified windows into segments, with bounded delay and memory."""

from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from hypergraph_ar.inference.segments import Segment
from hypergraph_ar.inference.sliding_window import Window

#: The minimum probability of all classes but the background, in the core of an action.
MIN_ACTIVITY = 0.5
#: A local minimum of that probability separates two actions if it is this low and this deep.
MAX_BOUNDARY_ACTIVITY, MIN_BOUNDARY_DEPTH = 0.9, 0.1


@dataclass(frozen=True)
class TimelineSettings:
    """The decoder's parameters. All lengths are in frames.

    Args:
        labels: The label of each class; ``None`` for the background.
        smoothing: The span of window centers whose scores are averaged.
        margin: The extension of each detection at both ends.
    """

    labels: Sequence[str | None]
    window: int
    stride: int
    threshold: float
    smoothing: int
    min_duration: int
    margin: int

    @property
    def radius(self) -> int:
        """The number of windows on each side that smoothing averages."""
        return self.smoothing // (2 * self.stride)

    @property
    def inner_radius(self) -> int:
        """The same for deciding whether there is an action, which must resolve short ones."""
        return self.radius // 3

    @property
    def min_detection(self) -> int:
        """The minimum length of a detection before its extension."""
        return max(self.min_duration - 2 * self.margin, 1)

    @property
    def min_gap(self) -> int:
        """The distance below which no unlabeled segment separates two detections."""
        return max(2 * self.margin + 1, self.min_detection)

    @property
    def delay(self) -> int:
        """The maximum number of frames after a segment's end until the segment is complete."""
        lookahead = (self.window - self.stride + 1) // 2 + (self.radius + 2) * self.stride
        return lookahead + self.min_gap + self.min_detection


@cache
def _create_smoothing_matrix(size: int, radius: int) -> NDArray[np.float64]:
    """Create the matrix of a triangular moving average, whose rows sum to 1."""
    weights = (radius + 1 - np.abs(np.arange(size) - np.arange(size)[:, None])).clip(min=0)
    return weights / weights.sum(1, keepdims=True)


@dataclass
class _Detection:
    """Consecutive frames with one label. ``total`` sums the probability of ``count`` of them."""

    start: int
    end: int
    label: str | None
    total: float = 0.0
    count: int = 0


class TimelineDecoder:
    """Labels the ``stride`` frames at the center of each window, and joins them into segments.

    ``segments`` collects the complete segments. They have no gaps, and start at frame 0.
    """

    def __init__(self, settings: TimelineSettings) -> None:
        self.settings, self.segments = settings, list[Segment]()
        self._windows = deque[Window]()
        self._next_index = 0  # In `_windows`, of the first window that is not decoded.
        self._candidate = _Detection(0, 0, None)  # It ends with the last decoded frame.
        self._open: _Detection | None = None  # The last detection, while its end can change.
        self._emitted_end = self._absence_end = 0
        self._last_vote: tuple[str | None, float] = None, 0.0

    @property
    def open_segment(self) -> Segment | None:
        """The labeled segment in progress, whose end and probability are provisional."""
        if not (detection := self._open):
            return None
        probability = detection.total / detection.count
        return Segment(self._emitted_end, detection.end, detection.label, probability)

    def push(self, window: Window) -> None:
        """Add the next window."""
        self._windows.append(window)
        if len(self._windows) - self._next_index > self.settings.radius:
            self._decode_next_window()

    def finish(self) -> None:
        """Complete the timeline up to the end of the last window."""
        if not self._windows:
            return
        last = self._windows[-1]
        while self._next_index < len(self._windows):
            self._decode_next_window()
        self._label_frames(last, last.end)
        candidate = self._candidate
        if candidate.label is not None and not (self._open or self._emitted_end or candidate.start):
            self._open = candidate  # A recording shorter than `min_duration` keeps its one label.
        if self._open:
            margin = self.settings.margin
            is_near = last.end - self._open.end < max(self.settings.min_detection, margin)
            self._close_segment(last.end if is_near else self._open.end + margin)
        self._emit_unlabeled(last.end)

    def _decode_next_window(self) -> None:
        settings, window = self.settings, self._windows[self._next_index]
        while self._next_index > settings.radius:
            self._windows.popleft()
            self._next_index -= 1
        self._next_index += 1
        self._last_vote = self._compute_vote()
        self._label_frames(window, window.start + (settings.window + settings.stride) // 2)

    def _compute_vote(self) -> tuple[str | None, float]:
        """Average the buffered windows. There is no label unless most central ones are familiar."""
        center, radius = self._next_index - 1, self.settings.inner_radius
        central = islice(self._windows, max(center - radius, 0), center + radius + 1)
        flags = [window.is_familiar for window in central if window.label is not None]
        if 2 * sum(flags) <= len(flags):
            return None, 0.0
        familiar = [window.scores for window in self._windows if window.is_familiar]
        total, scale = np.add.reduce(familiar), 1 / len(familiar)
        if self.settings.margin:
            total[self.settings.labels.index(None)] = 0
            if not ((activity := self._compute_activity()) and total.any()):
                return None, 0.0
            scale = activity / float(total.sum())
        index = total.argmax()
        probability = float(total[index]) * scale
        is_certain = probability >= self.settings.threshold
        return self.settings.labels[index] if is_certain else None, probability

    def _compute_activity(self) -> float:
        """Compute the probability that the current window is in a core; 0 between cores."""
        background, center = self.settings.labels.index(None), self._next_index - 1
        values = [1 - w.scores[background] if w.is_familiar else 0 for w in self._windows]
        radius = self.settings.inner_radius
        smoothed = (_create_smoothing_matrix(len(values), radius) @ values).tolist()
        activity, before = smoothed[center], smoothed[max(center - 2 * radius, 0) : center]
        after = smoothed[center + 1 : center + 2 * radius + 1]
        is_between = (
            activity < MAX_BOUNDARY_ACTIVITY
            and before
            and after
            and activity <= min(before + after)
            and activity + MIN_BOUNDARY_DEPTH <= min(max(before), max(after))
        )
        return 0.0 if is_between or activity < MIN_ACTIVITY else activity

    def _label_frames(self, window: Window, end: int) -> None:
        """Apply the last vote up to ``end``, except in a long empty end of ``window``."""
        first, last = window.observed
        min_absence, end = (window.end - window.start) / 3, min(end, window.end)
        if first - window.start >= min_absence:
            self._add_absence(min(first, end))
        self._add_frames(min(last, end) if window.end - last >= min_absence else end)
        self._add_absence(end)

    def _add_absence(self, end: int) -> None:
        """Add frames without a person, into which no segment extends."""
        start = self._candidate.end
        if end > start:
            if self._open:
                self._close_segment(min(self._open.end + self.settings.margin, start))
            self._candidate, self._absence_end = _Detection(start, end, None), end

    def _add_frames(self, end: int) -> None:
        settings, start, (label, probability) = self.settings, self._candidate.end, self._last_vote
        if end <= start:
            return
        if label != self._candidate.label:
            self._candidate = _Detection(start, start, label)
        candidate = self._candidate
        candidate.end = end
        candidate.total += probability * (end - start)
        candidate.count += end - start
        if candidate is self._open:
            return
        if self._open and (end if label is None else candidate.start) - self._open.end >= (
            settings.min_gap
        ):
            self._close_segment(self._open.end + settings.margin)
        if label is not None and candidate.count >= settings.min_detection:
            self._accept_candidate()

    def _accept_candidate(self) -> None:
        settings, candidate, previous = self.settings, self._candidate, self._open
        if previous is None:
            start = max(candidate.start - settings.margin, self._absence_end)
            if self._emitted_end or self._absence_end or start >= settings.min_detection:
                self._emit_unlabeled(start)
        elif previous.label == candidate.label and not settings.margin:
            candidate.total += previous.total
            candidate.count += previous.count
        else:
            self._close_segment((previous.end + candidate.start) // 2)
        self._open = candidate

    def _close_segment(self, end: int) -> None:
        segment = self.open_segment
        assert segment
        self.segments.append(Segment(segment.start, end, segment.label, segment.probability))
        self._open, self._emitted_end = None, end

    def _emit_unlabeled(self, end: int) -> None:
        if end > self._emitted_end:
            self.segments.append(Segment(self._emitted_end, end, None, 0.0))
            self._emitted_end = end


def decode_windows(settings: TimelineSettings, windows: Iterable[Window]) -> list[Segment]:
    """Decode all windows of one recording."""
    decoder = TimelineDecoder(settings)
    for window in windows:
        decoder.push(window)
    decoder.finish()
    return decoder.segments
