"""MSNet as a scikit-learn estimator."""

from typing import Self

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.multiclass import type_of_target
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from spd.models import MSNet
from spd.optim import make_optimizer
from spd.presets import Architecture, Recipe, Variant
from spd.validation import SPDInputError, check_matrices

_PREDICTION_BATCH_SIZE = 256


class MSNetClassifier(ClassifierMixin, BaseEstimator):
    """Classify ``(samples, n, n)`` SPD matrices, such as those of pyriemann's ``Covariances``.

    Args:
        variant: MSNet's configuration. ``"H"`` is SPDNet.
        architecture: By default, chosen from ``n``.
        recipe: By default, ``Recipe()``.
        random_state: Seeds the weights and the order of the batches.

    Attributes:
        classes_: The labels, in the order of ``predict_proba``'s columns.
        model_: The trained :class:`spd.MSNet`.
        loss_curve_: Mean training loss of each epoch.
    """

    def __init__(
        self,
        variant: Variant = "MS",
        architecture: Architecture | None = None,
        recipe: Recipe | None = None,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.variant = variant
        self.architecture = architecture
        self.recipe = recipe
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Train a new network."""
        x, labels = _as_matrices(X), np.asarray(y)
        if labels.shape != (len(x),) or type_of_target(labels) not in ("binary", "multiclass"):
            raise SPDInputError(
                f"Expected one class label for each of {len(x)} matrices, "
                f"got {labels.dtype} values of shape {labels.shape}."
            )
        classes, targets = np.unique(labels, return_inverse=True)
        if len(classes) < 2:
            raise SPDInputError(f"Training needs two classes or more, got {classes.tolist()}.")
        seed = check_random_state(self.random_state).randint(2**31 - 1)
        with torch.random.fork_rng(devices=[]), torch.enable_grad():
            torch.default_generator.manual_seed(seed)
            model = MSNet(self.architecture or x.shape[-1], len(classes), self.variant)
            recipe = self.recipe or Recipe()
            self.loss_curve_ = _train_model(model, x, torch.from_numpy(targets), recipe)
        self.classes_, self.model_ = classes, model.eval()
        return self

    def predict_proba(self, X: ArrayLike) -> NDArray[np.float64]:
        """Return class probabilities, ``(samples, classes)``."""
        check_is_fitted(self)
        with torch.no_grad():
            logits = [self.model_(batch) for batch in _as_matrices(X).split(_PREDICTION_BATCH_SIZE)]
        return torch.cat(logits).double().softmax(-1).numpy()

    def predict(self, X: ArrayLike) -> NDArray[np.generic]:
        """Return the most probable label of each matrix."""
        best = self.predict_proba(X).argmax(-1)
        return self.classes_[best]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array, tags.input_tags.three_d_array = False, True
        return tags


def _as_matrices(X: ArrayLike) -> Tensor:
    try:
        x = torch.from_numpy(np.asarray(X).astype(np.float64, order="C", casting="same_kind"))
    except (TypeError, ValueError) as error:
        raise SPDInputError(f"Expected real matrices of one size: {error}") from error
    if x.ndim != 3:
        raise SPDInputError(f"Expected matrices (samples, n, n), got shape {tuple(x.shape)}.")
    return check_matrices(x)  # Before batching, so that an error has the sample's index in X.


def _train_model(model: MSNet, x: Tensor, targets: Tensor, recipe: Recipe) -> list[float]:
    optimizer = make_optimizer(model.parameters(), recipe)
    scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, recipe.lr_factor)
    criterion = torch.nn.CrossEntropyLoss(label_smoothing=recipe.label_smoothing)
    curve = []
    for epoch in range(recipe.epochs):
        total = 0.0
        for batch in torch.randperm(len(x)).split(recipe.batch_size):
            optimizer.zero_grad()
            loss = criterion(model(x[batch]), targets[batch])
            if not loss.isfinite():
                raise SPDInputError(f"The loss is {loss.item()} in epoch {epoch + 1}. Lower `lr`.")
            loss.backward()
            optimizer.step()
            total += loss.item() * len(batch)
        scheduler.step()
        curve.append(total / len(x))
    return curve
