"""Train a model into a run directory."""

import logging
import platform
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from importlib.metadata import version
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from hypergraph_ar.config import Config
from hypergraph_ar.data.dataset import Dataset, Subset
from hypergraph_ar.data.loading import load
from hypergraph_ar.data.transforms import ScenePipeline
from hypergraph_ar.hypergraphs.hypergraph import Hypergraph
from hypergraph_ar.hypergraphs.io import write_hypergraph
from hypergraph_ar.layouts import Layout
from hypergraph_ar.models.registry import ModelContext, build_config, get_model_spec
from hypergraph_ar.runs import directory as files
from hypergraph_ar.runs.directory import RunDirectory, RunLike, to_directory
from hypergraph_ar.runs.familiarity import fit_familiarity
from hypergraph_ar.runs.recognizer import Recognizer
from hypergraph_ar.runs.run import Run, score_clips
from hypergraph_ar.runs.schema import DataMetadata, RunMetadata, SplitMetadata
from hypergraph_ar.runs.scores import Scores
from hypergraph_ar.runs.weights import read_weights, write_weights
from hypergraph_ar.training import finetune
from hypergraph_ar.training.config_resolution import (
    TrainingSetup,
    log_run_summary,
    resolve_training,
)
from hypergraph_ar.training.custom_code import CustomCode
from hypergraph_ar.training.distributed import DistributedContext
from hypergraph_ar.training.objective import BatchTransform, Loss
from hypergraph_ar.training.recording_windows import (
    compute_margin,
    compute_window_length,
    sample_training_windows,
)
from hypergraph_ar.training.validation import find_best_epoch
from hypergraph_ar.utils.device import resolve_device
from hypergraph_ar.utils.optional_dependencies import require_extra

if TYPE_CHECKING:  # Lightning is slow to import.
    from lightning.pytorch import Callback

log = logging.getLogger(__name__)

_LIBRARIES = "hypergraph-ar", "torch", "torch-geometric", "lightning", "numba", "numpy", "geoopt"
_FILE_VISIBILITY_TIMEOUT_SECONDS = 90  # NFS can take a minute to show a new file on another node.


def train(
    data: str | Path | Dataset,
    out: str | Path,
    *,
    layout: str | Path | Layout | None = None,
    pattern: str | None = None,
    hypergraph: str | Path | Hypergraph | None = None,
    init: RunLike | None = None,
    resume: bool = False,
    progress: bool = True,
    tensorboard: bool = False,
    loss: Loss | None = None,
    transform: BatchTransform | None = None,
    callbacks: Sequence[Callback] = (),
    **options: Any,
) -> Run:
    """Fit the training clips, then score the final weights on the held-out clips.

    Under ``torchrun``, all processes make this call, and train one run together.

    Args:
        data: A dataset, or the path to load it from with ``layout`` and ``pattern``.
        out: The run directory to create.
        init: A finished run to fine-tune, which supplies the weights, hypergraph and options.
        resume: Continue the run in ``out`` with its saved options. A finished run is returned
            unchanged, and an empty directory starts a new one.
        tensorboard: Log the loss to the run's ``tensorboard`` subdirectory.
        loss: Called as ``loss(logits, labels)``, in place of the cross-entropy.
        transform: Maps each training batch ``(x, mask, labels)`` just before the model.
        callbacks: Lightning callbacks.
        options: Fields of :class:`Config` or of ``ModelSpec.options``, such as ``epochs=10``.

    Returns:
        The finished run, with its model loaded.
    """
    directory, distributed = RunDirectory(out), DistributedContext.get_current()
    code = CustomCode(loss, transform, callbacks or ())
    custom = hypergraph if isinstance(hypergraph, Hypergraph) else None
    if hypergraph is not None:
        options["hypergraph"] = str(hypergraph) if custom is None else "custom"
    if is_resuming := resume and directory.is_started:
        directory.check_not_fused("--resume")
        code.check_resumable(directory)
        layout, pattern = layout or directory.layout, pattern or directory.metadata.data.pattern
        # Model-specific options may have no default, so they are restored with the model's name.
        restored = {"model", "preset", *(directory.config.model_extra or ())}
        options = directory.config.model_dump(include=restored) | options
    else:
        directory.check_no_overwrite()
    if parent := to_directory(init) if init else None:
        layout, options["init"] = layout or parent.layout, str(parent.path)
    if tensorboard:
        require_extra("tensorboard", "tensorboard")
    # Reject invalid options before reading the data, which selects the default model.
    requested = finetune.inherit_options(parent, options) if parent else options
    validate = build_config if "model" in requested else Config.from_options
    resolve_device(validate(requested).device)
    dataset = data if isinstance(data, Dataset) else load(data, layout, pattern)
    if parent or (is_resuming and directory.config.init):
        dataset = finetune.match_dataset_to_layout(dataset, (parent or directory).layout)
    setup = resolve_training(dataset, options, custom, directory if is_resuming else None)
    config = setup.config
    code.check_applicable(config)
    if is_resuming and directory.is_finished:
        return Run(directory.path, config.device)
    device = resolve_device(config.device)
    distributed.init_process_group(device)
    with torch.random.fork_rng([device] if device.type == "cuda" else []), ExitStack() as stack:
        torch.manual_seed(config.seed)
        context = ModelContext(dataset.layout, len(dataset.classes), config, setup.hypergraph)
        recognizer = Recognizer(context)
        if config.init and not (directory.path / files.CHECKPOINT).exists():
            pretrained = Run(config.init, "cpu")
            finetune.load_pretrained_weights(recognizer, dataset.classes, pretrained)
            if distributed.is_global_zero:
                finetune.warn_of_leak(dataset, setup.split, pretrained.directory)
        distributed.check_equal_across_ranks(
            (config.model_dump(), dataset.fingerprint, setup.hypergraph, is_resuming)
        )
        distributed.run_on_rank_zero(lambda: stack.enter_context(directory.acquire_lock()))
        # Another process may have started or finished a run here before the lock was acquired.
        if not (is_resuming and distributed.run_on_rank_zero(lambda: directory.is_finished)):
            distributed.run_on_rank_zero(
                lambda: _start_run(directory, dataset, setup, code, is_resuming)
            )
            distributed.check_equal_across_ranks(_wait_until_run_exists(directory))
            _fit_and_save(recognizer, dataset, setup, directory, code, progress, tensorboard)
    return Run(directory.path, config.device)


def _wait_until_run_exists(directory: RunDirectory) -> bool:
    """Wait until rank 0's ``run.json`` is visible on this node. Return ``False`` on timeout."""
    deadline = time.monotonic() + _FILE_VISIBILITY_TIMEOUT_SECONDS
    while not directory.is_started and time.monotonic() < deadline:
        time.sleep(1)
    return directory.is_started


def _start_run(
    directory: RunDirectory,
    data: Dataset,
    setup: TrainingSetup,
    code: CustomCode,
    is_resuming: bool,
) -> None:
    """Write the files that precede training. ``split.json`` is last and marks them as complete."""
    if not is_resuming:
        directory.check_no_overwrite()
        directory.write_json(
            files.METADATA, _build_metadata(data, setup, code).model_dump(mode="json")
        )
    if not (directory.path / files.SPLIT).exists():
        if setup.hypergraph.edges:
            with directory.wrap_write_errors(files.HYPERGRAPH) as file:
                write_hypergraph(setup.hypergraph, file)
        directory.write_json(files.SPLIT, SplitMetadata.from_split(data, setup.split).model_dump())
    log_run_summary(data, setup)


def _build_metadata(data: Dataset, setup: TrainingSetup, code: CustomCode) -> RunMetadata:
    init, frames = setup.config.init, compute_window_length(data, setup.split.train)
    return RunMetadata(
        config=setup.config,
        layout=data.layout,
        classes=data.classes,
        data=DataMetadata(
            source=str(data.source.resolve()) if data.source else None,
            format=data.format,
            pattern=data.pattern,
            split=setup.split.description,
            frames=frames,
            margin=compute_margin(data, frames),
        ),
        versions={"python": platform.python_version()} | {n: version(n) for n in _LIBRARIES},
        custom_code=code.names,
        recording_digests=tuple(
            sorted({data.recording_digests[i] for i in setup.split.train if data.segments})
        ),
        ancestor_digests=tuple(sorted(RunDirectory(init).list_trained_digests())) if init else (),
    )


def _log_conventions(pipeline: ScenePipeline) -> None:
    conventions = vars(pipeline.conventions) | {"actors": pipeline.actors}
    if pipeline.config.coords != 3:
        del conventions["handedness"]
    settings = (
        f"{n}={v:g}" if isinstance(v, float) else f"{n}={v}" for n, v in conventions.items() if v
    )
    log.info(f"The training clips have {', '.join(settings)}. --set overrides each.")


def _fit_and_save(
    recognizer: Recognizer,
    data: Dataset,
    setup: TrainingSetup,
    directory: RunDirectory,
    code: CustomCode,
    progress: bool,
    tensorboard: bool,
) -> None:
    config, distributed = setup.config, DistributedContext.get_current()
    spec, clips = get_model_spec(config.model), sample_training_windows(data, setup.split.train)
    labels = [clip.label for clip in clips]

    def iterate_batches() -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        targets = map(data.classes.index, labels)
        for x, mask in recognizer.iterate_collated(clips, config.batch_size):
            x, mask = recognizer.pipeline(x, mask)
            yield x, mask, torch.tensor(list(islice(targets, len(x))))

    checkpoint, start_time, history = directory.path / files.CHECKPOINT, time.perf_counter(), []
    if isinstance(recognizer.pipeline, ScenePipeline):
        recognizer.pipeline.fit(clips, labels)
        if distributed.is_global_zero:
            _log_conventions(recognizer.pipeline)
    if spec.fit and not (checkpoint.exists() or config.init):
        spec.fit(recognizer.eval().model, iterate_batches)
    fit_seconds = time.perf_counter() - start_time
    if spec.create_optimizer:
        from hypergraph_ar.training.fitting import fit_recognizer  # A slow import.

        validation_clips = Subset(data, setup.split.test if config.validation else ())
        history = fit_recognizer(
            recognizer, clips, validation_clips, directory, code, progress, tensorboard
        )

    def save_weights() -> None:
        with directory.wrap_write_errors(files.WEIGHTS) as file:
            write_weights(recognizer, file)

    distributed.run_on_rank_zero(save_weights)
    if not distributed.is_global_zero:  # Running statistics differ between ranks.
        read_weights(recognizer, directory.path / files.WEIGHTS)
    held_out = Subset(data, distributed.shard_items(setup.split.test))
    shards = distributed.run_and_all_gather(lambda: score_clips(recognizer, data.classes, held_out))
    scores = Scores.concatenate(shards)
    training = {
        "clips": len(setup.split.train),
        "parameters": sum(weight.numel() for weight in recognizer.parameters()),
        "hyperedges": setup.hypergraph.counts,
        "processes": distributed.world_size,
        "seconds": fit_seconds + sum(epoch["seconds"] for epoch in history),
        "epochs": history,
    }
    if config.early_stopping and history:
        training["best_epoch"] = find_best_epoch(history)

    def save_results() -> None:
        fit_familiarity(recognizer, Subset(data, setup.split.train), directory)
        with directory.wrap_write_errors(files.SCORES) as file:
            scores.save(file)
        if config.validation and history:
            from hypergraph_ar.training.plotting import plot_learning_curve  # A slow import.

            with directory.wrap_write_errors(files.LEARNING_CURVE) as file:
                plot_learning_curve(history, file)
        if "best_epoch" in training:
            log.info(f"Keeping the weights of epoch {training['best_epoch']} of {len(history)}.")
        metrics = {directory.evaluation_split: scores.metrics(), "train": training}
        directory.write_json(files.METRICS, metrics)
        checkpoint.unlink(missing_ok=True)

    distributed.run_on_rank_zero(save_results)
