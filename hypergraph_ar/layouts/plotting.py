"""Rest poses and skeleton drawing."""

import networkx as nx
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from numpy.typing import NDArray

from hypergraph_ar.layouts.layout import Layout

# A figure that faces the viewer, so its left side is at positive x.
_MIDLINE = {"head": 7.6, "nose": 7.3, "neck": 6.6, "shoulder_centre": 6.2, "spine_shoulder": 6.0}
_MIDLINE |= {"spine": 4.9, "spine_mid": 4.9, "torso": 4.9}
_MIDLINE |= {"hip_centre": 3.9, "spine_base": 3.9, "mid_hip": 3.9, "pelvis": 3.9, "hip": 3.9}
_MIDLINE |= {"spine1": 4.4, "spine2": 4.9, "spine3": 5.5, "spine_navel": 4.7, "spine_chest": 5.5}
_MIDLINE |= {"thorax": 6.2, "neck_base": 6.8, "upper_neck": 6.6, "head_top": 8.2}
_LEFT = {"eye_inner": (0.2, 7.7), "eye": (0.45, 7.8), "eye_outer": (0.7, 7.7), "ear": (0.9, 7.4)}
_LEFT |= {"mouth": (0.25, 6.9), "shoulder": (1.0, 6.1), "elbow": (1.8, 5.1), "wrist": (2.4, 4.1)}
_LEFT |= {"hand": (2.7, 3.6), "hand_tip": (2.8, 2.9), "thumb": (2.2, 3.3), "index": (2.65, 3.1)}
_LEFT |= {"pinky": (3.05, 3.4), "hip": (0.6, 3.6), "knee": (0.8, 2.1), "ankle": (0.8, 0.6)}
_LEFT |= {"foot": (1.2, 0.1), "heel": (0.5, 0.15), "foot_index": (1.3, 0.0)}
_LEFT |= {"big_toe": (1.1, 0.0), "small_toe": (1.55, 0.15)}
_LEFT |= {"clavicle": (0.4, 6.2), "collar": (0.4, 6.2)}
_FIGURE = {name: (0.0, y) for name, y in _MIDLINE.items()} | {
    f"{laterality}_{name}": (sign * x, y)
    for name, (x, y) in _LEFT.items()
    for laterality, sign in (("left", 1), ("right", -1))
}


def compute_rest_pose(layout: Layout) -> NDArray[np.float64]:
    """Return ``(joints, 2)`` positions: a standing figure for human joints, else a diagram."""
    positions = {index: xy for name, xy in _FIGURE.items() for index in layout.find_joints(name)}
    if len(positions) < len(layout.joints):
        graph = nx.empty_graph(len(layout.joints))
        graph.add_edges_from(layout.bones)
        # Loose parts are tied to the first, or they would be drawn on top of it.
        graph.add_edges_from((0, min(part)) for part in list(nx.connected_components(graph))[1:])
        positions = nx.kamada_kawai_layout(graph)
    return np.array([positions[joint] for joint in range(len(layout.joints))])


def draw_skeleton(axes: Axes, layout: Layout, pose: NDArray[np.floating]) -> None:
    """Draw gray bones and joints at ``(joints, 2)`` positions, with y up. NaN hides a joint."""
    bones = [pose[list(bone)] for bone in layout.bones]
    axes.add_collection(LineCollection(bones, colors="0.7", linewidths=2, zorder=1))
    axes.scatter(pose[:, 0], pose[:, 1], s=10, color="0.35", zorder=2)
    axes.set_aspect("equal")
    axes.margins(0.1)
    axes.set_axis_off()
