"""Means, intervals and the paired test, with seeds and clips or subjects as samples."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy import stats

from hypergraph_ar.runs.scores import Scores

CONFIDENCE = 0.95
Array = NDArray[np.float64]


@dataclass(frozen=True, eq=False)
class Outcomes:
    """A result for each seed and clip, ``(seeds, clips)``, and clip weights that sum to 1.

    Args:
        subjects: Each clip's subject. If given, subjects and not clips are independent samples.
    """

    values: Array
    weights: Array
    subjects: NDArray[np.str_] | None = None

    @classmethod
    def from_scores(
        cls,
        grid: Sequence[Sequence[Scores]],
        result: Callable[[Scores], Any] = Scores.is_correct,
        is_pooled: bool = False,
        subjects: Mapping[str, str] | None = None,
    ) -> Self:
        """Build from ``grid[seed][fold]``. A clip id that several folds score is one sample.

        Args:
            is_pooled: Weight all scored clips equally, rather than all folds.
            subjects: The subject by clip id.
        """
        ids, clip = np.unique([name for fold in grid[0] for name in fold.ids], return_inverse=True)
        sizes = np.array([len(fold.ids) for fold in grid[0]])
        weights = np.ones(len(clip)) if is_pooled else 1 / sizes.repeat(sizes)
        totals = np.bincount(clip, weights)
        rows = [np.bincount(clip, weights * np.concatenate(list(map(result, row)))) for row in grid]
        clip_subjects = np.array([subjects[name] for name in ids]) if subjects else None
        return cls(np.array(rows) / totals, totals / totals.sum(), clip_subjects)

    @property
    def by_seed(self) -> Array:
        return self.values @ self.weights

    def __sub__(self, other: Self) -> Self:
        """Subtract per seed, for two conditions of the same trained models."""
        return replace(self, values=self.values - other.values)


def _estimate_variance(*terms: Outcomes) -> tuple[float, float]:
    """Estimate the variance of the summed means, and its Satterthwaite degrees of freedom.

    All terms share the clips, and each has independent seeds.
    """
    weights, per_clip = terms[0].weights, sum(term.values.mean(0) for term in terms)
    residuals, dof = weights * (per_clip - per_clip @ weights), max(len(weights) - 1, 1)
    variance = (residuals**2).sum() * (1 + 1 / dof)
    if terms[0].subjects is not None:
        totals = np.bincount(np.unique(terms[0].subjects, return_inverse=True)[1], residuals)
        dof = max(len(totals) - 1, 1)
        # The cluster-robust estimate is noisy for few subjects, so the clips' is its lower bound.
        variance = max((totals**2).sum() * (1 + 1 / dof), variance)
    parts = [(variance, dof)]
    for term in terms:
        if (seeds := len(term.values)) > 1:
            parts.append((term.by_seed.var(ddof=1) / seeds, seeds - 1))
    total = float(sum(part for part, _ in parts))
    if total < 1e-20:
        return 0.0, dof
    return total, float(total**2 / sum(part**2 / count for part, count in parts))


def estimate_accuracy(outcomes: Outcomes) -> dict[str, Any]:
    """Estimate the mean, its SD over seeds, and Wilson's interval at the effective size."""
    by_seed, (variance, dof) = outcomes.by_seed.clip(0, 1), _estimate_variance(outcomes)
    mean, clips = float(by_seed.mean()), len(outcomes.weights)
    size = min(mean * (1 - mean) / variance, clips) if variance else clips
    shrinkage = float(stats.t.ppf((1 + CONFIDENCE) / 2, dof)) ** 2 / size
    center = mean + shrinkage / 2
    margin = (shrinkage * mean * (1 - mean) + shrinkage**2 / 4) ** 0.5
    return {
        "mean": mean,
        "sd": float(by_seed.std(ddof=1)) if len(by_seed) > 1 else None,
        "low": min(max((center - margin) / (1 + shrinkage), 0), mean),
        "high": max(min((center + margin) / (1 + shrinkage), 1), mean),
        "by_seed": by_seed.tolist(),
    }


def run_paired_test(outcomes: Outcomes, reference: Outcomes | None = None) -> dict[str, float]:
    """Compute the mean of ``outcomes - reference``, its interval and a two-sided p-value.

    One clip's weight is a continuity correction, as in McNemar's test.
    """
    terms = [outcomes]
    if reference is not None:
        terms.append(replace(reference, values=-reference.values))
    mean = round(float(sum(term.by_seed.mean() for term in terms)), 12) + 0.0
    (variance, dof), step = _estimate_variance(*terms), 1 / len(outcomes.weights)
    error = variance**0.5 or step
    margin = float(stats.t.ppf((1 + CONFIDENCE) / 2, dof)) * error + step
    p = float(2 * stats.t.sf(max(abs(mean) - step, 0) / error, dof))
    return {"mean": mean, "low": max(mean - margin, -1), "high": min(mean + margin, 1), "p": p}


def adjust_p_values_holm(p: Sequence[float]) -> list[float]:
    """Adjust the p-values of one family of tests with the Holm method."""
    order = np.argsort(p)
    adjusted = np.maximum.accumulate(np.array(p)[order] * np.arange(len(p), 0, -1))
    return adjusted.clip(max=1)[order.argsort()].tolist()
