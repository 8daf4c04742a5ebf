"""The default input stage: what must not change its output, and what must reach it."""

from functools import cache

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import hypergraph_ar as har
from hypergraph_ar.data.synthetic import ACTIONS, LAYOUT
from hypergraph_ar.data.transforms import ScenePipeline, collate
from hypergraph_ar.data.transforms.collation import split_by_size
from hypergraph_ar.data.transforms.conventions import UP_AXES, Conventions, convert_clip
from hypergraph_ar.data.transforms.pipeline import View
from tests.helpers.scenes import (
    add_jitter,
    create_arm_raise,
    create_clip,
    create_person,
    create_walk,
    generate_action,
    rotate,
)

HEAD, HIP, LEFT_HIP, RIGHT_HIP, HAND, ANKLE = LAYOUT.find_joints(
    "head", "hip_centre", "left_hip", "right_hip", "right_hand", "left_ankle"
)
#: The rotation that turns a y-up scene into one with each up axis.
AXIS_ROTATIONS = {"x": ("z", -90), "-x": ("z", 90), "y": ("x", 0), "-y": ("z", 180)}
AXIS_ROTATIONS |= {"z": ("x", 90), "-z": ("x", -90)}
seeds = pytest.mark.parametrize("seed", range(5))
dimensions = pytest.mark.parametrize("coords", [2, 3])


def fit_pipeline(clips, layout=LAYOUT, **options):
    config = har.Config(coords=clips[0].joints.shape[3], **options)
    pipeline = ScenePipeline(layout, config, timing=True).eval()
    pipeline.fit(clips, [clip.label for clip in clips])
    return pipeline


def create_training_clips(transform=lambda joints: joints, **fields):
    return [create_clip(transform(generate_action(a)), label=a, **fields) for a in ACTIONS]


@cache
def get_pipeline(coords=3):
    return fit_pipeline(create_training_clips(lambda joints: joints[..., :coords]))


@cache
def get_pair_pipeline():
    return fit_pipeline(
        [create_clip(*create_pair(180)), create_clip(create_arm_raise(), label="a")]
    )


def create_pair(degrees, meters=1.0):
    """Create a person who raises an arm, and a motionless one in front, turned by ``degrees``."""
    return create_arm_raise(), rotate(create_person(), "y", degrees) + np.array([0.1, 0, meters])


def sample_action(seed, coords=3):
    """Return a writable take, and a generator for the test's other random values."""
    joints = generate_action(list(ACTIONS)[seed % len(ACTIONS)], seed)
    return joints[..., :coords].copy(), np.random.default_rng(seed)


def apply_pipeline(*people, pipeline=None):
    """Return the output for one clip, ``(actors, frames, joints, channels)``, and its mask."""
    x, mask = (pipeline or get_pipeline(people[0].shape[2]))(*collate([create_clip(*people)]))
    return x[0], mask[0]


def assert_same_output(actual, expected, tolerance=1e-3):
    assert expected[0].std() > 0.1
    assert_close(actual, expected, rtol=0, atol=tolerance)


def sample_floor_offset(random, low, high):
    return rotate(np.array([random.uniform(low, high), 0, 0]), "y", random.uniform(0, 360))


def test_output_is_upright_centered_and_in_body_sizes():
    x, mask = apply_pipeline(1000 * rotate(create_arm_raise(), "y", 130) + 500)
    pose = x[0, ..., :3].mean(0)
    assert x.shape == (1, 24, 20, 5) and mask.all()
    assert_close(pose[list(LAYOUT.torso)].mean(0), torch.zeros(3), rtol=0, atol=1e-3)
    assert_close((pose[LEFT_HIP] - pose[RIGHT_HIP]).sign()[0], torch.tensor(1.0))
    assert (pose[LEFT_HIP] - pose[RIGHT_HIP])[1:].abs().max() < 0.01
    assert 3 < pose[HEAD, 1] - pose[ANKLE, 1] < 4.5


@seeds
@dimensions
def test_output_is_invariant_to_units_position_and_heading(seed, coords):
    joints, random = sample_action(seed, coords)
    moved = rotate(joints, "y", random.uniform(0, 360)) if coords == 3 else joints
    moved = (moved + random.uniform(-30, 30, coords)) * 10 ** random.uniform(-3, 4)
    assert_same_output(apply_pipeline(moved), apply_pipeline(joints))


@pytest.mark.parametrize("up_axis", UP_AXES)
def test_fit_estimates_up_axis(up_axis):
    def turn(joints):
        return rotate(joints, *AXIS_ROTATIONS[up_axis])

    pipeline, joints = fit_pipeline(create_training_clips(turn)), generate_action("box", 1)
    assert pipeline.conventions == Conventions(up_axis, "right")
    assert_same_output(apply_pipeline(turn(joints), pipeline=pipeline), apply_pipeline(joints))
    # All training classes are upright, so another source's axis is found without being stated.
    assert_same_output(apply_pipeline(turn(joints)), apply_pipeline(joints))


def test_fit_estimates_handedness_and_prefers_stated_conventions():
    clips = create_training_clips(lambda joints: joints * (1, 1, -1), frame_rate=25)
    assert fit_pipeline(clips).conventions == Conventions("y", "left", 25)
    stated = {"up_axis": "z", "handedness": "right", "frame_rate": 50}
    assert fit_pipeline(clips, **stated).conventions == Conventions(**stated)


def test_up_axis_option_overrides_axis_that_files_state():
    clips = create_training_clips(lambda joints: rotate(joints, "x", 90), up_axis="y")
    conventions = fit_pipeline(clips, up_axis="z").conventions
    assert conventions.up_axis == "z"
    assert convert_clip(clips[0], Conventions(), conventions) is clips[0]


def test_state_dict_restores_fitted_pipeline():
    fitted, restored = get_pair_pipeline(), ScenePipeline(LAYOUT, har.Config(), True).eval()
    restored.load_state_dict(fitted.state_dict())
    assert (restored.actors, restored.conventions) == (2, fitted.conventions)
    assert_same_output(*(apply_pipeline(*create_pair(90), pipeline=p) for p in (restored, fitted)))


@pytest.mark.parametrize("handedness", ["right", "left"])
@pytest.mark.parametrize("up_axis", UP_AXES)
def test_convert_clip_undoes_stated_axis_and_handedness(up_axis, handedness):
    lying = rotate(create_arm_raise(), "x", -90)
    pipeline = fit_pipeline([*create_training_clips(), create_clip(lying, label="lying")])
    stored = rotate(lying * (1, 1, 1 if handedness == "right" else -1), *AXIS_ROTATIONS[up_axis])
    clip = convert_clip(create_clip(stored), Conventions(up_axis, handedness), pipeline.conventions)
    actual, expected = (apply_pipeline(j, pipeline=pipeline) for j in (clip.joints[0], lying))
    assert_same_output(actual, expected)
    assert (actual[0][0, :, HEAD, 1] - actual[0][0, :, ANKLE, 1]).abs().max() < 0.3


def test_convert_clip_reflects_without_known_up_axis():
    clip = create_clip(create_arm_raise())
    converted = convert_clip(clip, Conventions(handedness="left"), Conventions(None, "right"))
    assert np.array_equal(converted.joints, clip.joints * (1, 1, -1))


@pytest.mark.parametrize("frame_rate", [10, 15, 25, 50, 60, 120])
def test_convert_clip_preserves_duration_in_seconds(frame_rate):
    clip = create_clip(create_arm_raise(4 * frame_rate + 1), frame_rate=frame_rate)
    actual = get_pipeline()(
        *collate([convert_clip(clip, Conventions(), Conventions(None, None, 30))])
    )
    assert_same_output([part[0] for part in actual], apply_pipeline(create_arm_raise(121)), 0.04)


def test_convert_clip_skips_frames_evenly_from_first_observed_frame():
    clock = np.arange(12.0)[:, None, None] * np.ones((20, 3))
    clock[::2] = np.nan
    clip = convert_clip(create_clip(clock), Conventions(frame_rate=60), Conventions(frame_rate=30))
    assert clip.mask.all() and clip.joints[0, :, 0, 0].tolist() == [1, 3, 5, 7, 9, 11]
    with pytest.raises(har.InputError, match=r"frame_rate=0\.033.*frames per second"):
        convert_clip(clip, Conventions(frame_rate=0.033), Conventions(frame_rate=30))


@seeds
def test_pipeline_never_reflects(seed):
    """Hands that are behind the body must not turn a forward walk into a backward one."""
    joints, random = create_walk(), np.random.default_rng(seed)
    joints[:, LAYOUT.find_joints("left_hand", "right_hand", "left_wrist", "right_wrist"), 2] -= 0.25
    x = apply_pipeline(rotate(joints, "y", random.uniform(0, 360)))[0][0, ..., :3]
    assert x[-1, HIP, 2] - x[0, HIP, 2] > 4
    tilted = rotate(joints, "xyz", random.uniform(0, 360, 3))
    x = apply_pipeline(tilted)[0][0, ..., :3].numpy()
    signs = [np.linalg.det(j[0, [HEAD, LEFT_HIP, HAND]] - j[0, HIP]) > 0 for j in (x, tilted)]
    assert signs[0] == signs[1]


@seeds
@dimensions
@pytest.mark.parametrize("kind", ["still", "jitter", "drift", "flicker", "walking", "crossing"])
def test_output_is_invariant_to_bystander(kind, coords, seed):
    actor, random = sample_action(seed)
    frames = len(actor)
    other = create_walk(frames) if kind in ("walking", "crossing") else create_person(frames)
    other = rotate(other, "y", 90) * random.uniform(0.85, 1.2) + actor[0, ANKLE]
    other += sample_floor_offset(random, 0.7, 5)
    if kind == "drift":
        other += add_jitter(0 * other, random, 0.003).cumsum(0)
    elif kind != "still":
        other = add_jitter(other, random, 0.03 if kind == "jitter" else 0.01)
    if kind == "flicker":
        other[random.random(other.shape[:2]) < 0.4] = np.nan
    if kind == "crossing":
        other[: 2 * frames // 3] = np.nan
    people = [actor[..., :coords], other[..., :coords]][:: 1 if seed % 2 else -1]
    assert_same_output(apply_pipeline(*people), apply_pipeline(actor[..., :coords]))


def test_walking_actor_is_selected_if_training_classes_walk():
    walker, bystander = create_walk(), create_person() + np.array([2, 0, 0])
    pipeline = fit_pipeline([*create_training_clips(), create_clip(walker, label="walk")])
    outputs = (apply_pipeline(*p, pipeline=pipeline) for p in ([bystander, walker], [walker]))
    assert_same_output(*outputs)


@seeds
@pytest.mark.parametrize("kind", ["compressed", "scattered", "fragment"])
@pytest.mark.parametrize("get_fitted", [get_pipeline, get_pair_pipeline])
def test_output_is_invariant_to_ghost_body(get_fitted, kind, seed):
    random = np.random.default_rng(seed)
    actor = add_jitter(create_arm_raise(degrees=10), random, 0.003)
    ghost = create_person() * (0.9, 0.2, 1)  # 0.33 m high and 0.51 m wide.
    if kind != "compressed":
        ghost = 0 * ghost + random.random((20, 3)) * (0.51, 0.33, 0.3)
    ghost = add_jitter(ghost, random, 0.03) + add_jitter(0 * ghost, random).cumsum(0)
    if kind == "fragment":
        ghost = actor[:1] * np.nan * actor
        ghost[:2, :2] = actor[:2, :2] * 0.2
    ghost += sample_floor_offset(random, 0.5, 1)
    outputs = (apply_pipeline(*p, pipeline=get_fitted()) for p in ([ghost, actor], [actor]))
    assert_same_output(*outputs)


def test_fit_counts_actors_of_class_with_most():
    clips = create_training_clips() * 3
    clips[0] = create_clip(*create_pair(0), label=clips[0].label)
    assert (fit_pipeline(clips).actors, get_pair_pipeline().actors) == (1, 2)
    assert fit_pipeline(clips, actors=3)(*collate(clips[:1]))[1][0].any((1, 2)).tolist() == [
        1,
        1,
        0,
    ]


@seeds
def test_output_preserves_relative_heading_and_distance_of_two_actors(seed):
    random = np.random.default_rng(seed)
    degrees, meters = random.uniform(-170, 170), random.uniform(0.7, 1.3)
    people = rotate(np.stack(create_pair(degrees, meters)), "y", random.uniform(0, 360))
    x = apply_pipeline(*people[:: 1 if seed % 2 else -1], pipeline=get_pair_pipeline())[0][:, 0]
    left = (x[:, LEFT_HIP] - x[:, RIGHT_HIP])[:, :3].numpy()
    assert left[1] == pytest.approx(rotate(left[0], "y", degrees), abs=1e-3)
    scale = np.linalg.norm(left[0]) / np.linalg.norm(
        people[0, 0, LEFT_HIP] - people[0, 0, RIGHT_HIP]
    )
    assert (x[1, HIP] - x[0, HIP])[:3].norm() == pytest.approx(
        scale * np.linalg.norm(people[1, 0, HIP] - people[0, 0, HIP]), 1e-3
    )


@seeds
@pytest.mark.parametrize("actor_count", [1, 2])
def test_two_actor_pipeline_ignores_distant_bystander(actor_count, seed):
    random, pipeline = np.random.default_rng(seed), get_pair_pipeline()
    actors = create_pair(180)[:actor_count]
    other = add_jitter(1.1 * create_person(), random) + sample_floor_offset(random, 2, 6)
    outputs = (apply_pipeline(*p, pipeline=pipeline) for p in ([other, *actors], actors))
    assert_same_output(*outputs)


@seeds
@pytest.mark.parametrize("pattern", ["alternate", "12 of 30", "frames", "joints", "run", "sparse"])
def test_gaps_are_interpolated(pattern, seed):
    joints, random, frames = create_arm_raise(121), np.random.default_rng(seed), np.arange(121)
    start = random.integers(1, 110)
    is_missing = {
        "alternate": frames % 2 == 1,
        "12 of 30": ~np.isin(frames % 5, (0, 2)),
        "frames": random.random(121) < 0.4,
        "joints": random.random((121, 20)) < 0.3,
        "run": (frames >= start) & (frames < start + 10),
        "sparse": frames % 15 > 0,
    }[pattern]
    is_missing[[0, -1]] = False
    incomplete = joints.copy()
    incomplete[is_missing] = np.nan
    assert_same_output(apply_pipeline(incomplete), apply_pipeline(joints), 0.07)


def test_long_gap_and_absent_joint_stay_masked():
    joints = create_arm_raise(121)
    joints[40:81, HAND] = joints[:, ANKLE] = np.nan
    x, mask = apply_pipeline(joints)
    assert mask[0, :, HAND].tolist() == [not 8 <= frame < 16 for frame in range(24)]
    assert mask[0].sum() == 24 * 19 - 8 and not x[~mask].any()


@dimensions
@pytest.mark.parametrize("value", [-9999, 9999, -1, 0, 3e38])
@pytest.mark.parametrize("extent", ["frame", "run", "most frames", "joint", "limb", "most joints"])
def test_sentinel_equals_missing_value(extent, value, coords):
    joints, random = sample_action(len(extent), coords)
    joints += 3
    start = random.integers(len(joints) - 6)
    index = {
        "frame": start,
        "run": slice(start, start + 6),
        "most frames": np.arange(len(joints)) % 4 > 0,
        "joint": (start, HAND),
        "limb": (slice(5, None), slice(HAND - 2, HAND + 1)),
        "most joints": (slice(start, start + 3), slice(5, None)),
    }[extent]
    corrupted = joints.copy()
    corrupted[index], joints[index] = value, np.nan
    assert_same_output(apply_pipeline(corrupted), apply_pipeline(joints))
    prepared = get_pipeline(coords).prepare(*collate([create_clip(j) for j in (corrupted, joints)]))
    assert prepared.outlier_frames.tolist() == [np.isnan(joints).any((1, 2)).sum(), 0]


def test_fit_is_invariant_to_sentinel_frames():
    def set_frames(value):
        return lambda joints: np.where(np.arange(len(joints))[:, None, None] % 9, joints, value)

    first, second = (fit_pipeline(create_training_clips(set_frames(v))) for v in (-9999, np.nan))
    assert_close(first.state_dict(), second.state_dict())


def test_root_centered_clip_keeps_its_root():
    def center(joints):
        return joints - joints[:, HIP, None]

    joints = center(generate_action())
    for pipeline in (get_pipeline(), fit_pipeline(create_training_clips(center))):
        outputs = (apply_pipeline(j, pipeline=pipeline) for j in (joints, joints + np.arange(3)))
        assert_same_output(*outputs)


def test_root_that_stays_at_origin_does_not_make_position_matter():
    def add_root(joints):
        return np.pad(joints, ((0, 0), (0, 1), (0, 0)))

    layout = har.Layout("rig", (*LAYOUT.joints, "root"), (*LAYOUT.bones, (20, HIP)), 20, (20,))
    pipeline, joints = fit_pipeline(create_training_clips(add_root), layout), create_arm_raise()
    near, far = (
        apply_pipeline(add_root(np.add(joints, (m, 0, 0))), pipeline=pipeline) for m in (0, 3.5)
    )
    assert_same_output(far, near)


@pytest.mark.parametrize(("deviation", "is_masked"), [(0.06, False), (0.5, True)])
def test_noisy_joint_is_smoothed_or_masked_alone(deviation, is_masked):
    joints = create_arm_raise(60)
    noisy = joints.copy()
    noisy[:, ANKLE] = add_jitter(joints[:, ANKLE], np.random.default_rng(0), deviation)
    (x, mask), (clean, _) = apply_pipeline(noisy), apply_pipeline(joints)
    assert mask[0].all(0).tolist() == [joint != ANKLE or not is_masked for joint in range(20)]
    assert (x - clean)[mask][:, :3].abs().max() < 0.25
    assert x[0, :, ANKLE, :3].diff(dim=0).abs().mean() < 0.03
    unmasked = fit_pipeline(create_training_clips(), mask_unreliable=False)
    assert apply_pipeline(noisy, pipeline=unmasked)[0][0, :, ANKLE, :3].diff(dim=0).std() > 0.06


@pytest.mark.parametrize("frames", [24, 30, 120, 1000])
def test_clip_length_changes_only_duration(frames):
    (x, _), (reference, _) = (apply_pipeline(create_arm_raise(n)) for n in (frames, 60))
    assert_close(x[..., :4], reference[..., :4], rtol=0, atol=0.03)
    assert_close(x[..., 4] - reference[..., 4], torch.full((1, 24, 20), np.log(frames / 60)))


def test_every_frame_of_long_clip_reaches_output():
    still, punch = create_person(900), create_person(10, swing=90 * np.hanning(10)[:, None])
    expected, _ = apply_pipeline(still)
    for start in np.random.default_rng(0).integers(890, size=12):
        joints = still.copy()
        joints[start : start + 10] = punch
        assert (apply_pipeline(joints)[0] - expected)[0, :, HAND, 3].max() > 1


@pytest.mark.parametrize("frames", [1, 2, 3, 45])
@pytest.mark.parametrize("get_fitted", [get_pipeline, get_pair_pipeline])
def test_output_is_independent_of_batch(get_fitted, frames):
    clip, empty = create_clip(create_walk(45)[:frames]), create_clip(create_person() * np.nan)
    larger = create_clip(*(np.tile(person, (2, 1, 1)) for person in create_pair(0)))
    x, mask = get_fitted()(*collate([larger, clip, empty]))
    assert_same_output((x[1:2], mask[1:2]), get_fitted()(*collate([clip])))
    assert not mask[2].any() and not x[2].any()


def test_one_hour_clip_does_not_pad_other_clips():
    short, hour = create_clip(create_person()), create_clip(np.zeros((108_000, 1, 3)))
    batches = list(split_by_size([*[short] * 7, hour, *[short] * 8]))
    padded = sum(len(batch) * max(clip.mask.shape[1] for clip in batch) for batch in batches)
    assert sum(map(len, batches)) == 16 and padded < 1.1 * 108_000


def test_mirrored_view_equals_mirrored_clip():
    joints, swapped = create_arm_raise(), np.arange(20)
    for left, right in LAYOUT.mirror:
        swapped[[left, right]] = right, left
    actual = get_pipeline()(*collate([create_clip(joints)]), View(mirrored=True))
    assert_same_output(
        [p[0] for p in actual], apply_pipeline(joints[:, swapped] * (-1, 1, 1)), 0.01
    )


@pytest.mark.parametrize(
    "name",
    ["crop", "rotate", "stretch", "mirror", "bone_noise", "time_warp", "hold", "joint_dropout"],
)
def test_augmentation_applies_in_training_only(name):
    names = (
        "crop",
        "rotate",
        "stretch",
        "mirror",
        "bone_noise",
        "time_warp",
        "hold",
        "joint_dropout",
    )
    disabled, batch = dict.fromkeys(names, 0), collate([create_clip(create_arm_raise())] * 8)

    def compute_output(options, training):
        torch.manual_seed(0)
        return ScenePipeline(LAYOUT, har.Config(**options)).train(training)(*batch)[0]

    enabled, plain = (
        disabled | {name: getattr(har.Config(mirror=True), name)},
        compute_output(disabled, True),
    )
    assert_close(compute_output(enabled, False), plain)
    assert (compute_output(enabled, True) - plain).abs().max() > 0.05


def test_sample_view_does_not_read_values():
    """A tensor on the meta device has a shape, and raises an error if its values are read."""
    pipeline = ScenePipeline(LAYOUT, har.Config(actors=2, mirror=True), timing=True)
    prepared = pipeline.prepare(*collate([create_clip(*create_pair(0))] * 3))
    x, mask = pipeline.to("meta").sample_view(prepared._make(p.to("meta") for p in prepared))
    assert (x.shape, mask.shape) == ((3, 2, 24, 20, 5), (3, 2, 24, 20))
