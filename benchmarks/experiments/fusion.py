"""Train several models or streams on one split or on each fold, and fuse them."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from benchmarks.experiments.comparison import write_comparison
from benchmarks.experiments.model_entries import Entry, parse_entries, resolve_entries, split_items
from benchmarks.experiments.run_groups import Group
from benchmarks.experiments.runner import (
    Data,
    check_distinct_directories,
    get_run_path,
    load_experiment_data,
    train_missing,
)
from benchmarks.reporting.report import Report
from hypergraph_ar.data.dataset import Dataset
from hypergraph_ar.errors import InputError
from hypergraph_ar.layouts import Layout
from hypergraph_ar.models.registry import build_config
from hypergraph_ar.runs import fusion
from hypergraph_ar.runs.directory import RunDirectory
from hypergraph_ar.runs.run import Run

MODELS = "3mformer,msnet"
STREAMS = "3mformer:streams=joint,3mformer:streams=bone,3mformer:streams=motion"
_FUSED_ENTRY = Entry("fused")


def fuse(
    data: Data,
    out: str | Path,
    models: str | Sequence[str] = MODELS,
    *,
    layout: str | Path | Layout | None = None,
    pattern: str | None = None,
    jobs: int | None = None,
    names: Mapping[str, str] | None = None,
    **options: Any,
) -> Run | Report:
    """Train the members missing from ``out``, with test-time views, and fuse them.

    Args:
        models: As for :func:`compare`. ``streams`` stands for one 3Mformer per stream.
        options: Fields of :class:`Config`, for all members. Each member gets a distinct seed.

    Returns:
        The fused run or, if ``protocol`` names several folds, a report on one run per fold.
    """
    items = split_items(",".join(split_items(models)))
    entries = parse_entries([STREAMS if item.lower() == "streams" else item for item in items])
    if len(entries) < 2 or "model" in options:
        raise InputError(f"models must list two or more models, such as {MODELS}, got {models!r}.")
    members = resolve_entries(entries, {"views": True} | options)
    seed, directory = build_config(members[0]).seed, RunDirectory(out)
    for index, member in enumerate(members):
        member["seed"] = (seed * len(members) + index) % 2**31
    if directory.is_started:
        raise InputError(f"{directory.path} already contains a run. Choose another --out.")
    dataset, protocol = (
        load_experiment_data(data, members, layout, pattern),
        options.get("protocol"),
    )
    folds = dataset.list_folds(protocol) if protocol else [dataset.split().name]
    if len(folds) == 1:
        if names:
            raise InputError("names applies to the report of several folds, got one. Omit it.")
        _train_and_fuse(dataset, members, {folds[0]: directory}, jobs)
        return Run(out)
    check_distinct_directories(folds)
    labels = [entry.label for entry in entries]
    labels = [f"{x}:member={n}" if labels.count(x) > 1 else x for n, x in enumerate(labels, 1)]
    report = Report.create(out, "fuse", "Fusion")
    report.set_display_names([_FUSED_ENTRY.label, *labels], names)
    paths = {fold: get_run_path(directory.path, _FUSED_ENTRY, fold, seed) for fold in folds}
    fused = {fold: RunDirectory(path) for fold, path in paths.items()}
    _train_and_fuse(dataset, members, fused, jobs)
    groups = [Group(_FUSED_ENTRY.label, [list(fused.values())])]
    for index, label in enumerate(labels):
        groups.append(Group(label, [[run.get_member(index) for run in fused.values()]]))
    return write_comparison(report, groups, dataset, costs=False)


def _train_and_fuse(
    data: Dataset,
    members: Sequence[dict[str, Any]],
    outputs: Mapping[str, RunDirectory],
    jobs: int | None,
) -> None:
    """Create the fused run of each fold in ``outputs``, unless it exists."""
    runs = {}
    for fold, output in outputs.items():
        if output.is_started and output.metadata.members != len(members):
            raise InputError(
                f"{output.path} has {output.metadata.members} members, not {len(members)}. Pass "
                "the same models, or choose another --out."
            )
        if not all(output.get_member(index).is_finished for index in range(len(members))):
            output.check_no_overwrite()
        for index, member in enumerate(members):
            runs[output.get_member(index).path] = member | {"protocol": fold}
    train_missing(data, runs, jobs)
    for output in outputs.values():
        if not output.is_started:
            fusion.fuse(map(output.get_member, range(len(members))), output.path)
