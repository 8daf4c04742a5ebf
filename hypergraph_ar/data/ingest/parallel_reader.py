"""Read the files of a scan into clips, on all cores when there is enough to read."""

import sys
from collections.abc import Iterable, Iterator
from itertools import batched, groupby
from pathlib import Path
from typing import NamedTuple

from hypergraph_ar.data.clip import Clip
from hypergraph_ar.data.formats import Source
from hypergraph_ar.data.ingest.format_detection import Task
from hypergraph_ar.data.recording import ClipMetadata, make_clip
from hypergraph_ar.errors import InputError, wrap_read_errors
from hypergraph_ar.layouts import Layout

# Below this, starting the workers takes longer than they save.
PARALLEL_BYTES = 2**26
_BATCH_BYTES = 2**23
_MAX_WORKERS = 16


class ReadResult(NamedTuple):
    """A clip and its first file. If reading failed, ``clip`` is the error."""

    file: str
    format: str
    clip: Clip | InputError
    metadata: ClipMetadata = ClipMetadata()
    notes: tuple[str, ...] = ()


def _convert_task(task: Task, layout: Layout | None) -> Iterator[ReadResult]:
    file, format = task.files[0], task.format
    path = Path(file)
    try:
        with wrap_read_errors(file):
            for recording in format.read(Source(task.files, layout)):
                metadata = recording.metadata
                name = metadata.id or f"{path.parent.name}/{path.stem}"
                try:
                    with wrap_read_errors(f"{file}: clip {name}" if format.bulk else file):
                        clip, notes = make_clip(recording, name, layout)
                except InputError as error:
                    yield ReadResult(file, format.name, error)
                else:
                    yield ReadResult(file, format.name, clip, metadata, tuple(notes))
    except InputError as error:
        if format.bulk:
            raise
        yield ReadResult(file, format.name, error)


def _convert_batch(tasks: Iterable[Task], layout: Layout | None) -> list[ReadResult]:
    return [result for task in tasks for result in _convert_task(task, layout)]


def convert_files(tasks: list[Task], layout: Layout | None, size: int) -> Iterator[ReadResult]:
    """Return the clips of ``size`` bytes of files, in order. Only a few are in memory at a time."""
    results = _convert_all(tasks, layout, size)
    if not sys.stderr.isatty():
        return results
    from rich.console import Console
    from rich.progress import track

    total = None if any(task.format.bulk for task in tasks) else len(tasks)
    console = Console(stderr=True)
    return iter(track(results, "Reading clips", total, console=console, transient=True))


def _convert_all(tasks: list[Task], layout: Layout | None, size: int) -> Iterator[ReadResult]:
    parallel = size >= PARALLEL_BYTES and len(tasks) > 1
    for bulk, run in groupby(tasks, key=lambda task: task.format.bulk):
        if parallel and not bulk:
            yield from _convert_in_parallel(run, layout, max(_BATCH_BYTES * len(tasks) // size, 1))
        else:
            for task in run:
                yield from _convert_task(task, layout)


def _convert_in_parallel(
    tasks: Iterator[Task], layout: Layout | None, batch_size: int
) -> Iterable[ReadResult]:
    # Unlike multiprocessing's, joblib's workers do not run the user's script again.
    from joblib import Parallel, cpu_count, delayed

    workers = min(cpu_count(), _MAX_WORKERS)
    batches = batched(tasks, batch_size, strict=False)
    with Parallel(
        workers, return_as="generator", batch_size=1, max_nbytes=None, idle_worker_timeout=2
    ) as run:
        # Submitting in rounds bounds the results that are buffered while the writer is slow.
        for pending in batched(batches, 16 * workers, strict=False):
            for results in run(delayed(_convert_batch)(batch, layout) for batch in pending):
                yield from results
