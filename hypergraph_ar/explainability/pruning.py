"""Keep the hyperedges that matter most to a trained run."""

import logging
from dataclasses import dataclass
from itertools import batched
from pathlib import Path

import torch

from hypergraph_ar.data.dataset import Dataset
from hypergraph_ar.errors import InputError
from hypergraph_ar.hypergraphs.hypergraph import Hypergraph, check_count
from hypergraph_ar.inference.evaluation import load_run_dataset, select_split_clips
from hypergraph_ar.runs.run import Run, to_run
from hypergraph_ar.training.attribution import BATCH_HYPEREDGES, attribute, get_hyperedge_model

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class PruningResult:
    """The selected hyperedges, and each one's fraction of the run's total importance."""

    hypergraph: Hypergraph
    importance: tuple[float, ...]


def compute_importance(run: Run, data: str | Path | Dataset | None = None) -> list[float]:
    """Compute each hyperedge's fraction of absolute true-class attribution on training clips."""
    get_hyperedge_model(run.recogniser)
    clips = select_split_clips(run, load_run_dataset(run, data), "train")
    log.info(f"Ranking {len(run.hypergraph):,} hyperedges on {len(clips):,} training clips.")
    # The labels that the run was trained on, even if the files have been relabeled since.
    labels = map(run.classes.index, run.directory.split.train.labels)
    batch_size = min(max(BATCH_HYPEREDGES // len(run.hypergraph), 1), run.config.batch_size)
    total = torch.zeros(len(run.hypergraph), dtype=torch.float64)
    for batch in batched(clips, batch_size, strict=False):
        total += attribute(run.recogniser, batch, [next(labels) for _ in batch]).sum(2).abs().sum(0)
    return (total / (total.sum() or 1)).tolist()


def prune(
    run: str | Path | Run, keep: int, data: str | Path | Dataset | None = None
) -> PruningResult:
    """Select the ``keep`` most important hyperedges, with their order, names and weights unchanged.

    Args:
        data: The run's dataset, if it has moved or was passed in memory.
    """
    check_count(keep)
    run = to_run(run)
    run.directory.check_not_fused("prune")
    get_hyperedge_model(run.recogniser)
    if keep > len(run.hypergraph):
        raise InputError(
            f"keep must be <= {len(run.hypergraph):,}, the run's hyperedge count, got {keep}."
        )
    importance = compute_importance(run, data)
    indices = sorted(run.hypergraph.rank_edges(importance)[:keep])
    return PruningResult(
        run.hypergraph.select(indices), tuple(importance[index] for index in indices)
    )
