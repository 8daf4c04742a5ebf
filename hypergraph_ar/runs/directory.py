"""Paths, reads, writes and locking of a run directory. Reading never runs code from a file."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol

from filelock import FileLock, Timeout

from hypergraph_ar.config import Config
from hypergraph_ar.errors import InputError, StorageError
from hypergraph_ar.layouts import Layout
from hypergraph_ar.runs.schema import FORMAT, RunMetadata, SplitMetadata, migrate_run_metadata
from hypergraph_ar.runs.scores import Scores
from hypergraph_ar.utils.io import write_json

METADATA, HYPERGRAPH, SPLIT = "run.json", "hypergraph.json", "split.json"
CHECKPOINT, WEIGHTS, SCORES = "checkpoint.ckpt", "weights.safetensors", "scores.npz"
LEARNING_CURVE, FAMILIARITY = "learning_curve.png", "familiarity.json"
METRICS = "metrics.json"  # Written last, so it marks a finished run.
FILES = (
    METADATA,
    HYPERGRAPH,
    SPLIT,
    CHECKPOINT,
    WEIGHTS,
    FAMILIARITY,
    SCORES,
    LEARNING_CURVE,
    METRICS,
)
MEMBERS = "members"


class RunDirectory:
    """The files of a run, readable without importing torch or registering the run's model."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser()

    @contextmanager
    def wrap_read_errors(
        self, name: str, fix: str = "Restore it from a copy, or train again."
    ) -> Iterator[Path]:
        """Yield the path of file ``name``, and convert read failures to ``InputError``."""
        file = self.path / name
        try:
            yield file
        except InputError:
            raise
        except Exception as error:  # Each file format's library has its own exception types.
            cause = f"is damaged ({str(error)[:120]!r})" if file.exists() else "is missing"
            raise InputError(f"{file} {cause}. {fix}") from None

    @contextmanager
    def wrap_write_errors(self, name: str) -> Iterator[Path]:
        """Yield the path of file ``name``, and convert an atomic write's failure."""
        try:
            yield self.path / name
        except OSError as error:
            raise StorageError(
                f"Cannot write {self.path / name}: {error.strerror}. Previously saved files are "
                "intact. Free disk space, then continue with --resume."
            ) from None

    def read_json(self, name: str) -> Any:
        with self.wrap_read_errors(name) as file:
            return json.loads(file.read_bytes())

    def write_json(self, name: str, value: Any) -> None:
        with self.wrap_write_errors(name) as file:
            write_json(file, value)

    @cached_property
    def metadata(self) -> RunMetadata:
        if not self.is_started:
            raise InputError(f"{self.path} contains no run. Pass the output directory of `train`.")
        stored = self.read_json(METADATA)
        with self.wrap_read_errors(METADATA):
            if stored["format"] > FORMAT:
                raise InputError(
                    f"{self.path} has run format {stored['format']}, and this version reads up to "
                    f"format {FORMAT}. Upgrade hypergraph-ar."
                )
            return RunMetadata.model_validate(migrate_run_metadata(stored))

    @cached_property
    def split(self) -> SplitMetadata:
        with self.wrap_read_errors(SPLIT):
            return SplitMetadata.model_validate(self.read_json(SPLIT))

    @property
    def config(self) -> Config:
        return self.metadata.config

    @property
    def layout(self) -> Layout:
        return self.metadata.layout

    @property
    def classes(self) -> tuple[str, ...]:
        return self.metadata.classes

    @property
    def clip_frames(self) -> int:
        """The median frame count of the training clips."""
        return self.metadata.data.frames

    @property
    def evaluation_split(self) -> str:
        """The name of the held-out split: ``test`` or ``validation``."""
        return "validation" if self.config.validation else "test"

    @property
    def metrics(self) -> dict[str, Any]:
        return self.read_json(METRICS)

    @property
    def held_out_scores(self) -> Scores:
        with self.wrap_read_errors(SCORES) as file:
            return Scores.load(file)

    def list_trained_digests(self) -> frozenset[str]:
        """Return the digests of all clips and recordings that this run or an ancestor fitted."""
        digests, pending, visited = set[str](), [self], set[Path]()
        while pending:
            run = pending.pop()
            if not run.is_started or run.path.resolve() in visited:
                continue
            visited.add(run.path.resolve())
            digests.update(run.split.train.digests, run.metadata.ancestor_digests)
            digests.update(run.metadata.recording_digests)
            pending += run.member_runs
            if run.metadata.format == 1 and run.config.init:  # It records only the parent's path.
                pending.append(RunDirectory(run.config.init))
        return frozenset(digests)

    def get_member(self, index: int) -> RunDirectory:
        """Return the directory of a fused run's member, by zero-based ``index``."""
        return RunDirectory(self.path / MEMBERS / str(index + 1))

    @property
    def member_runs(self) -> list[RunDirectory]:
        """The runs that contain weights: the members of a fused run, or else the run itself."""
        members = map(self.get_member, range(self.metadata.members))
        return [member for member in members if member.metadata] or [self]

    @property
    def is_fused(self) -> bool:
        return self.metadata.members > 0

    @property
    def is_started(self) -> bool:
        return (self.path / METADATA).exists()

    @property
    def is_finished(self) -> bool:
        return (self.path / METRICS).exists()

    def check_finished(self) -> None:
        if self.metadata and not self.is_finished:
            raise InputError(f"The run in {self.path} is unfinished. Continue it with --resume.")

    def check_skeleton(self, task: str) -> None:
        if not self.layout.is_skeleton:
            raise InputError(
                f"{self.path} was trained on matrices or videos, and {task} works on joints. Use "
                "a run trained on skeletons."
            )

    def check_not_fused(self, task: str) -> None:
        if self.is_fused:
            raise InputError(
                f"{self.path} is a fused run, and {task} works on one model. Use one of its "
                f"members, such as {self.get_member(0).path}."
            )

    def check_no_overwrite(self) -> None:
        """Raise ``InputError`` if a new run would overwrite a file."""
        if self.is_started:
            raise InputError(
                f"{self.path} already contains a run. Choose another --out, or add --resume to "
                "continue it."
            )
        for path in [self.path] if self.path.is_file() else map(self.path.joinpath, FILES):
            if path.exists():
                raise InputError(f"A run would overwrite {path}. Choose another --out.")

    @contextmanager
    def acquire_lock(self) -> Iterator[None]:
        """Create the directory, and lock it against other writers."""
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            with FileLock(self.path / ".lock", timeout=0):
                for name in FILES:  # A process killed during a write leaves a temporary file.
                    for temporary_file in self.path.glob(f".{name}.*.partial"):
                        temporary_file.unlink()
                yield
        except Timeout:
            raise InputError(
                f"Another training is using {self.path}. Wait for it, or choose another --out."
            ) from None


class HasRunDirectory(Protocol):
    """A loaded ``Run``, whose module imports torch."""

    directory: RunDirectory


type RunLike = str | Path | RunDirectory | HasRunDirectory


def to_directory(run: RunLike) -> RunDirectory:
    """Return the directory of a path, a ``RunDirectory`` or a loaded ``Run``."""
    if isinstance(run, RunDirectory):
        return run
    return run.directory if hasattr(run, "directory") else RunDirectory(run)
