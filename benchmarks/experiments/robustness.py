"""Score trained runs on held-out clips that are corrupted before any preprocessing."""

import hashlib
import logging
from collections.abc import Mapping, Sequence
from dataclasses import astuple, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from benchmarks.experiments.corruptions import Corruption, get_corruption_kind
from benchmarks.experiments.evaluation_sample import EvaluationSample
from benchmarks.experiments.model_entries import sanitize_file_name, split_items
from benchmarks.experiments.run_groups import Group, Paths, group_runs
from benchmarks.experiments.significance import estimate_accuracy, run_paired_test
from benchmarks.reporting.comparison_tables import build_breakdown_table
from benchmarks.reporting.plotting import MAX_BAND_COUNT, draw_curves, draw_sensitivity
from benchmarks.reporting.published_results import build_published_noise_table
from benchmarks.reporting.report import Report
from benchmarks.reporting.tables import (
    Entries,
    Table,
    format_change,
    format_number,
    format_percent,
    mark_best,
)
from hypergraph_ar.data.dataset import Dataset, Subset
from hypergraph_ar.data.transforms.normalize import BodyReference
from hypergraph_ar.errors import InputError
from hypergraph_ar.inference.evaluation import load_run_dataset, select_split_clips
from hypergraph_ar.layouts import Layout
from hypergraph_ar.runs.directory import WEIGHTS, RunDirectory
from hypergraph_ar.runs.run import Run
from hypergraph_ar.runs.scores import Scores

log = logging.getLogger(__name__)

SIGMA = 0.25


def robustness(
    runs: Paths,
    out: str | Path,
    *,
    data: str | Path | Dataset | None = None,
    pattern: str | None = None,
    models: str | Sequence[str] | None = None,
    protocol: str | None = None,
    names: Mapping[str, str] | None = None,
    damage: str = "noise",
    joints: str | Sequence[str] | None = None,
    levels: str | Sequence[float] | None = None,
    sigma: float | None = None,
    seed: int = 0,
    map_clips: int = 64,
    batch_size: int | None = None,
) -> Report:
    """Measure top-1 at each corruption level, and the sensitivity to each joint.

    Args:
        runs: Finished runs, or an experiment's directory. A model's seeds and folds form one row.
        pattern: The path pattern of ``data``; by default the runs' own.
        models: Score only these entries of an experiment's directory.
        protocol: Score only the runs of this protocol.
        names: Display names by label.
        damage: A key of ``corruptions.KINDS``, such as ``noise`` or ``bystander``.
        joints: Names, ``ankles``, ``wrists`` or ``all``. By default ankles for noise, else all.
        levels: The strengths of the corruption; for noise, multiples of ``sigma``.
        sigma: The standard deviation of the noise at level 1, in body sizes.
        map_clips: The number of clips for the per-joint sensitivity map; 0 omits the map.
    """
    kind, noise = get_corruption_kind(damage), damage == "noise"
    for name, value, applies in ("sigma", sigma, noise), ("joints", joints, kind.default_joints):
        if value is not None and not applies:
            raise InputError(f"damage={damage} takes no {name}, got {value!r}. Omit it.")
    if map_clips < 0:
        raise InputError(f"map_clips must be >= 0, got {map_clips}.")
    steps = _parse_levels(kind.default_levels if levels is None else levels, kind.clean_level)
    groups = group_runs(runs, models, protocol)
    layout = groups[0].first.layout
    if not layout.is_skeleton:
        raise InputError(f"runs must be trained on skeletons, but {groups[0].first.path} is not.")
    joint_names = split_items(joints or kind.default_joints or "all")
    selected = _resolve_joints(layout, joint_names)
    unit = (SIGMA if sigma is None else sigma) if noise else 1
    corruptions = [Corruption(damage, selected, level * unit, seed) for level in steps]
    joint_text = "all joints" if joint_names == ["all"] else ", ".join(joint_names)
    name, title = f"robustness-{damage}", f"Robustness: {damage}"
    if kind.default_joints:
        name, title = f"{name}-{'+'.join(joint_names)[:60]}", f"{title} on {joint_text}"
    else:
        map_clips = 0
    report = Report.create(out, sanitize_file_name(name), title)
    report.set_display_names([group.label for group in groups], names)
    dataset = load_run_dataset(groups[0].first, data, pattern)
    sample = EvaluationSample.from_group(groups[0], dataset)
    entries = [
        report.describe_group(group)
        | _evaluate_group(
            _Scorer(report, dataset, batch_size), group, sample, corruptions, map_clips
        )
        for group in groups
    ]

    report.results |= {"damage": damage, "joints": [layout.joints[joint] for joint in selected]}
    report.results |= {"levels": steps, "sigma": unit if noise else None, "seed": seed}
    report.results["entries"] = entries
    titles = ["Clean", *(kind.level_format.format(level=x, percent=100 * x) for x in steps[1:])]
    condition, axis = (
        text.format(joints=joint_text, sigma=unit) for text in (kind.condition, kind.axis_label)
    )
    report.tables += _build_tables(entries, titles, condition, sample.interval_text)
    if sample.subjects:
        caption = f"Top-1 of each subject in % with {condition} ({titles[-1].lower()})."
        table = build_breakdown_table("subjects", caption, entries, "per_subject", "Subject")
        report.tables.append(table)
    if noise and joint_names == ["ankles"]:
        report.tables.append(build_published_noise_table())
    bands = f" with its {sample.interval_text}" if len(entries) <= MAX_BAND_COUNT else ""
    caption = f"Top-1{bands}. All models get the same corrupted clips."
    report.add_plot("curves", caption, partial(draw_curves, entries, steps, axis))
    if map_clips:
        caption = (
            f"One joint corrupted at a time ({titles[-1]}): the drop in true-class probability, "
            f"in points, on about {min(map_clips, _count_held_out_clips(groups[0]))} clips."
        )
        report.add_plot("joints", caption, partial(draw_sensitivity, entries, layout))
        rows: list[list[Any]] = [
            [j, *(format_number(e["sensitivity"][j], ".2f", 100) for e in entries)]
            for j in layout.joints
        ]
        header = ["Joint", *(entry["name"] for entry in entries)]
        report.tables.append(Table("joints", caption, header, rows))
    report.describe(groups, sample)
    return report.write()


def _count_held_out_clips(group: Group) -> int:
    return sum(len(run.split.held_out.ids) for run in group.grid[0])


def _parse_levels(levels: str | Sequence[float], clean_level: float) -> list[float]:
    """Return ``clean_level``, followed by the distinct ``levels`` in ascending order."""
    try:
        values = sorted(set(map(float, split_items(levels))) - {clean_level})
    except ValueError:
        values = []
    if not values:
        raise InputError(
            f"levels must be numbers > {clean_level}, joined by commas, got {levels!r}."
        )
    return [float(clean_level), *values]


def _resolve_joints(layout: Layout, names: Sequence[str]) -> tuple[int, ...]:
    sets = {"all": range(len(layout.joints)), "ankles": layout.ankles, "wrists": layout.wrists}
    selected: set[int] = set()
    for name in names:
        if not (matches := sets[name.lower()] if name.lower() in sets else [layout.index(name)]):
            raise InputError(f"Layout {layout.name!r} has no {name}. Set joints to names or all.")
        selected.update(matches)
    return tuple(sorted(selected))


class _Scorer:
    """Scores runs on corrupted clips, and caches each result in the report's directory."""

    def __init__(self, report: Report, data: Dataset, batch_size: int | None) -> None:
        self.report, self.data, self.batch_size = report, data, batch_size
        self.load, self.open = cache(Run), cache(self._open_run)

    def _open_run(self, run: RunDirectory) -> tuple[str, Subset]:
        content = repr((run.config, run.split)).encode()
        for member in run.member_runs:
            with member.wrap_read_errors(WEIGHTS) as file:
                content += file.read_bytes()
        return hashlib.sha256(content).hexdigest(), select_split_clips(run, self.data, "held_out")

    def __call__(self, run: RunDirectory, corruption: Corruption, count: int | None) -> Scores:
        identity, clips = self.open(run)
        file = self.report.get_cache_path([identity, astuple(corruption), count], ".npz")
        if not file.exists():
            if count is not None and count < len(clips):  # Sample evenly across the classes.
                ordered = sorted(clips.indices, key=lambda index: str(self.data.labels[index]))
                indices = [ordered[n * len(ordered) // count] for n in range(count)]
                clips = Subset(self.data, indices)
            corrupted = map(partial(corruption.apply, body=BodyReference(run.layout)), clips)
            self.load(run.path).score(corrupted, self.batch_size).save(file)
        return Scores.load(file)


def _evaluate_group(
    score: _Scorer,
    group: Group,
    sample: EvaluationSample,
    corruptions: list[Corruption],
    map_clips: int,
) -> dict[str, Any]:
    def score_grid(corruption: Corruption, count: int | None = None) -> list[list[Scores]]:
        return [[score(run, corruption, count) for run in row] for row in group.grid]

    def compute_confidence(corruption: Corruption) -> float:
        grid = score_grid(corruption, -(-map_clips // len(group.grid[0])))
        result = sample.compute_outcomes(
            grid, lambda s: s.probabilities[range(len(s.ids)), s.labels]
        )
        return float(result.by_seed.mean())

    log.info(f"Scoring {group.label}.")
    clean, *corrupted = (
        sample.compute_outcomes(score_grid(corruption)) for corruption in corruptions
    )
    entry: dict[str, Any] = {
        "top1": list(map(estimate_accuracy, (clean, *corrupted))),
        "change": [run_paired_test(outcomes - clean) for outcomes in corrupted],
        "per_subject": sample.compute_subject_accuracy(corrupted[-1]),
    }
    if map_clips:
        clean_confidence = compute_confidence(corruptions[0])
        entry["sensitivity"] = {
            name: clean_confidence - compute_confidence(replace(corruptions[-1], joints=(joint,)))
            for joint, name in enumerate(group.first.layout.joints)
        }
    return entry


def _build_tables(
    entries: Entries, titles: list[str], condition: str, interval_text: str
) -> list[Table]:
    levels = zip(*(map(format_percent, entry["top1"]) for entry in entries), strict=True)
    scores = list(zip((entry["name"] for entry in entries), *map(mark_best, levels), strict=True))
    changes = [[entry["name"], *map(format_change, entry["change"])] for entry in entries]
    seed_count = max(len(entry["seeds"]) for entry in entries)
    spread = ": mean ± standard deviation over seeds" if seed_count > 1 else ""
    top1_caption = f"Top-1 in % with {condition}{spread}."
    caption = f"Change from clean top-1 in points, with its {interval_text}."
    return [
        Table("accuracy", top1_caption, ["Model", *titles], scores, headline=True),
        Table("change", caption, ["Model", *titles[1:]], changes, headline=True),
    ]
