from itertools import product

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation
from torch.testing import assert_close

import hypergraph_ar as har
from hypergraph_ar.data.synthetic import LAYOUT, Performer
from hypergraph_ar.data.transforms import SkeletonPipeline, collate
from hypergraph_ar.data.transforms.augment import apply_random_affine, apply_random_mirror
from hypergraph_ar.data.transforms.normalize import BodyReference, center_clip, normalize_per_frame
from hypergraph_ar.data.transforms.resample import resample

BODY, (TORSO,) = BodyReference(LAYOUT), LAYOUT.torso
all_normalizations = pytest.mark.parametrize("mode", ["body", "centre", "paper"])


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def sample_batch(clips=3, people=2, frames=6, coords=3):
    x = torch.randn(clips, people, frames, len(LAYOUT.joints), coords, dtype=torch.float64)
    return x, torch.ones(x.shape[:-1], dtype=torch.bool)


def make_clip(joints, mask=None, **fields):
    mask = np.ones(joints.shape[:-1], bool) if mask is None else mask
    return har.Clip("clip", None, joints.astype(np.float32), mask, **fields)


def generate_action(action="throw", seed=0):
    random = np.random.default_rng(seed)
    return Performer.sample(random).generate_clip(action, random)[None]


def apply_pipeline(*clips, training=False, **options):
    config = har.Config(**{"normalise": "body", "frames": 30} | options)
    return SkeletonPipeline(LAYOUT, config).train(training)(*collate(clips))


@pytest.mark.parametrize("coords", [2, 3])
def test_normalize_per_frame_matches_loop_over_observed_joints(coords):
    x, _ = sample_batch(coords=coords)
    mask = torch.rand(x.shape[:-1]) > 0.2
    mask[..., TORSO] = True
    x, expected = x * mask[..., None], torch.zeros_like(x)
    for clip, person, axis in product(range(3), range(2), range(coords)):
        v, observed = x[clip, person, :, :, axis], mask[clip, person].nonzero().tolist()
        centered = {(f, i): v[f, i] - v[f, TORSO] for f, i in observed}  # Eq. 15
        largest = max(map(abs, centered.values()))
        for (f, i), value in centered.items():
            expected[clip, person, f, i, axis] = value / largest  # Eq. 16
    assert_close(normalize_per_frame(x, mask, BODY), expected, rtol=0, atol=1e-12)


@pytest.mark.parametrize("rounding", [0, 1e-7])
def test_normalize_per_frame_zeroes_flat_axis(rounding):
    x, mask = sample_batch()
    x[..., 2] = 3 + rounding * x[..., 2]
    result = normalize_per_frame(x, mask, BODY)
    assert not result[..., 2].any()
    assert_close(result[..., :2], normalize_per_frame(x[..., :2], mask, BODY))


def test_normalize_per_frame_centers_on_observed_joints_without_torso():
    x, mask = sample_batch()
    mask[:, :, 2, TORSO] = False
    result = normalize_per_frame((x + 100) * mask[..., None], mask, BODY)
    assert result[:, :, 2].sum(2).abs().max() < 1e-12 < result[:, :, 2].abs().max()


@all_normalizations
def test_pipeline_maps_coincident_joints_to_zero(mode):
    x, mask = apply_pipeline(make_clip(np.full((1, 4, 20, 3), 2)), normalise=mode)
    assert mask.all() and not x.any()


def test_center_clip_preserves_trajectories_and_relative_positions():
    x, mask = sample_batch(clips=1)
    shoulders, hips = (LAYOUT.find_joints(f"left_{n}", f"right_{n}") for n in ("shoulder", "hip"))
    size = (x[:, :, :, shoulders] - x[:, :, :, hips]).norm(dim=-1).mean()
    assert_close(center_clip(x, mask, BODY), (x - x[..., TORSO, :].mean((1, 2))) / size)


@all_normalizations
def test_pipeline_is_invariant_to_position_and_unit(mode):
    meters = generate_action()
    x, _ = apply_pipeline(
        make_clip(meters), make_clip(1000 * meters + [50, -900, 7]), normalise=mode
    )
    assert_close(x[0], x[1], rtol=0, atol=1e-4)


@pytest.mark.parametrize("handedness", [1, -1])
@pytest.mark.parametrize("action", ["throw", "sit-down", "push"])
def test_alignment_is_invariant_to_rotation_and_handedness(action, handedness):
    joints, rotation = (
        generate_action(action),
        Rotation.from_rotvec([1, -2, 0.5]).as_matrix() * handedness,
    )
    x, _ = apply_pipeline(make_clip(joints), make_clip(joints @ rotation))
    assert_close(x[0], x[1], rtol=0, atol=1e-4)
    pose = dict(zip(LAYOUT.joints, x[0, 0].mean(0), strict=True))
    assert pose["left_hip"][0] > pose["right_hip"][0] and pose["head"][1] > pose["spine"][1]
    assert pose["right_wrist"][2] > pose["right_shoulder"][2]


def test_alignment_in_2d_is_invariant_to_sign_of_y():
    joints = generate_action()[..., :2]
    x, _ = apply_pipeline(make_clip(joints), make_clip(joints * [1, -1]))
    assert_close(x[0], x[1])
    assert (x[0, 0, :, LAYOUT.index("head"), 1] > 0).all()


@pytest.mark.parametrize(("length", "frames"), [(9, 4), (4, 9), (6, 6), (1, 5), (5, 1)])
def test_resample_interpolates_linearly_between_observed_ends(length, frames):
    x, mask = sample_batch(frames=length + 5)
    mask[:, :, :2] = mask[:, :, -3:] = False
    times = np.linspace(0, length - 1, frames)
    expected = np.apply_along_axis(lambda v: np.interp(times, range(length), v[2:-3]), 2, x.numpy())
    result, observed = resample(x * mask[..., None], mask, frames)
    assert observed.all()
    assert_close(result, torch.from_numpy(expected))


def test_resample_excludes_missing_joint():
    x, mask = torch.ones(1, 1, 3, 2, 1), torch.ones(1, 1, 3, 2, dtype=torch.bool)
    x[0, 0, 1, 0], mask[0, 0, 1, 0] = 0, False
    result, observed = resample(x, mask, 7)  # At frames 0, 1/3, 2/3, 1, ...
    assert observed[0, 0, :, 0].tolist() == [True, True, False, False, False, True, True]
    assert torch.equal(result[..., 0], observed.float())


def test_crop_samples_uniform_span_within_bounds():
    clock = torch.linspace(0, 1, 21, dtype=torch.float64).view(1, 1, 21, 1, 1)
    clocks = clock.expand(200, -1, -1, -1, -1)
    times = resample(clocks, torch.ones(clocks.shape[:-1]).bool(), 5, crop=0.4)[0].view(200, 5)
    spans = times[:, -1] - times[:, 0]
    assert 0.6 <= spans.min() < 0.62 and 0.98 < spans.max() <= 1
    assert times[:, 0].max() > 0.3 and times[:, -1].min() < 0.7
    assert_close(times.diff(), spans[:, None].expand(-1, 4) / 4, rtol=0, atol=1e-6)


def sample_affine_matrices(coords, rotate, stretch):
    """Sample 300 clips' matrices, asserting that each is constant over people and frames."""
    axes = torch.eye(coords, dtype=torch.float64).expand(300, 2, 4, -1, -1).contiguous()
    result = apply_random_affine(axes, rotate, stretch)
    assert_close(result, result[:, :1, :1].expand_as(result))
    return result[:, 0, 0]


def test_rotation_is_rigid_and_bounded():
    flat, solid = sample_affine_matrices(2, 20, 0), sample_affine_matrices(3, 20, 0)
    assert_close(solid @ solid.mT, torch.eye(3).double().expand_as(solid))
    rotation_vectors = Rotation.from_matrix(solid.numpy()).as_rotvec(degrees=True)
    for angles in (flat[:, 0, 1].asin().rad2deg().numpy(), *rotation_vectors.T):
        assert -20 <= angles.min() < -18 and 18 < angles.max() <= 20


def test_stretch_and_shear_are_bounded():
    largest = (sample_affine_matrices(3, 0, 0.15) - torch.eye(3)).abs().amax(0)
    assert ((largest > 0.14) & (largest <= 0.15)).all()


def test_random_mirror_swaps_joints_and_masks_in_half_of_clips():
    x, _ = sample_batch(clips=100)
    mask = torch.rand(x.shape[:-1]) > 0.2
    other = {"left": "right", "right": "left"}
    swapped = [
        LAYOUT.index("_".join(other.get(word, word) for word in name.split("_")))
        for name in LAYOUT.joints
    ]
    result, observed = apply_random_mirror(x.clone(), mask, LAYOUT)
    changed = (result != x).flatten(1).any(1)
    assert 35 < changed.sum() < 65 and torch.equal(observed[~changed], mask[~changed])
    assert torch.equal(result[changed], x[changed][:, :, :, swapped] * torch.tensor([-1, 1, 1]))
    assert torch.equal(observed[changed], mask[changed][..., swapped])


@pytest.mark.parametrize(
    "option", [{"crop": 0.5}, {"rotate": 20}, {"stretch": 0.1}, {"mirror": True}]
)
def test_augmentation_applies_in_training_only(option):
    clips, disabled = (
        [make_clip(generate_action())] * 8,
        {"crop": 0, "rotate": 0, "stretch": 0, "mirror": False},
    )
    plain, _ = apply_pipeline(*clips, training=True, **disabled)
    assert torch.equal(apply_pipeline(*clips, **disabled | option)[0], plain)
    assert not torch.allclose(
        apply_pipeline(*clips, training=True, **disabled | option)[0], plain, atol=0.01
    )


@all_normalizations
def test_pipeline_ignores_padding_masked_values_and_other_clips(mode):
    joints = generate_action()
    mask = np.random.default_rng(0).random(joints.shape[:-1]) > 0.1
    expected, expected_mask = apply_pipeline(make_clip(joints, mask), normalise=mode)
    corrupted = make_clip(np.where(mask[..., None], joints, 1e30), mask)
    larger_clip = make_clip(np.tile(generate_action("box"), (2, 3, 1, 1)))
    x, observed = apply_pipeline(corrupted, larger_clip, normalise=mode)
    assert_close((x[:1, :1], observed[:1, :1]), (expected, expected_mask))
    assert not observed[0, 1].any() and not x[~observed].any()


def test_collate_masks_non_finite_values_and_applies_axis_scale():
    joints = np.ones((1, 1, 3, 2))
    joints[0, 0, :2, 0] = np.nan, np.inf
    x, mask = collate([make_clip(joints, axis_scale=(4, 3))])
    assert mask.flatten().tolist() == [False, False, True]
    assert x[0, 0, 0].tolist() == [[0, 0], [0, 0], [4, 3]]
