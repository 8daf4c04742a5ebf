"""Train every entry on every fold with every seed, skipping finished runs."""

import logging
from collections.abc import Mapping, Sequence
from itertools import product
from pathlib import Path
from typing import Any

import torch

from benchmarks.experiments.model_entries import Entry, resolve_entries, sanitize_file_name
from benchmarks.experiments.parallel import create_schedule, train_runs
from benchmarks.experiments.run_groups import Group, check_comparable
from hypergraph_ar.config import Config
from hypergraph_ar.data.dataset import Dataset
from hypergraph_ar.data.loading import load
from hypergraph_ar.errors import InputError
from hypergraph_ar.layouts import Layout
from hypergraph_ar.models.registry import ModelContext, build_config, get_model_spec
from hypergraph_ar.runs.directory import RunDirectory
from hypergraph_ar.runs.recognizer import Recognizer
from hypergraph_ar.training.config_resolution import (
    check_resumable,
    resolve_config,
    resolve_training,
)

log = logging.getLogger(__name__)

Data = str | Path | Dataset


def load_experiment_data(
    data: Data,
    option_sets: Sequence[Mapping[str, Any]],
    layout: str | Path | Layout | None,
    pattern: str | None,
) -> Dataset:
    """Validate each entry's options, which is fast, and then load ``data``."""
    for options in option_sets:
        build_config(options)
    return data if isinstance(data, Dataset) else load(data, layout, pattern)


def get_run_path(out: Path, entry: Entry, protocol: str, seed: int) -> Path:
    """Return the directory of one of an experiment's runs."""
    return out.joinpath("runs", *map(sanitize_file_name, (entry.name, protocol)), f"seed-{seed}")


def check_distinct_directories(names: Sequence[str]) -> None:
    """Raise ``InputError`` if two entries or folds would get the same directory."""
    seen: dict[str, str] = {}
    for name in names:
        if (other := seen.get(key := sanitize_file_name(name).casefold())) == name:
            raise InputError(f"{name} is listed twice. List it once.")
        if other is not None:
            raise InputError(f"{other} and {name} would share a directory. Rename one.")
        seen[key] = name


def run_experiment(
    data: Dataset,
    entries: Sequence[Entry],
    seeds: int,
    out: Path,
    options: Mapping[str, Any],
    jobs: int | None = None,
) -> list[Group]:
    """Train the missing runs, and return one group per entry."""
    if reserved := options.keys() & {"model", "seed"}:
        raise InputError(f"The experiment sets each run's {min(reserved)}. Omit that option.")
    seed_values = range(_parse_count("seeds", seeds))
    folds = data.list_folds(options.get("protocol"))
    check_distinct_directories([entry.name for entry in entries])
    check_distinct_directories(folds)
    resolved = zip(entries, resolve_entries(entries, options), strict=True)
    # The seed is the outer loop, so an interruption leaves the earlier seeds complete.
    runs = {
        get_run_path(out, entry, fold, seed): entry_options | {"protocol": fold, "seed": seed}
        for seed, fold, (entry, entry_options) in product(seed_values, folds, resolved)
    }
    train_missing(data, runs, jobs)
    groups = []
    for entry in entries:
        paths = ([get_run_path(out, entry, fold, seed) for fold in folds] for seed in seed_values)
        groups.append(Group(entry.label, [list(map(RunDirectory, row)) for row in paths]))
    check_comparable(groups)
    return groups


def _parse_count(name: str, value: object) -> int:
    if not str(value).isdecimal() or int(str(value)) < 1:
        raise InputError(f"{name} must be an integer >= 1, got {value}.")
    return int(str(value))


def _count_passes(config: Config) -> int:
    return config.epochs if get_model_spec(config.model).create_optimizer else 1


def train_missing(
    data: Dataset, runs: Mapping[Path, Mapping[str, Any]], jobs: int | None = None
) -> None:
    """Train the unfinished ``runs`` (options by run directory), after validating all of them."""
    jobs = None if jobs is None else _parse_count("jobs", jobs)
    configs, built = {}, set()
    for path, options in runs.items():
        config = configs[path] = resolve_config(data, options)
        if RunDirectory(path).is_started:
            check_resumable(RunDirectory(path), data, config)
        elif (key := config.model_dump_json(exclude={"seed"})) not in built:
            hypergraph = resolve_training(data, options).hypergraph
            with torch.random.fork_rng(devices=[]):  # Building the model validates its options.
                Recognizer(ModelContext(data.layout, len(data.classes), config, hypergraph))
            built.add(key)
    pending = {path: runs[path] for path in runs if not RunDirectory(path).is_finished}
    log.info(f"{len(runs) - len(pending)} of {len(runs)} runs are finished.")
    sample_count = len(data) * sum(_count_passes(configs[path]) for path in pending)
    train_runs(data, pending, create_schedule(configs.values(), sample_count, jobs))
