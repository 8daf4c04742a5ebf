"""Generated people and scenes on the ``kinect-v1`` skeleton, in meters with y up."""

from functools import cache

import numpy as np
from scipy.spatial.transform import Rotation

import hypergraph_ar as har
from hypergraph_ar.data.synthetic import JITTER, Angles, Performer

PERFORMER = Performer.sample(np.random.default_rng(0))


def create_clip(*people, label=None, **fields):
    """Create a clip from each person's ``(frames, joints, coords)``. NaN is masked."""
    joints = np.stack(people).astype(np.float32)
    return har.Clip("clip", label, np.nan_to_num(joints), ~np.isnan(joints).any(-1), **fields)


def create_person(frames=40, **angles):
    """Create a person at the origin who faces +z. Each angle broadcasts to ``(frames, 2)``."""
    angles = vars(Angles(**angles))
    return PERFORMER.compute_joints(
        Angles(**{name: np.broadcast_to(value, (frames, 2)) for name, value in angles.items()})
    )


def create_arm_raise(frames=40, degrees=90):
    ramp = (1 - np.cos(np.linspace(0, np.pi, frames)))[:, None] / 2
    return create_person(frames, swing=ramp * (degrees, 0))


def create_walk(frames=40, meters=3.0):
    """Create a person who walks along +z."""
    stride = 30 * np.sin(np.arange(frames) / 5)[:, None] * (1, -1)
    travel = np.linspace(0, meters, frames)[:, None, None] * (0, 0, 1)
    return create_person(frames, hip=stride, swing=-stride) + travel


def rotate(joints, axis, degrees):
    return joints @ Rotation.from_euler(axis, degrees, degrees=True).as_matrix().T


def add_jitter(joints, random, deviation=JITTER):
    return joints + random.normal(0, deviation, joints.shape)


@cache
def generate_action(action="throw", seed=0):
    """Generate a take with jitter, 2 to 4 m from the camera. Callers must not modify it."""
    random = np.random.default_rng(seed)
    return Performer.sample(random).generate_clip(action, random)
