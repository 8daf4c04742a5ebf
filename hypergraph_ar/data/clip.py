"""One recording of one action."""

import hashlib
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from hypergraph_ar.config import UpAxis
from hypergraph_ar.errors import InputError, wrap_read_errors
from hypergraph_ar.layouts import Layout
from hypergraph_ar.layouts.matching import match_layout


@dataclass(frozen=True, slots=True, eq=False)
class Clip:
    """Joint positions in the file's own coordinates.

    Args:
        label: The class name, or ``None`` for an unlabeled clip.
        joints: ``(people, frames, joints, coords)``.
        mask: ``(people, frames, joints)``, true where the joint was observed.
        layout: The layout of the joints, where it is known.
        axis_scale: Factors that give all axes one unit, for formats that store them in different
            units (such as x over image width and y over image height).
        up_axis: The axis that points up, where the format states it; ``-y`` in an image.
        frame_rate: Frames per second, where the file states it.
    """

    id: str
    label: str | None
    joints: NDArray[np.float32]
    mask: NDArray[np.bool_]
    layout: Layout | None = None
    axis_scale: tuple[float, ...] | None = None
    up_axis: UpAxis | None = None
    frame_rate: float | None = None

    def __post_init__(self) -> None:
        if self.joints.ndim != 4 or self.mask.shape != self.joints.shape[:3]:
            raise InputError(
                f"Clip {self.id!r} has joints of shape {self.joints.shape} and a mask of shape "
                f"{self.mask.shape}. Provide (people, frames, joints, coords) and "
                "(people, frames, joints)."
            )

    @property
    def digest(self) -> str:
        """A hash of the joints and the mask."""
        content = repr(self.joints.shape).encode() + self.joints.tobytes() + self.mask.tobytes()
        return hashlib.sha256(content).hexdigest()[:16]


def match_clip_to_layout(clip: Clip, layout: Layout) -> Clip:
    """Select and reorder the joints of ``clip`` by name. Without a layout, they are in order.

    Raises:
        InputError: If the clip lacks a joint of ``layout``.
    """
    if clip.layout == layout or (clip.layout is None and not layout.is_skeleton):
        return clip
    with wrap_read_errors(f"Clip {clip.id!r}"):
        columns = list(match_layout(clip.layout, layout, *clip.joints.shape[2:]).columns)
    return replace(
        clip, joints=clip.joints[:, :, columns], mask=clip.mask[:, :, columns], layout=layout
    )
