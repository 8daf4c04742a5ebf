"""Find models by name: the built-in ones, registered ones, and those of installed packages."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import Any

import pydantic
from torch import Tensor, nn
from torch.optim import Optimizer

from hypergraph_ar.config import OPTION_ALIASES, Config, canonicalize_options
from hypergraph_ar.errors import InputError, make_unknown_name_error
from hypergraph_ar.hypergraphs.factory import build_hypergraph
from hypergraph_ar.hypergraphs.hypergraph import Hypergraph
from hypergraph_ar.layouts import Layout, get_layout
from hypergraph_ar.models.optimizers import make_optimizer
from hypergraph_ar.utils.logging import suppress_jit_warning

ENTRY_POINTS = "hypergraph_ar.models"
_KIND_NAMES = {"skeleton": "skeletons", "matrix": "SPD matrices", "pixels": "videos"}
INPUT_KINDS = tuple(_KIND_NAMES)

#: Each call starts a pass over the training clips, as batches of ``(x, mask, labels)``.
Batches = Callable[[], Iterator[tuple[Tensor, Tensor, Tensor]]]


@dataclass(frozen=True)
class ModelContext:
    """The argument of ``ModelSpec.build``. ``hypergraph`` is empty unless ``uses_hypergraph``."""

    layout: Layout
    num_classes: int
    config: Config
    hypergraph: Hypergraph


@dataclass(frozen=True)
class ModelSpec:
    """The factory and the declared capabilities of a model that maps ``(x, mask)`` to logits.

    Args:
        presets: Named sets of option values. ``default`` applies unless another is selected.
        inputs: The accepted values of ``Layout.kind``.
        fit: Called as ``fit(model, batches)`` before the first epoch, without augmentation. It
            must store its results in parameters or buffers, since a resumed run skips it.
        create_optimizer: ``None`` means that ``fit`` is the whole training.
        options: Model-specific options. Its fields are added to the model's ``Config``.
        supports_onnx: Whether ``export`` accepts the model.
        uses_shared_training_options: Whether experiments override the ``default`` preset with
            the defaults of ``SHARED_TRAINING_OPTIONS``.
        uses_timing: Whether ``x`` may have two channels after the coordinates, the path length
            and the duration. It has them if ``config.has_timing``.
        select_preset: Maps the given options to the preset that they imply, if none is named.
    """

    build: Callable[[ModelContext], nn.Module]
    presets: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    uses_hypergraph: bool = False
    inputs: tuple[str, ...] = ("skeleton",)
    fit: Callable[[Any, Batches], None] | None = None
    create_optimizer: Callable[[nn.Module, Config], Optimizer] | None = make_optimizer
    options: type[pydantic.BaseModel] | None = None
    supports_onnx: bool = True
    uses_shared_training_options: bool = True
    uses_timing: bool = False
    select_preset: Callable[[Mapping[str, Any]], str] = lambda _: "default"


_registered: dict[str, ModelSpec] = {}


@cache
def _find_entry_points() -> dict[str, EntryPoint]:
    return {point.name: point for point in entry_points(group=ENTRY_POINTS)}


def register_model(name: str, model: ModelSpec | Callable[[ModelContext], nn.Module]) -> None:
    """Register a model in this process. For the command line, use an entry point instead."""
    if name in _find_entry_points():
        raise InputError(f"A model named {name!r} is installed. Choose another name.")
    _registered[name] = model if isinstance(model, ModelSpec) else ModelSpec(model)


def unregister_model(name: str) -> None:
    """Remove a model that ``register_model`` added."""
    if _registered.pop(name, None) is None:
        raise make_unknown_name_error("registered model", name, _registered)


def list_models() -> list[str]:
    """Return the sorted names of all models."""
    return sorted({*_find_entry_points(), *_registered})


def get_model_spec(name: str) -> ModelSpec:
    """Return a model's spec. An entry point may refer to a spec, or only to its ``build``."""
    if name not in list_models():
        raise InputError(
            f"{make_unknown_name_error('model', name, list_models())} For a model of your own, "
            "call register_model first, or install the package that declares it."
        )
    with suppress_jit_warning():
        target = _registered.get(name) or _find_entry_points()[name].load()
    return target if isinstance(target, ModelSpec) else ModelSpec(target)


def check_input_kind(name: str, layout: Layout) -> None:
    """Raise ``InputError`` unless model ``name`` accepts ``layout.kind``."""
    kind = layout.kind
    if kind not in get_model_spec(name).inputs:
        others = ", ".join(other for other in list_models() if kind in get_model_spec(other).inputs)
        raise InputError(
            f"The data contains {_KIND_NAMES[kind]}, which model {name} does not take. Choose one "
            f"of: {others}."
        )


@cache
def _extend_config(options: type[pydantic.BaseModel]) -> type[Config]:
    if conflicts := options.model_fields.keys() & {
        *Config.model_fields,
        *OPTION_ALIASES,
        *dir(Config),
    }:
        raise InputError(
            f"{options.__name__} redeclares {', '.join(sorted(conflicts))} of Config. Rename the "
            "field, or set the built-in option in ModelSpec.presets."
        )

    class ModelConfig(options, Config):  # type: ignore[misc,valid-type]
        def __reduce__(self) -> tuple[Any, ...]:  # pickle cannot import a local class.
            return _restore_config, (options, dict(self))

    return ModelConfig


def _restore_config(options: type[pydantic.BaseModel], values: dict[str, Any]) -> Config:
    return _extend_config(options).model_construct(**values)


def get_config_class(model: str) -> type[Config]:
    """Return ``Config``, extended by the model's ``ModelSpec.options``."""
    options = get_model_spec(model).options
    return _extend_config(options) if options else Config


def list_option_names(model: str) -> list[str]:
    """Return the names of the built-in options and of the model-specific ones."""
    return list(get_config_class(model).model_fields)


def build_config(options: Mapping[str, Any], dataset: str = "") -> Config:
    """Build a config from the model's preset, overridden by ``options``.

    Preset ``paper`` becomes ``paper-<dataset>`` where the model has one for that dataset.
    """
    requested = Config.from_options({k: options[k] for k in ("model", "preset") if k in options})
    model = requested.model if requested.model in list_models() else requested.model.lower()
    presets = {"default": {}, **get_model_spec(model).presets}
    preset = requested.preset.lower()
    if preset == "default":
        preset = get_model_spec(model).select_preset(options)
    if preset not in presets:
        raise make_unknown_name_error(f"preset of {model}", requested.preset, presets)
    preset = f"{preset}-{dataset}" if f"{preset}-{dataset}" in presets else preset
    merged = canonicalize_options(presets[preset]) | canonicalize_options(options)
    if preset.startswith("paper") or merged.get("architecture") == "complete":
        merged.setdefault("balance", False)  # No published recipe balances the classes.
    return get_config_class(model).from_options(merged | {"model": model, "preset": preset})


def create_model(
    name: str,
    layout: str | Layout,
    num_classes: int,
    hypergraph: Hypergraph | str | None = None,
    **options: Any,
) -> nn.Module:
    """Create a model. ``options`` are fields of :class:`Config` or of ``ModelSpec.options``."""
    config, layout = build_config({**options, "model": name}), get_layout(layout)
    check_input_kind(config.model, layout)
    spec = get_model_spec(config.model)
    if not spec.uses_hypergraph:
        hypergraph = Hypergraph(layout, ())
    elif not isinstance(hypergraph, Hypergraph):
        source = hypergraph or config.hypergraph
        hypergraph = build_hypergraph(source, layout, config.orders, config.budget)
    hypergraph.check_layout(layout)
    return spec.build(ModelContext(layout, num_classes, config, hypergraph))
