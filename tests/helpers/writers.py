"""Made-up motion, and a writer for each format. A writer returns the path to load."""

import json
import pickle

import numpy as np
from PIL import Image
from scipy.io import savemat

from benchmarks.reading import format_ntu_text
from hypergraph_ar.layouts import get_layout
from hypergraph_ar.layouts.plotting import compute_rest_pose

BODY_ID = 72057594037931101


def create_motion(layout="ntu", frames=6, seed=0):
    """Return ``(frames, joints, 3)`` in meters with y up: a standing figure whose joints swing."""
    random = np.random.default_rng(seed)
    pose = compute_rest_pose(get_layout(layout)) / 4.5
    body = np.column_stack([pose, 0.2 * pose[:, 0] ** 2]) + np.array([0.3, 0.1, 3])
    time = np.linspace(0, 3, frames)[:, None, None]
    swing = 0.05 * np.sin(time + random.uniform(0, 6, body.shape))
    return (body + swing).round(4).astype(np.float32)


def create_pixels(layout="coco17", frames=6, seed=0):
    """Return the same motion in an image, with y down."""
    return (create_motion(layout, frames, seed)[..., :2] * (100, -100) + (150, 230)).round(2)


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    if not isinstance(content, str | bytes):
        content = json.dumps(content, default=lambda array: array.tolist(), indent=1)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def write_table(path, rows, separator=","):
    return write(path, "".join(separator.join(map(str, row)) + "\n" for row in rows))


def with_confidence(joints, value=0.9):
    return np.concatenate([joints, np.full((*joints.shape[:-1], 1), value)], axis=-1)


def write_npy(path, array):
    np.save(write(path.with_suffix(".npy"), b""), array)
    return path.with_suffix(".npy")


def write_npz(path, joints=None, **arrays):
    arrays |= {} if joints is None else {"joints": joints}
    np.savez(write(path.with_suffix(".npz"), b""), **arrays)
    return path.with_suffix(".npz")


def write_mat(path, array, name="clip"):
    savemat(write(path.with_suffix(".mat"), b""), {name: array})
    return path.with_suffix(".mat")


def write_lists(path, joints):
    return write(path.with_suffix(".json"), joints)


def write_ntu(path, joints):
    return write(
        path.with_suffix(".skeleton"), format_ntu_text([{BODY_ID: pose} for pose in joints])
    )


def write_nw_ucla(path, joints, label=1):
    fields = {"file_name": path.stem, "skeletons": joints, "label": label}
    return write(path.with_suffix(".json"), fields)


def write_msr(path, joints, name="a01_s01_e01"):
    rows = with_confidence(joints, 0).reshape(-1, 4)
    return write_table(path / f"{name}_skeleton3D.txt", rows, " ")


def write_sbu(path, joints):
    """Create from one person in meters; the second is absent."""
    x, y, z = np.moveaxis(joints * 1000.0, -1, 0)
    stored = np.stack([(1280 - x) / 2560, (960 - y) / 1920, z / 1280], -1)
    rows = [[7 + frame, *pose.ravel(), *[0] * 45] for frame, pose in enumerate(stored)]
    return write_table(path / "skeleton_pos.txt", rows)


def write_fpha(path, joints):
    rows = [[f"{frame:04}", *pose.ravel()] for frame, pose in enumerate(joints)]
    return write_table(path / "skeleton.txt", rows, " ")


def write_kinetics(path, joints, label="", index=-1):
    """Create from pixels."""
    frames = [
        {"frame_index": index, "skeleton": [{"pose": pose.ravel(), "score": [0.9] * 18}]}
        for index, pose in enumerate(joints / (340, 256), 1)
    ]
    return write(path.with_suffix(".json"), {"data": frames, "label": label, "label_index": index})


def create_openpose_frame(bodies):
    triples = [with_confidence(body).ravel() for body in bodies]
    people = [{"person_id": [-1], "pose_keypoints_2d": values} for values in triples]
    return {"version": 1.3, "people": people}


def write_openpose(path, joints):
    for frame, pose in enumerate(joints):
        write(path / f"video_{frame:012}_keypoints.json", create_openpose_frame([pose]))
    return path


def write_openpose_list(path, joints):
    return write(path.with_suffix(".json"), [create_openpose_frame([pose]) for pose in joints])


def write_coco(path, joints):
    entries = [
        {"image_id": f"{frame}.jpg", "keypoints": pose.ravel(), "score": 2.7, "idx": [0.0]}
        for frame, pose in enumerate(with_confidence(joints))
    ]
    return write(path.with_suffix(".json"), sorted(entries, key=lambda entry: entry["image_id"]))


def write_mmpose(path, joints):
    frames = [
        {"frame_id": frame, "instances": [{"keypoints": pose, "keypoint_scores": [1.1] * 17}]}
        for frame, pose in enumerate(joints)
    ]
    return write(path.with_suffix(".json"), frames)


def create_landmarks(pose):
    return [dict(zip("xyz", point, strict=False), visibility=0.9) for point in pose.tolist()]


def write_mediapipe(path, joints):
    frames = [
        {"frame": index, "landmarks": create_landmarks(pose)} for index, pose in enumerate(joints)
    ]
    return write(path.with_suffix(".json"), {"frames": frames})


def get_joint_names(joints):
    return get_layout({17: "coco17", 25: "ntu"}[joints.shape[1]]).joints


def create_wide_rows(joints):
    axes = "xyz"[: joints.shape[2]]
    header = ["frame", *(f"{name}_{axis}" for name in get_joint_names(joints) for axis in axes)]
    return [header, *([frame, *pose.ravel()] for frame, pose in enumerate(joints))]


def write_wide(path, joints):
    return write_table(path.with_suffix(".csv"), create_wide_rows(joints))


def write_long(path, joints):
    rows = [
        [frame, name, *point]
        for frame, pose in enumerate(joints)
        for name, point in zip(get_joint_names(joints), pose, strict=True)
    ]
    return write_table(
        path.with_suffix(".csv"), [["frame", "joint", *"xyz"[: joints.shape[2]]], *rows]
    )


def write_deeplabcut(path, joints):
    names = get_joint_names(joints)
    rows = [
        ["scorer", *["DLC_resnet50"] * 3 * len(names)],
        ["bodyparts", *np.repeat(names, 3)],
        ["coords", *["x", "y", "likelihood"] * len(names)],
        *([frame, *pose.ravel()] for frame, pose in enumerate(with_confidence(joints))),
    ]
    return write_table(path.with_suffix(".csv"), rows)


def write_bvh(path, joints):
    """NTU's joints as a rig that never turns, with position channels on every joint."""
    layout = get_layout("ntu")
    parents = {child: parent for parent, child in layout.bones}
    order = []

    def format_joint(joint):
        order.append(joint)
        children = "".join(format_joint(child) for child in parents if parents[child] == joint)
        return (
            f"{'JOINT' if joint else 'ROOT'} {layout.joints[joint]}\n{{\nOFFSET 0 0 0\n"
            "CHANNELS 6 Xposition Yposition Zposition Zrotation Xrotation Yrotation\n"
            f"{children or 'End Site { OFFSET 0 1 0 } '}}}\n"
        )

    text = f"HIERARCHY\n{format_joint(0)}MOTION\nFrames: {len(joints)}\nFrame Time: 0.033\n"
    for pose in joints:
        offsets = (pose[joint] - (pose[parents[joint]] if joint else 0) for joint in order)
        text += " ".join(f"{x} {y} {z} 0 0 0" for x, y, z in offsets) + "\n"
    return write(path.with_suffix(".bvh"), text)


def write_reference_bvh(path, x=0):
    """Write a rig whose root stays at the origin, while its hips walk along x from ``x``."""
    channels = "CHANNELS 6 Xposition Yposition Zposition Zrotation Xrotation Yrotation"
    hierarchy = (
        f"HIERARCHY\nROOT Reference\n{{\nOFFSET 0 0 0\n{channels}\n"
        f"JOINT Hips\n{{\nOFFSET 0 0 0\n{channels}\n"
        "JOINT Chest\n{\nOFFSET 0 30 0\nCHANNELS 3 Zrotation Xrotation Yrotation\n"
        "End Site\n{\nOFFSET 0 10 0\n}\n}\n}\n}\n"
    )
    rows = [f"0 0 0 0 0 0 {x + n} 90 5 0 0 0 {90 * (n == 3)} 0 0\n" for n in range(4)]
    motion = f"MOTION\nFrames: 4\nFrame Time: 0.02\n{''.join(rows)}"
    return write(path.with_suffix(".bvh"), hierarchy + motion)


def create_fractions(*shape, seed=0):
    """Return image fractions that float32 represents exactly."""
    return np.random.default_rng(seed).integers(100, 900, shape) / 1024


def write_holistic_json(path, joints):
    """Write ``(frames, 33 + face + 42, 3)``, with a visibility of 0 outside the pose."""
    parts = {"face": slice(33, -42), "left_hand": slice(-42, -21), "right_hand": slice(-21, None)}
    frames = [
        {"pose_landmarks": create_landmarks(pose[:33])}
        | {"pose_world_landmarks": create_landmarks(pose[:33] - 0.5)}
        | {
            f"{part}_landmarks": [p | {"visibility": 0} for p in create_landmarks(pose[rows])]
            for part, rows in parts.items()
            if len(pose[rows])
        }
        for pose in joints
    ]
    return write(path.with_suffix(".json"), frames)


def with_holistic_visibility(joints):
    values = with_confidence(joints)
    values[:, 33:, 3] = 0
    return values


def write_holistic_csv(path, joints):
    header = [f"{axis}{number + 1}" for number in range(joints.shape[1]) for axis in "xyzv"]
    rows = with_holistic_visibility(joints).reshape(len(joints), -1)
    return write_table(path.with_suffix(".csv"), [header, *rows])


def write_openpose_with_hands(path, joints):
    """Write ``(frames, 25 + 42, 2)``."""
    for frame, pose in enumerate(with_confidence(joints)):
        parts = {"pose": pose[:25], "hand_left": pose[25:46], "hand_right": pose[46:]}
        person = {f"{part}_keypoints_2d": values.ravel() for part, values in parts.items()}
        write(path / f"video_{frame:012}_keypoints.json", {"people": [person]})
    return path


def write_workbook(path, **sheets):
    from openpyxl import Workbook

    workbook = Workbook(write_only=True)
    for name, rows in sheets.items():
        sheet = workbook.create_sheet(name)
        for row in rows:
            sheet.append(list(row))
    workbook.save(write(path.with_suffix(".xlsx"), b""))
    return path.with_suffix(".xlsx")


def write_pyskl(path, clips, split=None, protocol=4):
    """``clips`` maps each name to a label and ``([people,] frames, joints, coords)``."""
    annotations = []
    for name, (label, joints) in clips.items():
        joints = joints.reshape(-1, *joints.shape[-3:])
        entry = {"frame_dir": name, "label": label, "total_frames": 6, "keypoint": joints}
        if joints.shape[3] == 2:
            entry["keypoint_score"] = joints.any(3).astype(np.float16)
        annotations.append(entry)
    content = {"split": split or {}, "annotations": annotations}
    return write(path.with_suffix(".pkl"), pickle.dumps(content, protocol))


def pad_clips(clips, frames=12):
    """Return ``(clips, frames, 2 people, joints, coords)``, with zeros for padding."""
    array = np.zeros((len(clips), frames, 2, *clips[0].shape[1:]), np.float32)
    for row, joints in enumerate(clips):
        array[row, : len(joints), 0] = joints
    return array


def write_ctrgcn(path, train, test):
    """Each subset is a list of (label, joints). The origin is joint 1 of the first frame."""
    arrays = {}
    for subset, clips in (("train", train), ("test", test)):
        centered = [joints - joints[0, 1] for _, joints in clips]
        arrays[f"x_{subset}"] = pad_clips(centered).reshape(len(clips), -1, 150)
        arrays[f"y_{subset}"] = np.eye(60)[[label for label, _ in clips]]
    return write_npz(path, **arrays)


def write_stgcn(path, clips, subset="train"):
    """``clips`` is as for ``write_pyskl``."""
    labels, joints = zip(*clips.values(), strict=True)
    write(path / f"{subset}_label.pkl", pickle.dumps((list(clips), list(labels))))
    return write_npy(path / f"{subset}_data", pad_clips(joints).transpose(0, 4, 1, 3, 2))


def create_moving_bar(frames=4, seed=0):
    """Return ``(frames, 40, 60)`` gray images."""
    images = np.full((frames, 40, 60), 40 + seed, np.uint8)
    for frame in range(frames):
        images[frame, :, 3 * frame : 3 * frame + 6] = 220
    return images


def write_frames(path, images):
    for frame, image in enumerate(images):
        Image.fromarray(image).save(write(path / f"frame-{frame}.png", b""))
    return path


def write_video(path, images):
    import av

    with av.open(str(write(path, b"")), "w") as container:
        stream = container.add_stream("mpeg4", rate=10, width=60, height=40)
        for image in images:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(image, format="gray")))
        container.mux(stream.encode())
    return path


def create_covariance(size=6, seed=0):
    return np.cov(np.random.default_rng(seed).normal(size=(size, 30)))


# Each way to write one clip: the writer, its layout, and whether it takes meters or pixels.
SINGLE = {
    "npy": (write_npy, "ntu", create_motion),
    "npz": (write_npz, "ntu", create_motion),
    "mat": (write_mat, "ntu", create_motion),
    "json": (write_lists, "ntu", create_motion),
    "ntu": (write_ntu, "ntu", create_motion),
    "wide": (write_wide, "ntu", create_motion),
    "long": (write_long, "ntu", create_motion),
    "bvh": (write_bvh, "ntu", create_motion),
    "pyskl": (lambda path, joints: write_pyskl(path, {"a": (0, joints)}), "ntu", create_motion),
    "st-gcn": (lambda path, joints: write_stgcn(path, {"a": (0, joints)}), "ntu", create_motion),
    "ctr-gcn": (
        lambda path, joints: write_ctrgcn(path, [(0, joints)], [(1, -joints)]),
        "ntu",
        create_motion,
    ),
    "nw-ucla": (write_nw_ucla, "kinect-v1", create_motion),
    "msr": (write_msr, "msr", create_motion),
    "sbu": (write_sbu, "sbu", create_motion),
    "fpha": (write_fpha, "fpha", create_motion),
    "mediapipe": (write_mediapipe, "mediapipe", create_motion),
    "kinetics": (write_kinetics, "openpose18", create_pixels),
    "openpose": (write_openpose, "body25", create_pixels),
    "openpose list": (write_openpose_list, "openpose18", create_pixels),
    "coco": (write_coco, "coco17", create_pixels),
    "mmpose": (write_mmpose, "coco17", create_pixels),
    "deeplabcut": (write_deeplabcut, "coco17", create_pixels),
    "pyskl 2D": (
        lambda path, joints: write_pyskl(path, {"a": (0, joints)}),
        "coco17",
        create_pixels,
    ),
    "npy with scores": (
        lambda path, joints: write_npy(path, with_confidence(joints)),
        "coco17",
        create_pixels,
    ),
}


def write_single(name, directory, seed=0):
    """Return one clip in that format: its path, its layout and the joints that were written."""
    writer, layout, source = SINGLE[name]
    joints = source(layout, seed=seed)
    return writer(directory / f"clip{seed}", joints), layout, joints
