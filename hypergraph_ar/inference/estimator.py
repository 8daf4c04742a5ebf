"""Any skeleton model as a scikit-learn classifier."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d

from hypergraph_ar.data.dataset import Dataset, Split
from hypergraph_ar.errors import InputError
from hypergraph_ar.layouts import Layout, get_layout
from hypergraph_ar.runs.clip_inputs import ClipLike, ClipsLike, iterate_clips, to_clip
from hypergraph_ar.runs.run import classify_clips
from hypergraph_ar.training.train import train


class SkeletonClassifier(ClassifierMixin, TransformerMixin, BaseEstimator):
    """Train on all of ``X``, a sequence of arrays ``([people,] frames, joints, coords)``.

    Clips may differ in length, and NaN marks a missing joint. A ``Clip`` or a file may replace an
    array.

    Args:
        layout: A built-in layout's name, a layout file or a layout.
        options: The keywords of ``train``, such as ``model`` and ``epochs``. Each is a parameter
            for ``set_params``, whether or not it is given here.

    Attributes:
        classes_: The distinct labels, sorted.
        recognizer_: The trained model with its preprocessing, a ``torch.nn.Module``.
    """

    def __init__(self, layout: str | Path | Layout = "ntu", **options: Any) -> None:
        self.layout = layout
        self._options = options

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return ``layout`` and the options that were given."""
        return {"layout": self.layout, **self._options}

    def set_params(self, **params: Any) -> Self:
        """Set ``layout`` or any option. ``fit`` validates them."""
        self.layout = params.pop("layout", self.layout)
        self._options = self._options | params
        return self

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array, tags.input_tags.allow_nan = False, True
        return tags

    def fit(self, X: Iterable[ClipLike], y: ArrayLike) -> Self:
        """Train a new model. Its run directory is temporary."""
        if unsupported := self._options.keys() & {"out", "protocol", "resume"}:
            raise InputError(f"Option {min(unsupported)} does not apply to `fit`. Omit it.")
        labels, layout = column_or_1d(y, warn=True), get_layout(self.layout)
        check_classification_targets(labels)
        classes, indices = np.unique(labels, return_inverse=True)
        if len(classes) < 2:
            raise InputError(f"y must contain two or more classes, got {classes.tolist()}.")
        clips = [to_clip(source, layout, str(index)) for index, source in enumerate(X)]
        data = Dataset.from_arrays(clips, list(map(str, indices)), layout)
        # `train` ends by scoring test clips. That score is discarded, so any clip serves.
        split = Split("all", tuple(range(len(data))), (0,), "All clips are training clips.")
        data = replace(data, classes=tuple(map(str, range(len(classes)))), protocols={"all": split})
        options: dict[str, Any] = {"progress": False} | self._options
        with TemporaryDirectory() as directory:
            run = train(data, directory, **options)
        self.classes_, self.recognizer_ = classes, run.recogniser
        return self

    def predict_proba(self, X: ClipsLike) -> NDArray[np.float32]:
        """Return ``(clips, classes)`` probabilities, in the order of ``classes_``."""
        check_is_fitted(self)
        clips = iterate_clips(X, self.recognizer_.context.layout)
        predictions = classify_clips(self.recognizer_, list(map(str, self.classes_)), clips)
        return np.array([p.scores for p in predictions], np.float32).reshape(-1, len(self.classes_))

    def predict(self, X: ClipsLike) -> NDArray[Any]:
        """Return the most probable label of each clip."""
        indices = self.predict_proba(X).argmax(1)
        return self.classes_[indices]

    def transform(self, X: ClipsLike) -> NDArray[np.float32]:
        """Return the embeddings, ``(clips, features)``."""
        check_is_fitted(self)
        layout = self.recognizer_.context.layout
        return self.recognizer_.compute_embeddings(iterate_clips(X, layout))
