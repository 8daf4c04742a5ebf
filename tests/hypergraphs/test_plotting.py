import re
from itertools import combinations

import matplotlib
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.text import Text

from hypergraph_ar import Hypergraph, build_hypergraph
from hypergraph_ar.hypergraphs.plotting import MAX_PANELS
from hypergraph_ar.layouts.plotting import compute_rest_pose


@pytest.fixture
def texts(tmp_path):
    def draw(graph, scores=None):
        with matplotlib.rc_context({"svg.fonttype": "none"}):
            graph.draw(tmp_path / "a.svg", scores)
        return re.findall(r">([^<>]*)</text>", (tmp_path / "a.svg").read_text())

    return draw


def test_draw_renders_names_as_plain_text(texts):
    drawn = texts(Hypergraph("sbu", [(0,), (5, 8, 0)], [1, 2.5], [r"$\bad$", "<b>"]))
    assert {r"$\bad$", "&lt;b&gt;", "2.5", "left_hand"} <= set(drawn)


@pytest.fixture
def figures(monkeypatch):
    """The figures that are saved, after their layout is computed."""
    saved = []

    def record_figure(figure, *_, **__):
        FigureCanvasAgg(figure).draw()
        saved.append(figure)

    monkeypatch.setattr(Figure, "savefig", record_figure)
    return saved


def test_draw_encloses_members_and_separates_joint_names(figures, tmp_path):
    graph = Hypergraph("mediapipe", [("left_wrist", "right_wrist", "nose")])
    graph.draw(tmp_path / "a.png")
    overview = figures[0].axes[0]
    (hull,) = overview.patches
    members = compute_rest_pose(graph.layout)[list(graph.edges[0])]
    assert hull.get_closed() and hull.get_path().contains_points(members).all()
    boxes = [Text.get_window_extent(name) for name in overview.texts]
    assert len(boxes) == 33 and not any(a.overlaps(b) for a, b in combinations(boxes, 2))


def test_draw_truncates_to_highest_scores_and_reports_count(texts):
    edges = build_hypergraph("complete", "sbu", [2]).edges
    drawn = texts(Hypergraph("sbu", edges, (), [f"e{n}" for n in range(105)]), range(105))
    assert [text for text in drawn if re.fullmatch(r"e\d+", text)] == [
        f"e{104 - n}" for n in range(MAX_PANELS)
    ]
    assert f"sbu: 105 hyperedges (105 of order 2); {MAX_PANELS} are drawn" in drawn
