"""Generated recordings of layout ``sbu``, in which the class selects the joints that move."""

import numpy as np

from tests.helpers.datasets import CLASSES, JOINTS

ACTION_FRAMES = 12
POSE = np.random.default_rng(1).normal(size=(JOINTS, 3))


def generate_recording(class_indices, gaps, random):
    """Return joints, and ``(start, end, label)`` of each action, which its gap precedes."""
    ends = np.cumsum(np.add(gaps, ACTION_FRAMES)).tolist()
    joints = POSE + random.normal(0, 0.01, (ends[-1] + ACTION_FRAMES, JOINTS, 3))
    offsets = 1.5 * np.sin(np.linspace(0, np.pi, ACTION_FRAMES))[:, None, None]
    annotations = []
    for index, end in zip(class_indices, ends, strict=True):
        joints[end - ACTION_FRAMES : end, 4 + 3 * index : 6 + 3 * index] += offsets
        annotations.append((end - ACTION_FRAMES, end, CLASSES[index]))
    return joints.astype(np.float32), annotations


def write_recordings(directory):
    """Write a manifest with one training recording of each class, and a test recording of all."""
    random, rows = np.random.default_rng(0), ["file,start,end,label,split"]
    sequences = [([index] * 5, "train") for index in range(3)] + [([0, 2, 2, 1, 0], "test")]
    for number, (class_indices, split) in enumerate(sequences):
        joints, annotations = generate_recording(class_indices, [14, 20, 0, 8, 2], random)
        np.save(directory / f"{number}.npy", joints)
        rows += [f"{number}.npy,{start},{end},{label},{split}" for start, end, label in annotations]
    (directory / "clips.csv").write_text("\n".join(rows))
    return directory
