"""Time and memory of reading NTU text, on generated clips: ``python -m benchmarks.reading``.

The memory measurement needs Linux and the ``bench`` extra.
"""

import argparse
import os
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from itertools import islice, product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hypergraph_ar.data.formats import ntu

_DISTINCT = 60
_BODY_ID = 72057594037931101
_LOAD = "import sys, hypergraph_ar; print(len(hypergraph_ar.load(sys.argv[1]).split().train))"


def format_ntu_text(frames: list[dict[int, NDArray[Any]]]) -> bytes:
    """Format a ``.skeleton`` file from each frame's ``(25, 3)`` joints by body id."""
    rest = "277.419 191.8218 1036.233 519.1677 -0.2059419 0.05349901 0.9692109 -0.1239193 2"
    lines = [str(len(frames))]
    for bodies in frames:
        lines.append(str(len(bodies)))
        for body, joints in bodies.items():
            lines += [f"{body} 0 1 1 1 1 0 0.02764709 0.05745083 2", "25"]
            lines += [f"{x:.7g} {y:.7g} {z:.7g} {rest}" for x, y, z in joints.tolist()]
    return "\r\n".join([*lines, ""]).encode()


def read_line_by_line(path: Path, values: int = 12) -> NDArray[np.float32]:
    """Read every body's joints, converting ``values`` per line: 12 is usual, 3 are needed."""
    joints = []
    with path.open() as file:
        for _ in range(int(file.readline())):
            for _ in range(int(file.readline())):
                file.readline()
                for _ in range(int(file.readline())):
                    joints.append([float(cell) for cell in file.readline().split()[:values]][:3])
    return np.array(joints, np.float32).reshape(-1, 25, 3)


def _generate_clips(directory: Path, clips: int, frames: tuple[int, int]) -> Path:
    """Generate clips with NTU names, 20% with two people. Most are hard links, to save space."""
    if directory.exists():
        return directory
    directory.mkdir(parents=True)
    random, files = np.random.default_rng(0), list[Path]()
    numbers = product(range(1, 33), range(1, 6), range(1, 4), (1, 2), range(1, 121))
    for index, parts in enumerate(islice(numbers, clips)):
        setup, performer, camera, repeat, action = parts
        name = f"S{setup:03}C{camera:03}P{performer:03}R{repeat:03}A{action:03}.skeleton"
        if index >= _DISTINCT:
            (directory / name).hardlink_to(files[index % _DISTINCT])
            continue
        shape = (int(random.integers(*frames)), 1 + (index % 5 == 0), 25, 3)
        joints = random.normal((0, 0, 3), 0.4, shape)
        files.append(directory / name)
        files[-1].write_bytes(format_ntu_text([dict(enumerate(xyz, _BODY_ID)) for xyz in joints]))
    return directory


def measure_parsing(scratch: Path) -> None:
    """Print milliseconds per file: the minimum of seven rounds with interleaved readers."""
    files = sorted(_generate_clips(scratch / "parse", _DISTINCT, (40, 130)).iterdir())
    readers: dict[str, Callable[[Path], NDArray[np.float32]]] = {
        "hypergraph-ar": lambda path: ntu.parse(path.read_bytes()).joints,
        "line by line": read_line_by_line,
        "line by line, converting only x, y and z": lambda path: read_line_by_line(path, 3),
    }
    best = dict.fromkeys(readers, np.inf)
    for _, (name, reader) in product(range(7), readers.items()):
        start = time.perf_counter()
        for file in files:
            reader(file)
        best[name] = min(best[name], (time.perf_counter() - start) / len(files))
    for name, seconds in best.items():
        print(f"parse, {name}: {seconds * 1e3:.2f} ms ({seconds / best['hypergraph-ar']:.1f}x)")


def _measure_anonymous_megabytes(pid: int) -> list[float]:
    """Return the RSS, excluding mapped files, of process ``pid`` and each of its descendants."""
    import psutil  # In the bench extra, which importers of format_ntu_text do not need.

    with suppress(psutil.NoSuchProcess):  # A process exited during the sample.
        root = psutil.Process(pid)
        usages = [process.memory_info() for process in (root, *root.children(recursive=True))]
        return [(usage.rss - usage.shared) / 2**20 for usage in usages]
    return [0]


def _start_load_process(directory: Path, cache: Path) -> subprocess.Popen[bytes]:
    environment = {**os.environ, "HYPERGRAPH_AR_CACHE": str(cache)}
    command = [sys.executable, "-c", _LOAD, str(directory)]
    return subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL)


def _wait_for_success(process: subprocess.Popen[bytes]) -> None:
    if process.wait():
        raise subprocess.CalledProcessError(process.returncode, process.args)


def measure_memory(scratch: Path) -> None:
    """Print the peak memory of a first ``load``, sampled every 20 ms."""
    for clips in (1_000, 10_000):
        directory = _generate_clips(scratch / f"memory-{clips}", clips, (40, 130))
        with TemporaryDirectory(dir=scratch) as cache:
            start, main, total = time.perf_counter(), 0.0, 0.0
            process = _start_load_process(directory, Path(cache))
            while process.poll() is None:
                sizes = _measure_anonymous_megabytes(process.pid)
                main, total = max(main, sizes[0]), max(total, sum(sizes))
                time.sleep(0.02)
            _wait_for_success(process)
        print(
            f"convert {clips:,} clips: {time.perf_counter() - start:.1f} s, {total:.0f} MB in all "
            f"processes, {main:.0f} MB in the main one"
        )


def measure_reopening(scratch: Path) -> None:
    """Print the seconds for a new process to import the package and ``load`` short clips."""
    directory = _generate_clips(scratch / "reopen", 114_480, (2, 4))
    seconds = []
    for _ in range(4):  # The first builds the store.
        start = time.perf_counter()
        _wait_for_success(_start_load_process(directory, scratch / "cache"))
        seconds.append(time.perf_counter() - start)
    print(f"reopen 114,480 clips: {np.median(seconds[1:]):.2f} s (median of 3)")


def main() -> None:
    measures = {"parse": measure_parsing, "memory": measure_memory, "reopen": measure_reopening}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=measures, action="append")
    parser.add_argument("--keep", type=Path, help="Keep the generated clips here, for reuse.")
    arguments = parser.parse_args()
    with TemporaryDirectory() as scratch:
        for name in arguments.only or measures:
            measures[name](arguments.keep or Path(scratch))


if __name__ == "__main__":
    main()
