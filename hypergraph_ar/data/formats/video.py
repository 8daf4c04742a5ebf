"""Videos and directories of frames, as 20 × 20 gray pixels. UCF-101's names and lists are known."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hypergraph_ar.data.dataset import ClipCollection, Split
from hypergraph_ar.data.formats.registry import FileGroups, Format, Source
from hypergraph_ar.data.poses import MAX_FRAMES, Poses
from hypergraph_ar.data.recording import ClipMetadata, Recording
from hypergraph_ar.data.sampled_protocols import SAMPLED, iter_cambridge_gesture_splits
from hypergraph_ar.data.splits import split_by_key
from hypergraph_ar.errors import InputError, wrap_read_errors
from hypergraph_ar.layouts.non_skeleton import GRID_SIZE, PIXELS
from hypergraph_ar.utils.io import make_natural_sort_key, read_text

_UCF_NAME = r"v_(?P<label>.+)_g(?P<group>\d\d)_c\d\d"
_CLASS_LIST = "classes.txt"
_LISTS = rf"{_CLASS_LIST}|classInd\.txt|(train|test)list0\d\.txt"


def _create_recording(
    frames: Iterable[NDArray[Any]], name: str, metadata: ClipMetadata
) -> Recording:
    """Create from frames of gray values in 0..1."""
    pixels = np.array(list(islice(frames, MAX_FRAMES + 1)), np.float32)
    if not len(pixels):
        raise InputError("it contains no frames. Export it again, or remove it.")
    if match := re.fullmatch(_UCF_NAME, name):
        # The clips of a group are cut from one video, so they must stay in one subset.
        metadata = ClipMetadata(
            id=name, label=match["label"], subject=f"{match['label']}/{match['group']}"
        )
    return Recording(Poses.from_array(pixels.reshape(-1, GRID_SIZE**2, 1)), PIXELS, metadata)


def _resize_frame(gray: NDArray[Any]) -> NDArray[Any]:
    from PIL import Image

    small = Image.fromarray(gray.astype(np.float32)).resize(
        (GRID_SIZE, GRID_SIZE), Image.Resampling.BOX
    )
    return np.asarray(small) / np.iinfo(gray.dtype).max


def read_video(source: Source) -> Iterator[Recording]:
    try:
        import av
    except ImportError as error:
        raise InputError(
            "reading videos needs PyAV. Install it with: pip install 'hypergraph-ar[video]'"
        ) from error

    # A playlist that is named like a video must not make the decoder open anything else.
    with (
        source.path.open("rb") as file,
        av.open(file, "r", options={"protocol_whitelist": "none"}) as video,
    ):
        if not video.streams.video:
            raise InputError("it has no video stream. Remove it.")
        frames = (_resize_frame(frame.to_ndarray(format="gray")) for frame in video.decode(video=0))
        yield _create_recording(frames, source.path.stem, ClipMetadata())


def _read_image(file: str) -> NDArray[Any]:
    from PIL import Image

    with (
        wrap_read_errors(file),
        Image.open(file, formats=("JPEG", "PNG", "BMP", "TIFF", "PPM", "WEBP")) as image,
    ):
        return _resize_frame(
            np.asarray(image if image.mode.startswith("I;16") else image.convert("L"))
        )


def read_frames(source: Source) -> Iterator[Recording]:
    parts = source.path.parts
    in_set = len(parts) > 3 and re.fullmatch(r"set\d", parts[-4], re.I)
    name = "/".join(parts[-4 if in_set else -3 : -1])
    yield _create_recording(map(_read_image, source.files), parts[-2], ClipMetadata(id=name))


def _read_names(file: Path) -> list[str]:
    """Return the words on each line of a list, but for a number before or after them."""
    with wrap_read_errors(file):
        lines = map(str.strip, read_text(file).splitlines())
        return [re.sub(r"^\d+\s+|\s+\d+$", "", line) for line in lines if line]


def gather_videos(files: list[str]) -> FileGroups:
    """Select the videos in the directories that ``classes.txt`` lists, if it exists."""
    videos = [file for file in files if not file.lower().endswith(".txt")]
    excluded: dict[str, str] = {}
    for listing in (Path(file) for file in files if Path(file).name.lower() == _CLASS_LIST):
        directories = {file: set(Path(file.lower()).parent.parts) for file in videos}
        listed = set(map(str.lower, _read_names(listing)))
        if absent := listed.difference(*directories.values()):
            raise InputError(
                f"{listing}: no directory of videos is named {min(absent)!r}. Correct it."
            )
        reason = f"{_CLASS_LIST} does not list its class"
        excluded |= {file: reason for file in videos if not listed & directories[file]}
    return [(file,) for file in videos if file not in excluded], excluded


def gather_frames(files: list[str]) -> FileGroups:
    directories = defaultdict(list)
    for file in sorted(files, key=make_natural_sort_key):
        directories[file.rpartition(os.sep)[0]].append(file)
    reason = "one image is no clip; provide a directory of frames"
    excluded = {frames[0]: reason for frames in directories.values() if len(frames) == 1}
    return [tuple(frames) for frames in directories.values() if len(frames) > 1], excluded


def iter_protocols(data: ClipCollection) -> Iterator[Split]:
    yield from iter_cambridge_gesture_splits(data)
    if not (data.source and re.fullmatch(_UCF_NAME, data.ids[0])):
        return
    candidates = (directory / "ucfTrainTestlist" for directory in (data.source, data.source.parent))
    for directory in (data.source, *candidates):
        for number in (1, 2, 3):
            lists = [directory / f"{subset}list0{number}.txt" for subset in ("train", "test")]
            if all(map(Path.is_file, lists)):
                train, test = (
                    {PureWindowsPath(n).stem for n in _read_names(file)} for file in lists
                )
                description = f"UCF-101: the split in {lists[0].name} and {lists[1].name}."
                sizes = len(train), len(test)
                yield split_by_key(f"split{number}", description, data.ids, train, test, sizes)


_create_format = partial(Format, pictures=True, protocols=iter_protocols, other_protocols=SAMPLED)
_VIDEO_PATTERN = rf".*\.(avi|mp4|m4v|mov|mkv|webm|mpe?g|wmv|flv)|{_LISTS}"
_IMAGE_PATTERN = r".*\.(jpe?g|png|bmp|tiff?|p[gp]m|webp)"
VIDEO = _create_format("video", _VIDEO_PATTERN, read_video, gather=gather_videos)
FRAMES = _create_format("frames", _IMAGE_PATTERN, read_frames, gather=gather_frames)
