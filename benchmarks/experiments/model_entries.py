"""The rows of an experiment, and the options that keep them comparable."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from hypergraph_ar.config import (
    SCENE_OPTIONS,
    SHARED_TRAINING_OPTIONS,
    Config,
    canonicalize_options,
    format_option_value,
    parse_options,
)
from hypergraph_ar.errors import InputError
from hypergraph_ar.models.registry import get_model_spec, list_models


def sanitize_file_name(text: str) -> str:
    """Replace each character that is unsafe in a file name with an underscore."""
    return re.sub(r"[^\w.,=+-]", "_", text)


@dataclass(frozen=True)
class Entry:
    """A model with its option overrides. ``title`` replaces its name as its label."""

    model: str
    options: Mapping[str, Any] = field(default_factory=dict)
    title: str = ""

    def __post_init__(self) -> None:
        if reserved := self.options.keys() & {"model", "seed", "protocol", "validation"}:
            raise InputError(f"Entry {self.name} cannot override {min(reserved)}. Omit it.")

    @property
    def name(self) -> str:
        overrides = sorted(self.options.items())
        return self.model + "".join(f":{k}={format_option_value(v)}" for k, v in overrides)

    @property
    def label(self) -> str:
        """The entry's key in a report's JSON and in ``names``."""
        return self.title or self.name

    def resolve_training_options(self, shared: Mapping[str, Any]) -> dict[str, Any]:
        """Merge, by rising priority, the default training options, ``shared`` and the overrides.

        The model's preset replaces those defaults if a preset is named or implied, or if the
        model sets ``uses_shared_training_options=False``. Unless the result has
        ``normalise=scene``, it omits the ``SCENE_OPTIONS`` in ``shared``.
        """
        spec, shared = get_model_spec(self.model), canonicalize_options(shared)
        options = {**shared, **self.options, "model": self.model}
        preset = str(options.get("preset", "default")).lower()
        preset = spec.select_preset(options) if preset == "default" else preset
        preset_options = canonicalize_options(spec.presets.get(preset, {}))
        if spec.uses_shared_training_options and preset == "default":
            defaults = Config.from_options({"normalise": options.get("normalise", "scene")})
            names = preset_options.keys() & set(SHARED_TRAINING_OPTIONS)
            options = defaults.model_dump(include=names) | options
        if (preset_options | options).get("normalise", "scene") != "scene":
            for name in (shared.keys() & SCENE_OPTIONS) - self.options.keys():
                del options[name]
        return options


def resolve_entries(entries: Sequence[Entry], shared: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Resolve each entry's options. Raise ``InputError`` for a shared option that none takes."""
    resolved = [entry.resolve_training_options(shared) for entry in entries]
    for name in shared.keys() & SCENE_OPTIONS:
        if not any(name in options for options in resolved):
            raise InputError(f"Option {name} needs normalise=scene, which no entry has. Omit it.")
    return resolved


def split_items(items: str | Sequence[Any]) -> list[str]:
    """Return the stripped items of comma-separated text or of a sequence."""
    return [str(item).strip() for item in (items.split(",") if isinstance(items, str) else items)]


def parse_entries(models: str | Sequence[str]) -> list[Entry]:
    """Parse a list such as ``stgcn,3mformer:orders=1,2:heads=2``."""
    known = {name.lower() for name in list_models()}
    texts: list[str] = []
    for item in split_items(",".join(split_items(models))):
        if texts and ":" in texts[-1] and item.partition(":")[0].lower() not in known:
            texts[-1] += f",{item}"  # The comma belongs to an option.
        elif item:
            texts.append(item)
    entries = []
    for text in texts:
        model, _, overrides = text.partition(":")
        settings = re.split(r"[:,](?=[\w-]+=)", overrides) if overrides else []
        model = model if model in list_models() else model.lower()
        get_model_spec(model)  # Raises for an unknown name.
        entries.append(Entry(model, parse_options(settings)))
    if not entries:
        raise InputError(f"models is empty. Choose from: {', '.join(list_models())}.")
    return entries
