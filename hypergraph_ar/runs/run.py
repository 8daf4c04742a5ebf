"""A trained run, ready to predict."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import batched
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from hypergraph_ar.config import Config
from hypergraph_ar.data.clip import Clip
from hypergraph_ar.data.transforms.conventions import Conventions
from hypergraph_ar.errors import InputError
from hypergraph_ar.hypergraphs.hypergraph import Hypergraph
from hypergraph_ar.layouts import Layout
from hypergraph_ar.models.registry import ModelContext, get_config_class, get_model_spec
from hypergraph_ar.runs.clip_inputs import ClipLike, ClipsLike, iterate_clips, to_clip
from hypergraph_ar.runs.directory import HYPERGRAPH, WEIGHTS, RunDirectory, RunLike, to_directory
from hypergraph_ar.runs.recognizer import Fusion, Recognizer
from hypergraph_ar.runs.scores import Scores
from hypergraph_ar.runs.weights import read_weights
from hypergraph_ar.utils.device import resolve_device


@dataclass(frozen=True, eq=False)
class Prediction:
    """The most probable class of a clip, and a probability for each class in the run's order."""

    id: str
    label: str
    scores: NDArray[np.float32]


def load_saved_config(directory: RunDirectory) -> Config:
    """Return a run's config, with its model-specific options validated by the model's spec."""
    model = directory.metadata.registry_key
    if model is None:
        return directory.config
    return get_config_class(model).from_options(directory.config.model_dump())


def load_saved_hypergraph(directory: RunDirectory) -> Hypergraph:
    """Read a run's hypergraph, which is empty unless its model uses one."""
    model = directory.metadata.registry_key
    if model and get_model_spec(model).uses_hypergraph:
        return Hypergraph.load(directory.path / HYPERGRAPH, directory.layout)
    return Hypergraph(directory.layout, ())


class Run:
    """A finished run with its model loaded. It does not need the training data."""

    def __init__(self, path: RunLike, device: str = "auto", views: bool | None = None) -> None:
        target_device = resolve_device(device)
        self.directory = directory = to_directory(path)
        directory.check_finished()
        self.path: Path = directory.path
        self.layout: Layout = directory.layout
        self.classes = directory.classes
        self.config = load_saved_config(directory)
        self.hypergraph = load_saved_hypergraph(directory)
        self.views = views
        config = self.config if views is None else self.config.with_options(views=views)
        context = ModelContext(self.layout, len(self.classes), config, self.hypergraph)
        if directory.is_fused:
            members = (Run(member, "cpu", views).recogniser for member in directory.member_runs)
            self.recogniser: Recognizer = Recognizer(context, Fusion(members))
        else:
            with torch.random.fork_rng(devices=[]):
                self.recogniser = Recognizer(context)
            with directory.wrap_read_errors(WEIGHTS) as file:
                read_weights(self.recogniser, file)
        self.recogniser.eval().to(target_device)

    @property
    def metrics(self) -> dict[str, Any]:
        return self.directory.metrics

    @property
    def has_overrides(self) -> bool:
        """Whether ``load_run`` got ``views`` or conventions, which the saved scores lack."""
        return self.views is not None or self.recogniser.input_conventions != Conventions()

    @property
    def model(self) -> torch.nn.Module:
        """The network without preprocessing. Its input is the output of ``recogniser.pipeline``."""
        return self.recogniser.model

    def predict(self, clip: ClipLike) -> Prediction:
        """Classify a ``Clip``, a file, or an array ``([people,] frames, joints, coords)``."""
        return self.predict_all([to_clip(clip, self.layout)])[0]

    def predict_all(self, clips: ClipsLike) -> list[Prediction]:
        """Classify clips in batches, which is faster than one by one. A path may hold several."""
        return classify_clips(self.recogniser, self.classes, iterate_clips(clips, self.layout))

    def compute_embeddings(self, clips: ClipsLike) -> NDArray[np.float32]:
        """Return the input of the model's last linear layer, ``(clips, features)``."""
        return self.recogniser.compute_embeddings(iterate_clips(clips, self.layout))

    def score(self, clips: Iterable[Clip], batch_size: int | None = None) -> Scores:
        """Score labeled clips."""
        return score_clips(self.recogniser, self.classes, clips, batch_size)


def classify_clips(
    recognizer: Recognizer, classes: Sequence[str], clips: Iterable[Clip]
) -> list[Prediction]:
    """Classify clips. Raise ``InputError`` for one that has no observed joint."""
    predictions = []
    for batch in batched(clips, recognizer.context.config.batch_size, strict=False):
        for clip, row in zip(batch, recognizer.predict_probabilities(batch), strict=True):
            if not (clip.mask.any() and np.isfinite(row).all()):
                raise InputError(
                    f"Clip {clip.id!r} cannot be classified: no joint is observed in it, or "
                    "the model returned non-finite probabilities. Check its coordinates."
                )
            predictions.append(Prediction(clip.id, classes[row.argmax()], row))
    return predictions


def score_clips(
    recognizer: Recognizer,
    classes: Sequence[str],
    clips: Iterable[Clip],
    batch_size: int | None = None,
) -> Scores:
    """Score labeled clips, matching their labels to ``classes`` by name."""
    ids, labels = [], []

    def record_label(clip: Clip) -> Clip:
        if clip.label not in classes:
            raise InputError(
                f"Clip {clip.id!r} has class {clip.label!r}, which the run does not know. Its "
                f"classes are: {', '.join(classes)}. Rename the class, or use `predict`."
            )
        ids.append(clip.id)
        labels.append(classes.index(clip.label))
        return clip

    probabilities = recognizer.predict_probabilities(map(record_label, clips), batch_size)
    return Scores(tuple(classes), tuple(ids), np.array(labels, np.int64), probabilities)


def load_run(
    path: str | Path,
    device: str = "auto",
    views: bool | None = None,
    *,
    up_axis: str | None = None,
    handedness: str | None = None,
    frame_rate: float | None = None,
) -> Run:
    """Load the output directory of ``train`` or ``fuse``. ``views`` overrides the saved option.

    The other keywords state the conventions of the clips to classify, where they differ from those
    of the training clips and the file does not state them.
    """
    options = {"up_axis": up_axis, "handedness": handedness, "frame_rate": frame_rate}
    stated = Config.from_options(options).model_dump(include=set(options))
    run = Run(path, device, views)
    run.recogniser.set_input_conventions(Conventions(**stated))
    return run


def to_run(run: RunLike) -> Run:
    """Load ``run`` unless it is already loaded."""
    return run if isinstance(run, Run) else Run(run)
