"""Generated datasets, and a subprocess runner for the command line."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

COMMAND = sys.executable, "-m", "hypergraph_ar"


def run_command(*arguments: object) -> None:
    """Run a ``hypergraph-ar`` command in a new process."""
    subprocess.run([*COMMAND, *map(str, arguments)], check=True, capture_output=True)


@contextmanager
def create_workspace() -> Iterator[Path]:
    """Create a temporary directory, and make it this process's cache directory. For scripts."""
    with TemporaryDirectory() as directory:
        os.environ["HYPERGRAPH_AR_CACHE"] = directory
        yield Path(directory)


def write_walks(directory: Path, clips: int, shape: tuple[int, int, int, int]) -> None:
    """Write random walks of ``(people, frames, joints, coords)``: 4 classes, 20% test clips."""
    random = np.random.default_rng(0)
    for index in range(clips):
        path = directory / ("train" if index % 5 else "test") / f"class-{index % 4}/{index}.npy"
        path.parent.mkdir(parents=True, exist_ok=True)
        walk = random.normal(size=shape[2:]) + random.normal(0, 0.05, shape).cumsum(1)
        np.save(path, walk.astype(np.float32))
