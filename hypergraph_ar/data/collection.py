"""Clips of one layout with their labels, and a division of them into training and test clips."""

import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from hypergraph_ar.data.clip import Clip
from hypergraph_ar.errors import InputError
from hypergraph_ar.layouts import Layout

#: The class of the frames between the labeled segments of a recording.
BACKGROUND = "background"


class Segment(NamedTuple):
    """Frames ``start`` to ``end`` (exclusive) of the recording at index ``recording``."""

    recording: int
    start: int
    end: int


@dataclass(frozen=True, slots=True)
class Split:
    """Indices of the training and test clips, and a sentence that says how they were chosen.

    Args:
        published: The numbers of training and test clips in a whole copy, for a standard protocol.
    """

    name: str
    train: tuple[int, ...]
    test: tuple[int, ...]
    description: str
    published: tuple[int, int] | None = None


@dataclass(frozen=True, eq=False)
class ClipCollection(Sequence[Clip]):
    """Clips of one layout. ``ids``, ``labels`` and ``subjects`` are known without reading them.

    Args:
        format: The reader's name, such as ``nw-ucla``.
        protocols: The splits by name; the first is the default.
        is_mirror_invariant: Mirroring a clip never changes its class.
        known_digests: ``digests``, if the store already has them.
        segments: Each clip's frames in its recording, if the clips are cut from recordings.
    """

    clips: Sequence[Clip] = field(repr=False)
    ids: Sequence[str] = field(repr=False)
    labels: Sequence[str | None] = field(repr=False)
    subjects: Sequence[str | None] = field(repr=False)
    layout: Layout
    classes: tuple[str, ...]
    format: str
    source: Path | None = None
    protocols: Mapping[str, Split] = field(default_factory=dict, repr=False)
    is_mirror_invariant: bool = False
    known_digests: Sequence[str] = field(default=(), repr=False)
    segments: Sequence[Segment] = field(default=(), repr=False)

    def __len__(self) -> int:
        return len(self.clips)

    def __getitem__(self, index: Any) -> Any:
        return self.clips[index]

    def __iter__(self) -> Iterator[Clip]:
        return iter(self.clips)

    @cached_property
    def digests(self) -> Sequence[str]:
        """A hash of each clip's content. Identical clips share one."""
        return self.known_digests or [clip.digest for clip in self]

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the ids, labels and content, which moving or touching the files keeps."""
        serialized = json.dumps([list(self.ids), list(self.labels), list(self.digests)])
        return hashlib.sha256(serialized.encode()).hexdigest()[:16]

    def find_index(self, name: str) -> int:
        """Return the index of the clip whose id, id suffix or index is ``name``."""
        if name in self.ids:
            return self.ids.index(name)
        matches = [index for index, clip_id in enumerate(self.ids) if clip_id.endswith(f"/{name}")]
        if name.isdecimal() and int(name) < len(self):
            return int(name)
        if len(matches) == 1:
            return matches[0]
        example = self.ids[matches[0] if matches else 0]
        raise InputError(
            f"No unique clip is named {name!r}. Provide an id such as "
            f"{example!r}, or a number from 0 to {len(self) - 1}."
        )

    def find_duplicates(self, split: Split) -> list[tuple[int, int]]:
        """Return (training clip, test clip) for each test clip whose content is also trained on."""
        digests = self.digests
        trained = {digests[index]: index for index in split.train}
        return [(trained[digests[test]], test) for test in split.test if digests[test] in trained]


class Subset(Sequence[Clip]):
    """The clips at ``indices``, read lazily."""

    def __init__(self, data: ClipCollection, indices: Sequence[int]) -> None:
        self.data, self.indices = data, indices

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return Subset(self.data, self.indices[index])
        return self.data[self.indices[index]]
