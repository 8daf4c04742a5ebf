from functools import cache
from itertools import pairwise

import numpy as np
import pytest

from hypergraph_ar.inference.segment_scores import SegmentScores
from hypergraph_ar.inference.segments import Segment, Timeline


def sample_segments(random):
    bounds = sorted({0, 60, *random.integers(60, size=random.integers(12)).tolist()})
    return [Segment(*span, random.choice(["a", "b", None]), 1) for span in pairwise(bounds)]


def count_matches(annotated, predicted, overlap):
    matched = set()
    for segment in predicted:
        frames, ratios = set(range(segment.start, segment.end)), []
        for other in annotated:
            others = set(range(other.start, other.end))
            ratios.append(
                len(frames & others) / len(frames | others) * (other.label == segment.label)
            )
        if ratios and max(ratios) >= overlap:
            matched.add(ratios.index(max(ratios)))
    return len(matched)


@cache
def compute_distance(first, second):
    if not (first and second):
        return len(first) + len(second)
    return min(
        compute_distance(first[1:], second) + 1,
        compute_distance(first, second[1:]) + 1,
        compute_distance(first[1:], second[1:]) + (first[0] != second[0]),
    )


@pytest.mark.parametrize("seed", range(10))
def test_metrics_match_slow_references(seed):
    random, timelines = np.random.default_rng(seed), []
    correct_count, segment_count, edit_scores, match_counts = 0, 0, [], np.zeros(3)
    for _ in range(4):
        pair = sample_segments(random), sample_segments(random)
        annotated, predicted = ([s for s in side if s.label] for side in pair)
        timelines.append(Timeline("", pair[1], None, annotated[::-1]))
        frames = ([s.label for s in side for _ in range(s.start, s.end)] for side in pair)
        correct_count += sum(first == second for first, second in zip(*frames, strict=True))
        segment_count += len(annotated) + len(predicted)
        match_counts += [count_matches(annotated, predicted, value) for value in (0.1, 0.25, 0.5)]
        texts = ["".join(s.label for s in side) for side in (annotated, predicted)]
        edit_scores.append(1 - compute_distance(*texts) / max(1, *map(len, texts)))
    metrics = SegmentScores(timelines).metrics()
    assert metrics["frame_accuracy"] == pytest.approx(correct_count / 240)
    f1_scores = [metrics[f"f1_at_{percent}"] for percent in (10, 25, 50)]
    assert f1_scores == pytest.approx(2 * match_counts / segment_count)
    assert metrics["edit_score"] == pytest.approx(np.mean(edit_scores))


def test_metrics_count_touching_repetitions_separately():
    annotated = [Segment(0, 10, "a", 1), Segment(10, 20, "a", 1)]
    metrics = SegmentScores([Timeline("", [Segment(0, 20, "a", 1)], None, annotated)]).metrics()
    assert (metrics["frame_accuracy"], metrics["edit_score"]) == (1, 0.5)
    assert metrics["f1_at_50"] == pytest.approx(2 / 3)
