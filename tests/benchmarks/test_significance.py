from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from benchmarks.experiments.significance import (
    Outcomes,
    adjust_p_values_holm,
    estimate_accuracy,
    run_paired_test,
)
from hypergraph_ar.runs.scores import Scores


def make_outcomes(values):
    values = np.atleast_2d(values).astype(float)
    return Outcomes(values, np.full(values.shape[1], 1 / values.shape[1]))


@pytest.mark.parametrize(("wins", "losses"), [(4, 0), (12, 4), (20, 15), (5, 5)])
def test_paired_test_matches_mcnemar_for_one_seed(wins, losses):
    first = np.arange(400) >= losses
    second = (np.arange(400) < losses) | (np.arange(400) >= wins + losses)
    exact = stats.binomtest(wins, wins + losses).pvalue
    assert run_paired_test(make_outcomes(first), make_outcomes(second))["p"] == pytest.approx(
        exact, abs=0.015
    )


def test_paired_test_is_unchanged_by_repeated_seed():
    first, second = np.random.default_rng(0).random((2, 1, 200)) < [[[0.9]], [[0.8]]]
    repeated = run_paired_test(
        make_outcomes(first.repeat(10, 0)), make_outcomes(second.repeat(10, 0))
    )
    assert repeated == pytest.approx(run_paired_test(make_outcomes(first), make_outcomes(second)))


@pytest.mark.parametrize(("seed_std", "clip_std"), [(0.5, 0), (0, 1.5), (0.3, 1)])
def test_paired_test_controls_false_positives_and_has_power(seed_std, clip_std):
    random = np.random.default_rng(0)

    def sample_outcomes(mean_logit):
        noise = random.normal(0, seed_std, (3, 1)) + random.normal(0, clip_std, 400)
        return make_outcomes(mean_logit + noise + random.logistic(size=(3, 400)) > 0)

    assert (
        np.mean(
            [
                run_paired_test(sample_outcomes(1), sample_outcomes(1))["p"] < 0.05
                for _ in range(300)
            ]
        )
        < 0.07
    )
    assert (
        np.mean(
            [run_paired_test(sample_outcomes(3), sample_outcomes(-1))["low"] > 0 for _ in range(30)]
        )
        > 0.8
    )


@pytest.mark.parametrize("correct_count", [0, 320, 400])
def test_estimate_accuracy_matches_wilson_for_one_seed(correct_count):
    actual = estimate_accuracy(make_outcomes(np.arange(400) < correct_count))
    wilson = stats.binomtest(correct_count, 400).proportion_ci(method="wilson")
    assert (actual["low"], actual["high"]) == pytest.approx(tuple(wilson), abs=5e-4)


def test_outcomes_weight_folds_equally_and_merge_shared_clips():
    def make_scores(ids, labels):
        return Scores(("x", "y"), tuple(ids), np.array(labels), np.tile([1.0, 0], (len(ids), 1)))

    outcomes = Outcomes.from_scores(
        [[make_scores("ab", [0, 0]), make_scores("bcde", [1, 1, 1, 0])]]
    )
    assert outcomes.by_seed == pytest.approx([(1 + 0.25) / 2]) and len(outcomes.weights) == 5


def test_paired_test_over_subjects_matches_t_test_of_subject_means():
    random, subjects = np.random.default_rng(0), np.repeat(list("abcdef"), 500)
    rates = np.repeat([[0.5, 0.9, 0.6, 0.95, 0.7, 0.4], [0.6] * 6], 500, axis=1)
    first, second = (
        replace(make_outcomes(random.random(3000) < row), subjects=subjects) for row in rates
    )
    expected = stats.ttest_1samp((first - second).values.reshape(6, -1).mean(1), 0)
    actual = run_paired_test(first, second)
    assert actual["p"] == pytest.approx(expected.pvalue, abs=0.01)
    interval = tuple(expected.confidence_interval())
    assert (actual["low"], actual["high"]) == pytest.approx(interval, abs=1e-3)
    assert run_paired_test(replace(first, subjects=None), second)["p"] < 0.001 < actual["p"]


def test_holm_adjusts_in_order():
    assert adjust_p_values_holm([0.04, 0.01, 0.03, 0.9]) == pytest.approx([0.09, 0.04, 0.09, 0.9])
