"""Describe the options of a report's groups, without those that a model does not read."""

from collections.abc import Mapping, Sequence

from benchmarks.experiments.run_groups import Group, get_default_options
from benchmarks.reporting.tables import Table
from hypergraph_ar import config as sections
from hypergraph_ar.config import (
    COMPLETE_OPTIONS,
    SCENE_OPTIONS,
    SHARED_TRAINING_OPTIONS,
    format_option_value,
)
from hypergraph_ar.models.registry import get_model_spec
from hypergraph_ar.runs.directory import RunDirectory

_SPD_MODELS = "msnet", "spdnet", "tangent"
_GRAPH_NETWORKS = "stgcn", "hgcn", "ctrgcn", "stgcnpp", "hypergcn", "ddnet"
_SKELETON_OPTIONS = "coords", "normalise", "streams", "crop", "rotate", "stretch", "mirror", "views"
_SPD_NETWORK_OPTIONS = "spd_depth", "spd_sizes", "spd_threshold", "spd_normalise"


def _list_unused_options(run: RunDirectory) -> set[str]:
    config, spec = run.config, get_model_spec(run.config.model)
    model, is_spd = config.model.removesuffix("-narrow"), config.model in _SPD_MODELS
    rules = [
        (True, ("seed", "protocol", "device")),
        (model != "3mformer", sections.ThreeMformerOptions.model_fields),
        (model not in _GRAPH_NETWORKS, sections.GraphNetworkOptions.model_fields),
        (not is_spd, sections.SPDOptions.model_fields),
        (not spec.uses_hypergraph, sections.HypergraphOptions.model_fields),
        (
            not spec.create_optimizer,
            sections.TrainingOptions.model_fields.keys() - {"weight_decay"},
        ),
        (config.architecture == "geometric", COMPLETE_OPTIONS),
        (config.architecture == "complete", ("coupled_attention",)),
        (model != "msnet", ("spd_variant", "spd_windows")),
        (model == "tangent", (*_SPD_NETWORK_OPTIONS, "stiefel_learning_rate")),
        (is_spd, ("dropout", "nesterov")),
        (model == "ddnet", ("streams",)),
        (config.normalise != "scene", SCENE_OPTIONS),
        (not run.layout.is_skeleton, (*_SKELETON_OPTIONS, *SCENE_OPTIONS)),
        (config.schedule != "steps", ("milestones",)),
        (config.optimiser != "sgd", ("nesterov",)),
    ]
    return {name for is_unused, names in rules if is_unused for name in names}


def _format_value(run: RunDirectory, name: str, value: object) -> str:
    if name == "optimiser" and run.config.model in _SPD_MODELS:
        return "Riemannian SGD" if value == "sgd" else "Riemannian Adam"
    if isinstance(value, bool):
        return str(value).lower()
    return "" if value is None else format_option_value(value)


def format_used_options(group: Group) -> dict[str, str]:
    """Format the options that the group's model reads. A fusion lists its members' values."""
    values: dict[str, dict[str, None]] = {}
    for run in group.first.member_runs:
        unused = _list_unused_options(run)
        for name, value in run.config.model_dump(mode="json").items():
            if name not in unused:
                values.setdefault(name, {})[_format_value(run, name, value) or "–"] = None
    return {name: " / ".join(texts) for name, texts in values.items()}


def describe_training_options(groups: Sequence[Group], names: Mapping[str, str]) -> list[str]:
    """Name the presets that the groups follow, and the shared options in which they differ."""
    (first, *others), notes = groups, []
    expected = format_used_options(first)
    for group in others:
        actual = format_used_options(group)
        shared = (name for name in SHARED_TRAINING_OPTIONS if name in actual and name in expected)
        if differing := [name for name in shared if actual[name] != expected[name]]:
            notes.append(
                f"{names[group.label]} differs from {names[first.label]} in {', '.join(differing)}."
            )
    if others and not notes:
        notes.append("All entries share their preprocessing, augmentation and training options.")
    by_preset: dict[str, dict[str, None]] = {}
    specific: dict[str, None] = {}
    for group in groups:
        for run in group.first.member_runs:
            if run.config.preset != "default":
                by_preset.setdefault(run.config.preset, {})[names[group.label]] = None
            if not get_model_spec(run.config.model).uses_shared_training_options:
                specific[names[group.label]] = None
    for preset, members in by_preset.items():
        listed = "all entries" if others and len(members) == len(groups) else "; ".join(members)
        notes.append(f"With preset {preset}: {listed}.")
        if preset == "complete":
            notes[-1] += (
                " That is the paper's architecture without hyperedge geometry, which any of "
                f"{', '.join(COMPLETE_OPTIONS)} selects."
            )
    if specific:
        notes.append(
            "With model-specific training options, and for SPD models a covariance descriptor: "
            f"{'; '.join(specific)}."
        )
    return notes


def build_options_table(groups: Sequence[Group], names: Mapping[str, str]) -> Table:
    """Tabulate the training options, and those that differ between groups or from a default."""
    columns = [format_used_options(group) for group in groups]
    shown = set(SHARED_TRAINING_OPTIONS)
    for run in (run for group in groups for run in group.first.member_runs):
        defaults, actual = get_default_options(run.config), run.config.model_dump(mode="json")
        shown.update(name for name in actual if actual[name] != defaults[name])
        shown.update(run.config.model_extra or ())  # They may have no default.
    rows = []
    for name in dict.fromkeys(
        ["model", "preset", *(name for column in columns for name in column)]
    ):
        values = {column[name] for column in columns if name in column}
        is_notable = name in shown or (name == "preset" and values != {"default"})
        if name == "model" or len(values) > 1 or (is_notable and values != {"–"}):
            rows.append([name, *(column.get(name, "–") for column in columns)])
    caption = "Options. A dash is unset or does not apply; options not listed have their defaults."
    return Table("options", caption, ["Option", *(names[group.label] for group in groups)], rows)
