"""SBU Kinect Interaction: ``sAAsBB/<class>/<take>/skeleton_pos.txt``, two people on each line."""

import re
from collections.abc import Iterator

from hypergraph_ar.data.dataset import ClipCollection, Split
from hypergraph_ar.data.formats.registry import Format, Source
from hypergraph_ar.data.parsers.numeric_text import read_rows
from hypergraph_ar.data.poses import Poses
from hypergraph_ar.data.recording import ClipMetadata, Recording
from hypergraph_ar.data.splits import split_by_key
from hypergraph_ar.layouts import BUILTIN

CLASSES = ("approach", "depart", "kick", "push", "shake hands", "hug", "exchange", "punch")
_FOLDS = {
    "s01s02 s03s04 s05s02 s06s04": 55,
    "s02s03 s02s07 s03s05 s05s03": 52,
    "s01s03 s01s07 s07s01 s07s03": 56,
    "s02s01 s02s06 s03s02 s03s06": 54,
    "s04s02 s04s03 s04s06 s06s02 s06s03": 65,
}
_NAME = r"(s\d\d)(s\d\d)/0([1-8])/[^/]+"
_TO_MILLIMETERS = (-2560.0, -1920.0, 1280.0)


def read_recordings(source: Source) -> Iterator[Recording]:
    joints = read_rows(source.path, 91)[:, 1:].reshape(-1, 2, 15, 3).swapaxes(0, 1)
    metadata = ClipMetadata()
    if name := re.fullmatch(_NAME, "/".join(source.path.parts[-4:-1]).lower()):
        pair, rank = "".join(sorted(name.group(1, 2))), int(name[3])
        metadata = ClipMetadata(id=name[0], label=CLASSES[rank - 1], rank=rank, subject=pair)
    yield Recording(
        Poses.from_array(joints), BUILTIN["sbu"], metadata, _TO_MILLIMETERS, up_axis="y"
    )


def iter_protocols(data: ClipCollection) -> Iterator[Split]:
    pairs = [name[:6] if re.fullmatch(_NAME, name) else None for name in data.ids]
    for number, (fold, size) in enumerate(_FOLDS.items(), 1):
        description = (
            f"SBU fold {number} of 5: test on the pairs {fold}. Published scores are the mean of "
            "fold1 to fold5, which --protocol chooses."
        )
        published = (sum(_FOLDS.values()) - size, size)
        yield split_by_key(
            f"fold{number}", description, pairs, test=set(fold.split()), published=published
        )


FORMAT = Format(
    "sbu",
    r"skeleton_pos\.txt",
    read_recordings,
    labelled_by_path=True,
    protocols=iter_protocols,
    folded=True,
    side_neutral_ids=_NAME,
)
