"""NTU RGB+D 60 and 120: ``SsssCcccPpppRrrrAaaa.skeleton`` text files of Kinect v2 bodies."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from hypergraph_ar.data.dataset import ClipCollection, Split
from hypergraph_ar.data.formats.registry import FileGroups, Format, Source
from hypergraph_ar.data.parsers.numeric_text import parse_lines
from hypergraph_ar.data.poses import Poses, check_size, to_float32
from hypergraph_ar.data.recording import ClipMetadata, Recording
from hypergraph_ar.data.splits import parse_id_numbers, split_by_key
from hypergraph_ar.errors import InputError, wrap_read_errors
from hypergraph_ar.layouts import BUILTIN
from hypergraph_ar.utils.io import decode_text, read_bytes, read_text

NAME = r"S(?P<setup>\d{3})C(?P<camera>\d{3})P(?P<performer>\d{3})R\d{3}A(?P<action>\d{3})"
_JOINTS = 25
_TRAINING_PERFORMERS = {
    *(1, 2, 4, 5, 8, 9, *range(13, 20), 25, 27, 28, 31, 34, 35, 38),
    *(45, 46, 47, 49, 50, *range(52, 60), 70, 74, 78, *range(80, 87), 89, *range(91, 96)),
    *(97, 98, 100, 103),
}


def parse_file_name(name: str) -> ClipMetadata:
    """Return the id, class and performer in an NTU file name; nothing for any other name."""
    if not (match := re.fullmatch(NAME + r"(\.\w+)?", name, re.I)):
        return ClipMetadata()
    action = match["action"]
    return ClipMetadata(
        id=name[:20].upper(), label=f"A{action}", rank=int(action), subject=match["performer"]
    )


def parse(content: bytes) -> Poses:
    """Parse the bodies in the content of a ``.skeleton`` file."""
    lines = decode_text(content).rstrip().splitlines() or [""]
    length, bodies = _find_bodies(lines)
    frame, person, first_line = np.array(bodies, np.intp).reshape(-1, 3).T
    indices = (first_line[:, None] + np.arange(_JOINTS)).ravel().tolist()
    joint_lines = {index + 1: lines[index] for index in indices}
    joints = to_float32(parse_lines(joint_lines, 3, allow_extra_columns=True))

    # The last value is 0 for a joint that was not tracked; some writers leave it 0 throughout.
    tracked = np.array([not line.endswith(" 0") for line in joint_lines.values()], bool)
    confidence = tracked.reshape(-1, _JOINTS) if tracked.any() else None
    repeated = len(set((frame * len(frame) + person).tolist())) < len(frame)
    return Poses(
        joints.reshape(-1, _JOINTS, 3), frame, length, None if repeated else person, confidence
    )


def _find_bodies(lines: list[str]) -> tuple[int, list[int]]:
    """Return the frame count, and a flat list of each body's frame, person and first line."""
    total, line = len(lines), 0
    bodies: list[int] = []
    people: dict[str, int] = {}  # Ids stay text: as floats, neighboring ones are equal.
    try:
        length = int(lines[0])
        with wrap_read_errors("line 1"):
            check_size(frames=length)
        line = 1
        for frame in range(length):
            count = int(lines[line])
            if count < 0:
                raise ValueError
            line += 1
            for _ in range(count):
                identity = lines[line].split(None, 1)[0]
                line += 1
                if (joints := int(lines[line])) != _JOINTS:
                    raise InputError(
                        f"line {line + 1}: a body has {joints} joints, and layout 'ntu' has "
                        f"{_JOINTS}. Copy the file again."
                    )
                bodies += frame, people.setdefault(identity, len(people)), line + 1
                line += 1 + _JOINTS
    except InputError:
        raise
    except (ValueError, IndexError) as error:
        if line < total:
            raise InputError(
                f"line {line + 1}: expected a count or a body's id. Copy the file again."
            ) from error
        line = total + 1
    if line > total or (line == total > 2 + length and len(lines[-1].split()) in range(3, 12)):
        raise InputError(f"line {total}: the file ends inside a frame. Copy it again.")
    if line < total:
        raise InputError(
            f"line {line + 1}: data continues after the declared {length} frames. Copy it again."
        )
    return length, bodies


def read_recordings(source: Source) -> Iterator[Recording]:
    metadata = parse_file_name(source.path.name)
    yield Recording(parse(read_bytes(source.path)), BUILTIN["ntu"], metadata, up_axis="y")


def group_files(files: list[str]) -> FileGroups:
    lists = [file for file in files if file.lower().endswith(".txt")]
    missing = set()
    for file in lists:
        with wrap_read_errors(file):
            missing |= {match[0] for match in re.finditer(NAME, read_text(Path(file)))}
    reason = "the dataset lists its skeletons as missing"
    excluded = {file: reason for file in files if file[-29:-9] in missing}
    return [(file,) for file in files if file not in excluded and file not in lists], excluded


def iter_protocols(data: ClipCollection) -> Iterator[Split]:
    setups = parse_id_numbers(data, NAME, "setup")
    performers = parse_id_numbers(data, NAME, "performer")
    large = max(filter(None, setups), default=0) > 17
    name = "NTU-120" if large else "NTU-60"
    description = (
        f"{name} X-Sub: train on the standard {53 if large else 20} performers, test on the rest."
    )
    xsub = split_by_key("xsub", description, performers, _TRAINING_PERFORMERS)
    yield replace(xsub, published=(63_026, 50_919) if large else (40_091, 16_487))
    if large:
        description = "NTU-120 X-Set: train on the even setups, test on the odd ones."
        yield split_by_key(
            "xset", description, setups, set(range(2, 33, 2)), published=(54_468, 59_477)
        )
    else:
        description = "NTU-60 X-View: train on cameras 2 and 3, test on camera 1."
        cameras = parse_id_numbers(data, NAME, "camera")
        yield split_by_key("xview", description, cameras, {2, 3}, published=(37_646, 18_932))


def identify_dataset(data: ClipCollection) -> str | None:
    """Return ``ntu60`` or ``ntu120`` if the clips have NTU's layout, and its ids or classes."""
    if data.layout.name == "ntu" and (data.is_mirror_invariant or len(data.classes) in (60, 120)):
        setups = filter(None, parse_id_numbers(data, NAME, "setup"))
        is_large = len(data.classes) > 60 or "xset" in data.protocols or max(setups, default=0) > 17
        return "ntu120" if is_large else "ntu60"
    return None


FORMAT = Format(
    "ntu",
    r".*\.skeleton|.*missing.*skeletons?\.txt",
    read_recordings,
    gather=group_files,
    protocols=iter_protocols,
    side_neutral_ids=NAME,
    identify=identify_dataset,
)
