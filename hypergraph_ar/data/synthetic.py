"""Synthetic actions on the ``kinect-v1`` skeleton, made by forward kinematics.

The classes come in pairs that pass through the same poses, in reverse order or with the two sides
in and out of step. So a clip's mean pose tells the pair, but not the class.
"""

from collections.abc import Callable
from dataclasses import asdict, dataclass, fields
from itertools import product
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from scipy.spatial.transform import Rotation

from hypergraph_ar.layouts import get_layout
from hypergraph_ar.utils.io import write_json

Array = NDArray[np.float64]

LAYOUT = get_layout("kinect-v1")
JITTER = 0.012  # The sensor's noise, in meters.
ANGLE_DRIFT = 7.0  # The slow drift of every angle, in degrees.

# Where each joint is from its parent, standing, in meters: x to the left, y up, z to the front.
_OFFSETS = {
    "spine": (0, 0.14, 0),
    "shoulder_centre": (0, 0.36, 0),
    "head": (0, 0.2, 0.02),
    "shoulder": (0.18, -0.05, 0),
    "elbow": (0, -0.28, 0),
    "wrist": (0, -0.25, 0),
    "hand": (0, -0.08, 0),
    "hip": (0.09, -0.07, 0),
    "knee": (0, -0.42, 0),
    "ankle": (0, -0.4, 0),
    "foot": (0, -0.05, 0.12),
}


@dataclass(frozen=True)
class Angles:
    """Joint angles in degrees, each a number or an array that broadcasts to ``(frames, 2)``.

    The two columns are the leading side and the other one. Zero is standing with arms down.
    """

    lean: Any = 0
    swing: Any = 0
    spread: Any = 8
    elbow: Any = 15
    hip: Any = 0
    knee: Any = 5


def _compute_ramp(t: Array, start: float = 0.1, stop: float = 0.9) -> Array:
    """Return a smooth ramp from 0 at ``start`` to 1 at ``stop``."""
    return (1 - np.cos(np.pi * ((t - start) / (stop - start)).clip(0, 1))) / 2


def _compute_pulse(t: Array, lag: float) -> Array:
    """Return two cycles in 0..1 for each body side, the second ``lag`` cycles behind."""
    return (1 - np.cos(2 * np.pi * (2 * t - np.array([0, lag])))) / 2


def _compute_sit_angles(t: Array) -> Angles:
    down = _compute_ramp(t)
    bow = np.sin(np.pi * down)
    return Angles(lean=35 * bow, swing=20 * down + 45 * bow, hip=85 * down, knee=5 + 85 * down)


def _compute_throw_angles(t: Array) -> Angles:
    release = _compute_ramp(t, 0.3, 0.8)
    return Angles(
        lean=30 * release - 10,
        swing=np.array([165, 50]) - release * np.array([95, 45]),
        elbow=np.array([100, 30]) - release * np.array([90, 0]),
        hip=release * np.array([-5, 35]),
        knee=5 + release * np.array([5, 25]),
    )


def _compute_thrust_angles(t: Array, lag: float) -> Angles:
    out = _compute_pulse(t, lag)
    return Angles(lean=5, swing=15 + 75 * out, elbow=125 - 115 * out, hip=10, knee=20)


def _compute_flap_angles(t: Array, lag: float) -> Angles:
    up = _compute_pulse(t, lag)
    return Angles(swing=10, spread=15 + 130 * up, elbow=10 + 20 * up)


#: Each class's angles at times ``(frames, 1)`` from 0 to 1. Neighbors make a pair.
ACTIONS: dict[str, Callable[[Array], Angles]] = {
    "sit-down": _compute_sit_angles,
    "stand-up": lambda t: _compute_sit_angles(1 - t),
    "throw": _compute_throw_angles,
    "catch": lambda t: _compute_throw_angles(1 - t),
    "push": lambda t: _compute_thrust_angles(t, 0),
    "box": lambda t: _compute_thrust_angles(t, 0.5),
    "flap": lambda t: _compute_flap_angles(t, 0),
    "signal": lambda t: _compute_flap_angles(t, 0.5),
}


@dataclass(frozen=True, eq=False)
class Performer:
    """The parameters that all clips of one performer share.

    Args:
        bone_scales: A factor for each bone of ``_OFFSETS``.
        frames: Their usual length of a clip.
        reach, posture: A factor and an offset in degrees for each of the angles.
        view: Degrees by which they are turned away from the camera.
    """

    bone_scales: dict[str, float]
    frames: float
    reach: Array
    posture: Array
    left_handed: bool
    view: float

    @classmethod
    def sample(cls, random: Generator) -> Self:
        height, angles = random.uniform(0.8, 1.15), len(fields(Angles))
        return cls(
            {bone: height * random.uniform(0.9, 1.1) for bone in _OFFSETS},
            random.uniform(30, 60),
            random.uniform(0.7, 1.15, angles),
            random.normal(0, 5, angles),
            random.random() < 0.25,
            random.uniform(-70, 70),
        )

    def generate_clip(self, action: str, random: Generator) -> Array:
        """Generate ``(frames, joints, 3)`` in meters, in camera coordinates with y up."""
        time = np.linspace(0, 1, round(self.frames * random.uniform(0.8, 1.2)))[:, None]
        # A take starts early or late, and is faster in one half.
        t = time + random.uniform(-0.12, 0.12) + random.uniform(-0.1, 0.1) * np.sin(np.pi * time)
        nominal_angles = asdict(ACTIONS[action](t))
        angles = {
            name: value * reach + posture + _sample_angle_drift(time, random)
            for (name, value), reach, posture in zip(
                nominal_angles.items(), self.reach, self.posture, strict=True
            )
        }
        body = self.compute_joints(Angles(**angles))
        rotation = Rotation.from_euler("y", self.view + random.uniform(-15, 15), degrees=True)
        translation = random.uniform((-1, -1, -4), (1, -0.6, -2))
        return body @ rotation.as_matrix().T + translation + random.normal(0, JITTER, body.shape)

    def compute_joints(self, angles: Angles) -> Array:
        """Compute positions from ``angles`` of shape ``(frames, 2)``, standing on the origin."""
        rotations = {"spine": _create_rotation("x", angles.lean[:, 0])}
        for laterality, sign in (("left", 1), ("right", -1)):
            index = slice(None), int((laterality == "left") != self.left_handed)
            abduction = _create_rotation("z", sign * angles.spread[index])
            rotations[f"{laterality}_shoulder"] = (
                _create_rotation("x", -angles.swing[index]) @ abduction
            )
            rotations[f"{laterality}_elbow"] = _create_rotation("x", -angles.elbow[index])
            rotations[f"{laterality}_hip"] = _create_rotation("x", -angles.hip[index])
            rotations[f"{laterality}_knee"] = _create_rotation("x", angles.knee[index])
        joints = np.zeros((len(angles.lean), len(LAYOUT.joints), 3))
        frames = {0: np.eye(3)}
        for parent, child in LAYOUT.bones:  # They are listed from the pelvis outwards.
            name = LAYOUT.joints[child]
            bone = name.removeprefix("left_").removeprefix("right_")
            offset = np.multiply(_OFFSETS[bone], (-1 if name.startswith("right") else 1, 1, 1))
            joints[:, child] = joints[:, parent] + frames[parent] @ offset * self.bone_scales[bone]
            frames[child] = frames[parent] @ rotations.get(name, np.eye(3))
        ankles = joints[:, LAYOUT.ankles]
        ground = ankles.mean(1)
        ground[:, 1] = ankles[..., 1].min(1)
        return joints - ground[:, None]


def _create_rotation(axis: str, degrees: Array) -> Array:
    return Rotation.from_euler(axis, degrees[:, None], degrees=True).as_matrix()


def _sample_angle_drift(time: Array, random: Generator) -> Array:
    cycles, phase = random.uniform(0.3, 2, 2), random.random(2)
    return ANGLE_DRIFT * np.sin(2 * np.pi * (cycles * time + phase))


def write_dataset(directory: Path, train: int, test: int, takes: int, seed: int = 0) -> None:
    """Create ``directory`` with a layout and ``<subset>/<class>/<performer>_<take>.npy`` files.

    Args:
        train, test: The number of performers in each subset. No performer is in both.
        takes: How often each performer does each action.
    """
    directory.mkdir(parents=True)
    write_json(directory / "layout.json", asdict(LAYOUT))
    for number, subset in enumerate(["train"] * train + ["test"] * test, 1):
        random = np.random.default_rng([seed, number])
        performer = Performer.sample(random)
        for action, take in product(ACTIONS, range(1, takes + 1)):
            path = directory / subset / action / f"s{number:02}_take{take}.npy"
            path.parent.mkdir(parents=True, exist_ok=True)
            np.save(path, performer.generate_clip(action, random).astype(np.float32))
