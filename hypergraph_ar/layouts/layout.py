"""The checked record that describes a skeleton."""

import re
from collections import Counter
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, Literal, Self
from unicodedata import normalize

from pydantic_core import CoreSchema, core_schema

from hypergraph_ar.errors import InputError, make_unknown_name_error

MAX_JOINTS = 2048
READER_VERSION = 2
_WORDS = {"l": "left", "r": "right", "center": "centre"}
# What motion-capture rigs call the joints that provide a body its facing.
_RIG_NAMES = {"hip": ("up_leg", "upper_leg", "thigh"), "shoulder": ("upper_arm", "up_arm", "shldr")}
# Side markers that no separator delimits, as in leftear, LASI, ASISl and forelegL1.
_JOINED_SIDES = (("left", "right"), (r"(?<![^:])l", "r"), (r"l(?=\d*$)", "r"))


@lru_cache(maxsize=4 * MAX_JOINTS)
def normalize_joint_name(name: str) -> str:
    """Normalize a joint name: ``LShoulder`` and ``shoulder_left`` become ``left_shoulder``."""
    spaced = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", " ", name)
    words = re.findall(r"[^\W_]+", normalize("NFKC", spaced).casefold())
    words = [_WORDS.get(word, word) for word in words]
    return "_".join(sorted(words, key=lambda word: word not in ("left", "right"))) or name


def _list_name_variants(name: str) -> tuple[str, ...]:
    """Return spellings of a name, from the strictest to the loosest."""
    key = normalize_joint_name(name)
    laterality, _, part = key.partition("_")
    rig_names = (f"{laterality}_{other}" for other in _RIG_NAMES.get(part, ()))
    return name, key, re.sub(r"[\W_]", "", name.casefold()) or name, *rig_names


@lru_cache(maxsize=64)
def _index_name_variants(joints: tuple[str, ...]) -> dict[str, int]:
    variants = [_list_name_variants(joint) for joint in joints]
    return {variant[level]: index for level in (2, 1, 0) for index, variant in enumerate(variants)}


@dataclass(frozen=True, slots=True)
class Layout:
    """Named joints, and bones as pairs of zero-based joint indices.

    Args:
        root: The joint that bones point away from; ``None`` leaves it to the graph's center.
        torso: Joints whose mean is the body's center (Eq. 15); empty means all joints.
        mirror: Left and right partners; by default, joints whose names differ only in side.
        kind: What the joints are: a skeleton's joints, a matrix's rows or a frame's pixels.
        reader_version: The version of the rules by which files are read into this layout. A run
            saves it, so that the same files keep giving the clips that the run was trained on.
    """

    name: str
    joints: tuple[str, ...]
    bones: tuple[tuple[int, int], ...]
    root: int | None = None
    torso: tuple[int, ...] = ()
    mirror: tuple[tuple[int, int], ...] = ()
    kind: Literal["skeleton", "matrix", "pixels"] = "skeleton"
    reader_version: int = field(default=READER_VERSION, compare=False)

    def __post_init__(self) -> None:
        prefix, last = f"Layout {self.name!r}", len(self.joints) - 1
        if not self.joints:
            raise InputError(f"{prefix} has no joints. List their names under `joints`.")
        if last >= MAX_JOINTS:
            raise InputError(f"{prefix} has {last + 1:,} joints. Keep at most {MAX_JOINTS:,}.")
        joint, count = Counter(self.joints).most_common(1)[0]
        if count > 1:
            raise InputError(f"{prefix}: {count} joints are named {joint!r}. Rename them.")
        root = () if self.root is None else (self.root,)
        groups = {"bone": self.bones, "mirror pair": self.mirror}
        for kind, members in {**groups, "torso": [self.torso], "root": [root]}.items():
            for group in members:
                if not all(0 <= joint <= last for joint in group):
                    raise InputError(
                        f"{prefix}: {kind} {group} uses a joint outside 0..{last}. Add the missing "
                        "joint to `joints`, or subtract 1 from every index if they count from 1."
                    )
                if kind in groups and (len(group) != 2 or group[0] == group[1]):
                    raise InputError(f"{prefix}: {kind} {group} must join two different joints.")
        if not self.mirror:
            object.__setattr__(self, "mirror", self._infer_mirror_pairs())
        for index, count in Counter(joint for pair in self.mirror for joint in pair).items():
            if count > 1:
                raise InputError(
                    f"{prefix}: {self.joints[index]!r} is in {count} mirror pairs. Keep one."
                )

    def _infer_mirror_pairs(self) -> tuple[tuple[int, int], ...]:
        keys = {normalize_joint_name(joint): index for index, joint in enumerate(self.joints)}
        pairs = [
            (index, keys[partner])
            for key, index in keys.items()
            if key.startswith("left_") and (partner := key.replace("left", "right", 1)) in keys
        ]
        paired = {index for pair in pairs for index in pair}
        unpaired = {name.lower(): i for i, name in enumerate(self.joints) if i not in paired}
        for left, right in _JOINED_SIDES if self.reader_version > 1 else ():
            for name in list(unpaired):
                partner = re.sub(left, right, name, count=1)
                if partner != name and name in unpaired and partner in unpaired:
                    pairs.append((unpaired.pop(name), unpaired.pop(partner)))
        return tuple(pairs)

    def index(self, joint: str) -> int:
        """Return the index of a joint, whatever its letter case and separators."""
        if joint in self.joints:
            return self.joints.index(joint)
        if matches := self.find_joints(joint):
            return matches[0]
        raise make_unknown_name_error(f"joint in layout {self.name!r}:", joint, self.joints)

    def find_joints(self, *joints: str) -> tuple[int, ...]:
        """Return the indices of those of the named joints that the layout has."""
        variant_indices = _index_name_variants(self.joints)
        matches = (
            [
                variant_indices[variant]
                for variant in _list_name_variants(joint)
                if variant in variant_indices
            ]
            for joint in joints
        )
        return tuple(indices[0] for indices in matches if indices)

    @property
    def is_skeleton(self) -> bool:
        """False for matrices and video frames, whose "joints" are rows and pixels."""
        return self.kind == "skeleton"

    @property
    def ankles(self) -> tuple[int, ...]:
        """The ankles, or the feet where the layout has no ankles."""
        ankles = self.find_joints("left_ankle", "right_ankle")
        return ankles or self.find_joints("left_foot", "right_foot")

    @property
    def wrists(self) -> tuple[int, ...]:
        """The wrists, or the hands where the layout has no wrists."""
        wrists = self.find_joints("left_wrist", "right_wrist")
        return wrists or self.find_joints("left_hand", "right_hand")

    @property
    def parents(self) -> tuple[int, ...]:
        """Each joint's neighbor towards the root. The root of each component is its own."""
        import networkx as nx  # Slow to import, and reading data does not need it.

        graph = nx.empty_graph(len(self.joints))
        graph.add_edges_from(self.bones)
        parents = list(range(len(self.joints)))
        for part in nx.connected_components(graph):
            root = self.root if self.root in part else min(nx.center(graph.subgraph(part)))
            for parent, child in nx.bfs_edges(graph, root):
                parents[child] = parent
        return tuple(parents)

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> Self:
        """Create a layout from ``dataclasses.asdict`` output that was serialized as JSON."""
        return cls(
            fields["name"],
            tuple(fields["joints"]),
            tuple(map(tuple, fields["bones"])),
            fields["root"],
            tuple(fields["torso"]),
            tuple(map(tuple, fields["mirror"])),
            fields["kind"],
            fields.get("reader_version", 1),
        )

    @classmethod
    def __get_pydantic_core_schema__(cls, source: type, handler: Any) -> CoreSchema:
        """Give a saved layout without ``reader_version`` version 1, as ``from_dict`` does."""
        return core_schema.no_info_before_validator_function(
            lambda value: {"reader_version": 1, **value} if isinstance(value, dict) else value,
            handler(source),
        )
