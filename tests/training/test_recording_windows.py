import numpy as np
import pytest

import hypergraph_ar as har
from hypergraph_ar.data.collection import BACKGROUND
from hypergraph_ar.training.config_resolution import resolve_config
from hypergraph_ar.training.recording_windows import sample_training_windows
from tests.helpers.recordings import ACTION_FRAMES, write_recordings


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return har.load(write_recordings(tmp_path_factory.mktemp("recordings")), "sbu")


def list_frames(parts):
    return [(recording, frame) for recording, start, end in parts for frame in range(start, end)]


def test_windows_have_the_class_of_the_core_at_their_center(data):
    indices, cores = data.split().train, {}
    for (recording, start, end), label in zip(data.segments, data.labels, strict=True):
        cores |= dict.fromkeys(list_frames([(recording, start + 3, end - 3)]), label)
    windows = sample_training_windows(data, indices)[len(indices) :]
    for clip, (_, parts) in zip(windows, windows.windows, strict=True):
        frames = list_frames(parts)
        assert clip.label == cores.get(frames[len(frames) // 2], BACKGROUND)
        expected = [data.recordings[recording].joints[0, frame] for recording, frame in frames]
        np.testing.assert_array_equal(clip.joints[0], expected)
    assert {clip.label for clip in windows} == set(data.classes)
    assert np.median([clip.mask.shape[1] for clip in windows]) == ACTION_FRAMES
    assert any(len({part.recording for part in parts}) == 2 for _, parts in windows.windows)


def test_windows_contain_no_frame_of_another_segment(data):
    indices = [index for index in data.split().train if index % 4 != 1]
    excluded = list_frames(data.segments[i] for i in range(len(data)) if i not in indices)
    windows = sample_training_windows(data, indices).windows
    used = set(list_frames(part for _, parts in windows for part in parts))
    assert len(windows) > 2 * len(indices) and used.isdisjoint(excluded)


def test_windows_of_trimmed_clips_are_the_clips(clips):
    data = har.load(clips, "sbu")
    assert [clip.id for clip in sample_training_windows(data, [3, 1])] == [data.ids[3], data.ids[1]]


def test_config_limits_only_default_augmentations_for_recordings(data):
    config = resolve_config(data, {"crop": 0.6})
    assert (config.crop, config.time_warp, config.hold) == (0.6, 0.2, 0)
    assert resolve_config(data, {"model": "tangent"}).crop == 0
    window_count = len(sample_training_windows(data, data.split().train))
    assert config.epochs * window_count == pytest.approx(240 * 15, abs=window_count)
