from dataclasses import fields

import numpy as np
import pytest
from sklearn.ensemble import ExtraTreesClassifier

import hypergraph_ar as har
from hypergraph_ar.data.synthetic import ACTIONS, LAYOUT, Angles, Performer, write_dataset
from hypergraph_ar.data.transforms import SkeletonPipeline, collate
from tests.helpers.datasets import read_directory_contents


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    directory = tmp_path_factory.mktemp("synthetic") / "data"
    write_dataset(directory, train=12, test=12, takes=2)
    return har.load(directory, strict=True)


def compute_named_joints(performer, **angles):
    """The joints, by name, for angles that are each one number or one for each side."""
    full = {f.name: np.zeros((1, 2)) + angles.get(f.name, 0) for f in fields(Angles)}
    return dict(zip(LAYOUT.joints, performer.compute_joints(Angles(**full))[0], strict=True))


def test_write_dataset_loads_with_disjoint_performers(data):
    split = data.split()
    train, test = ({data.subjects[i] for i in subset} for subset in (split.train, split.test))
    assert (len(train), len(test), train & test) == (12, 12, set())
    assert (data.layout, data.classes) == (har.get_layout("kinect-v1"), tuple(sorted(ACTIONS)))
    assert len(set(data.digests)) == len(data) == 24 * 2 * len(ACTIONS) and not data.notes


def test_write_dataset_is_seeded_and_never_overwrites(tmp_path):
    def write_and_read(name, seed):
        write_dataset(tmp_path / name, 1, 1, 1, seed)
        return sorted(read_directory_contents(tmp_path / name).values())

    assert write_and_read("a", 0) == write_and_read("b", 0) != write_and_read("c", 1)
    with pytest.raises(FileExistsError):
        write_and_read("a", 1)


def test_compute_joints_preserves_bone_lengths_and_ground_contact():
    random = np.random.default_rng(0)
    joints = Performer.sample(random).compute_joints(Angles(*random.uniform(-180, 180, (6, 50, 2))))
    parents, children = np.array(LAYOUT.bones).T
    lengths = np.linalg.norm(joints[:, parents] - joints[:, children], axis=-1)
    assert np.ptp(lengths, axis=0).max() < 1e-12 and lengths.min() > 0.05
    assert not joints[:, LAYOUT.ankles, 1].min(1).any()


@pytest.mark.parametrize(
    ("angle", "parent", "child", "direction"),
    [
        ("lean", "spine", "shoulder_centre", (0, 0, 1)),
        ("swing", "left_shoulder", "left_hand", (0, 0, 1)),
        ("spread", "left_shoulder", "left_hand", (1, 0, 0)),
        ("spread", "right_shoulder", "right_hand", (-1, 0, 0)),
        ("elbow", "right_elbow", "right_wrist", (0, 0, 1)),
        ("hip", "left_hip", "left_ankle", (0, 0, 1)),
        ("knee", "left_knee", "left_ankle", (0, 0, -1)),
    ],
)
def test_compute_joints_rotates_in_anatomical_direction(angle, parent, child, direction):
    joints = compute_named_joints(Performer.sample(np.random.default_rng(0)), **{angle: 90})
    limb = joints[child] - joints[parent]
    np.testing.assert_allclose(limb / np.linalg.norm(limb), direction, atol=1e-12)


def test_performers_differ_in_height_tempo_and_leading_hand():
    random = np.random.default_rng(0)
    people = [Performer.sample(random) for _ in range(20)]
    poses = [compute_named_joints(person, swing=[180, 0]) for person in people]
    assert np.ptp([pose["head"][1] for pose in poses]) > 0.3
    assert np.ptp([len(person.generate_clip("throw", random)) for person in people]) > 20
    raised_left = [pose["left_hand"][1] > pose["right_hand"][1] for pose in poses]
    assert raised_left == [person.left_handed for person in people]
    assert 0 < sum(raised_left) < 10


def test_classes_are_separable_by_motion_but_not_mean_pose(data):
    x, _ = SkeletonPipeline(LAYOUT, har.Config(frames=12)).eval()(*collate(list(data)))
    labels = np.array([list(ACTIONS).index(label) for label in data.labels])
    train, test = list(data.split().train), list(data.split().test)

    def predict_labels(features):
        rows = features.flatten(1).numpy()
        forest = ExtraTreesClassifier(50, random_state=0).fit(rows[train], labels[train])
        return forest.predict(rows[test])

    from_mean = predict_labels(x.mean(2))
    assert (predict_labels(x) == labels[test]).mean() > 0.9
    assert (from_mean == labels[test]).mean() < 0.65
    assert (from_mean // 2 == labels[test] // 2).mean() > 0.9
