"""The learning curve of a run with validation clips."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from matplotlib.ticker import MaxNLocator

from hypergraph_ar.utils.plotting import create_figure


def plot_learning_curve(history: Sequence[Mapping[str, float]], path: Path) -> None:
    """Plot the losses and the validation accuracy of each epoch of ``history`` that has them."""
    with create_figure(path, 7.5, 3) as figure:
        loss_axes, accuracy_axes = figure.subplots(1, 2, sharex=True)
        for axes, key, scale, label, color in (
            (loss_axes, "loss", 1, "Training objective", "C0"),
            (loss_axes, "validation_loss", 1, "Validation cross-entropy", "C1"),
            (accuracy_axes, "validation_top1", 100, None, "C1"),
        ):
            points = {epoch: scale * row[key] for epoch, row in enumerate(history, 1) if key in row}
            axes.plot(list(points), list(points.values()), ".-", ms=3, label=label, color=color)
            axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1))
        loss_axes.set(xlabel="Epoch", ylabel="Loss", ylim=(0, None))
        loss_axes.legend(frameon=False)
        accuracy_axes.set(xlabel="Epoch", ylabel="Validation top-1 (%)", ylim=(0, 102))
