"""Frame numbers in the names of images and of per-frame files."""

import os
import re
from collections import defaultdict

import numpy as np

from hypergraph_ar.data.poses import normalize_frame_numbers
from hypergraph_ar.errors import InputError

_NUMBERED_NAME = re.compile(r"(.*?)(\d+)(\D*)", re.S)


def parse_image_numbers(images: list[str]) -> list[int]:
    """Return the frame in each image's name, if the names are those of one video's frames."""
    matches = list(map(_NUMBERED_NAME.fullmatch, images))
    numbers = [int(name[2]) for name in matches if name]
    if len(numbers) < len(images) or len({name.group(1, 3) for name in matches if name}) > 1:
        cause = "are not one numbered series"
    elif len(numbers) > 2 and np.median(np.diff(np.sort(normalize_frame_numbers(numbers)))) > 2:
        cause = "are scattered, not consecutive"
    else:
        return numbers
    raise InputError(
        f"it contains poses from separate still images, not the frames of a video: its image ids "
        f"({images[0]} … {images[-1]}) {cause}. An action needs a sequence; run the pose "
        "estimator on a video."
    )


def split_frame_file_name(file: str) -> tuple[str, int]:
    """Return the video and the frame of a file named ``<video>_<frame>.<suffix>``."""
    stem = file.rpartition(os.sep)[2].rpartition(".")[0]
    match = _NUMBERED_NAME.fullmatch(stem)
    return (match[1].rstrip("_-. "), int(match[2])) if match else (stem, 0)


def group_frame_files(files: list[str]) -> tuple[list[tuple[str, ...]], dict[str, str]]:
    """Group per-frame files by directory and video, for ``Format.gather``."""
    videos = defaultdict(list)
    for file in files:
        videos[file.rpartition(os.sep)[0], split_frame_file_name(file)[0]].append(file)
    return list(map(tuple, videos.values())), {}
