"""Frame indices and the frame rate from a table's column of times."""

import re

import numpy as np
from numpy.typing import NDArray

from hypergraph_ar.data.parsers.delimited_text import parse_number

_CLOCK = re.compile(r"(?:.*[ T])?(?:(\d+):)?(\d+):(\d\d(?:[.,]\d+)?)Z?")
_SECONDS_PER_UNIT = {
    r"ms|msec|millis\w*": 1e-3,
    r"us|µs|usec|micros\w*": 1e-6,
    r"ns|nsec|nanos\w*": 1e-9,
    r"s|sec|secs|seconds": 1.0,
}
# A timestamp without a unit has the one that gives 2 to 125 frames a second.
_MIN_STEP, _MAX_STEP = 1 / 125, 1 / 2
# Times whose gaps would leave a smaller fraction of the frames filled are not one recording's.
_MIN_FILLED_FRACTION = 0.1


def parse_seconds(heading: str, cells: list[str]) -> NDArray[np.float64] | None:
    """Return the times in seconds, or ``None`` if they are not times of a known unit."""
    if all(clocks := list(map(_CLOCK.fullmatch, cells))):
        parts = [[float(v.replace(",", ".")) for v in c.groups("0")] for c in clocks if c]
        return np.array(parts) @ (3600.0, 60.0, 1.0)
    try:
        times = np.array([parse_number(cell.replace(",", "."), ".") for cell in cells])
    except ValueError:
        return None
    steps = np.diff(np.unique(times))
    if not (steps.size and np.isfinite(times).all()):
        return None
    for unit, scale in _SECONDS_PER_UNIT.items():
        if re.fullmatch(rf"\W*(?:time(?:[\W_]*stamp)?|t)?[\W_]*(?:{unit})\W*", heading, re.I):
            return times * scale
    step = float(np.median(steps))
    if step < 1 or "stamp" not in heading.lower():
        return times if step < 1 else None
    scales = (s for s in _SECONDS_PER_UNIT.values() if _MIN_STEP <= step * s <= _MAX_STEP)
    return next((times * scale for scale in scales), None)


def index_frames_by_time(seconds: NDArray[np.float64]) -> NDArray[np.intp]:
    """Return each row's frame. A gap of several median steps leaves as many frames missing."""
    times, rank = np.unique(seconds, return_inverse=True)
    if len(times) < 2:
        return rank
    steps = np.diff(times) / np.median(np.diff(times))
    frames = np.cumulative_sum(np.floor(steps + 0.25).clip(min=1), include_initial=True)
    return frames.astype(np.intp)[rank] if len(times) > _MIN_FILLED_FRACTION * frames[-1] else rank


def estimate_frame_rate(seconds: NDArray[np.float64], frame: NDArray[np.intp]) -> float | None:
    """Return the mean frames per second, or ``None`` unless time advances with ``frame``."""
    times = seconds[np.argsort(frame, kind="stable")]
    if times[-1] <= times[0] or (np.diff(times) < 0).any():
        return None
    return float(f"{np.ptp(frame) / (times[-1] - times[0]):.6g}")
