from dataclasses import replace
from itertools import groupby, pairwise

import numpy as np
import pytest

from hypergraph_ar.inference.sliding_window import Window
from hypergraph_ar.inference.timeline_decoder import (
    TimelineDecoder,
    TimelineSettings,
    decode_windows,
)

SETTINGS = TimelineSettings(("a", "b", None), 12, 2, 0.0, 12, 6, 0)


def create_windows(settings, scores, frame_count, is_present=None, is_familiar=None):
    last = frame_count - settings.window
    is_present = np.ones(frame_count, bool) if is_present is None else is_present
    for index, start in enumerate([*range(0, last, settings.stride), last]):
        end = start + settings.window
        frames = start + np.flatnonzero(is_present[start:end])
        familiar = is_familiar is None or is_familiar[index]
        if frames.size:
            yield Window(start, end, "a", scores[index], (frames[0], frames[-1] + 1), familiar)
        else:
            yield Window(start, end, None, 0 * scores[index], (start, start), False)


def decode_spans(settings, windows):
    return [(s.start, s.end, s.label) for s in decode_windows(settings, windows)]


def find_runs(labels):
    runs, start = [], 0
    for label, group in groupby(labels):
        runs.append((start, start := start + len(list(group)), label))
    return runs


def decode_per_frame(settings, windows):
    """Vote for each frame, drop short runs, and fill short gaps."""
    labels, radius = [], settings.smoothing // (2 * settings.stride)
    for frame in range(windows[-1].end):
        offset = (settings.window + settings.stride) // 2
        index = next(
            (i for i, w in enumerate(windows) if frame < w.start + offset), len(windows) - 1
        )
        neighbors = windows[max(index - radius, 0) : index + radius + 1]
        votes = [window.scores for window in neighbors if window.is_familiar]
        central = windows[max(index - radius // 3, 0) : index + radius // 3 + 1]
        is_familiar = np.mean([window.is_familiar for window in central]) > 0.5
        mean = np.mean(votes, 0) if is_familiar else np.zeros(3)
        labels.append(settings.labels[mean.argmax()] if mean.max() > settings.threshold else None)
    minimum = settings.min_duration
    kept = [run for run in find_runs(labels) if run[2] and run[1] - run[0] >= minimum]
    labels = np.full(len(labels), None)
    for start, end, label in kept:
        first, last = 0 if start < minimum else start, None if len(labels) - end < minimum else end
        labels[first:last] = label
    for (_, start, before), (end, _, after) in pairwise(kept):
        if end - start < minimum:
            labels[start : (start + end) // 2], labels[(start + end) // 2 : end] = before, after
    return find_runs(labels)


def sample_case(seed):
    random = np.random.default_rng(seed)
    stride, smoothing, min_duration = random.integers(1, [7, 16, 12]).tolist()
    options = {"stride": stride, "smoothing": smoothing, "min_duration": min_duration}
    settings = replace(SETTINGS, threshold=random.choice([0, 0.5]), **options)
    scores = random.dirichlet([0.3] * 3, 150).repeat(random.integers(1, 4), 0)
    return settings, scores, random


@pytest.mark.parametrize("seed", range(20))
def test_decoder_matches_per_frame_rules(seed):
    settings, scores, random = sample_case(seed)
    windows = list(create_windows(settings, scores, 149, None, random.random(150) < 0.8))
    assert decode_spans(settings, windows) == decode_per_frame(settings, windows)


@pytest.mark.parametrize("margin", [0, 3])
@pytest.mark.parametrize("seed", range(20))
def test_decoder_covers_all_frames_within_its_delay(seed, margin):
    settings, scores, random = sample_case(seed)
    settings, is_present = replace(settings, margin=margin), (random.random(30) < 0.8).repeat(5)
    decoder = TimelineDecoder(settings)
    for window in create_windows(settings, scores, 150, is_present):
        count = len(decoder.segments)
        decoder.push(window)
        assert all(window.end - s.end <= settings.delay for s in decoder.segments[count:])
    count = len(decoder.segments)
    decoder.finish()
    assert all(150 - segment.end <= settings.delay for segment in decoder.segments[count:])
    starts, ends = zip(*((s.start, s.end) for s in decoder.segments), strict=True)
    assert (*starts, 150) == (0, *ends)
    assert all(start < end for start, end in zip(starts, ends, strict=True))


@pytest.mark.parametrize("margin", [0, 3])
def test_decoder_leaves_exactly_a_long_absence_unlabeled(margin):
    settings, is_present = replace(SETTINGS, margin=margin), np.ones(80, bool)
    is_present[15:18] = is_present[41:54] = False
    windows = create_windows(settings, np.tile([0.9, 0.1, 0], (80, 1)), 80, is_present)
    assert decode_spans(settings, windows) == [(0, 41, "a"), (41, 54, None), (54, 80, "a")]


@pytest.mark.parametrize(("lowest", "count"), [(0.0, 3), (0.5, 3), (0.9, 1)])
def test_decoder_separates_repetitions_at_minima_of_activity(lowest, count):
    settings, activity = replace(SETTINGS, margin=3), np.full(19, 0.95)
    activity[[5, 6, 12, 13]] = lowest
    scores = np.stack([activity, 0 * activity, 1 - activity], 1)
    segments = decode_spans(settings, create_windows(settings, scores, 48))
    assert [label for *_, label in segments] == ["a"] * count


def test_decoder_labels_a_recording_shorter_than_the_minimum_duration():
    window = Window(0, 3, "b", np.array([0.2, 0.8, 0]), (0, 3), True)
    assert decode_spans(SETTINGS, [window]) == [(0, 3, "b")]
