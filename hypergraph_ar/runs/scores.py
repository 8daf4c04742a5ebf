"""Per-clip scores and the accuracy figures that follow from them."""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from hypergraph_ar.errors import InputError
from hypergraph_ar.utils.io import write_bytes

_SAVED_FIELDS = "classes", "ids", "labels", "probabilities"


@dataclass(frozen=True, eq=False)
class Scores:
    """Probabilities ``(clips, classes)`` for labeled clips; ``labels`` index ``classes``.

    Args:
        repeats_training: Whether each clip has the content of a training clip. ``evaluate`` sets
            it, and it is not saved.
    """

    classes: tuple[str, ...]
    ids: tuple[str, ...]
    labels: NDArray[np.int64]
    probabilities: NDArray[np.float32]
    repeats_training: NDArray[np.bool_] | None = None

    def __post_init__(self) -> None:
        if len(invalid_rows := np.flatnonzero(~np.isfinite(self.probabilities).all(1))):
            raise InputError(
                f"The model's scores for clip {self.ids[invalid_rows[0]]!r} are not finite. Check "
                "its coordinate range, or train again with a lower learning_rate."
            )

    @property
    def predicted(self) -> NDArray[np.int64]:
        return self.probabilities.argmax(1)

    def is_correct(self, k: int = 1) -> NDArray[np.bool_]:
        """Test whether each clip's label is in its top ``k``. Ties go to the lower class index."""
        top_k = np.argsort(-self.probabilities, axis=1, kind="stable")[:, :k]
        return np.asarray((top_k == self.labels[:, None]).any(1))

    def confusion(self) -> NDArray[np.int64]:
        """Count clips by (true class, predicted class)."""
        counts = np.zeros((len(self.classes),) * 2, np.int64)
        np.add.at(counts, (self.labels, self.predicted), 1)
        return counts

    def metrics(self) -> dict[str, Any]:
        """Compute top-1, top-5, macro-F1, and the accuracy of each class with its mean.

        A class with no clip has the accuracy ``None``, and counts in macro-F1 only if it is
        predicted. If clips repeat training clips, ``without_repeats`` has the others' metrics.
        """
        confusion = self.confusion()
        correct, actual, predicted = confusion.diagonal(), confusion.sum(1), confusion.sum(0)
        per_class = {
            name: float(correct[index] / actual[index]) if actual[index] else None
            for index, name in enumerate(self.classes)
        }
        occurrences = actual + predicted
        metrics: dict[str, Any] = {
            "top1": float(self.is_correct(1).mean()),
            "top5": float(self.is_correct(5).mean()),
            "macro_f1": float(np.mean(2 * correct[occurrences > 0] / occurrences[occurrences > 0])),
            "mean_class_accuracy": float(np.mean(correct[actual > 0] / actual[actual > 0])),
            "clips": len(self.ids),
            "per_class": per_class,
        }
        if self.repeats_training is not None and self.repeats_training.any():
            rows = np.flatnonzero(~self.repeats_training)
            metrics["without_repeats"] = self.select(rows).metrics() if len(rows) else None
        return metrics

    def select(self, rows: Sequence[int] | NDArray[np.integer]) -> Self:
        """Return the scores of the clips at the indices ``rows``."""
        rows = np.asarray(rows, np.int64)
        ids = tuple(self.ids[row] for row in rows)
        repeats = None if self.repeats_training is None else self.repeats_training[rows]
        return type(self)(self.classes, ids, self.labels[rows], self.probabilities[rows], repeats)

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        """Concatenate the clips of ``parts``, which must have the same classes."""
        ids = tuple(name for part in parts for name in part.ids)
        labels = np.concatenate([part.labels for part in parts])
        return cls(parts[0].classes, ids, labels, np.concatenate([p.probabilities for p in parts]))

    def save(self, path: Path) -> None:
        buffer = io.BytesIO()
        arrays = {name: getattr(self, name) for name in _SAVED_FIELDS}
        np.savez(buffer, allow_pickle=False, **arrays)
        write_bytes(path, buffer.getvalue())

    @classmethod
    def load(cls, path: Path) -> Self:
        with np.load(path, allow_pickle=False) as saved:
            classes, ids = (tuple(saved[name].tolist()) for name in ("classes", "ids"))
            return cls(classes, ids, saved["labels"], saved["probabilities"])
