"""Small hypergraphs and datasets."""

import json

import numpy as np
from hypothesis import settings
from hypothesis import strategies as st

from hypergraph_ar import Clip, Hypergraph, Layout

fast_settings = settings(max_examples=40, deadline=None, derandomize=True, database=None)
ARM = {
    "joints": ["base", "upper", "lower", "tip", "claw"],
    "bones": [[0, 1], [1, 2], [2, 3], [2, 4]],
}


def make_chain(joints):
    names = tuple(f"j{number}" for number in range(joints))
    return Layout("chain", names, tuple((n, n + 1) for n in range(joints - 1)))


@st.composite
def hypergraphs(draw, weights=None):
    """Draw mixed orders, unsorted members, zero weights, arbitrary names and isolated joints."""
    joints = draw(st.integers(1, 8))
    edge = st.lists(st.integers(0, joints - 1), min_size=1, unique=True)
    edges = draw(st.lists(edge, min_size=1, max_size=10, unique_by=frozenset))
    size = {"min_size": len(edges), "max_size": len(edges)}
    weight = st.just(0.0) | st.floats(1e-3, 1e3) if weights is None else weights
    names = st.lists(st.text(st.characters(codec="utf-8"), max_size=4), **size)
    return Hypergraph(make_chain(joints), edges, draw(st.lists(weight, **size)), draw(names))


def make_clip(joints, mask=None):
    """Wrap one person's ``(frames, joints, coords)`` array in a clip."""
    joints = np.asarray(joints, np.float32)[None]
    return Clip(
        "clip", None, joints, np.ones(joints.shape[:3], bool) if mask is None else mask[None]
    )


def write_arm_data(directory, clips=5):
    """Write class directories in which the tip or the claw moves. Lengths and people differ."""
    random = np.random.default_rng(0)
    for label, moving in (("point", 3), ("grab", 4)):
        (directory / label).mkdir(parents=True)
        for number in range(clips):
            frames = 12 + number
            x = np.arange(5.0)[:, None] + random.normal(0, 0.3, (5, 3))
            x = x + random.normal(0, 0.02, (1 + (number == 0), frames, 5, 3))
            x[:, :, moving, 0] += 2 * np.sin(np.linspace(0, 6, frames))
            np.save(directory / label / f"{number}.npy", x)
    layout = directory.with_name("arm.json")
    layout.write_text(json.dumps(ARM))
    return directory, layout
