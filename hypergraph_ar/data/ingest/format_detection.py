"""Detect the format of every scanned file, and group the files into read tasks."""

from collections import defaultdict
from typing import NamedTuple

from hypergraph_ar.data.formats import FORMATS, Format, detect_format
from hypergraph_ar.data.ingest.file_discovery import ScanResult, format_file_list
from hypergraph_ar.errors import InputError
from hypergraph_ar.layouts import Layout
from hypergraph_ar.layouts.non_skeleton import PIXELS


class Task(NamedTuple):
    format: Format
    files: tuple[str, ...]


class DetectionResult(NamedTuple):
    """What to read, a message for each file that its format leaves out, and notes."""

    tasks: list[Task]
    excluded: list[str]
    notes: list[str]


def create_read_tasks(scan: ScanResult, layout: Layout | None) -> DetectionResult:
    """Find each file's format, and group the files that are read together."""
    files_by_format, ignored = defaultdict(list), []
    for file in scan.files:
        try:
            format = detect_format(file)
        except OSError:
            format = FORMATS["npy"]  # Any reader will report that the file cannot be opened.
        if format:
            files_by_format[format.name].append(file)
        else:
            ignored.append(file)
    ignored += _drop_other_kind(files_by_format, layout)
    tasks, excluded = [], []
    for name, files in files_by_format.items():
        format = FORMATS[name]
        groups, reasons = format.group_files(files)
        if scan.is_single_file and not groups and not format.pictures:
            groups, reasons = [(files[0],)], {}
        tasks += [Task(format, group) for group in groups]
        excluded += [f"{file}: {reason}." for file, reason in reasons.items()]
    if not tasks:
        content = f"only {format_file_list(ignored)}" if ignored else "no clips"
        cause = "its format is not known" if scan.is_single_file else f"it contains {content}"
        known = (name for name, format in FORMATS.items() if not format.guess)
        raise InputError(
            excluded[0]
            if excluded
            else f"{scan.path}: {cause}. Unpack archives, and save workbooks and HDF5 files "
            f"as CSV. The formats that can be read are {', '.join(sorted(known))}."
        )
    note = f"Files that are not clips were ignored: {format_file_list(ignored)}."
    return DetectionResult(
        sorted(tasks, key=lambda task: task.files), excluded, [note] if ignored else []
    )


def _drop_other_kind(files_by_format: dict[str, list[str]], layout: Layout | None) -> list[str]:
    """Keep poses, or else videos, or else frames, and return the files of the other kinds."""
    image_formats = [name for name in FORMATS if name in files_by_format and FORMATS[name].pictures]
    poses = [name for name in files_by_format if name not in image_formats]
    if not image_formats:
        return []
    has_detected_poses = layout != PIXELS and not all(FORMATS[name].guess for name in poses)
    counts = {
        name: len(FORMATS[name].group_files(files_by_format[name])[0])
        for name in image_formats
        if not has_detected_poses
    }
    best = max(counts, key=counts.__getitem__, default=None)
    # A few tables or JSON files among many videos are their metadata.
    pose_file_count = sum(len(files_by_format[name]) for name in poses)
    use_images = best and (layout == PIXELS or not poses or 2 * pose_file_count < counts[best])
    return [
        file
        for name in list(files_by_format)
        if (name != best if use_images else name in image_formats)
        for file in files_by_format.pop(name)
    ]
