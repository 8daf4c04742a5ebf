"""The layouts of common sensors, datasets and pose estimators."""

from functools import cache
from itertools import pairwise

from hypergraph_ar.layouts.layout import Layout


def _create_layout(name: str, joints: str, chains: str, root: int | None, *torso: int) -> Layout:
    """Create a layout. ``chains`` lists bones as paths: ``0-1-2`` is bones 0-1 and 1-2."""
    bones = (bone for chain in chains.split() for bone in pairwise(map(int, chain.split("-"))))
    return Layout(name, tuple(joints.split()), tuple(bones), root, torso)


def _add_prefix(prefix: str, parts: str) -> str:
    return "".join(f" {prefix}_{part} " for part in parts.split())


def _list_left_right(parts: str) -> str:
    return _add_prefix("left", parts) + _add_prefix("right", parts)


def _list_right_left(parts: str) -> str:
    return _add_prefix("right", parts) + _add_prefix("left", parts)


def _list_pairs(parts: str) -> str:
    return "".join(map(_list_left_right, parts.split()))


_KINECT_LIMBS = _list_left_right("shoulder elbow wrist hand") + _list_left_right(
    "hip knee ankle foot"
)
_KINECT_LEGS = " 0-12-13-14-15 0-16-17-18-19"
_OPENPOSE_TOP = "nose neck" + _list_right_left("shoulder elbow wrist")
_OPENPOSE_REST = "".join(map(_list_right_left, ["hip knee ankle", "eye", "ear"]))
_FINGERS = ("thumb", "index", "middle", "ring", "pinky")
_COCO_JOINTS = "nose" + _list_pairs("eye ear shoulder elbow wrist hip knee ankle")
_COCO_LIMBS = " 0-1-3 0-2-4 5-7-9 6-8-10 11-13-15 12-14-16 "
_FEET = _list_left_right("big_toe small_toe heel")
_HAND = _create_layout(
    "mediapipe-hand",
    "wrist"
    + _add_prefix("thumb", "cmc mcp ip tip")
    + "".join(_add_prefix(f"{finger}_finger", "mcp pip dip tip") for finger in _FINGERS[1:4])
    + _add_prefix("pinky", "mcp pip dip tip"),
    # A tree, as in OpenPose and COCO-WholeBody. MediaPipe draws the palm through the knuckles.
    "0-1-2-3-4 0-5-6-7-8 0-9-10-11-12 0-13-14-15-16 0-17-18-19-20",
    0,
    0,
)
HAND_JOINT_COUNT = len(_HAND.joints)
# The mirror pairs of the 68-point face annotation: (first joint, its partner, number of pairs).
_FACE_MIRROR_RUNS = (
    *((0, 16, 8), (17, 26, 5), (31, 35, 2), (36, 45, 4), (40, 47, 2)),
    *((48, 54, 3), (55, 59, 2), (60, 64, 2), (65, 67, 1)),
)


@cache
def extend_layout(name: str, body: Layout, face_count: int, has_hands: bool = True) -> Layout:
    """Append ``face_count`` face joints, tied to the nose, then the left and the right hand."""
    joints = [*body.joints, *(f"face_{index}" for index in range(face_count))]
    bones = [*body.bones, *((body.index("nose"), i) for i in range(len(body.joints), len(joints)))]
    for side in ("left", "right") if has_hands else ():
        start = len(joints)
        joints += [f"{side}_hand_wrist", *(f"{side}_{joint}" for joint in _HAND.joints[1:])]
        bones.append((body.index(f"{side}_wrist"), start))
        bones += [(start + first, start + second) for first, second in _HAND.bones]
    mirror = list(Layout(name, tuple(joints), ()).mirror)
    if face_count in (68, 70):  # OpenPose appends the two pupils.
        start = len(body.joints)
        for first, partner, count in (*_FACE_MIRROR_RUNS, (68, 69, face_count == 70)):
            mirror += [(start + partner - step, start + first + step) for step in range(count)]
    return Layout(name, tuple(joints), tuple(bones), body.root, body.torso, tuple(mirror))


#: The layouts into which a file that names their joints is reordered.
CANONICAL = {
    layout.name: layout
    for layout in (
        _create_layout(
            "ntu",
            f"spine_base spine_mid neck head {_KINECT_LIMBS} spine_shoulder"
            + _list_left_right("hand_tip thumb"),
            "0-1-20-2-3 20-4-5-6-7-22-21 20-8-9-10-11-24-23" + _KINECT_LEGS,
            20,
            1,
        ),
        _create_layout(
            "kinect-v1",
            "hip_centre spine shoulder_centre head" + _KINECT_LIMBS,
            "0-1-2-3 2-4-5-6-7 2-8-9-10-11" + _KINECT_LEGS,
            2,
            1,
        ),
        _create_layout(
            "msr",
            f"{_list_pairs('shoulder')} shoulder_centre spine {_list_pairs('hip')} hip_centre"
            f"{_list_pairs('elbow wrist hand knee ankle foot')} head",
            "6-3-2-19 2-0-7-9-11 2-1-8-10-12 6-4-13-15-17 6-5-14-16-18",
            2,
            3,
        ),
        _create_layout(
            "sbu",
            "head neck torso"
            + _list_left_right("shoulder elbow hand")
            + _list_left_right("hip knee foot"),
            "0-1-2 1-3-4-5 1-6-7-8 2-9-10-11 2-12-13-14",
            2,
            2,
        ),
        _create_layout(
            "coco17",
            _COCO_JOINTS,
            "0-1-3 0-2-4 0-5-7-9 0-6-8-10 5-11-13-15 6-12-14-16",
            0,
            *(5, 6, 11, 12),
        ),
        _create_layout(
            "openpose18",
            _OPENPOSE_TOP + _OPENPOSE_REST,
            "0-1 1-2-3-4 1-5-6-7 2-8-9-10 5-11-12-13 0-14-16 0-15-17",
            1,
            1,
        ),
        _create_layout(
            "body25",
            f"{_OPENPOSE_TOP} mid_hip {_OPENPOSE_REST} {_FEET}",
            "0-1-8 1-2-3-4 1-5-6-7 8-9-10-11-22-23 8-12-13-14-19-20 11-24 14-21 0-15-17 0-16-18",
            1,
            8,
        ),
        _create_layout(
            "mediapipe",
            "nose"
            + _list_left_right("eye_inner eye eye_outer")
            + _list_pairs("ear mouth shoulder elbow wrist pinky index thumb")
            + _list_pairs("hip knee ankle heel foot_index"),
            "0-1-2-3-7 0-4-5-6-8 9-10 11-12-24-23-11 11-13-15-17-19-15-21 12-14-16-18-20-16-22 "
            "23-25-27-29-31-27 24-26-28-30-32-28",
            None,
            *(11, 12, 23, 24),
        ),
        _create_layout(
            "fpha",
            "wrist "
            + "".join(f"{finger}_mcp " for finger in _FINGERS)
            + "".join(f"{finger}_pip {finger}_dip {finger}_tip " for finger in _FINGERS),
            "0-1-6-7-8 0-2-9-10-11 0-3-12-13-14 0-4-15-16-17 0-5-18-19-20",
            0,
            0,
        ),
    )
}

_COCO_WITH_FEET = _create_layout(
    "coco23",
    _COCO_JOINTS + _FEET,
    _COCO_LIMBS + "0-5-11 0-6-12 15-17 15-18 15-19 16-20 16-21 16-22",
    0,
    *(5, 6, 11, 12),
)
_AZURE_ARMS = _list_left_right("clavicle shoulder elbow wrist hand hand_tip thumb")

BUILTIN = CANONICAL | {
    layout.name: layout
    for layout in (
        _create_layout(
            "utd",
            "head shoulder_centre spine hip_centre" + _KINECT_LIMBS,
            "3-2-1-0 1-4-5-6-7 1-8-9-10-11 3-12-13-14-15 3-16-17-18-19",
            1,
            2,
        ),
        _create_layout(
            "azure-kinect",
            f"pelvis spine_navel spine_chest neck {_AZURE_ARMS}"
            + _list_left_right("hip knee ankle foot")
            + f"head nose {_list_left_right('eye ear')}",
            "0-1-2-3-26-27 2-4-5-6-7-8-9 7-10 2-11-12-13-14-15-16 14-17 0-18-19-20-21 "
            "0-22-23-24-25 27-28-29 27-30-31",
            2,
            1,
        ),
        _create_layout(
            "body25b",
            f"{_COCO_JOINTS} upper_neck head_top {_FEET}",
            _COCO_LIMBS + "0-17-18 17-5-11 17-6-12 15-19-20 15-21 16-22-23 16-24",
            17,
            *(5, 6, 11, 12),
        ),
        _create_layout(
            "halpe26",
            f"{_COCO_JOINTS} head neck hip {_list_pairs('big_toe small_toe heel')}",
            _COCO_LIMBS + "0-18-17 5-18-6 18-19 11-19-12 15-20 15-22 15-24 16-21 16-23 16-25",
            18,
            19,
        ),
        extend_layout("coco-wholebody", _COCO_WITH_FEET, 68),
        _create_layout(
            "h36m",
            f"pelvis {_list_right_left('hip knee ankle')} spine thorax neck_base head"
            + _list_left_right("shoulder elbow wrist"),
            "0-1-2-3 0-4-5-6 0-7-8-9-10 8-11-12-13 8-14-15-16",
            8,
            7,
        ),
        _create_layout(
            "smpl",
            f"pelvis {_list_pairs('hip')} spine1 {_list_pairs('knee')} spine2"
            f"{_list_pairs('ankle')} spine3 {_list_pairs('foot')} neck {_list_pairs('collar')}"
            f"head {_list_pairs('shoulder elbow wrist hand')}",
            "0-1-4-7-10 0-2-5-8-11 0-3-6-9-12-15 9-13-16-18-20-22 9-14-17-19-21-23",
            9,
            6,
        ),
        _HAND,
        extend_layout("mediapipe-pose-hands", CANONICAL["mediapipe"], 0),
        extend_layout("mediapipe-holistic", CANONICAL["mediapipe"], 468),
    )
}
