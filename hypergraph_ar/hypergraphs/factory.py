"""Turn the ``hypergraph`` option into a hypergraph."""

from collections.abc import Callable, Sequence
from pathlib import Path

from hypergraph_ar.data.clip import Clip
from hypergraph_ar.errors import InputError, make_unknown_name_error
from hypergraph_ar.hypergraphs import data_driven_builders, structural_builders
from hypergraph_ar.hypergraphs.hypergraph import Hypergraph, check_count
from hypergraph_ar.hypergraphs.landmarks import build_landmarks
from hypergraph_ar.layouts import Layout, get_layout

# `auto` is complete up to the largest built-in layout, and budgeted beyond it.
AUTO_JOINTS = 33
AUTO_BUDGET = 1000

_LAYOUT_BUILDERS: dict[str, Callable[..., Hypergraph]] = {
    "joints": structural_builders.build_joints,
    "bones": structural_builders.build_bones,
    "parts": structural_builders.build_parts,
    "mirror": structural_builders.build_mirror,
}
_ORDER_BUILDERS = {
    "landmarks": build_landmarks,
    "paths": structural_builders.build_paths,
    "connected": structural_builders.build_connected,
}
_DATA_BUILDERS = {
    "knn": data_driven_builders.build_knn,
    "comoving": data_driven_builders.build_comoving,
}
BUILDERS = ("auto", "complete", *_LAYOUT_BUILDERS, *_ORDER_BUILDERS, "khop", *_DATA_BUILDERS)


def build_hypergraph(
    spec: str | Path,
    layout: Layout | str | Path,
    orders: Sequence[int] = (1, 2, 3),
    budget: int | None = None,
    clips: Sequence[Clip] = (),
) -> Hypergraph:
    """Build the union of the builders and files in ``spec``, such as ``bones+khop:2+mine.yaml``.

    Args:
        orders: The orders of ``auto``, ``complete``, ``landmarks``, ``paths`` and ``connected``.
        budget: The maximum number of hyperedges per order. Higher weights have priority, then
            earlier terms.
        clips: The training clips, which ``knn`` and ``comoving`` measure.
    """
    layout = get_layout(layout)
    if budget is not None:
        check_count(budget)
    hypergraph, priorities = Hypergraph(layout, ()), list[int]()
    for term_index, term in enumerate(_split_terms(spec)):
        part = _build_term(term, layout, orders, budget, clips)
        hypergraph = hypergraph | part if hypergraph.edges else part
        priorities += [-term_index] * (len(hypergraph) - len(priorities))
    if not hypergraph.edges:
        raise InputError(
            f"Hypergraph {str(spec)!r} has no hyperedge on layout {layout.name!r}. Choose another "
            "builder or lower orders, or add bones and mirror pairs to the layout."
        )
    if budget is None:
        return hypergraph
    return hypergraph.budget(budget, list(zip(hypergraph.weights, priorities, strict=True)))


def needs_clips(spec: str | Path) -> bool:
    """Return whether a builder in ``spec`` requires clips."""
    return any(term.lower().partition(":")[0] in _DATA_BUILDERS for term in _split_terms(spec))


def _split_terms(spec: str | Path) -> list[str]:
    is_path = isinstance(spec, Path) or Path(spec).expanduser().is_file()
    return [str(spec)] if is_path else [term.strip() for term in str(spec).split("+")]


def _build_term(
    term: str, layout: Layout, orders: Sequence[int], budget: int | None, clips: Sequence[Clip]
) -> Hypergraph:
    name, _, number = term.lower().partition(":")
    if name not in BUILDERS:
        if Path(term).suffix or Path(term).is_file():
            return Hypergraph.load(term, layout)
        raise make_unknown_name_error("hypergraph builder or file", term, BUILDERS)
    if number and not (name in ("khop", *_DATA_BUILDERS) and number.isdecimal() and int(number)):
        raise InputError(f"In {term!r}: only khop, knn and comoving take a number, such as knn:3.")
    k = [int(number)] if number else []
    if name in _LAYOUT_BUILDERS:
        return _LAYOUT_BUILDERS[name](layout)
    if name in _ORDER_BUILDERS:
        return _ORDER_BUILDERS[name](layout, orders)
    if name == "khop":
        return structural_builders.build_k_hop(layout, *k)
    if name in _DATA_BUILDERS:
        if not clips:
            raise InputError(f"The {name} hypergraph is measured from clips. Give a dataset.")
        return _DATA_BUILDERS[name](layout, clips, *k)
    if name == "auto" and len(layout.joints) > AUTO_JOINTS:
        budget = budget or AUTO_BUDGET
    if budget:
        return structural_builders.build_budgeted(layout, orders, budget)
    return structural_builders.build_complete(layout, orders)
