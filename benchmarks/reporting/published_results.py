"""Figures printed in Wang and Koniusz, "3Mformer" (CVPR 2023). None was measured here."""

from collections.abc import Mapping, Sequence

from benchmarks.reporting.tables import Table, format_number
from hypergraph_ar.runs.directory import RunDirectory

_ATTRIBUTION = "Published by Wang and Koniusz (CVPR 2023), not measured here"
# By format, number of classes and protocol, from Tables 3, 4 and 7.
_TOP1: dict[tuple[str, int, str | None], dict[str, float]] = {
    ("nw-ucla", 10, "xview"): {
        "Shift-GCN": 94.6,
        "CTR-GCN": 96.5,
        "InfoGCN": 97.0,
        "3Mformer": 97.8,
    },
    ("msraction3d", 20, "xsub"): {"Order 2": 73.82, "Order 3": 63.64, "Order 4": 55.27},
    ("ntu", 60, "xsub"): {"ST-GCN": 81.5, "CTR-GCN": 92.4, "3Mformer": 94.8},
    ("ntu", 60, "xview"): {"ST-GCN": 88.3, "CTR-GCN": 96.8, "3Mformer": 98.7},
    ("ntu", 120, "xsub"): {"ST-GCN": 70.7, "CTR-GCN": 88.9, "3Mformer": 92.0},
    ("ntu", 120, "xset"): {"ST-GCN": 73.2, "CTR-GCN": 90.6, "3Mformer": 93.8},
}
_NOISE = {"ST-GCN": (81.5, 74.9, 69.2, 50.1), "3Mformer": (94.8, 91.9, 89.5, 86.8)}


def _build_table(caption: str, columns: list[str], top1: Mapping[str, Sequence[float]]) -> Table:
    rows: list[list] = [
        [f"{name} (published)", *(format_number(value, "") for value in values)]
        for name, values in top1.items()
    ]
    return Table("published", f"{_ATTRIBUTION}. {caption}", ["Model", *columns], rows)


def build_published_accuracy_tables(run: RunDirectory) -> list[Table]:
    """Build the table for the run's test protocol, if the paper reports it."""
    top1 = _TOP1.get((run.metadata.data.format, len(run.classes), run.config.protocol))
    if not top1 or run.evaluation_split != "test":
        return []
    caption = "The training options are those of each model's authors."
    return [_build_table(caption, ["Top-1, %"], {name: (value,) for name, value in top1.items()})]


def build_published_noise_table() -> Table:
    """Build the paper's Table 6."""
    caption = "Top-1 in % on NTU-60 X-Sub, with noise on the ankles of a σ that is not stated."
    return _build_table(caption, ["Clean", "×1", "×1.5", "×2"], _NOISE)
