"""Runs that differ only in seed and fold, and the checks that make groups comparable."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.experiments.model_entries import Entry, parse_entries, sanitize_file_name
from hypergraph_ar.config import Config
from hypergraph_ar.errors import InputError, make_unknown_name_error
from hypergraph_ar.models.registry import build_config, get_model_spec
from hypergraph_ar.runs.directory import HYPERGRAPH, METADATA, RunDirectory
from hypergraph_ar.utils.io import make_natural_sort_key

Paths = str | Path | Iterable[str | Path]
_OWN_FOLDS = "folds"
#: The formats of datasets whose published figure is a mean over folds.
_AVERAGED_FORMATS = "sbu", "pyskl"


@dataclass(frozen=True, eq=False)
class Group:
    """One row of a report. ``grid[seed][fold]`` is a finished run."""

    label: str
    grid: list[list[RunDirectory]]

    @property
    def runs(self) -> list[RunDirectory]:
        return [run for row in self.grid for run in row]

    @property
    def first(self) -> RunDirectory:
        return self.grid[0][0]

    @property
    def options(self) -> dict[str, Any]:
        return _get_options(self.first)

    @property
    def is_pooled(self) -> bool:
        """Whether the folds' clips are pooled. Published or overlapping folds are averaged."""
        if _get_protocol_family(self.first) != _OWN_FOLDS:
            return True
        ids = [name for run in self.grid[0] for name in run.split.held_out.ids]
        return self.first.metadata.data.format not in _AVERAGED_FORMATS and len(set(ids)) == len(
            ids
        )


def _get_options(run: RunDirectory) -> dict[str, Any]:
    return run.config.model_dump(mode="json", exclude={"seed", "protocol", "device"})


def _get_protocol_family(run: RunDirectory) -> str:
    """Return the protocol of which the run's split is a fold, such as ``loso``, or the split."""
    protocol = str(run.config.protocol)
    return (
        _OWN_FOLDS if re.match(r"fold.|split[_ -]?\d+$", protocol) else protocol.partition("/")[0]
    )


def get_default_options(config: Config) -> dict[str, Any]:
    """Return the options of ``config``'s preset. Model-specific ones keep their values."""
    options = config.model_dump(include={"model", "preset", *(config.model_extra or ())})
    return build_config(options).model_dump(mode="json")


def flag_repeated_clips(run: RunDirectory) -> list[bool]:
    """Return, for each held-out clip, whether a training clip has the same content."""
    trained = set(run.split.train.digests)
    return [digest in trained for digest in run.split.held_out.digests]


def check_comparable(groups: Sequence[Group]) -> None:
    """Raise ``InputError`` if the runs differ in classes, training clips or held-out clips."""
    references = groups[0].grid[0]
    for row in (row for group in groups for row in group.grid):
        if len(row) != len(references):
            raise InputError(
                f"{row[0].path} has {len(row)} folds for its seed, and {references[0].path} has "
                f"{len(references)}. Pass the same folds for every model and seed."
            )
        for run, reference in zip(row, references, strict=True):
            _check_same_task(run, reference)


def _check_same_task(run: RunDirectory, reference: RunDirectory, fold: bool = False) -> None:
    if run.classes != reference.classes:
        mismatch = "classes"
    elif run.layout.joints != reference.layout.joints:
        mismatch = "layouts"
    elif run.evaluation_split != reference.evaluation_split or not (
        fold or run.split == reference.split
    ):
        mismatch = "splits"
    else:
        return
    raise InputError(
        f"{run.path} and {reference.path} have different {mismatch}, so their scores cannot be "
        "compared. Pass runs of the same data, protocol and validation fraction."
    )


def _find_runs(
    paths: Paths, models: str | Sequence[str] | None, protocol: str | None
) -> list[RunDirectory]:
    """Find the runs in ``paths`` of the entries in ``models`` and of ``protocol``."""
    found: list[tuple[str, RunDirectory]] = []
    for root in map(RunDirectory, [paths] if isinstance(paths, str | Path) else paths):
        nested = [] if root.is_started else sorted(root.path.glob(f"runs/*/*/seed-*/{METADATA}"))
        found += [(file.parents[2].name, RunDirectory(file.parent)) for file in nested]
        found += [] if nested else [(root.config.model, root)]
    if not found:
        raise InputError("runs is empty. Pass the output directories of finished runs.")
    if models is not None:
        keys, selected = dict.fromkeys(key for key, _ in found), []
        for entry in parse_entries(models):
            name = sanitize_file_name(entry.name).casefold()
            if not (matches := [item for item in found if item[0].casefold() == name]):
                raise make_unknown_name_error("entry in models", entry.name, keys)
            selected += matches
        found = selected
    runs = list({run.path.resolve(): run for _, run in found}.values())
    if protocol is not None:
        families = dict.fromkeys(map(_get_protocol_family, runs))
        runs = [run for run in runs if protocol in (_get_protocol_family(run), run.config.protocol)]
        if not runs:
            raise make_unknown_name_error("protocol of these runs", protocol, families)
    for run in runs:
        run.check_finished()
    return runs


def _build_grid(runs: list[RunDirectory]) -> list[list[RunDirectory]]:
    seeds: dict[int, dict[str, RunDirectory]] = defaultdict(dict)
    graphs: dict[str, bytes] = {}
    for run in runs:
        fold, file = str(run.config.protocol), run.path / HYPERGRAPH
        is_same_family = _get_protocol_family(run) == _get_protocol_family(runs[0])
        _check_same_task(run, runs[0], fold=is_same_family and fold != runs[0].config.protocol)
        duplicate = seeds[run.config.seed].setdefault(fold, run)
        # A study's default entry repeats the plain model, if both are in one experiment.
        if duplicate is not run and not _is_same_experiment(run, duplicate):
            raise InputError(
                f"{run.path} and {duplicate.path} have the same options and seed. Pass only one."
            )
        graph = file.read_bytes() if file.exists() else b""
        if graphs.setdefault(fold, graph) != graph:
            raise InputError(
                f"{run.path} has the options of {runs[0].path} but another hypergraph. Train each "
                "from a hypergraph file with a distinct name."
            )
    rows = (row for _, row in sorted(seeds.items()))
    return [[row[fold] for fold in sorted(row, key=make_natural_sort_key)] for row in rows]


def _is_same_experiment(*runs: RunDirectory) -> bool:
    paths = [run.path.resolve() for run in runs]
    is_nested = all(path.match("runs/*/*/seed-*") for path in paths)
    return is_nested and len({path.parents[2] for path in paths}) == 1


def _format_label(run: RunDirectory, others: Iterable[dict[str, Any]]) -> str:
    """Format the model with the non-default options that differ among its runs in ``others``."""
    options, config = _get_options(run), run.member_runs[0].config
    peers = [other for other in others if other["model"] == options["model"]]
    defaults = get_default_options(config)
    overrides = {
        name: value
        for name, value in options.items()
        if any(peer.get(name) != value for peer in peers)
        and (value != defaults[name] or name in (config.model_extra or ()))
    }
    implied_preset = get_model_spec(config.model).select_preset(overrides)
    if config.preset != implied_preset and any(peer["preset"] != config.preset for peer in peers):
        overrides["preset"] = config.preset
    overrides.pop("validation", None)
    return Entry(options["model"], overrides).name


def group_runs(
    paths: Paths, models: str | Sequence[str] | None = None, protocol: str | None = None
) -> list[Group]:
    """Group finished runs by options. An experiment's directory expands to all its runs.

    Args:
        models: Keep only these entries, in this order.
        protocol: Keep only the runs of this split, or of this protocol's folds.
    """
    runs_by_options = defaultdict(list)
    for run in _find_runs(paths, models, protocol):
        runs_by_options[json.dumps(_get_options(run))].append(run)
    option_sets = list(map(json.loads, runs_by_options))
    groups = [
        Group(_format_label(runs[0], option_sets), _build_grid(runs))
        for runs in runs_by_options.values()
    ]
    check_comparable(groups)
    return groups
