"""The tables of a comparison or ablation report."""

from collections.abc import Sequence

from benchmarks.reporting.tables import (
    Entries,
    Number,
    Table,
    format_change,
    format_number,
    format_p_value,
    format_percent,
    mark_best,
)

#: With fewer classes, top-5 is near 100% for any model.
MIN_TOP5_CLASS_COUNT = 20


def _build_entry_table(
    name: str, caption: str, entries: Entries, columns: dict[str, Sequence[Number]]
) -> Table:
    rows = list(zip((entry["name"] for entry in entries), *columns.values(), strict=True))
    return Table(name, caption, ["Model", *columns], rows, headline=True)


def build_accuracy_table(entries: Entries, split_name: str, interval_text: str) -> Table:
    def format_column(key: str) -> list[Number]:
        return mark_best([format_percent(entry[key]) for entry in entries])

    seed_counts = [len(entry["seeds"]) for entry in entries]
    spread = ": mean ± standard deviation over seeds" if max(seed_counts) > 1 else ""
    caption = f"Accuracy on the {split_name} clips{spread}."
    columns: dict[str, Sequence[Number]] = {
        "Seeds": [format_number(count, "d") for count in seed_counts],
        "Top-1, %": format_column("top1"),
    }
    if len(entries[0]["per_class"]) >= MIN_TOP5_CLASS_COUNT:
        columns["Top-5, %"] = format_column("top5")
    columns["Macro-F1, %"] = format_column("macro_f1")
    columns["Mean class, %"] = format_column("mean_class_accuracy")
    caption += " Mean class is the mean of the classes' accuracies."
    if len(entries) > 1:
        tests = [entry["against_first"] for entry in entries]
        columns["Difference"] = list(map(format_change, tests))
        columns["p"] = [format_p_value(test and test["p_holm"]) for test in tests]
        caption += (
            f" The paired difference in top-1 from the first row is in points, with its "
            f"{interval_text}; p is Holm-adjusted."
        )
    if entries[0]["top1_unseen"]:
        columns["Top-1 unseen, %"] = format_column("top1_unseen")
        caption += " The last column excludes the clips that repeat a training clip."
    return _build_entry_table("accuracy", caption, entries, columns)


def build_cost_table(entries: Entries) -> Table:
    caption = "Costs. Training is the mean of the runs."
    columns: dict[str, Sequence[Number]] = {
        "Parameters": [format_number(entry["parameters"], ",d") for entry in entries],
        "Training, s": [format_number(entry["training_seconds"], ",.1f") for entry in entries],
    }
    if first := entries[0]["costs"]:
        caption += (
            " FLOPs are per clip, in products and convolutions (not eigendecompositions); a "
            "multiply-add is two. Latency is for one clip with preprocessing, at a CPU thread "
            f"count of {first['threads']}. Memory is the peak that a forward and backward pass on "
            f"{first['batch']} clips adds."
        )
        for title, key, spec, scale in (
            ("MFLOPs", "flops", ",.1f", 1e-6),
            ("Latency, ms", "latency_seconds", ".1f", 1e3),
            ("Memory, MB", "peak_bytes", ",.0f", 1e-6),
        ):
            columns[title] = [format_number(entry["costs"][key], spec, scale) for entry in entries]
    return _build_entry_table("costs", caption, entries, columns)


def build_breakdown_table(
    name: str, caption: str, entries: Entries, key: str, row_title: str
) -> Table:
    """Tabulate ``entry[key]``, an accuracy by class or by subject, with one column per entry."""
    rows: list[list[str | Number]] = [
        [row, *mark_best([format_number(entry[key][row], ".1f", 100) for entry in entries])]
        for row in entries[0][key]
    ]
    return Table(name, caption, [row_title, *(entry["name"] for entry in entries)], rows)
