import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from pyriemann.estimation import Covariances
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline

import spd


def generate_trials(channels=4):
    """Generate signals in volts, in which the first channel's amplitude gives the class."""
    signals = np.random.default_rng(0).normal(size=(60, channels, 100)) * 1e-5
    signals[::2, 0] *= 2
    return signals, np.array(["left", "right"] * 30)


@pytest.mark.parametrize("channels", [1, 6])
def test_classifier_learns_in_pyriemann_pipeline(channels):
    pipeline = make_pipeline(Covariances(), spd.MSNetClassifier(random_state=0))
    assert cross_val_score(pipeline, *generate_trials(channels), cv=2).min() > 0.9


def test_classifier_learns_unbalanced_classes_from_small_matrices():
    signals, labels = generate_trials(2)
    keep = (labels == "left") | (np.arange(60) < 12)
    x = Covariances().transform(signals)
    classifier = spd.MSNetClassifier(random_state=0).fit(x[keep], labels[keep])
    assert classifier.score(x[~keep], labels[~keep]) > 0.9
    assert classifier.loss_curve_[-1] < 0.6 * classifier.loss_curve_[0]


def test_classifier_is_reproducible_picklable_and_preserves_global_rng():
    signals, labels = generate_trials()
    x, state = Covariances().transform(signals), torch.get_rng_state()
    first, second, other = (
        spd.MSNetClassifier(recipe=spd.Recipe(epochs=2), random_state=seed).fit(x, labels)
        for seed in (1, 1, 2)
    )
    assert torch.equal(torch.get_rng_state(), state)
    scores = first.predict_proba(x)
    np.testing.assert_allclose(scores.sum(1), 1)
    assert np.array_equal(pickle.loads(pickle.dumps(second)).predict_proba(x), scores)
    assert not np.array_equal(other.predict_proba(x), scores)


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        (np.ones((2, 3, 3)), [1, 1], "two classes"),
        (np.ones((2, 3, 3)), [0, 1, 0], "one class label"),
        (np.ones((2, 3, 3)), [0.5, 1.2], "one class label"),
        (np.ones((2, 3, 50)), [0, 1], "square"),
        (np.ones((2, 3)), [0, 1], "samples, n, n"),
        ([np.eye(2), np.eye(3)], [0, 1], "of one size"),
        ([np.eye(2), np.tri(2)], [0, 1], "Matrix 1 is not symmetric"),
    ],
)
def test_fit_rejects_invalid_input(x, y, message):
    with pytest.raises(spd.SPDInputError, match=message):
        spd.MSNetClassifier().fit(x, y)


def test_predict_before_fit_raises_not_fitted_error():
    with pytest.raises(NotFittedError):
        spd.MSNetClassifier().predict(np.eye(3)[None])


def test_import_does_not_load_sklearn_or_pyriemann():
    code = (
        "import spd, sys; assert not {'sklearn', 'pyriemann', 'hypergraph_ar'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True, cwd=Path(spd.__file__).parents[1])
