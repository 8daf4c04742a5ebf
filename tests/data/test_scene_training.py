"""Classes that differ only in gravity, duration or frequency reach the default model."""

import numpy as np

import hypergraph_ar as har
from tests.helpers.scenes import add_jitter, create_arm_raise, create_person, rotate


def create_oscillation(hertz, random):
    phase = 2 * np.pi * (hertz * np.arange(300) / 30 + random.random())
    return create_person(300, elbow=60 + 30 * np.sin(phase)[:, None] * (1, 0))


CLASSES = {
    "standing": lambda _: create_person(),
    "lying": lambda _: rotate(create_person(), "x", -90),
    "30-frames": lambda _: create_arm_raise(30),
    "120-frames": lambda _: create_arm_raise(120),
    "1.0-hertz": lambda random: create_oscillation(1.0, random),
    "3.9-hertz": lambda random: create_oscillation(3.9, random),
}


def test_default_input_separates_gravity_duration_and_frequency(tmp_path):
    random = np.random.default_rng(0)
    for subset in ("train", "test"):
        for name, create_joints in CLASSES.items():
            (directory := tmp_path / "data" / subset / name).mkdir(parents=True)
            for index in range(4):
                joints = rotate(create_joints(random), "y", random.uniform(0, 360))
                np.save(directory / f"{subset}{index}", add_jitter(joints, random, 0.003) + 1)
    options = {"epochs": 60, "embedding": 32, "frames": 8, "progress": False}
    run = har.train(tmp_path / "data", tmp_path / "run", layout="kinect-v1", **options)
    assert run.metrics["test"]["top1"] == 1
