"""Clips that are views of longer recordings."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from hypergraph_ar.data.clip import Clip
from hypergraph_ar.data.collection import Segment


def slice_frames(clip: Clip, start: int, end: int) -> Clip:
    """Return frames ``start`` to ``end`` (exclusive) of ``clip``, without copying them."""
    return replace(clip, joints=clip.joints[:, start:end], mask=clip.mask[:, start:end])


@dataclass(frozen=True, eq=False, repr=False)
class SegmentClips(Sequence[Clip]):
    """One clip for each of ``segments``, with the id and label at the same index."""

    recordings: Sequence[Clip]
    segments: Sequence[Segment]
    ids: Sequence[str]
    labels: Sequence[str]

    def __len__(self) -> int:
        return len(self.segments)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self[position] for position in range(len(self))[index]]
        recording, start, end = self.segments[index]
        clip = slice_frames(self.recordings[recording], start, end)
        return replace(clip, id=self.ids[index], label=self.labels[index])
