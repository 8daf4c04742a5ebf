"""First-Person Hand Action: ``Subject_N/<action>/<take>/skeleton.txt``, one hand on each line."""

import re
from collections.abc import Iterator

from hypergraph_ar.data.dataset import ClipCollection, Split
from hypergraph_ar.data.formats.registry import Format, Source
from hypergraph_ar.data.parsers.numeric_text import read_rows
from hypergraph_ar.data.poses import Poses
from hypergraph_ar.data.recording import ClipMetadata, Recording
from hypergraph_ar.data.splits import split_by_key
from hypergraph_ar.errors import InputError, wrap_read_errors
from hypergraph_ar.layouts import BUILTIN
from hypergraph_ar.utils.io import read_text

_SPLIT_FILE = "data_split_action_recognition.txt"


def read_recordings(source: Source) -> Iterator[Recording]:
    joints = read_rows(source.path, 64)[:, 1:].reshape(-1, 21, 3)
    metadata = ClipMetadata()
    if name := re.fullmatch(r"Subject_(\d+)/(.+)/.+", "/".join(source.path.parts[-4:-1])):
        metadata = ClipMetadata(id=name[0], label=name[2], subject=name[1])
    yield Recording(Poses.from_array(joints), BUILTIN["fpha"], metadata)


def iter_protocols(data: ClipCollection) -> Iterator[Split]:
    assert data.source is not None
    directories = (data.source, data.source.parent, *sorted(data.source.glob("*/")))
    candidates = (directory / _SPLIT_FILE for directory in directories)
    if not (path := next((file for file in candidates if file.is_file()), None)):
        return
    subsets: dict[str, str] = {}
    with wrap_read_errors(path):
        subset = None
        for number, line in enumerate(read_text(path).splitlines(), 1):
            name = (line.split() or [""])[0]
            if name.lower() in ("training", "test"):
                subset = name.lower()
            elif name and (subset is None or subsets.setdefault(name, subset) != subset):
                raise InputError(f"line {number}: list {name} once, under `Training` or `Test`.")
    description = f"FPHA: the split in {_SPLIT_FILE}."
    keys = [subsets.get(name) for name in data.ids]
    yield split_by_key("official", description, keys, {"training"}, published=(600, 575))


FORMAT = Format(
    "fpha",
    rf"skeleton\.txt|{_SPLIT_FILE}",
    read_recordings,
    gather=lambda files: ([(f,) for f in files if not f.endswith(_SPLIT_FILE)], {}),
    labelled_by_path=True,
    protocols=iter_protocols,
)
