"""Compare models: accuracy with its spread, a paired test, and costs."""

import json
import logging
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from statistics import mean
from typing import Any

import numpy as np
import torch

from benchmarks.experiments.evaluation_sample import EvaluationSample, ScoreGrid
from benchmarks.experiments.model_entries import Entry, parse_entries, resolve_entries
from benchmarks.experiments.run_groups import Group, Paths, flag_repeated_clips, group_runs
from benchmarks.experiments.runner import Data, load_experiment_data, run_experiment
from benchmarks.experiments.significance import (
    adjust_p_values_holm,
    estimate_accuracy,
    run_paired_test,
)
from benchmarks.reporting.comparison_tables import (
    build_accuracy_table,
    build_breakdown_table,
    build_cost_table,
)
from benchmarks.reporting.plotting import (
    draw_accuracy,
    draw_accuracy_against_time,
    draw_confusion_matrices,
)
from benchmarks.reporting.published_results import build_published_accuracy_tables
from benchmarks.reporting.report import Report
from benchmarks.speed import profiling
from hypergraph_ar.data.dataset import Dataset
from hypergraph_ar.errors import InputError
from hypergraph_ar.inference.evaluation import load_run_dataset, select_split_clips
from hypergraph_ar.layouts import Layout
from hypergraph_ar.models.registry import get_model_spec
from hypergraph_ar.runs.directory import RunDirectory
from hypergraph_ar.runs.run import Run
from hypergraph_ar.runs.scores import Scores
from hypergraph_ar.utils.io import write_json

log = logging.getLogger(__name__)

MODELS = "3mformer,stgcn-narrow,hgcn-narrow,msnet"
COST_BATCH = 16


def compare(
    data: Data,
    out: str | Path,
    models: str | Sequence[str] = MODELS,
    *,
    costs: bool = True,
    **options: Any,
) -> Report:
    """Train the runs missing from ``out``, and test each model against the first.

    Args:
        models: Names, each with optional overrides: ``msnet:spd_variant=H``.
        costs: Measure FLOPs, latency and peak memory.
        options: ``seeds`` (3), ``layout``, ``pattern``, ``jobs`` (the number of concurrent runs),
            ``names`` (display names by entry), and fields of :class:`Config` for all models.
    """
    report = Report.create(out, "compare", "Comparison")
    return train_and_report(report, data, parse_entries(models), costs, **options)


def compare_runs(
    runs: Paths, out: str | Path, *, costs: bool = True, names: Mapping[str, str] | None = None
) -> Report:
    """Compare finished runs. Those that differ only in seed or fold make one row."""
    report, groups = Report.create(out, "compare", "Comparison"), group_runs(runs)
    report.set_display_names([group.label for group in groups], names)
    try:
        data = load_run_dataset(groups[0].first, None)
        for run in groups[0].grid[0]:
            select_split_clips(run, data, "held_out")
    except InputError:
        if costs:
            raise
        data = None
        report.notes.append("The dataset has moved or changed, so its subjects are not known.")
    return write_comparison(report, groups, data, costs)


def train_and_report(
    report: Report,
    data: Data,
    entries: Sequence[Entry],
    costs: bool,
    seeds: int = 3,
    layout: str | Path | Layout | None = None,
    pattern: str | None = None,
    jobs: int | None = None,
    names: Mapping[str, str] | None = None,
    **options: Any,
) -> Report:
    """Train the missing runs of ``entries``, and write ``report``."""
    report.set_display_names([entry.label for entry in entries], names)
    dataset = load_experiment_data(data, resolve_entries(entries, options), layout, pattern)
    groups = run_experiment(dataset, entries, seeds, report.output_directory, options, jobs)
    return write_comparison(report, groups, dataset, costs)


def write_comparison(
    report: Report, groups: Sequence[Group], data: Dataset | None, costs: bool
) -> Report:
    """Score ``groups``, test each against the first, and write ``report``."""
    sample, first = EvaluationSample.from_group(groups[0], data), groups[0].first
    grids = [[[run.held_out_scores for run in row] for row in group.grid] for group in groups]
    top1, entries = list(map(sample.compute_outcomes, grids)), []
    tests = [run_paired_test(outcomes, top1[0]) for outcomes in top1[1:]]
    p_values = adjust_p_values_holm([test["p"] for test in tests])
    for test, adjusted in zip(tests, p_values, strict=True):
        test["p_holm"] = adjusted
    for group, grid, outcomes, paired_test in zip(groups, grids, top1, [None, *tests], strict=True):
        training = [run.metrics["train"] for run in group.runs]
        all_scores = Scores.concatenate([scores for row in grid for scores in row])
        measured = {
            "top1": estimate_accuracy(outcomes),
            "top5": estimate_accuracy(sample.compute_outcomes(grid, lambda s: s.is_correct(5))),
            "macro_f1": sample.estimate_metric(grid, "macro_f1"),
            "mean_class_accuracy": sample.estimate_metric(grid, "mean_class_accuracy"),
            "top1_unseen": _compute_unseen_accuracy(group, grid, sample),
            "against_first": paired_test,
            "per_class": all_scores.metrics()["per_class"],
            "per_subject": sample.compute_subject_accuracy(outcomes),
            "confusion": all_scores.confusion().tolist(),
            "parameters": training[0]["parameters"],
            "training_seconds": mean(metrics["seconds"] for metrics in training),
            "costs": _measure_costs(report, group.first, data) if costs and data else None,
        }
        entries.append(report.describe_group(group) | measured)
    report.results["entries"] = entries
    report.tables += [
        build_accuracy_table(entries, first.evaluation_split, sample.interval_text),
        build_cost_table(entries),
        *build_published_accuracy_tables(first),
    ]
    for name, key, title in (
        ("subjects", "per_subject", "Subject"),
        ("classes", "per_class", "Class"),
    ):
        if entries[0][key]:
            caption = f"Top-1 of each {title.lower()} in %, over all seeds and folds."
            report.tables.append(build_breakdown_table(name, caption, entries, key, title))
    report.describe(groups, sample)
    caption = f"Top-1 with its {sample.interval_text}. Each tick is one seed."
    report.add_plot("accuracy", caption, partial(draw_accuracy, entries))
    if len(entries) > 1:
        caption = f"Top-1 with its {sample.interval_text}, against the mean training time."
        report.add_plot("time", caption, partial(draw_accuracy_against_time, entries))
    caption = "Confusion matrices in % of each true class, over all seeds and folds."
    report.add_plot("confusion", caption, partial(draw_confusion_matrices, entries))
    return report.write()


def _compute_unseen_accuracy(
    group: Group, grid: ScoreGrid, sample: EvaluationSample
) -> dict[str, Any] | None:
    """Compute top-1 without duplicates of training clips; ``None`` if all or none are."""
    repeats = [np.array(flag_repeated_clips(run)) for run in group.grid[0]]
    if any(map(np.all, repeats)) or not any(map(np.any, repeats)):
        return None
    rows = [np.flatnonzero(~flags) for flags in repeats]
    unseen = [list(map(Scores.select, row, rows, strict=True)) for row in grid]
    return estimate_accuracy(sample.compute_outcomes(unseen))


def _measure_costs(report: Report, run: RunDirectory, data: Dataset) -> dict[str, Any]:
    """Measure a run's costs on training clips, cached per run and thread count."""
    threads, options = torch.get_num_threads(), run.config.model_dump(mode="json")
    file = report.get_cache_path([options, run.metrics, threads], ".json")
    if not file.exists():
        log.info(f"Measuring the costs of {run.path}.")
        recognizer = Run(run.path, "cpu").recogniser
        trained = select_split_clips(run, data, "train")
        clips = list(trained[:: max(len(trained) // COST_BATCH, 1)][:COST_BATCH])
        inputs = recognizer.pipeline(*recognizer.collate(clips))
        model, bf16 = recognizer.model, run.config.precision == "bf16"
        trainable = not run.is_fused and get_model_spec(run.config.model).create_optimizer
        predict_clip = profiling.make_inference_step(recognizer, recognizer.collate(clips[:1]))
        measured = {
            "threads": threads,
            "batch": len(clips),
            "flops": profiling.count_flops(model, inputs),
            "latency_seconds": profiling.measure_median_seconds(predict_clip),
            "peak_bytes": profiling.measure_peak_memory(model, inputs, bf16) if trainable else None,
        }
        write_json(file, measured)
    return json.loads(file.read_bytes())
