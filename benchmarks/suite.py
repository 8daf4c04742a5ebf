"""The validation suite, on which every default is chosen: ``python -m benchmarks.suite``."""

import logging
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

from benchmarks.experiments.model_entries import Entry, parse_entries, split_items
from benchmarks.experiments.runner import run_experiment
from benchmarks.experiments.significance import Outcomes, run_paired_test
from hypergraph_ar.cli.options import Settings
from hypergraph_ar.cli.output import print_table
from hypergraph_ar.config import parse_options
from hypergraph_ar.data.loading import load
from hypergraph_ar.errors import InputError, make_unknown_name_error

#: Each dataset's tasks. None reads a test clip, except that all of jhmdb14 is a tuning set.
TASKS: dict[str, list[dict[str, Any]]] = {
    "nw-ucla": [{"protocol": "view1-view2"}, {"protocol": "view2-view1"}],
    "msraction3d": [{"validation": 0.4}],
    "humanact34": [{"validation": 0.3}],
    "lsa64": [{"validation": 0.4}],
    "jhmdb14": [{}],
}


def run_suite(
    root: Path, out: Path, entry: Entry, seeds: int, names: list[str], options: dict[str, Any]
) -> list[Outcomes]:
    """Train the missing runs of one entry, and return its outcomes on each named dataset."""
    outcomes = []
    for name in names:
        if name not in TASKS:
            raise make_unknown_name_error("dataset", name, TASKS)
        data = load(root / name)
        grids = [
            run_experiment(data, [entry], seeds, out / name, options | task)[0].grid
            for task in TASKS[name]
        ]
        rows = zip(*grids, strict=True)
        outcomes.append(Outcomes.from_scores([[r.held_out_scores for (r,) in row] for row in rows]))
    return outcomes


def pool_datasets(outcomes: list[Outcomes]) -> Outcomes:
    """Concatenate the datasets' clips, with an equal total weight for each dataset."""
    weights = np.concatenate([part.weights for part in outcomes]) / len(outcomes)
    return Outcomes(np.concatenate([part.values for part in outcomes], 1), weights)


def main(
    root: Annotated[Path, typer.Argument(help="Contains one directory for each dataset.")],
    out: Annotated[Path, typer.Option(help="The directory of the runs. Finished ones are reused.")],
    models: Annotated[str, typer.Option(help="Entries, as for `compare`.")] = "3mformer",
    seeds: Annotated[str, typer.Option(help="The seed count, or one for each entry.")] = "3",
    datasets: Annotated[str, typer.Option(help="A subset of the suite.")] = ",".join(TASKS),
    settings: Settings = None,
) -> None:
    """Print each entry's top-1, and its difference from the first, paired by clip."""
    entries, names, counts = parse_entries(models), split_items(datasets), split_items(seeds)
    if len(counts) not in (1, len(entries)) or not all(map(str.isdecimal, counts)):
        raise InputError(f"seeds must be 1 or {len(entries)} integers, got {seeds}.")
    rows, pooled = list[list[str]](), list[Outcomes]()
    for entry, count in zip(entries, counts * len(entries), strict=False):
        outcomes = run_suite(root, out, entry, int(count), names, parse_options(settings))
        pooled.append(pool_datasets(outcomes))
        cells = [f"{100 * part.by_seed.mean():.1f}" for part in (*outcomes, pooled[-1])]
        test = {key: 100 * value for key, value in run_paired_test(pooled[-1], pooled[0]).items()}
        difference = "{mean:+.1f} ({low:+.1f} to {high:+.1f})".format(**test) if rows else ""
        rows.append([entry.name, count, *cells, difference])
    print_table(["Model", "Seeds", *names, "Mean", "Difference (95% interval)"], rows)


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    typer.run(main)
