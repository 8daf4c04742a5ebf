"""Format metrics as text."""

import re
from collections.abc import Mapping
from typing import Any

_METRIC_NAMES = {
    "top1": "Top-1",
    "top5": "top-5",
    "macro_f1": "macro-F1",
    "mean_class_accuracy": "mean class accuracy",
}


def format_accuracy(split_name: str, metrics: Mapping[str, Any]) -> str:
    """Format the result of ``Scores.metrics``, in which runs of format 1 lack some keys."""
    parts = [
        f"{name} {metrics[key]:.1%}"
        for key, name in _METRIC_NAMES.items()
        if key in metrics and (key != "top5" or len(metrics["per_class"]) > 5)
    ]
    text = f"{', '.join(parts)} on {metrics['clips']:,} {split_name} clips."
    if "without_repeats" not in metrics:
        return text
    if not (others := metrics["without_repeats"]):
        return f"{text} All of them repeat training clips."
    return (
        f"{text} Without the {metrics['clips'] - others['clips']:,} that repeat training clips, "
        f"top-1 is {others['top1']:.1%} on {others['clips']:,}."
    )


def escape_csv_text(text: str) -> str:
    """Prefix an apostrophe to text that a spreadsheet would evaluate as a formula."""
    return f"'{text}" if re.match(r"\s*[=+@-]", text) else text
