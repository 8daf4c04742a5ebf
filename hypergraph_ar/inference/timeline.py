"""Split a long recording into labeled segments."""

from numbers import Integral

from hypergraph_ar.data.collection import BACKGROUND
from hypergraph_ar.data.poses import MAX_FRAMES
from hypergraph_ar.errors import InputError
from hypergraph_ar.inference.segments import Segment
from hypergraph_ar.inference.sliding_window import (
    get_default_window,
    iterate_windows,
    resolve_window,
    to_recording,
)
from hypergraph_ar.inference.timeline_decoder import TimelineSettings, decode_windows
from hypergraph_ar.runs.clip_inputs import ClipLike
from hypergraph_ar.runs.directory import RunLike
from hypergraph_ar.runs.familiarity import FamiliarityFilter, load_familiarity
from hypergraph_ar.runs.run import Run, to_run


def resolve_timeline_settings(
    run: Run,
    window: int | None = None,
    stride: int | None = None,
    threshold: float = 0.0,
    smoothing: int | None = None,
    min_duration: int | None = None,
    frame_rate: float | None = None,
) -> TimelineSettings:
    """Validate the arguments of :func:`predict_segments`, and fill in the run's defaults."""
    window, stride = resolve_window(run, window, stride, frame_rate)
    if not 0 <= threshold <= 1:
        raise InputError(f"threshold must be a probability from 0 to 1, got {threshold}.")
    for name, value in {"smoothing": smoothing, "min_duration": min_duration}.items():
        if value is not None and not (isinstance(value, Integral) and 0 <= value <= MAX_FRAMES):
            raise InputError(f"{name} must be an integer from 0 to {MAX_FRAMES:,}, got {value!r}.")
    scale = min(window, get_default_window(run, frame_rate)) / run.directory.clip_frames
    margin = round(run.directory.metadata.data.margin * scale)
    smoothing = window if smoothing is None else smoothing
    if min_duration is None:  # The margins alone take half of a window.
        min_duration = 2 * window // 3 if margin else window // 4
    labels = [None if name == BACKGROUND else name for name in run.classes]
    return TimelineSettings(labels, window, stride, threshold, smoothing, min_duration, margin)


def create_familiarity_filter(run: Run, keep_unfamiliar: bool) -> FamiliarityFilter | None:
    """Create the run's filter, unless it is disabled or the run has no skeleton."""
    if keep_unfamiliar or not run.layout.is_skeleton:
        return None
    return FamiliarityFilter(run.layout, load_familiarity(run.directory))


def predict_segments(
    run: RunLike,
    clip: ClipLike,
    window: int | None = None,
    stride: int | None = None,
    threshold: float = 0.0,
    *,
    smoothing: int | None = None,
    min_duration: int | None = None,
    keep_unfamiliar: bool = False,
) -> list[Segment]:
    """Split a recording into segments that cover all its frames.

    Args:
        window: Frames in a window; by default, as many as last as long as a training clip.
        stride: Frames between windows; by default, a sixth of ``window``.
        threshold: The minimum probability for a label.
        smoothing: Scores are averaged over the windows whose centers span this many frames.
        min_duration: A detection with fewer frames, including the run's margins, is dropped.
        keep_unfamiliar: Also label input unlike the training data, such as noise.
    """
    run = to_run(run)
    clip = to_recording(clip, run)
    options = window, stride, threshold, smoothing, min_duration, clip.frame_rate
    settings = resolve_timeline_settings(run, *options)
    familiarity = create_familiarity_filter(run, keep_unfamiliar)
    windows = iterate_windows(run, clip, settings.window, settings.stride, familiarity)
    return decode_windows(settings, windows)
