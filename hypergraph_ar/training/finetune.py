"""Start a training from the weights of a finished run, the *parent*."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch

from hypergraph_ar.config import canonicalize_options
from hypergraph_ar.data.clip import Clip, match_clip_to_layout
from hypergraph_ar.data.dataset import Dataset, Split
from hypergraph_ar.errors import InputError
from hypergraph_ar.layouts import Layout
from hypergraph_ar.models.registry import build_config, get_model_spec
from hypergraph_ar.runs.directory import RunDirectory
from hypergraph_ar.runs.recognizer import Recognizer
from hypergraph_ar.runs.run import Run, load_saved_config

log = logging.getLogger(__name__)

# These depend on the data or apply to one training only.
_NOT_INHERITED = {
    "protocol",
    "validation",
    "early_stopping",
    "balance",
    "coords",
    "mirror",
    "up_axis",
    "handedness",
    "frame_rate",
    "actors",
    "seed",
    "precision",
    "compile",
    "device",
    "init",
}
# Other values could give weights of the same shapes, but of another meaning.
_FIXED_OPTIONS = "model", "preset", "hypergraph", "orders", "budget", "streams"


def inherit_options(parent: RunDirectory, options: Mapping[str, Any]) -> dict[str, Any]:
    """Return the parent's options, overridden by ``options``."""
    parent.check_finished()
    parent.check_not_fused("--init")
    saved = load_saved_config(parent)
    if not get_model_spec(saved.model).create_optimizer:
        raise InputError(
            f"Model {saved.model} is fitted in one step, from no weights. Drop --init."
        )
    merged = saved.model_dump(exclude=_NOT_INHERITED) | canonicalize_options(options)
    requested = build_config(merged, saved.preset.partition("-")[2])
    for name in _FIXED_OPTIONS:
        if getattr(requested, name) != getattr(saved, name):
            raise InputError(
                f"Option {name}={getattr(requested, name)}, but {parent.path} has "
                f"{getattr(saved, name)}. Omit the option, or train without --init."
            )
    return merged | {"preset": saved.preset, "init": str(parent.path.resolve())}


class _MatchedClips(Sequence[Clip]):
    """Clips whose joints are selected by name when they are read."""

    def __init__(self, clips: Sequence[Clip], layout: Layout) -> None:
        self.clips, self.layout = clips, layout

    def __len__(self) -> int:
        return len(self.clips)

    def __getitem__(self, index: Any) -> Any:
        return match_clip_to_layout(self.clips[index], self.layout)


def match_dataset_to_layout(data: Dataset, layout: Layout) -> Dataset:
    """Select the joints of ``layout`` by name. Raise ``InputError`` if the data lacks one."""
    if data.layout.joints == layout.joints:
        return data
    match_clip_to_layout(data[0], layout)
    clips, recordings = _MatchedClips(data.clips, layout), _MatchedClips(data.recordings, layout)
    return replace(data, clips=clips, recordings=recordings, layout=layout, known_digests=())


def check_same_joints(parent: RunDirectory, layout: Layout, coords: int) -> None:
    """Raise ``InputError`` unless ``layout.joints`` and ``coords`` equal the parent's."""
    expected, expected_coords = parent.layout, parent.config.coords
    if (layout.joints, coords) != (expected.joints, expected_coords):
        raise InputError(
            f"The data has layout {layout.name!r}, {len(layout.joints)} joints in {coords}D, but "
            f"{parent.path} takes {expected.name!r}, {len(expected.joints)} joints in "
            f"{expected_coords}D. Start from a run on the same joints."
        )


def load_pretrained_weights(recognizer: Recognizer, classes: Sequence[str], parent: Run) -> None:
    """Copy the parent's weights. Class-specific weights are copied only for common classes."""
    with torch.random.fork_rng(devices=[]):
        # A weight's class axis is the one that grows with num_classes.
        class_count = max(len(classes), len(parent.classes)) + 1
        shapes, parent_shapes = (
            {name: weight.shape for name, weight in Recognizer(context).state_dict().items()}
            for module in (recognizer, parent.recogniser)
            for context in [replace(module.context, num_classes=class_count)]
        )
    if mismatches := shapes.items() ^ parent_shapes.items():
        raise InputError(
            f"With these options, weight {min(mismatches)[0]} does not fit that of {parent.path}. "
            "Omit the options that change the architecture, or train without --init."
        )
    parent_weights = parent.recogniser.state_dict()
    for name, weight in recognizer.state_dict().items():
        axes = [axis for axis, size in enumerate(shapes[name]) if size != weight.shape[axis]]
        if not axes:
            weight.copy_(parent_weights[name])
            continue
        for label in set(classes) & set(parent.classes):
            source = parent_weights[name].select(axes[0], parent.classes.index(label))
            weight.select(axes[0], classes.index(label)).copy_(source)


def warn_of_leak(data: Dataset, split: Split, parent: RunDirectory) -> None:
    """Warn if the parent or one of its ancestors was trained on clips that are now held out."""
    train_digests = parent.list_trained_digests()
    if leak_count := sum(data.is_among(index, train_digests) for index in split.test):
        log.warning(
            f"Warning: {parent.path}, or a run that it started from, was trained on "
            f"{leak_count:,} of the {len(split.test):,} held-out clips, so the score will be too "
            "high."
        )
