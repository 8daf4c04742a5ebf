"""Tiny generated datasets, and options that train on them in a fraction of a second."""

import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from hypergraph_ar.training.lightning_module import ClassificationModule

CLASSES = "kick", "nod", "wave"
JOINTS = 15
TINY = {"epochs": 2, "batch_size": 5, "frames": 10, "embedding": 8, "orders": "1,2", "layers": 1}
FLAGS = [word for name, value in TINY.items() for word in ("--set", f"{name}={value}")]


def write_dataset(directory, write_clip, classes=CLASSES, counts=(4, 2)):
    """Call ``write_clip(path, class_index, generator)`` per clip. It must add a file suffix."""
    random = np.random.default_rng(0)
    for split_name, count in zip(("train", "test"), counts, strict=True):
        for class_index, name in enumerate(classes):
            (directory / split_name / name).mkdir(parents=True)
            for index in range(count):
                write_clip(
                    directory / split_name / name / f"{split_name}-{name}-{index}",
                    class_index,
                    random,
                )
    return directory


def write_skeleton(path, class_index, random, frames=None):
    """Write a clip of layout ``sbu`` in which the class selects the oscillating joints."""
    time = np.linspace(0, 6, frames or random.integers(6, 14))
    pose = np.random.default_rng(1).normal(size=(JOINTS, 3))
    joints = pose + random.normal(0, 0.02, (len(time), JOINTS, 3))
    joints[:, 4 + 3 * class_index : 6 + 3 * class_index] += np.cos(time)[:, None, None]
    np.save(path, joints)


def write_matrix(path, class_index, random):
    samples = random.normal(size=(40, 5))
    samples[:, class_index] *= 5
    np.save(path, np.cov(samples.T))


def write_frames(path, class_index, random):
    """Write a directory of images of a bar that moves in the class's direction."""
    from PIL import Image

    path.mkdir()
    for index, image in enumerate(generate_moving_bar(class_index, random)):
        Image.fromarray(image).save(path / f"{index}.png")


def generate_moving_bar(class_index, random):
    for offset in np.linspace(0, 24, random.integers(5, 8)).astype(int):
        image = np.zeros((32, 32), np.uint8)
        image[:, offset : offset + 8] = random.integers(150, 255, (32, 8))
        yield np.rot90(image, class_index).copy()


def load_weights(run):
    return load_file(run.path / "weights.safetensors")


def has_same_weights(first, second):
    other = load_weights(second)
    return all(torch.equal(value, other[name]) for name, value in load_weights(first).items())


def patch_training_step(patch, step, action):
    """Call ``action(module)`` before one step of each training."""
    original = ClassificationModule.training_step

    def training_step(self, batch, index):
        if self.global_step == step:
            action(self)
        return original(self, batch, index)

    patch.setattr(ClassificationModule, "training_step", training_step)


def raise_keyboard_interrupt(*_):
    raise KeyboardInterrupt


@contextmanager
def interrupt_at_step(step):
    """Raise ``KeyboardInterrupt`` before a training step, and expect it to propagate."""
    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch_training_step(patch, step, raise_keyboard_interrupt)
        yield


def read_directory_contents(directory):
    return {file: file.read_bytes() for file in directory.rglob("*") if file.is_file()}


def run_python(*arguments, **environment):
    """Run a single-threaded interpreter in the repository root, and return its stdout."""
    process = subprocess.run(
        [sys.executable, *map(str, arguments)],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"OMP_NUM_THREADS": "1"} | environment,
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stderr[-5000:]
    return process.stdout


def assert_cli_error(result, *words):
    """Check that a command failed with one message, which has all of ``words``."""
    assert (result.status, result.out) == (1, "")
    message = result.err.splitlines()[-1]
    assert message.startswith("Error: ") and "Traceback" not in result.err
    for word in words:
        assert str(word) in message
