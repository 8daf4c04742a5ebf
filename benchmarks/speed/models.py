"""Time models with interleaved steps, so that background load affects all equally."""

import json
import logging
import statistics
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from itertools import product
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

from hypergraph_ar.errors import InputError, make_unknown_name_error

log = logging.getLogger(__name__)

PEER = "mmaction2-stgcn"
PRECISIONS = "float32", "bf16"
SHAPES: dict[str, dict[str, Any]] = {
    "small": {"layout": "coco17", "people": 1, "frames": 32, "coords": 3, "classes": 10},
    "large": {"layout": "ntu", "people": 2, "frames": 64, "coords": 3, "classes": 60},
}
#: 3Mformer's complete architecture is timed with the paper's blocks.
PAPER_BLOCKS: dict[str, Any] = {"block_size": 10, "block_stride": 5}


class Worker:
    """A subprocess that runs the steps of one model."""

    def __init__(self, python: str | Path, job: dict[str, Any], stack: ExitStack) -> None:
        self.job, self.errors = job, stack.enter_context(TemporaryFile("w+"))  # noqa: SIM115
        command = [python, "-P", Path(__file__).with_name("worker.py"), json.dumps(job)]
        pipes: Any = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": self.errors}
        self.process: Any = stack.enter_context(subprocess.Popen(command, bufsize=0, **pipes))
        self.responses: dict[str, list[dict[str, Any]]] = {"train": [], "infer": []}

    def run_step(self, kind: str) -> None:
        try:
            self.process.stdin.write(f"{kind}\n".encode())
            self.responses[kind].append(json.loads(self.process.stdout.readline()))
        except BrokenPipeError, ValueError:
            self.errors.seek(0)
            cause = self.errors.read().strip().rpartition("\n")[2] or "it ran out of memory"
            fix = "Set up --peer as docs/speed.md shows" if self.job["peer"] else "Omit it"
            raise InputError(f"{self.job['model']} could not be timed: {cause}. {fix}.") from None

    def summarize_timings(self) -> dict[str, Any]:
        last = self.responses["infer"][-1]
        summary = {name: self.job[name] for name in ("model", "shape", "precision", "batch")}
        for kind, (_, *responses) in self.responses.items():  # The first step loads and compiles.
            times = [a["seconds"] * 1e3 / self.job["batch"] for a in responses if a["seconds"]]
            reducers: dict[str, Any] = {"median": statistics.median, "min": min, "max": max}
            summary[f"{kind}_ms"] = {n: f(times) for n, f in reducers.items()} if times else None
        metadata = {name: last[name] for name in ("parameters", "threads", "torch", "device")}
        return summary | {"peak_bytes": last["peak"], **metadata}


def speed(
    models: Sequence[str] | None = None,
    shapes: Sequence[str] = tuple(SHAPES),
    precisions: Sequence[str] = PRECISIONS[:1],
    *,
    peer: str | Path | None = None,
    batch: int = 16,
    rounds: int = 5,
    threads: int | None = None,
    options: Mapping[str, Any] | None = None,
) -> list[dict[str, Any]]:
    """Measure milliseconds per clip and peak memory for each model, shape and precision.

    Args:
        models: Names, or entries such as ``3mformer:preset=lite``; by default, all models.
        peer: The Python of an environment that has mmaction2, to add its ST-GCN.
        options: Fields of ``Config``, for all of this project's models. ``device`` is ``cpu``
            by default, and also applies to the peer.
    """
    from benchmarks.experiments.model_entries import parse_entries
    from hypergraph_ar.models.registry import build_config, list_models
    from hypergraph_ar.utils.device import resolve_device

    for kind, values, known in [("shape", shapes, SHAPES), ("precision", precisions, PRECISIONS)]:
        if unknown := set(values) - set(known):
            raise make_unknown_name_error(kind, min(unknown), known)
    if min(batch, rounds) < 1:
        raise InputError(f"{batch=} and {rounds=} must both be >= 1.")
    if peer and not Path(peer).is_file():
        raise InputError(f"peer must be the Python of mmaction2's environment, got {peer}.")
    options = {"device": "cpu"} | dict(options or {})
    device = resolve_device(options["device"]).type
    model_options: dict[str, dict[str, Any]] = {PEER: {}} if peer else {}
    for entry in parse_entries(models or list_models()):
        merged = {**options, **entry.options, "model": entry.model}
        is_complete = build_config(merged).architecture == "complete"
        model_options[entry.name] = PAPER_BLOCKS | merged if is_complete else merged
    results = []
    for shape, precision in product(shapes, precisions):
        log.info(f"Timing the {shape} shape in {precision}.")
        job = SHAPES[shape] | {"shape": shape, "precision": precision, "device": device}
        job |= {"batch": batch, "threads": threads}
        with ExitStack() as stack:
            workers = [
                Worker(
                    peer if peer and name == PEER else sys.executable,
                    job | {"model": name, "peer": name == PEER, "options": values},
                    stack,
                )
                for name, values in model_options.items()
            ]
            for kind in ("train", "infer") * (rounds + 1):
                for worker in workers:
                    worker.run_step(kind)
        results += [worker.summarize_timings() for worker in workers]
    return results
