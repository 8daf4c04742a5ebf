"""The options of a run: one section per concern, combined into a flat ``Config``."""

from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    field_validator,
    model_validator,
)

from hypergraph_ar.errors import InputError, make_unknown_name_error

UnitFraction = Annotated[float, Field(ge=0, lt=1)]
Order = Annotated[int, Field(ge=1, le=5)]
Attention = Literal["kernel", "softmax"]
EdgePooling = Literal["weighted", "average", "max"]
Handedness = Literal["right", "left"]
UpAxis = Literal["x", "-x", "y", "-y", "z", "-z"]
Stream = Literal["joint", "bone", "motion"]
TimePooling = Literal["average", "max", "sum", "attentional", "trilinear", "rank"]
Tokens = Literal["channel-block", "order-channel-joint", "channel-hyperedge", "channel"]
Variant = Literal["backbone", "tp", "mp", "mp-tp", "tp-mp", "two-branch"]

_SET_OPTIONS = "streams", "milestones", "orders", "tokens", "spd_windows"
#: The options of ``normalise=scene``, and the values that they have with any other normalization.
SCENE_OPTIONS: Mapping[str, Any] = {
    **dict.fromkeys(("up_axis", "handedness", "frame_rate", "actors")),
    **dict.fromkeys(("bone_noise", "time_warp", "hold", "joint_dropout"), 0.0),
    "mask_unreliable": False,
}
#: The options that only ``architecture=complete`` has.
COMPLETE_OPTIONS = "block_stride", "backbone", "variant", "edge_pooling", "time_pooling", "tokens"
#: American spellings, and the stored names that they map to.
OPTION_ALIASES = {
    "optimizer": "optimiser",
    "normalize": "normalise",
    "spd_normalize": "spd_normalise",
}


class DataOptions(BaseModel):
    """The split and the preprocessing."""

    protocol: str | None = None
    validation: UnitFraction = 0.0
    coords: PositiveInt = 3
    frames: Annotated[int, Field(ge=1, le=4096)] = 24
    normalise: Literal["scene", "body", "centre", "paper"] = "scene"
    up_axis: UpAxis | None = None
    handedness: Handedness | None = None
    frame_rate: PositiveFloat | None = None
    actors: Annotated[int, Field(ge=1, le=64)] | None = None
    mask_unreliable: bool = True
    streams: Annotated[tuple[Stream, ...], Field(min_length=1)] = ("bone", "joint", "motion")


class AugmentationOptions(BaseModel):
    """Training-time and test-time augmentation."""

    crop: UnitFraction = 0.5
    rotate: Annotated[float, Field(ge=0, le=180)] = 20.0
    stretch: UnitFraction = 0.15
    bone_noise: UnitFraction = 0.15
    time_warp: Annotated[float, Field(ge=0, le=0.5)] = 0.4
    hold: UnitFraction = 0.3
    joint_dropout: UnitFraction = 0.06
    mirror: bool | None = None
    views: bool = False


class TrainingOptions(BaseModel):
    """The optimization loop."""

    seed: Annotated[int, Field(ge=0, lt=2**31)] = 0
    epochs: PositiveInt = 80
    batch_size: PositiveInt = 32
    optimiser: Literal["adamw", "sgd"] = "adamw"
    nesterov: bool = False
    learning_rate: PositiveFloat = 5e-3
    weight_decay: NonNegativeFloat = 0.05
    schedule: Literal["one-cycle", "steps", "decay"] = "one-cycle"
    milestones: tuple[PositiveInt, ...] = (40, 50)
    warmup_epochs: NonNegativeInt = 0
    early_stopping: NonNegativeInt = 0
    balance: bool = True
    label_smoothing: UnitFraction = 0.1
    max_gradient_norm: NonNegativeFloat = 5.0
    dropout: UnitFraction = 0.1
    precision: Literal["float32", "bf16"] = "float32"
    compile: bool = False
    device: str = "auto"


class HypergraphOptions(BaseModel):
    """The hypergraph of models that use one."""

    hypergraph: str = "landmarks"
    orders: Annotated[tuple[Order, ...], Field(min_length=1)] = (1, 2, 3)
    budget: PositiveInt | None = None


class ThreeMformerOptions(BaseModel):
    """The 3Mformer architecture."""

    architecture: Literal["geometric", "complete"] = "geometric"
    block_size: PositiveInt = 2
    block_stride: PositiveInt = 4
    embedding: PositiveInt = 96
    channels: PositiveInt = 8
    layers: NonNegativeInt = 1
    coupled_attention: bool = True
    heads: PositiveInt = 4
    attention: Attention = "kernel"
    features: PositiveInt = 4
    backbone: Literal["hot", "graph"] = "hot"
    variant: Variant = "two-branch"
    edge_dropout: UnitFraction = 0.1
    edge_pooling: EdgePooling = "weighted"
    time_pooling: TimePooling = "max"
    tokens: tuple[Tokens, ...] = (
        "channel",
        "channel-block",
        "channel-hyperedge",
        "order-channel-joint",
    )


class GraphNetworkOptions(BaseModel):
    """The ST-GCN and HGCN architectures."""

    width: PositiveInt = 64


class SPDOptions(BaseModel):
    """MSNet, SPDNet and the tangent-space classifier."""

    spd_descriptor: Literal["joints", "geometry"] = "joints"
    spd_variant: Literal["H", "PS", "AS", "S", "MS"] = "MS"
    spd_depth: PositiveInt | None = None
    spd_sizes: tuple[PositiveInt, ...] = ()
    spd_windows: tuple[PositiveInt, ...] = ()
    spd_threshold: PositiveFloat = 1e-4
    spd_normalise: bool = True
    spd_time: Annotated[int, Field(ge=0, le=64)] = 3
    spd_mean: NonNegativeFloat = 1.0
    spd_partner: bool = True
    spd_ridge: NonNegativeFloat = 1e-4
    stiefel_learning_rate: NonNegativeFloat = 0.03
    pca_components: PositiveInt = 100


#: The options that an experiment sets to the same values for all models that it compares.
SHARED_TRAINING_OPTIONS = tuple(
    name
    for section in (DataOptions, AugmentationOptions, TrainingOptions)
    for name in section.model_fields
    if name not in ("seed", "protocol", "device")
)


class Config(
    SPDOptions,
    GraphNetworkOptions,
    ThreeMformerOptions,
    HypergraphOptions,
    TrainingOptions,
    AugmentationOptions,
    DataOptions,
):
    """All built-in options and their defaults, as listed in ``docs/options.md``.

    A new field also needs an entry in ``runs.schema.FORMAT_1_DEFAULTS``.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    model: str = "3mformer"
    preset: str = "default"
    init: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _resolve_aliases(cls, options: Any) -> Any:
        if not isinstance(options, Mapping):
            return options
        options = canonicalize_options(options)
        return (
            options
            if options.get("normalise", "scene") == "scene"
            else {**SCENE_OPTIONS, **options}
        )

    @model_validator(mode="after")
    def _check_scene_options(self) -> Self:
        for name, value in SCENE_OPTIONS.items() if self.normalise != "scene" else ():
            if getattr(self, name) != value:
                raise ValueError(f"{name} needs normalise=scene, got {self.normalise}. Omit one")
        return self

    @model_validator(mode="after")
    def _check_early_stopping(self) -> Self:
        if self.early_stopping and not self.validation:
            raise ValueError(
                "early_stopping needs validation clips, since it never reads the test clips. Add "
                "validation=0.2"
            )
        return self

    @property
    def has_timing(self) -> bool:
        """Whether a model that declares ``uses_timing`` gets the path length and the duration."""
        return self.normalise == "scene" and "motion" in self.streams

    @field_validator("spd_variant", mode="before")
    @classmethod
    def _to_uppercase(cls, value: Any) -> Any:
        return value.upper() if isinstance(value, str) else value

    @field_validator(*_SET_OPTIONS, "spd_sizes", mode="before")
    @classmethod
    def _parse_sequence(cls, value: Any) -> Any:
        """Accept ``3``, ``1,2,3`` and ``[1, 2, 3]`` as well as sequences."""
        if isinstance(value, str | int):
            return [item.strip(" '\"") for item in str(value).strip("[]()").split(",") if item]
        return value

    @field_validator(*_SET_OPTIONS)
    @classmethod
    def _sort_unique_items(cls, value: tuple[Any, ...]) -> tuple[Any, ...]:
        return tuple(sorted(set(value)))

    @classmethod
    def from_options(cls, options: Mapping[str, Any]) -> Self:
        """Build a config. Raise ``InputError`` for an unknown option or an invalid value."""
        options = canonicalize_options(options)
        try:
            return cls(**options)
        except ValidationError as error:
            detail = min(error.errors(), key=lambda item: item["type"] != "extra_forbidden")
            name = str(next(iter(detail["loc"]), ""))  # Empty if a model validator failed.
            if detail["type"] == "extra_forbidden":
                raise make_unknown_name_error("option", name, cls.model_fields) from None
            setting = f"{name}={options[name]}: " if name in options else f"{name}: " * bool(name)
            cause = detail["msg"].removeprefix("Value error, ")
            raise InputError(f"Option {setting}{cause}.") from None

    def with_options(self, **options: Any) -> Self:
        """Return a validated copy with ``options`` replaced."""
        options = canonicalize_options(options)
        is_renormalized = options.get("normalise", self.normalise) != self.normalise
        retained = self.model_dump(exclude=set(SCENE_OPTIONS) if is_renormalized else None)
        return self.from_options(retained | options)


def canonicalize_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """Replace American spellings of option names and values by the stored ones."""
    canonical = {OPTION_ALIASES.get(name, name): value for name, value in options.items()}
    for alias, name in OPTION_ALIASES.items():
        if alias in options and name in options:
            raise InputError(f"Option {name} is given twice, also as {alias}. Pass it once.")
    if canonical.get("normalise") == "center":
        canonical["normalise"] = "centre"
    return canonical


def parse_options(settings: Iterable[str] | None, **flags: Any) -> dict[str, Any]:
    """Merge ``KEY=VALUE`` strings with the ``flags`` that are not ``None``."""
    options = {name: value for name, value in flags.items() if value is not None}
    for setting in settings or ():
        name, separator, value = setting.partition("=")
        name = name.strip().lower().replace("-", "_")
        if not separator:
            raise InputError(f"--set {setting} has no value. Write it as --set {setting}=VALUE.")
        if name in options:
            raise InputError(f"Option {name} is given twice. Pass it once.")
        options[name] = value.strip()
    return canonicalize_options(options)


def format_option_value(value: Any) -> str:
    """Format ``value`` in the syntax of ``--set``."""
    return ",".join(map(str, value)) if isinstance(value, tuple | list) else str(value)
