"""Noise, masking, sentinel values and bystanders, applied to a clip's raw coordinates."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator

from hypergraph_ar.data.clip import Clip
from hypergraph_ar.data.transforms import collate
from hypergraph_ar.data.transforms.normalize import BodyReference
from hypergraph_ar.errors import InputError, make_unknown_name_error

SENTINEL = -9999


@dataclass(frozen=True)
class Corruption:
    """A corruption whose random samples depend only on ``seed`` and the clip's content.

    The samples are identical for every ``amount`` and every choice of ``joints``.

    Args:
        amount: A level of ``KINDS[kind]``; for ``noise``, the standard deviation in body sizes.
    """

    kind: str
    joints: tuple[int, ...]
    amount: float
    seed: int = 0

    def __post_init__(self) -> None:
        kind = get_corruption_kind(self.kind)
        if not kind.is_valid(self.amount):
            names = "sigma * levels" if self.kind == "noise" else "levels"
            raise InputError(f"{names} of {self.kind} must be {kind.domain}, got {self.amount:g}.")

    def apply(self, clip: Clip, body: BodyReference) -> Clip:
        if self.amount == KINDS[self.kind].clean_level:
            return clip
        rng = np.random.default_rng([self.seed % 2**64, int(clip.digest, 16)])
        return KINDS[self.kind].corrupt(self, clip, body, rng)


def _add_noise(corruption: Corruption, clip: Clip, body: BodyReference, rng: Generator) -> Clip:
    sigma = corruption.amount * _compute_body_size(clip, body)
    noisy = clip.joints + sigma * rng.standard_normal(clip.joints.shape)
    selected = clip.mask & np.isin(range(clip.mask.shape[2]), corruption.joints)
    joints = np.where(selected[..., None], noisy, clip.joints)
    return replace(clip, joints=joints.astype(np.float32))


def _mask_randomly(corruption: Corruption, clip: Clip, _: BodyReference, rng: Generator) -> Clip:
    shape = clip.mask.shape if corruption.kind == "drop-joints" else (clip.mask.shape[1], 1)
    selected = np.isin(range(clip.mask.shape[2]), corruption.joints)
    samples = np.where(selected, rng.random(shape), 1) * clip.mask
    # The observation with the largest sample is never masked, so no clip becomes empty.
    return replace(clip, mask=clip.mask & (samples >= min(corruption.amount, samples.max())))


def _decimate_frames(corruption: Corruption, clip: Clip, *_: object) -> Clip:
    offsets = np.arange(clip.mask.shape[1]) - clip.mask.any((0, 2)).argmax()
    return replace(clip, mask=clip.mask & (offsets % corruption.amount == 0)[:, None])


def _set_sentinels(corruption: Corruption, clip: Clip, _: BodyReference, rng: Generator) -> Clip:
    frames = rng.permutation(np.flatnonzero(clip.mask.any((0, 2))))
    selected = np.isin(
        range(clip.mask.shape[1]), frames[: round(corruption.amount * len(frames)) or 1]
    )
    is_sentinel = (clip.mask & selected[:, None])[..., None]
    return replace(clip, joints=np.where(is_sentinel, np.float32(SENTINEL), clip.joints))


def _add_bystander(corruption: Corruption, clip: Clip, body: BodyReference, rng: Generator) -> Clip:
    """Insert, first or second, a still copy of the clip's first most complete pose."""
    person, frame = np.unravel_index(clip.mask.sum(2).argmax(), clip.mask.shape[:2])
    pose, observed = clip.joints[person, frame], clip.mask[person, frame]
    extent = np.ptp(pose[observed], axis=0) * (clip.axis_scale or 1)
    direction = rng.standard_normal(len(extent))
    if len(direction) > 1:  # Without a stated up axis, the pose's longest axis is vertical.
        direction["xyz".index(clip.up_axis[-1]) if clip.up_axis else extent.argmax()] = 0
    distance = corruption.amount * _compute_body_size(clip, body)
    pose = (pose + distance * direction / np.linalg.norm(direction)) * observed[:, None]
    index = rng.integers(2)
    joints, mask = np.insert(clip.joints, index, pose, 0), np.insert(clip.mask, index, observed, 0)
    return replace(clip, joints=joints, mask=mask)


def _compute_body_size(clip: Clip, body: BodyReference) -> np.ndarray:
    """Compute the body size in the unit of each of the clip's axes."""
    return body.compute_size(*collate([clip])).item() / np.array(clip.axis_scale or 1)


@dataclass(frozen=True)
class CorruptionKind:
    """One value of ``--damage``. The texts may contain ``{joints}`` and ``{sigma}``.

    Args:
        level_format: Formats a column title from ``level`` or from ``percent``.
        condition: Completes "Top-1 with ...".
        domain: The levels that ``is_valid`` accepts, in words.
        default_joints: ``None`` if the corruption cannot be restricted to some joints.
    """

    corrupt: Callable[[Corruption, Clip, BodyReference, Generator], Clip]
    default_levels: tuple[float, ...]
    level_format: str
    condition: str
    axis_label: str
    domain: str = "in [0, 1]"
    is_valid: Callable[[float], bool] = lambda level: 0 <= level <= 1
    clean_level: float = 0
    default_joints: str | None = None


def _is_non_negative(level: float) -> bool:
    return 0 <= level < math.inf


KINDS = {
    "noise": CorruptionKind(
        _add_noise,
        (1, 1.5, 2),
        "×{level:g}",
        "Gaussian noise on the raw coordinates of {joints}, with σ = {sigma:g} body sizes at ×1",
        "noise, as a multiple of σ = {sigma:g} body sizes",
        "finite and >= 0",
        _is_non_negative,
        default_joints="ankles",
    ),
    "drop-joints": CorruptionKind(
        _mask_randomly,
        (0.1, 0.3, 0.5),
        "{percent:g}% dropped",
        "observations of {joints} masked at random",
        "fraction of joints dropped",
        default_joints="all",
    ),
    "drop-frames": CorruptionKind(
        _mask_randomly,
        (0.1, 0.3, 0.5),
        "{percent:g}% dropped",
        "frames masked at random",
        "fraction of frames dropped",
    ),
    "decimate": CorruptionKind(
        _decimate_frames,
        (2, 3, 4),
        "1 in {level:g}",
        "only one frame in n observed",
        "frames per observed frame",
        "integers >= 1",
        lambda level: level >= 1 and level % 1 == 0,
        clean_level=1,
    ),
    "sentinel": CorruptionKind(
        _set_sentinels,
        (0.01, 0.05, 0.1),
        "{percent:g}% of frames",
        f"random frames, at least one, set to −{-SENTINEL}",
        f"fraction of frames set to −{-SENTINEL}",
    ),
    "bystander": CorruptionKind(
        _add_bystander,
        (4,),
        "At {level:g} body sizes",
        "a still bystander, listed first or second at random",
        "distance of the bystander in body sizes (0: none)",
        "finite and >= 0",
        _is_non_negative,
    ),
}


def get_corruption_kind(name: str) -> CorruptionKind:
    """Return ``KINDS[name]``, or raise ``InputError``."""
    if name not in KINDS:
        raise make_unknown_name_error("damage", name, KINDS)
    return KINDS[name]
