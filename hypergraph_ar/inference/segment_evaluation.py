"""Score a run's timelines on annotated recordings that it did not train on."""

import logging
from collections import defaultdict
from pathlib import Path
from typing import Any

from hypergraph_ar.data.clip import Clip
from hypergraph_ar.data.collection import BACKGROUND
from hypergraph_ar.data.dataset import Dataset
from hypergraph_ar.errors import InputError
from hypergraph_ar.inference.evaluation import (
    load_run_dataset,
    select_evaluation_clips,
    select_split_clips,
)
from hypergraph_ar.inference.segment_scores import SegmentScores
from hypergraph_ar.inference.segments import Segment, Timeline
from hypergraph_ar.inference.timeline import predict_segments
from hypergraph_ar.runs.directory import RunLike
from hypergraph_ar.runs.run import Run, to_run

log = logging.getLogger(__name__)


def select_annotated_recordings(
    run: Run, data: str | Path | Dataset | None = None, pattern: str | None = None
) -> list[tuple[Clip, list[Segment]]]:
    """Return the recordings of the clips that ``evaluate`` scores, each with its annotations.

    A recording is excluded if the run or an ancestor trained on one of its segments.
    """
    dataset = load_run_dataset(run, data, pattern)
    for note in dataset.notes:
        log.info(note)
    if not dataset.segments:
        raise InputError(
            f"{dataset.source or 'The data'} has no annotated recordings. Pass a manifest with "
            "`start` and `end` columns, or score its clips without --segments."
        )
    if data is None:
        clips = select_split_clips(run, dataset, "held_out")
    else:
        clips = select_evaluation_clips(run.directory, dataset)
    selected = {dataset.segments[index].recording for index in clips.indices}
    trained_digests, trained = run.directory.list_trained_digests(), set[int]()
    annotations = defaultdict[int, list[Segment]](list)
    for span, label, digest in zip(dataset.segments, dataset.labels, dataset.digests, strict=True):
        if span.recording in selected and label not in (None, BACKGROUND):
            annotations[span.recording].append(Segment(span.start, span.end, label, 1.0))
            if digest in trained_digests:
                trained.add(span.recording)
    recordings = [(dataset.recordings[i], annotations[i]) for i in sorted(selected - trained)]
    if not recordings:
        raise InputError(
            f"{dataset.source or 'The data'} has no recording that the run did not train on. Pass "
            "other recordings."
        )
    if trained:
        log.info("%d recordings are excluded, since the run trained on a part.", len(trained))
    for recording, segments in recordings:
        if unknown := [segment.label for segment in segments if segment.label not in run.classes]:
            raise InputError(
                f"Recording {recording.id!r} has class {unknown[0]!r}, which the run does not "
                f"know. Its classes are: {', '.join(run.classes)}. Rename the class, or remove "
                "its rows."
            )
    return recordings


def evaluate_segments(
    run: RunLike,
    data: str | Path | Dataset | None = None,
    *,
    pattern: str | None = None,
    **options: Any,
) -> SegmentScores:
    """Predict the timelines of whole held-out recordings, to compare with their annotations.

    Args:
        data: A manifest with ``start`` and ``end``; by default, the one that the run trained on.
        options: Keyword arguments of :func:`predict_segments`.
    """
    run = to_run(run)
    stated_rate = run.recogniser.input_conventions.frame_rate
    timelines = []
    for clip, annotated in select_annotated_recordings(run, data, pattern):
        segments = predict_segments(run, clip, **options)
        timelines.append(Timeline(clip.id, segments, stated_rate or clip.frame_rate, annotated))
    return SegmentScores(timelines)
