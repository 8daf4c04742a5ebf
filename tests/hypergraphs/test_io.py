import pytest
from hypothesis import given
from hypothesis import strategies as st

from hypergraph_ar import Hypergraph, InputError, Layout, build_hypergraph
from tests.helpers.hypergraphs import fast_settings, hypergraphs

REACH = Hypergraph("sbu", [["left_hand", "head"]], [2], ["reach"])


@fast_settings
@given(hypergraphs(st.floats(0, 1e300)))
def test_save_and_load_are_lossless(tmp_path_factory, graph):
    path = tmp_path_factory.getbasetemp() / "new directory" / "saved.json"
    graph.save(path, overwrite=True)
    assert Hypergraph.load(path, graph.layout) == graph


@pytest.mark.parametrize(
    "name, text",
    [
        ("a.yaml", "reach: {joints: [left_hand, head], weight: 2}"),
        (
            "a+b.YML",
            "\ufeffHyperedges:\r\n\r\n- Name: reach\r\n  Joints: LHand; HEAD;\r\n  Weight: '2'",
        ),
        ("a.toml", '[reach]\njoints = ["Left Hand", 0]\nweight = 2.0'),
        ("a.toml", '[[hyperedges]]\nname = "reach"\njoints = "left_hand, head"\nweight = 2'),
        ("a.json", '\ufeff[{"name": "reach", "joints": [5, "head"], "weight": 2}]'),
    ],
)
def test_load_is_invariant_to_file_syntax(tmp_path, name, text):
    (tmp_path / name).write_bytes(text.encode())
    assert build_hypergraph(str(tmp_path / name), "sbu") == REACH


@pytest.mark.parametrize(
    "text, message",
    [
        ("arm: [left_hand, left_elbo]", "group 'arm': Unknown joint .*'left_elbo'"),
        ("arm: [left_hand, head, LeftHand]", "'arm' repeats 'left_hand'"),
        ("arm: []", "'arm' is empty"),
        ("- [head]\n-", "number 2 is empty"),
        ("arm: {joints: [head], weight: -0.5}", "'arm' has weight -0.5"),
        ("arm: {joints: [head], weight: heavy}", "'heavy' is not a number"),
        ("arm: {joints: [head], weight: yes}", "True is not a number"),
        ("arm: {joints: [head], wieght: 2}", "Did you mean 'weight'"),
        ("arm: [[head, neck]]", "is not a list of joint names"),
        ("arm: [head]\narm: [neck]", "'arm' is given 2 times"),
        ("hyperedges: [[head]]\narm: [neck]", "'arm' is outside"),
        ("hyperedges: []", "lists no groups"),
    ],
)
def test_load_error_names_file_and_group(tmp_path, text, message):
    (tmp_path / "mine.yaml").write_text(text)
    with pytest.raises(InputError, match=f"mine.yaml.*{message}"):
        Hypergraph.load(tmp_path / "mine.yaml", "sbu")


def test_load_rejects_ambiguous_joint_number(tmp_path):
    (tmp_path / "a.yaml").write_text("pair: [1, 2]")
    with pytest.raises(InputError, match='Write "1"'):
        Hypergraph.load(tmp_path / "a.yaml", Layout("numbered", ("1", "2", "3"), ()))


def test_save_and_draw_do_not_overwrite_by_default(tmp_path):
    for write, path in ((REACH.save, tmp_path / "a.json"), (REACH.draw, tmp_path / "a.png")):
        path.write_text("mine")
        with pytest.raises(InputError, match="exists"):
            write(path)
        assert path.read_text() == "mine"
    with pytest.raises(InputError, match=r"End its name in \.json"):
        REACH.save(tmp_path / "a.toml")
