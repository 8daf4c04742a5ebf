"""The ``inspect`` command."""

import logging
from pathlib import Path
from typing import Annotated, Any

import typer

from hypergraph_ar.cli.options import Data, Force, Json, LayoutName, Pattern
from hypergraph_ar.cli.output import print_json, print_table
from hypergraph_ar.errors import InputError

log = logging.getLogger(__name__)
_MAX_LISTED = 10


def run_command(
    data: Data,
    layout: LayoutName = None,
    pattern: Pattern = None,
    draw: Annotated[
        Path | None,
        typer.Option(help="Draw a clip: frames as .png, .svg or .pdf, or an animation as .gif."),
    ] = None,
    clip: Annotated[
        str | None, typer.Option(help="The id or index of the clip to draw; by default the first.")
    ] = None,
    force: Force = False,
    strict: Annotated[
        bool, typer.Option("--strict", help="Stop at a bad file, instead of skipping it.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Report a dataset's contents and problems, or draw one of its clips."""
    if clip is not None and draw is None:
        raise InputError("--clip selects the clip to draw. Add --draw FILE.")
    from hypergraph_ar.data.loading import load
    from hypergraph_ar.data.summary import describe_dataset
    from hypergraph_ar.utils.io import check_no_overwrite

    if draw:
        check_no_overwrite(draw, force)
    dataset = load(data, layout, pattern, strict=strict)
    if draw:
        from hypergraph_ar.data.plotting import draw_clip

        selected = dataset[0 if clip is None else dataset.find_index(clip)]
        draw_clip(selected, draw)
        log.info(f"Drew {selected.id} in {draw}.")
    report = describe_dataset(dataset)
    if as_json:
        print_json(report)
    else:
        _print_report(report)


def _print_report(report: dict[str, Any]) -> None:
    frames, missing = report["frames"], report["missing"]
    worst = sorted(missing["by_joint"].items(), key=lambda item: -item[1])[:3]
    most = ", ".join(f"{joint} {fraction:.1%}" for joint, fraction in worst)
    unlabeled = f" ({report['unlabelled']:,} with no label)" if report["unlabelled"] else ""
    origin = f", cut from {report['recordings']:,} recordings" if report["recordings"] else ""
    facts = {
        "Format": report["format"],
        "Layout": "{layout}, {joints} joints of {coords} coordinates".format(**report),
        "Clips": f"{report['clips']:,}{unlabeled}{origin}",
        "Classes": len(report["classes"]),
        "Subjects": report["subjects"] or "not known",
        "Frames": f"{frames['min']:,} to {frames['max']:,}, median {frames['median']:g}",
        "People": ", ".join(f"{n} in {clips:,} clips" for n, clips in report["people"].items()),
        "Missing": f"{missing['joints']:.1%} of joints{most and f' (most: {most})'}; "
        f"{missing['empty_frames']:,} frames with no person",
        "Repeats": f"{report['repeated_clips']:,} clips are identical to an earlier one",
    }
    for name, fact in facts.items():
        print(f"{name:<9} {fact}")
    splits = report["splits"]
    if splits:
        print()
        print_table(
            ["protocol", "train", "test", "duplicates", "shared subjects", "description"],
            (
                (
                    name,
                    split["train"],
                    split["test"],
                    len(split["duplicates"]),
                    len(split["shared_subjects"]) if report["subjects"] else "not known",
                    split["about"],
                )
                for name, split in splits.items()
            ),
        )
    if report["classes"]:
        print()
        print_table(["class", "clips"], report["classes"].items())
    duplicates = [
        f"{name}: test clip {test} is training clip {train}"
        for name, split in splits.items()
        for train, test in split["duplicates"]
    ]
    _print_list("Duplicates across splits", duplicates, _MAX_LISTED)
    _print_list("Skipped", report["skipped"], _MAX_LISTED)
    _print_list("Notes", report["notes"], len(report["notes"]))


def _print_list(title: str, lines: list[str], limit: int) -> None:
    if lines:
        print(f"\n{title} ({len(lines):,})", *lines[:limit], sep="\n  ")
    if len(lines) > limit:
        print(f"  and {len(lines) - limit:,} more, which --json lists")
