"""Resolve a run's options, split and hypergraph from the data, before anything is written."""

import logging
import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from hypergraph_ar.config import COMPLETE_OPTIONS, Config, canonicalize_options, format_option_value
from hypergraph_ar.data.dataset import Dataset, Split, Subset
from hypergraph_ar.data.splits import create_holdout_split
from hypergraph_ar.errors import InputError
from hypergraph_ar.hypergraphs.factory import BUILDERS, build_hypergraph
from hypergraph_ar.hypergraphs.hypergraph import Hypergraph
from hypergraph_ar.models.registry import build_config, check_input_kind, get_model_spec
from hypergraph_ar.runs.directory import SPLIT, RunDirectory
from hypergraph_ar.runs.run import load_saved_config, load_saved_hypergraph
from hypergraph_ar.runs.schema import SplitMetadata
from hypergraph_ar.training import finetune
from hypergraph_ar.training.recording_windows import (
    RECORDING_OPTIONS,
    list_actions,
    sample_training_windows,
)

log = logging.getLogger(__name__)

# Independent of the training seed, so that runs with different seeds are comparable.
VALIDATION_SEED = 0
# Without an explicit `epochs`, a small dataset is repeated until this many samples are drawn.
TARGET_SAMPLE_COUNT, MAX_EPOCHS = 80_000, 240


@dataclass(frozen=True)
class TrainingSetup:
    """The resolved inputs of one training."""

    config: Config
    split: Split
    hypergraph: Hypergraph


def resolve_training(
    data: Dataset,
    options: Mapping[str, Any],
    hypergraph: Hypergraph | None = None,
    resume_from: RunDirectory | None = None,
) -> TrainingSetup:
    """Resolve a new run, or the run in ``resume_from``, which the arguments must not contradict."""
    options = canonicalize_options(options)
    config = resolve_config(data, options)
    if resume_from:
        check_resumable(resume_from, data, config, options)
        device = config.device if "device" in options else resume_from.config.device
        config = load_saved_config(resume_from).with_options(device=device)
    split = resolve_split(data, config)
    if not (resume_from and (resume_from.path / SPLIT).exists()):
        return TrainingSetup(config, split, resolve_hypergraph(data, split, config, hypergraph))
    saved = load_saved_hypergraph(resume_from)
    if hypergraph is not None and resolve_hypergraph(data, split, config, hypergraph) != saved:
        raise InputError(
            f"{resume_from.path} was started with another hypergraph. Omit hypergraph, or choose "
            "another --out."
        )
    return TrainingSetup(config, split, saved)


def check_resumable(
    directory: RunDirectory,
    data: Dataset,
    config: Config,
    option_names: Iterable[str] | None = None,
) -> None:
    """Raise ``InputError`` unless the saved run has this data and these option values.

    ``option_names`` selects the options to compare, by default all. ``device`` may always differ.
    """
    saved, requested = load_saved_config(directory), dict(config)
    for name in ("model", *(requested if option_names is None else option_names)):
        if name != "device" and requested[name] != getattr(saved, name):
            raise InputError(
                f"{directory.path} was started with {name}="
                f"{format_option_value(getattr(saved, name))}, not "
                f"{format_option_value(requested[name])}. Pass the same options, or choose "
                "another --out."
            )
    if (data.classes, data.layout) != (directory.classes, directory.layout) or (
        (directory.path / SPLIT).exists()
        and directory.split != SplitMetadata.from_split(data, resolve_split(data, saved))
    ):
        raise InputError(
            f"{directory.path} was started with other clips, classes or layout. Pass the same "
            "data, or choose another --out."
        )
    if (directory.path / SPLIT).exists() and _names_hypergraph_files(saved):
        current = resolve_hypergraph(data, resolve_split(data, saved), saved)
        if current != load_saved_hypergraph(directory):
            raise InputError(
                f"{directory.path} was started with other hyperedges than hypergraph="
                f"{saved.hypergraph} now has. Restore the file, or choose another --out."
            )


def _names_hypergraph_files(config: Config) -> bool:
    """Return whether the hypergraph comes from files that all still exist."""
    if config.init or config.hypergraph == "custom":
        return False
    terms = [term.strip() for term in config.hypergraph.split("+")]
    files = [term for term in terms if term.lower().partition(":")[0] not in BUILDERS]
    return bool(files) and any(
        all(Path(name).expanduser().is_file() for name in names)
        for names in (files, [config.hypergraph])  # A file's name may contain "+".
    )


def resolve_config(data: Dataset, options: Mapping[str, Any]) -> Config:
    """Combine ``options``, the preset and the values that depend on ``data``."""
    parent = RunDirectory(options["init"]) if options.get("init") else None
    if parent:
        inherited = finetune.inherit_options(parent, options)
        if data.segments and "epochs" not in options:  # An epoch of windows is much longer.
            del inherited["epochs"]
        config = build_config(inherited)
    else:
        defaults = {} if data.layout.is_skeleton else {"model": "msnet"}
        config = build_config({**defaults, **options}, data.name)
    check_input_kind(config.model, data.layout)
    split = data.split(config.protocol)
    train_labels = {data.labels[index] for index in split.train}
    if len(train_labels) < 2:
        raise InputError(
            f"Every training clip of {data.source or 'the data'} has class {train_labels.pop()!r}. "
            "Training needs at least two classes: add clips of another."
        )
    coords = data[split.train[0]].joints.shape[-1]
    if "coords" in options and config.coords != coords:
        raise InputError(f"Option coords={config.coords}, but the clips have {coords}. Omit it.")
    if parent:
        finetune.check_same_joints(parent, data.layout, coords)
    mirror = data.is_mirror_invariant if config.mirror is None else config.mirror
    epochs = _resolve_epochs(data, split, config)
    if data.segments:
        limits = {n: v for n, v in RECORDING_OPTIONS.items() if n not in options}
        config = config.with_options(**{n: min(v, getattr(config, n)) for n, v in limits.items()})
    return config.with_options(protocol=split.name, coords=coords, mirror=mirror, epochs=epochs)


def _resolve_epochs(data: Dataset, split: Split, config: Config) -> int:
    if "epochs" in config.model_fields_set:  # Set by the caller or by the preset.
        return config.epochs
    if split.name in data.folds:  # Folds are averaged, so they need the same epoch count.
        split = data.split(data.folds[0])
    elif match := re.match(r"(loso|kfold:\d+)/", split.name):
        split = data.split(data.list_folds(match[1])[0])
    clip_count = len(list_actions(data, split.train))
    epochs = max(config.epochs, min(TARGET_SAMPLE_COUNT // clip_count, MAX_EPOCHS))
    # The windows of recordings get as many samples in total as their segments would.
    return math.ceil(epochs * clip_count / len(sample_training_windows(data, split.train)))


def resolve_split(data: Dataset, config: Config) -> Split:
    """Return the protocol's split or, with ``validation``, a split of its training clips."""
    split = data.split(config.protocol)
    if not config.validation:
        return split
    holdout = create_holdout_split(data, split.train, config.validation, VALIDATION_SEED)
    description = f"Validating on the training clips of {split.name}. {holdout.description}"
    return replace(holdout, description=description)


def resolve_hypergraph(
    data: Dataset, split: Split, config: Config, custom: Hypergraph | None = None
) -> Hypergraph:
    """Return the model's hypergraph. Data-driven builders receive only the training clips."""
    if not get_model_spec(config.model).uses_hypergraph:
        return Hypergraph(data.layout, ())
    if config.init:
        inherited = load_saved_hypergraph(RunDirectory(config.init))
        if custom is not None and custom != inherited:
            raise InputError(f"init={config.init} has another hypergraph. Omit hypergraph.")
        return inherited
    if custom is not None:
        custom.check_layout(data.layout)
        return custom.budget(config.budget) if config.budget else custom
    clips = Subset(data, split.train)
    return build_hypergraph(config.hypergraph, data.layout, config.orders, config.budget, clips)


def log_run_summary(data: Dataset, setup: TrainingSetup) -> None:
    """Log the model, split and hypergraph of a training."""
    config, split = setup.config, setup.split
    for note in data.notes:
        log.info(note)
    evaluation = "validating" if config.validation else "testing"
    log.info(
        f"Training {config.model} on {len(split.train):,} clips of {len(data.classes)} classes, "
        f"{evaluation} on {len(split.test):,}. Protocol {config.protocol}: {split.description}"
    )
    if config.protocol in data.folds:
        log.info(f"This is one of {len(data.folds)} folds. --protocol chooses another.")
    if config.preset == "paper":
        log.info("The paper gives no settings for this dataset, so its main ones are assumed.")
    if config.preset == "complete":
        log.info(
            "Preset complete: the paper's architecture, without hyperedge geometry. Any of "
            f"{', '.join(COMPLETE_OPTIONS)} selects it."
        )
    if config.init:
        log.info(f"Starting from the weights and options of {config.init}.")
    if setup.hypergraph.edges:
        log.info(f"Hypergraph {config.hypergraph}: {setup.hypergraph.summary()}.")
