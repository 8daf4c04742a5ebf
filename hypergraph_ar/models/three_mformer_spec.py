"""The registry entry of 3Mformer: its presets, and the choice between its two architectures."""

from collections.abc import Mapping
from inspect import getfullargspec
from typing import Any

from torch import nn

from hypergraph_ar.config import COMPLETE_OPTIONS, Config, format_option_value
from hypergraph_ar.errors import InputError
from hypergraph_ar.models.geometric import GeometricThreeMformer
from hypergraph_ar.models.registry import ModelContext, ModelSpec
from hypergraph_ar.models.three_mformer import ThreeMformer


def _build_model(context: ModelContext) -> nn.Module:
    config = context.config
    options = dict(config) | {"timing": config.has_timing}
    model_class: type[nn.Module] = GeometricThreeMformer
    unused, scope = list[str](COMPLETE_OPTIONS), f"architecture={config.architecture}"
    if config.architecture == "complete":
        model_class, unused = ThreeMformer, ["coupled_attention"] + ["layers"] * (not config.layers)
    elif not config.layers:
        unused += ["attention", "features"] + ["heads"] * (not config.coupled_attention)
        scope += " with layers=0"
    for name in unused:
        if options[name] != Config.model_fields[name].default:
            raise InputError(
                f"Option {name}={format_option_value(options[name])} does not apply to {scope}. "
                "Omit it, or choose another preset."
            )
    names = getfullargspec(model_class.__init__).kwonlyargs
    return model_class(context.hypergraph, context.num_classes, **{n: options[n] for n in names})


def _select_preset(options: Mapping[str, Any]) -> str:
    is_implied = not options.keys().isdisjoint(COMPLETE_OPTIONS)
    architecture = options.get("architecture", "complete" if is_implied else "geometric")
    return "complete" if architecture == "complete" else "default"


_COMPLETE: dict[str, Any] = {
    "architecture": "complete",
    "hypergraph": "auto",
    "normalise": "body",
    "frames": 30,
    "block_size": 6,
    "embedding": 100,
    "channels": 16,
    "layers": 2,
    "edge_dropout": 0.2,
}
# Section 5.2 and Appendices C and D.2. The paper gives no clip length; 64 frames is usual.
_PAPER = _COMPLETE | {
    "frames": 64,
    "block_size": 10,
    "block_stride": 5,
    "normalise": "paper",
    "streams": "joint",
    "crop": 0,
    "rotate": 0,
    "stretch": 0,
    "mirror": False,
    "epochs": 60,
    "batch_size": 32,
    "optimiser": "sgd",
    "learning_rate": 0.1,
    "weight_decay": 1e-4,
    "schedule": "steps",
    "milestones": (40, 50),
    "label_smoothing": 0,
    "edge_dropout": 0,
    "time_pooling": "rank",
}
_KINETICS = {"epochs": 80, "milestones": (50, 60), "embedding": 420, "layers": 4, "heads": 8}

SPEC = ModelSpec(
    _build_model,
    presets={
        "lite": {"layers": 0, "coupled_attention": False},
        "complete": _COMPLETE,
        "joints": _COMPLETE | {"orders": 1},
        "anatomy": _COMPLETE | {"hypergraph": "joints+bones+parts", "edge_dropout": 0},
        "paper": _PAPER,
        "paper-ntu60": _PAPER,
        "paper-ntu120": _PAPER | {"embedding": 150},
        "paper-kinetics": _PAPER | _KINETICS,
        "paper-nw-ucla": _PAPER | {"batch_size": 16},
    },
    uses_hypergraph=True,
    uses_timing=True,
    select_preset=_select_preset,
)
