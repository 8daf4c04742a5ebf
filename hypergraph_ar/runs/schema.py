"""Typed contents of ``run.json`` and ``split.json``, and the migration of earlier formats."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, NonNegativeInt, SerializeAsAny, field_validator

from hypergraph_ar.config import Config
from hypergraph_ar.data.dataset import Dataset, Split
from hypergraph_ar.layouts import Layout

FORMAT = 2

#: The value of each option in a run whose ``run.json`` omits it. Never change an entry. For a new
#: ``Config`` field, append the value that reproduces the behavior from before the field existed.
FORMAT_1_DEFAULTS: Mapping[str, Any] = MappingProxyType({
    "model": "3mformer", "preset": "default", "init": None,
    "protocol": None, "validation": 0.0, "coords": 3, "frames": 30, "normalise": "body",
    "streams": ("bone", "joint", "motion"),
    "crop": 0.5, "rotate": 20.0, "stretch": 0.15, "mirror": None, "views": False,
    "seed": 0, "epochs": 80, "batch_size": 32, "optimiser": "adamw", "learning_rate": 5e-3,
    "weight_decay": 0.05, "schedule": "one-cycle", "milestones": (40, 50), "label_smoothing": 0.1,
    "max_gradient_norm": 5.0, "dropout": 0.1, "precision": "float32", "device": "auto",
    "hypergraph": "auto", "orders": (1, 2, 3), "budget": None,
    "block_size": 6, "block_stride": 4, "embedding": 100, "channels": 16, "layers": 2, "heads": 4,
    "attention": "kernel", "features": 4, "backbone": "hot", "variant": "two-branch",
    "edge_dropout": 0.2, "edge_pooling": "weighted", "time_pooling": "max",
    "tokens": ("channel", "channel-block", "channel-hyperedge", "order-channel-joint"),
    "width": 64,
    "spd_variant": "MS", "spd_depth": None, "spd_sizes": (), "spd_windows": (),
    "spd_threshold": 1e-4, "spd_normalise": True, "spd_time": 3, "spd_mean": 1.0,
    "spd_partner": True, "spd_ridge": 1e-4, "stiefel_learning_rate": 0.03, "pca_components": 100,
    "up_axis": None, "handedness": None, "frame_rate": None, "actors": None,
    "mask_unreliable": False, "bone_noise": 0.0, "time_warp": 0.0, "hold": 0.0,
    "joint_dropout": 0.0, "architecture": "complete", "coupled_attention": True,
    "spd_descriptor": "joints", "balance": False, "early_stopping": 0, "compile": False,
    "nesterov": False, "warmup_epochs": 0,
})  # fmt: skip


def migrate_run_metadata(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Convert a parsed ``run.json`` to the current schema. ``format`` keeps its stored value."""
    metadata = {**stored, "config": {**FORMAT_1_DEFAULTS, **stored["config"]}}
    metadata["data"] = {"frames": metadata["config"]["frames"], **stored["data"]}
    if stored["format"] == 1:  # The layout's name encoded its kind.
        name = stored["layout"]["name"]
        kind = name if name in ("matrix", "pixels") else "skeleton"
        metadata["layout"] = {**stored["layout"], "kind": kind}
        if (metadata["config"]["model"], metadata["config"]["preset"]) == ("3mformer", "default"):
            metadata["config"]["preset"] = "complete"
    return metadata


class UntypedConfig(Config):
    """A config with model-specific options, which only ``ModelSpec.options`` can validate."""

    model_config = ConfigDict(extra="allow")


class DataMetadata(BaseModel, frozen=True):
    """The dataset's path and format, the split's description, and the median training length.

    ``margin`` is the number of frames at each end of a segment that were trained as background.
    """

    source: str | None
    format: str
    split: str
    frames: int
    margin: NonNegativeInt = 0
    pattern: str | None = None


class RunMetadata(BaseModel, frozen=True):
    """The contents of ``run.json``.

    Args:
        members: The number of members of a fused run.
        custom_code: The names of the ``loss``, ``transform`` and ``callbacks`` that were given.
        ancestor_digests: The training clips of the run in ``config.init``, and of its ancestors.
        recording_digests: The recordings that the training clips are cut from, if they are.
    """

    format: int = FORMAT
    config: SerializeAsAny[Config]
    layout: Layout
    classes: tuple[str, ...]
    data: DataMetadata
    versions: dict[str, str]
    members: NonNegativeInt = 0
    custom_code: dict[str, str] = {}
    ancestor_digests: tuple[str, ...] = ()
    recording_digests: tuple[str, ...] = ()

    @field_validator("config", mode="before")
    @classmethod
    def _parse_config(cls, value: Any) -> Any:
        has_model_options = isinstance(value, dict) and value.keys() - Config.model_fields.keys()
        return UntypedConfig(**value) if has_model_options else value

    @property
    def registry_key(self) -> str | None:
        """The model's name, or ``None`` in a fused run, whose ``config.model`` is for display."""
        return None if self.members else self.config.model


class SplitClips(BaseModel, frozen=True):
    """The id, class name and content hash of each clip of one split."""

    ids: tuple[str, ...]
    labels: tuple[str, ...]
    digests: tuple[str, ...]

    @classmethod
    def from_rows(cls, rows: list[Any]) -> Self:
        ids, labels, digests = zip(*rows, strict=True)
        return cls(ids=ids, labels=labels, digests=digests)

    def to_rows(self) -> list[tuple[str, str, str]]:
        return list(zip(self.ids, self.labels, self.digests, strict=True))


class SplitMetadata(BaseModel, frozen=True):
    """The contents of ``split.json``."""

    train: SplitClips
    held_out: SplitClips

    @classmethod
    def from_split(cls, data: Dataset, split: Split) -> Self:
        rows = list(zip(data.ids, data.labels, data.digests, strict=True))
        return cls(
            train=SplitClips.from_rows([rows[index] for index in split.train]),
            held_out=SplitClips.from_rows([rows[index] for index in split.test]),
        )
