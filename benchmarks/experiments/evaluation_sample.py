"""The held-out clips of an experiment: how its folds are combined, and each clip's subject."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from benchmarks.experiments.run_groups import Group
from benchmarks.experiments.significance import Outcomes
from hypergraph_ar.data.dataset import Dataset
from hypergraph_ar.inference.evaluation import select_split_clips
from hypergraph_ar.runs.scores import Scores
from hypergraph_ar.utils.io import make_natural_sort_key

UNKNOWN_SUBJECT = "(unknown)"
#: ``grid[seed][fold]``.
ScoreGrid = Sequence[Sequence[Scores]]


@dataclass(frozen=True, eq=False)
class EvaluationSample:
    """The clips on which all groups of a report are scored.

    Args:
        is_pooled: Every scored clip has the same weight. Otherwise every fold has.
        subjects: The subject by clip id. Empty unless two or more subjects are known.
    """

    is_pooled: bool
    subjects: Mapping[str, str]

    @classmethod
    def from_group(cls, group: Group, data: Dataset | None) -> Self:
        subjects = {
            data.ids[index]: data.subjects[index]
            for run in group.grid[0]
            if data is not None
            for index in select_split_clips(run, data, "held_out").indices
        }
        if len(set(subjects.values()) - {None}) < 2:
            subjects = {}
        return cls(group.is_pooled, {k: v or UNKNOWN_SUBJECT for k, v in subjects.items()})

    @cached_property
    def subject_names(self) -> list[str]:
        return sorted(set(self.subjects.values()), key=make_natural_sort_key)

    @property
    def interval_text(self) -> str:
        """The description of an interval, for captions."""
        return f"95% interval over seeds and {'subjects' if self.subjects else 'clips'}"

    def compute_outcomes(
        self, grid: ScoreGrid, result: Callable[[Scores], Any] = Scores.is_correct
    ) -> Outcomes:
        return Outcomes.from_scores(grid, result, self.is_pooled, self.subjects)

    def estimate_metric(self, grid: ScoreGrid, name: str) -> dict[str, Any]:
        """Estimate a key of ``Scores.metrics``: its mean and standard deviation over seeds."""
        rows = [[Scores.concatenate(row)] for row in grid] if self.is_pooled else grid
        by_seed = np.mean([[scores.metrics()[name] for scores in row] for row in rows], 1)
        sd = float(by_seed.std(ddof=1)) if len(by_seed) > 1 else None
        return {"mean": float(by_seed.mean()), "sd": sd, "by_seed": by_seed.tolist()}

    def compute_subject_accuracy(self, outcomes: Outcomes) -> dict[str, float]:
        """Compute each subject's mean outcome over its clips and the seeds."""
        per_clip = outcomes.values.mean(0)
        return {
            name: float(per_clip[outcomes.subjects == name].mean()) for name in self.subject_names
        }
