"""The ablation studies. Each is a list of entries, whose first is tested against the others."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, get_args

from benchmarks.experiments.comparison import train_and_report
from benchmarks.experiments.model_entries import Entry
from benchmarks.experiments.runner import Data
from benchmarks.reporting.display_names import format_display_name
from benchmarks.reporting.report import Report
from hypergraph_ar.config import Config, Tokens, format_option_value
from hypergraph_ar.errors import InputError, make_unknown_name_error

# Sparse builders are combined with the single joints, so that every joint is covered.
_SPARSE = "bones", "bones+parts", "khop", "mirror", "knn", "comoving"
_BUILDERS = "landmarks", "auto", "paths", "connected", *(f"joints+{name}" for name in _SPARSE)


def _create_entries(model: str, option: str, *values: Any) -> list[Entry]:
    """Create one entry per value, by default per choice of ``option``; the default is first."""
    field = Config.model_fields[option]
    ordered = sorted(values or get_args(field.annotation), key=lambda v: v != field.default)
    return [
        Entry(model, {option: v}, f"{option}={format_option_value(v) or 'none'}") for v in ordered
    ]


_ALL_TOKENS = tuple(sorted(get_args(Tokens)))
_GEOMETRY_NAMES = {
    "default": "With HoT and attention",
    "layers=0": "Without HoT",
    "coupled_attention=false": "Without coupled attention",
    "preset=lite": "Without both (lite)",
}
STUDIES = {
    "geometry": [
        Entry("3mformer", {}, "default"),
        Entry("3mformer", {"layers": 0}, "layers=0"),
        Entry("3mformer", {"coupled_attention": "false"}, "coupled_attention=false"),
        Entry("3mformer", {"preset": "lite"}, "preset=lite"),
    ],
    "orders": _create_entries(
        "3mformer", "orders", *((n,) for n in range(1, 6)), (3, 4), (1, 2), (1, 2, 3)
    ),
    "variants": _create_entries("3mformer", "variant"),
    "time-pooling": _create_entries("3mformer", "time_pooling"),
    "edge-pooling": _create_entries("3mformer", "edge_pooling"),
    "tokens": [
        Entry("3mformer", {"tokens": _ALL_TOKENS}, "tokens=all"),
        *_create_entries("3mformer", "tokens", (), *((kind,) for kind in _ALL_TOKENS)),
    ],
    "backbone": _create_entries("3mformer", "backbone"),
    "hypergraphs": _create_entries("3mformer", "hypergraph", *_BUILDERS),
    "msnet": _create_entries("msnet", "spd_variant"),
    "msnet-depth": _create_entries("msnet", "spd_depth", 1, 2, 3),
}


def ablate(
    data: Data,
    study: str,
    out: str | Path,
    *,
    costs: bool = False,
    names: Mapping[str, str] | None = None,
    **options: Any,
) -> Report:
    """Run one of ``STUDIES``. The other arguments are those of :func:`compare`."""
    study = study.lower().replace("_", "-")
    if study not in STUDIES:
        raise make_unknown_name_error("study", study, STUDIES)
    entries = STUDIES[study]
    if varied := options.keys() & {name for entry in entries for name in entry.options}:
        raise InputError(f"The {study} study varies {min(varied)}. Omit that option.")
    title = f"Ablation of {format_display_name(entries[0].model)}: {study}"
    report = Report.create(out, f"ablate-{study}", title)
    names = {**(_GEOMETRY_NAMES if study == "geometry" else {}), **(names or {})}
    return train_and_report(report, data, entries, costs, names=names, **options)
