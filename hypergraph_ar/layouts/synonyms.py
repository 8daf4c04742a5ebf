"""Names that different skeletons give to the same point of the body."""

from hypergraph_ar.layouts.layout import Layout, normalize_joint_name

# Each name stands in for the others of its group. Earlier names are preferred.
_MIDLINE_GROUPS = (
    ("hip_centre", "spine_base", "mid_hip", "pelvis", "hips", "hip"),
    ("spine", "spine_mid", "spine_navel", "torso", "spine2"),
    ("shoulder_centre", "spine_shoulder", "thorax", "neck", "upper_neck"),
    ("head", "head_top"),
)
_LATERAL_GROUPS = (
    ("wrist", "hand"),
    ("ankle", "foot"),
    ("foot", "foot_index", "big_toe", "toe"),
    ("hand_tip", "handtip"),
    ("clavicle", "collar"),
)
_GROUPS = (
    *_MIDLINE_GROUPS,
    *(
        tuple(f"{side}_{name}" for name in group)
        for group in _LATERAL_GROUPS
        for side in ("left", "right")
    ),
)


def find_joints_by_synonym(source: Layout, target: Layout) -> list[int | None]:
    """Return the index in ``source`` of each joint of ``target``, or ``None`` if it has none.

    A joint is matched by its own name first. No joint of ``source`` is used twice.
    """
    indices: list[int | None] = []
    for joint in target.joints:
        indices.append(next((i for i in source.find_joints(joint) if i not in indices), None))
    for position, joint in enumerate(map(normalize_joint_name, target.joints)):
        if indices[position] is None:
            names = (name for group in _GROUPS if joint in group for name in group)
            unused = (index for index in source.find_joints(*names) if index not in indices)
            indices[position] = next(unused, None)
    return indices
