"""MediaPipe Holistic as flat vectors: the pose (x, y, z, visibility), the face, then each hand."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hypergraph_ar.data.formats.mediapipe import create_holistic_layout
from hypergraph_ar.data.formats.registry import Format, Source
from hypergraph_ar.data.parsers.array_files import open_arrays
from hypergraph_ar.data.parsers.frame_names import group_frame_files, split_frame_file_name
from hypergraph_ar.data.poses import Poses, check_size
from hypergraph_ar.data.recording import ClipMetadata, Recording
from hypergraph_ar.errors import InputError, wrap_read_errors

#: The number of face landmarks in a vector of each length.
FACE_COUNTS = {258: 0, 1662: 468, 1692: 478}
_POSE_VALUES = 33 * 4


def from_vectors(
    vectors: NDArray[Any], numbers: ArrayLike, clip_id: str | None = None
) -> Recording:
    """Convert ``(frames, values)``. A part that was not detected is zero, and so is masked."""
    pose = vectors[:, :_POSE_VALUES].reshape(len(vectors), -1, 4)
    others = vectors[:, _POSE_VALUES:].reshape(len(vectors), -1, 3)
    joints = np.concatenate([pose[..., :3], others], axis=1)
    confidence = np.concatenate([pose[..., 3], np.ones(others.shape[:2])], axis=1)
    note = f"Vectors of {vectors.shape[1]:,} values were read as MediaPipe Holistic's landmarks"
    return Recording(
        Poses.from_numbered_array(numbers, joints[:, None], confidence),
        create_holistic_layout(FACE_COUNTS[vectors.shape[1]]),
        ClipMetadata(id=clip_id),
        notes=(note,),
        up_axis="-y",
    )


def _is_vector(path: Path) -> bool:
    with suppress(Exception):  # The reader of plain arrays reports any damage.
        shape = open_arrays(path).shapes["joints"]
        return len(shape) == 1 and shape[0] in FACE_COUNTS
    return False


def read_recordings(source: Source) -> Iterator[Recording]:
    check_size(frames=len(source.files), coords=max(FACE_COUNTS))
    vectors: list[NDArray[Any]] = []
    for file in source.files:
        with wrap_read_errors(file):
            vectors.append(np.array(open_arrays(Path(file)).read("joints")))
            if len(vectors[-1]) != len(vectors[0]):
                raise InputError(
                    f"it has {len(vectors[-1])} values, but the first frame has "
                    f"{len(vectors[0])}. Save the same landmarks in every frame."
                )
    videos, numbers = zip(*map(split_frame_file_name, source.files), strict=True)
    clip_id = "/".join((*source.path.parts[-3:-1], videos[0])).strip("/")
    yield from_vectors(np.stack(vectors), numbers, clip_id)


FORMAT = Format(
    "mediapipe frames", r".*\d\.npy", read_recordings, _is_vector, gather=group_frame_files
)
