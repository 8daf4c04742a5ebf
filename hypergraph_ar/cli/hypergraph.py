"""The ``hypergraph`` command."""

from pathlib import Path
from typing import Annotated

import typer

from hypergraph_ar.cli.options import Force, Json, LayoutName, Pattern, PlotPath, Protocol
from hypergraph_ar.cli.output import print_json, print_table
from hypergraph_ar.errors import InputError


def check_outputs(out: Path | None, plot_path: Path | None, force: bool) -> None:
    """Raise ``InputError`` if a path has the wrong suffix, or exists without ``force``."""
    from hypergraph_ar.hypergraphs.io import check_suffix
    from hypergraph_ar.utils import plotting
    from hypergraph_ar.utils.io import check_no_overwrite

    if out:
        check_suffix(out)
    if plot_path:
        plotting.check_plot_path(plot_path)
    for path in filter(None, (out, plot_path)):
        check_no_overwrite(path, force)


def run_command(
    spec: Annotated[
        str,
        typer.Argument(
            metavar="[HYPERGRAPH]",
            help="Files or builders, joined by +: landmarks, auto, complete, joints, bones, parts, "
            "mirror, paths, connected, khop:K, and with --data, knn:K and comoving:K.",
        ),
    ] = "auto",
    layout: LayoutName = None,
    data: Annotated[
        Path | None, typer.Option(help="A dataset, for its layout and its training clips.")
    ] = None,
    pattern: Pattern = None,
    protocol: Protocol = None,
    validation: Annotated[
        float | None, typer.Option(help="Also leave out the clips of `train --validation`.")
    ] = None,
    orders: Annotated[
        str | None, typer.Option(help="For builders of any order; 1,2,3 by default.")
    ] = None,
    budget: Annotated[int | None, typer.Option(help="Maximum hyperedges per order.")] = None,
    out: Annotated[Path | None, typer.Option(help="Save it as a JSON file.")] = None,
    plot_path: PlotPath = None,
    force: Force = False,
    as_json: Json = False,
) -> None:
    """Build a hypergraph, summarize it, and save or draw it."""
    from hypergraph_ar.config import Config, parse_options

    options = parse_options(
        None, protocol=protocol, validation=validation, orders=orders, budget=budget
    )
    config = Config.from_options(options)
    if data is None and layout is None:
        raise InputError("A hypergraph requires a layout. Pass --layout, such as ntu, or --data.")
    if data is None and (protocol or validation or pattern):
        raise InputError("--protocol, --validation and --pattern apply to a dataset. Add --data.")
    check_outputs(out, plot_path, force)
    from hypergraph_ar.data.dataset import Subset
    from hypergraph_ar.data.loading import load
    from hypergraph_ar.hypergraphs.factory import build_hypergraph, needs_clips
    from hypergraph_ar.training.config_resolution import resolve_split

    dataset = load(data, layout, pattern) if data else None
    clips = None
    if dataset is not None and (needs_clips(spec) or protocol):
        clips = Subset(dataset, resolve_split(dataset, config).train)
    joints = str(layout) if dataset is None else dataset.layout
    graph = build_hypergraph(spec, joints, config.orders, config.budget, clips or ())
    if out:
        graph.save(out, overwrite=force)
    if plot_path:
        graph.draw(plot_path, overwrite=force)
    degrees = dict(zip(graph.layout.joints, graph.joint_degrees().tolist(), strict=True))
    if as_json:
        summary = {"layout": graph.layout.name, "hyperedges": len(graph), "orders": graph.counts}
        files = {"out": out and str(out), "picture": plot_path and str(plot_path)}
        print_json(summary | {"degrees": degrees, "uncovered": graph.uncovered} | files)
        return
    print_table(
        ["order", "hyperedges", "first"],
        [
            (order, f"{n:,}", graph.of_order(order).get_label(0))
            for order, n in graph.counts.items()
        ],
    )
    print(
        f"\n{len(graph):,} hyperedges on the {len(degrees)} joints of {graph.layout.name}. Joint "
        f"degrees range from {min(degrees.values()):g} to {max(degrees.values()):g}."
    )
    if graph.uncovered:
        print(f"In no hyperedge: {', '.join(graph.uncovered)}.")
    for path in filter(None, (out, plot_path)):
        print(f"Wrote {path}.")
