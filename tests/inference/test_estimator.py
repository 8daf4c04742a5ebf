import pickle
import tempfile

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import hypergraph_ar as har
from tests.helpers.datasets import TINY


@pytest.fixture(scope="module")
def data(clips):
    return har.load(clips, "sbu")


@pytest.fixture(scope="module")
def arrays(data):
    return [clip.joints[0] for clip in data]


@pytest.fixture
def classifier():
    return har.SkeletonClassifier("sbu", **TINY | {"epochs": 1})


class ClipRecorder:
    """A loss that records the number of clips in each batch."""

    def __init__(self):
        self.batch_sizes = []

    def __call__(self, logits, labels):
        self.batch_sizes.append(len(labels))
        return logits.square().mean()


def test_fit_uses_all_clips_and_leaves_no_files(classifier, arrays, data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setenv("HYPERGRAPH_AR_CACHE", str(tmp_path / "cache"))
    loss = ClipRecorder()
    classifier.set_params(loss=loss, batch_size=6).fit(arrays, data.labels)
    assert loss.batch_sizes == [6, 6, 6] and not any(tmp_path.iterdir())


@pytest.mark.parametrize("names", [(10, -1, 2), ("b", "10", "nan")], ids=str)
def test_predict_returns_the_given_labels_after_pickling(classifier, arrays, data, names):
    labels = [names[data.classes.index(label)] for label in data.labels]
    classifier.set_params(epochs=15, batch_size=9, embedding=24).fit(arrays, labels)
    restored = pickle.loads(pickle.dumps(classifier))
    assert restored.classes_.tolist() == sorted(names)
    assert restored.predict(arrays).tolist() == labels
    np.testing.assert_array_equal(restored.predict_proba(data), classifier.predict_proba(arrays))
    assert restored.predict_proba([]).shape == (0, 3)


def test_clone_copies_the_options_and_not_the_model(classifier, arrays, data):
    copy = clone(classifier.set_params(seed=3).fit(data, data.labels))
    assert copy.get_params() == classifier.get_params() and "seed=3" in repr(copy)
    with pytest.raises(NotFittedError):
        copy.predict(arrays)


def test_grid_search_sets_options_through_a_pipeline(classifier, arrays, data):
    pipeline = make_pipeline(FunctionTransformer(lambda X: [x[:6] for x in X]), classifier)
    search = GridSearchCV(pipeline, {"skeletonclassifier__channels": [4, 6]}, cv=2)
    best = search.set_params(error_score="raise").fit(arrays, data.labels).best_estimator_[-1]
    assert best.recognizer_.context.config.channels == next(iter(search.best_params_.values()))


def test_transform_feeds_another_classifier_in_cross_validation(classifier, arrays, data):
    pipeline = make_pipeline(classifier.set_params(embedding=24), LogisticRegression())
    padded = np.stack([np.pad(x, ((0, 14 - len(x)), (0, 0), (0, 0)), "edge") for x in arrays])
    assert cross_val_score(pipeline, padded, data.labels, cv=2, error_score="raise").mean() > 0.7


@pytest.mark.parametrize(
    ("options", "labels", "message"),
    [
        ({"epoch": 1}, [0, 1] * 9, "Did you mean 'epochs'"),
        ({"protocol": "loso"}, [0, 1] * 9, "protocol does not apply"),
        ({"layout": "ntu"}, [0, 1] * 9, "15"),
        ({}, [0] * 18, "two or more classes"),
        ({}, [0, 1], "18"),
        ({}, np.linspace(0, 1, 18), "continuous"),
    ],
)
def test_fit_rejects_invalid_input(classifier, arrays, options, labels, message):
    with pytest.raises(ValueError, match=message):
        classifier.set_params(**options).fit(arrays, labels)
