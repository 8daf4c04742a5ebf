import json

import networkx as nx
import pytest

from hypergraph_ar.errors import InputError
from hypergraph_ar.layouts import BUILTIN, Layout, get_layout

SIZES = {"ntu": 25, "kinect-v1": 20, "msr": 20, "sbu": 15, "coco17": 17, "openpose18": 18}
SIZES |= {"body25": 25, "mediapipe": 33, "fpha": 21, "utd": 20, "azure-kinect": 32, "body25b": 25}
SIZES |= {"halpe26": 26, "coco-wholebody": 133, "h36m": 17, "smpl": 24, "mediapipe-hand": 21}
SIZES |= {"mediapipe-pose-hands": 75, "mediapipe-holistic": 543}
ARMS = {"joints": ["neck", "L Hand", "R Hand"], "bones": [["neck", "l_hand"], [0, 2]]}


def read(directory, text, name="arms.json"):
    (directory / name).write_text(text if isinstance(text, str) else json.dumps(text), "utf-8")
    return get_layout(directory / name)


@pytest.mark.parametrize("name", BUILTIN)
def test_builtin_layouts_have_expected_size_and_symmetry(name):
    layout = BUILTIN[name]
    partner = dict(layout.mirror) | {right: left for left, right in layout.mirror}
    mirrored = {frozenset(partner.get(joint, joint) for joint in bone) for bone in layout.bones}
    assert len(layout.joints) == SIZES[name]
    assert mirrored == set(map(frozenset, layout.bones))
    has_cycles = layout.joints[:33] == BUILTIN["mediapipe"].joints
    assert has_cycles or nx.is_tree(nx.Graph(layout.bones))
    assert {joint for bone in layout.bones for joint in bone} == set(range(SIZES[name]))


@pytest.mark.parametrize(
    ("name", "indices"),
    [
        ("utd", {"head": 0, "hip_centre": 3, "left_shoulder": 4, "right_foot": 19}),
        ("azure-kinect", {"left_thumb": 10, "left_hip": 18, "head": 26, "right_eye": 30}),
        ("body25b", {"right_shoulder": 6, "upper_neck": 17, "left_heel": 21}),
        ("halpe26", {"neck": 18, "right_big_toe": 21, "left_heel": 24}),
        ("coco-wholebody", {"left_heel": 19, "left_hand_wrist": 91, "right_pinky_tip": 132}),
        ("h36m", {"right_hip": 1, "left_ankle": 6, "left_shoulder": 11, "right_wrist": 16}),
        ("smpl", {"spine3": 9, "right_collar": 14, "left_elbow": 18, "right_hand": 23}),
        ("mediapipe-hand", {"thumb_ip": 3, "index_finger_tip": 8, "pinky_mcp": 17}),
        ("mediapipe-holistic", {"face_0": 33, "left_hand_wrist": 501, "right_thumb_tip": 526}),
    ],
)
def test_builtin_layouts_have_published_indices(name, indices):
    assert {joint: BUILTIN[name].joints.index(joint) for joint in indices} == indices


@pytest.mark.parametrize(
    "pair", ["leftear rightear", "earLeft earRight", "LASI RASI", "ASISl ASISr", "legL1 legR1"]
)
def test_layout_infers_mirror_pair_without_separator(pair):
    joints = ("tail", "leg", *pair.split(), "ARMl")
    assert Layout("animal", joints, ()).mirror == ((2, 3),)


def test_msr_is_kinect_v1_in_another_order():
    order = (6, 3, 2, 19, 0, 7, 9, 11, 1, 8, 10, 12, 4, 13, 15, 17, 5, 14, 16, 18)
    assert BUILTIN["msr"].find_joints(*BUILTIN["kinect-v1"].joints) == order


def test_get_layout_normalizes_names_and_suggests_match():
    assert get_layout("BODY_25") == BUILTIN["body25"]
    with pytest.raises(InputError, match="Did you mean 'coco17'"):
        get_layout("coco")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("arms.json", ARMS),
        ("arms.JSON", "\ufeff" + json.dumps({key.title(): ARMS[key] for key in ARMS})),
        ("arms.toml", 'joints = ["neck", "L Hand", "R Hand"]\r\nbones = [[0, 1], [0, 2], [2, 0]]'),
        ("arms.yml", "joints: [neck, L Hand, R Hand]\n\nbones:\n- [NECK, 1]\n- ['0', 2.0]\n"),
    ],
)
def test_read_layout_variants_agree(name, text, tmp_path):
    layout = read(tmp_path, text, name)
    assert (layout.name, layout.joints) == ("arms", tuple(ARMS["joints"]))
    assert (sorted(map(sorted, layout.bones)), layout.mirror) == ([[0, 1], [0, 2]], ((1, 2),))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (ARMS | {"bones": [[1, 2], [1, 3]]}, "subtract 1"),
        (ARMS | {"bones": [["neck", "nekc"]]}, "Did you mean 'neck'"),
        (ARMS | {"bones": [[0, 1, 2]]}, "two different joints"),
        (ARMS | {"joints": ["a", "a", "b"]}, "2 joints are named 'a'"),
        (ARMS | {"toros": [0]}, "Did you mean 'torso'"),
        ({"joints": ["a"]}, "'bones' is missing"),
        ('{"joints": ["a"],\n"bones": [}', "line 2, column 11"),
        ('{"joints": ["a"], "joints": ["b"]}', "given 2 times"),
    ],
)
def test_read_layout_rejects_invalid_file(text, message, tmp_path):
    with pytest.raises(InputError, match=rf"arms\.json: .*{message}"):
        read(tmp_path, text)


def test_read_layout_executes_no_yaml_code(tmp_path):
    with pytest.raises(InputError, match="invalid YAML"):
        read(tmp_path, f"joints: !!python/object/apply:os.mkdir ['{tmp_path}/ran']", "a.yaml")
    assert not (tmp_path / "ran").exists()


def test_read_layout_kind_is_independent_of_name(tmp_path):
    assert read(tmp_path, ARMS, "matrix.json").is_skeleton
