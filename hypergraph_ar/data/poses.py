"""The bodies that a file contains, before tracking and actor selection."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hypergraph_ar.errors import InputError
from hypergraph_ar.layouts.builtin import HAND_JOINT_COUNT
from hypergraph_ar.layouts.layout import MAX_JOINTS

MAX_FRAMES = 500_000
MAX_PEOPLE_IN_FRAME = 256
MAX_VALUES = 200_000_000


def check_size(people: int = 1, frames: int = 1, joints: int = 1, coords: int = 1) -> None:
    """Reject the declared size of a clip before any memory is allocated for it."""
    for count, quantity, limit in (
        (people, "people in one frame", MAX_PEOPLE_IN_FRAME),
        (frames, "frames", MAX_FRAMES),
        (joints, "joints", MAX_JOINTS),
        (people * frames * joints * coords, "values", MAX_VALUES),
    ):
        if not 0 <= count <= limit:
            raise InputError(
                f"it declares {count:,} {quantity}, and the limit for a clip is {limit:,}. "
                "Correct the file, or cut it into clips."
            )


def to_float32(values: ArrayLike | list[Any]) -> NDArray[np.float32]:
    """Return ``values`` as float32. Those beyond its range become infinite, and so missing."""
    with np.errstate(all="ignore"):
        return np.asarray(values, np.float32)


def normalize_frame_numbers(numbers: ArrayLike) -> NDArray[np.intp]:
    """Return zero-based frame indices. Gaps are kept, and a constant stride is divided out."""
    frames = np.asarray(numbers, float)
    if not (np.abs(frames) < 2**53).all() or (frames % 1).any():
        raise InputError("a frame number is not a whole number. Correct it.")
    if not frames.size:
        return np.zeros(0, np.intp)
    offsets = (frames - frames.min()).astype(np.intp)
    return offsets // max(np.gcd.reduce(offsets), 1)


def _index_unique_frames(numbers: ArrayLike) -> NDArray[np.intp]:
    position = normalize_frame_numbers(numbers)
    unique, counts = np.unique(np.asarray(numbers, float), return_counts=True)
    if len(unique) < len(position):
        duplicate = int(unique[counts.argmax()])
        raise InputError(f"frame {duplicate} is given twice. Keep one video in each file.")
    return position


def compute_frame_rate(source_rate: Any, numbers: ArrayLike = ()) -> float | None:
    """Return the rate of the frames ``numbers`` of a source, or ``None`` if it states no rate."""
    try:
        rate = float(source_rate)
    except TypeError, ValueError:
        return None
    steps = np.diff(np.asarray(numbers, float)).astype(np.intp)
    return rate / max(int(np.gcd.reduce(steps)), 1) if 0 < rate < np.inf else None


def clear_unreported_confidence(joints: NDArray[Any], confidence: NDArray[Any]) -> NDArray[Any]:
    """Return ``confidence`` with NaN for the joints that have positions but always score 0.

    MediaPipe leaves the visibility of hand and face landmarks at 0. Fewer such joints than a
    hand has were not detected, and keep their confidence.
    """
    frame_axes = tuple(range(confidence.ndim - 1))
    has_position = (np.abs(joints) > 0).any(-1).any(frame_axes)
    is_unreported = has_position & ~(np.abs(confidence) > 0).any(frame_axes)
    return np.where(is_unreported & (is_unreported.sum() >= HAND_JOINT_COUNT), np.nan, confidence)


class Detection(NamedTuple):
    """One body in one frame: ``joints`` is ``(joints, coords)``, ``confidence`` ``(joints,)``."""

    joints: NDArray[Any]
    confidence: NDArray[Any] | None = None
    person: Hashable = None


@dataclass(frozen=True, slots=True)
class Poses:
    """One row for each body in each frame, so that a crowd costs only what the file contains.

    Args:
        joints: ``(rows, joints, coords)``.
        frame: Each row's frame, below ``length``.
        person: Each row's person, or ``None`` where the file does not follow people.
        confidence: ``(rows, joints)``, where the file has it.
    """

    joints: NDArray[np.float32]
    frame: NDArray[np.intp]
    length: int
    person: NDArray[np.intp] | None = None
    confidence: NDArray[Any] | None = None

    @classmethod
    def from_array(
        cls, joints: NDArray[Any], confidence: NDArray[Any] | None = None, tracked: bool = True
    ) -> Self:
        """Create from ``(people, frames, joints, coords)``, or the same without people."""
        people, length, count, coords = joints.shape if joints.ndim == 4 else (1, *joints.shape)
        check_size(people, length, count, coords)
        rows = people * length
        person, frame = np.indices((people, length)).reshape(2, rows)
        return cls(
            to_float32(joints).reshape(rows, count, coords),
            frame,
            length,
            person if tracked else None,
            None if confidence is None else to_float32(confidence).reshape(rows, count),
        )

    @classmethod
    def from_numbered_array(
        cls, numbers: ArrayLike, joints: NDArray[Any], confidence: NDArray[Any] | None = None
    ) -> Self:
        """Create from frame numbers and ``(frames, people, joints, coords)``."""
        position = _index_unique_frames(numbers)
        length, people = int(position.max()) + 1, joints.shape[1]
        check_size(people, length, *joints.shape[2:])
        rows = to_float32(joints).reshape(-1, *joints.shape[2:])
        return cls(
            rows,
            np.repeat(position, people),
            length,
            np.tile(np.arange(people), len(position)),
            None if confidence is None else to_float32(confidence).reshape(rows.shape[:2]),
        )

    @classmethod
    def from_frames(cls, numbers: ArrayLike, frames: Sequence[Sequence[Detection]]) -> Self:
        """Create from frame numbers and detections. Ids are used if unique in every frame."""
        position = _index_unique_frames(numbers)
        frame = np.repeat(position, [len(bodies) for bodies in frames])
        bodies = [body for bodies in frames for body in bodies]
        if not bodies:
            raise make_empty_clip_error()
        shape = bodies[0].joints.shape
        for number, group in zip(np.asarray(numbers), frames, strict=True):
            for body in group:
                scores = shape[:1] if body.confidence is None else body.confidence.shape
                if len(shape) != 2 or body.joints.shape != shape or scores != shape[:1]:
                    raise InputError(
                        f"frame {number}: a body has joints of shape {body.joints.shape} and "
                        f"confidences of shape {scores}, and the first has {shape}. Use the "
                        "same joints for every body."
                    )
        people: dict[Hashable, int] = {}
        person = np.array([people.setdefault(body.person, len(people)) for body in bodies])
        tracked = None not in people and len(set(zip(frame, person, strict=True))) == len(bodies)
        ones = np.ones(shape[0])
        return cls(
            to_float32([body.joints for body in bodies]),
            frame,
            int(position.max()) + 1,
            person if tracked else None,
            to_float32([ones if body.confidence is None else body.confidence for body in bodies]),
        )


def make_empty_clip_error() -> InputError:
    """Return the error for a clip without one observed joint."""
    return InputError("no frame contains a body. Remove the clip, or estimate its poses again.")
