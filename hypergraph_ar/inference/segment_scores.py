"""Score predicted timelines against annotated ones."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hypergraph_ar.inference.segments import Segment, Timeline

OVERLAP_PERCENTS = 10, 25, 50


@dataclass(frozen=True, eq=False)
class SegmentScores:
    """The predicted and annotated segments of each recording."""

    timelines: Sequence[Timeline]

    def metrics(self) -> dict[str, Any]:
        """Return frame accuracy, segmental F1 at each overlap and the edit score, from 0 to 1.

        The edit score is a mean over recordings. The others pool all frames or segments.
        """
        frame_count = correct_count = 0
        pairs = []
        for timeline in self.timelines:
            frame_count += timeline.segments[-1].end
            correct_count += count_correct_frames(timeline.annotated, timeline.segments)
            labeled = [segment for segment in timeline.segments if segment.label is not None]
            pairs.append((sorted(timeline.annotated, key=lambda segment: segment.start), labeled))
        annotated_count, predicted_count = (
            sum(map(len, side)) for side in zip(*pairs, strict=True)
        )
        overlaps = np.concatenate([compute_best_overlaps(*pair) for pair in pairs])
        total = annotated_count + predicted_count
        f1 = {
            f"f1_at_{percent}": 2 * int((overlaps >= percent / 100).sum()) / total if total else 1.0
            for percent in OVERLAP_PERCENTS
        }
        return {
            "recordings": len(pairs),
            "annotated_segments": annotated_count,
            "predicted_segments": predicted_count,
            "frame_accuracy": correct_count / frame_count,
            **f1,
            "edit_score": float(np.mean([compute_edit_score(*pair) for pair in pairs])),
        }


def count_correct_frames(annotated: Sequence[Segment], predicted: Sequence[Segment]) -> int:
    """Count the frames whose predicted label, or lack of one, is among their annotations."""
    labels = np.full(predicted[-1].end, None, object)
    for segment in predicted:
        labels[segment.start : segment.end] = segment.label
    is_background, is_correct = np.ones(len(labels), bool), np.zeros(len(labels), bool)
    for segment in annotated:
        frames = slice(segment.start, segment.end)
        is_background[frames] = False
        is_correct[frames] |= labels[frames] == segment.label
    return int((is_correct | (is_background & np.equal(labels, np.array(None)))).sum())


def compute_best_overlaps(
    annotated: Sequence[Segment], predicted: Sequence[Segment]
) -> NDArray[np.float64]:
    """Compute each annotation's largest intersection over union with a prediction assigned to it.

    A prediction is assigned to the annotation of its class with which that ratio is largest.
    """
    best = np.zeros(len(annotated))
    if not annotated:
        return best
    starts, ends = np.array([(segment.start, segment.end) for segment in annotated]).T
    labels = np.array([segment.label for segment in annotated])
    for segment in predicted:
        intersections = np.minimum(ends, segment.end) - np.maximum(starts, segment.start)
        unions = np.maximum(ends, segment.end) - np.minimum(starts, segment.start)
        overlaps = intersections.clip(min=0) / unions * (labels == segment.label)
        index = overlaps.argmax()
        best[index] = max(best[index], overlaps[index])
    return best


def compute_edit_score(annotated: Sequence[Segment], predicted: Sequence[Segment]) -> float:
    """Compute 1 minus the Levenshtein distance of the labels over the longer sequence's length."""
    labels = np.array([segment.label for segment in predicted], object)
    offsets = distances = np.arange(len(labels) + 1)
    for row, segment in enumerate(annotated, 1):
        substituted = distances[:-1] + (labels != segment.label)
        distances = np.concatenate([[row], np.minimum(distances[1:] + 1, substituted)])
        distances = np.minimum.accumulate(distances - offsets) + offsets  # Insertions.
    return 1 - int(distances[-1]) / max(len(annotated), len(predicted), 1)
