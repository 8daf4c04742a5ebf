"""The names of entries in tables and plots."""

from collections.abc import Iterable, Mapping, Sequence

from hypergraph_ar.errors import InputError, make_unknown_name_error

_MODEL_NAMES = {
    "3mformer": "3Mformer",
    "ctrgcn": "CTR-GCN",
    "ddnet": "DD-Net",
    "fused": "Fused",
    "hgcn": "HGCN",
    "hypergcn": "Hyper-GCN",
    "msnet": "MSNet",
    "spdnet": "SPDNet",
    "stgcn": "ST-GCN",
    "stgcnpp": "ST-GCN++",
    "tangent": "Tangent space",
}


def format_display_name(label: str) -> str:
    """Format a label such as ``stgcn-narrow:epochs=2`` as ``ST-GCN (narrow, epochs: 2)``."""
    if " + " in label:
        return " + ".join(map(format_display_name, label.split(" + ")))
    model, *overrides = label.split(":")
    if "=" in model:  # An ablation's label has no model.
        text = _format_setting(label)
        return text[0].upper() + text[1:]
    details = [_format_setting(override) for override in overrides]
    if (full_model := model.removesuffix("-narrow")) != model and full_model in _MODEL_NAMES:
        model, details = full_model, ["narrow", *details]
    return _MODEL_NAMES.get(model, model) + (f" ({', '.join(details)})" if details else "")


def _format_setting(setting: str) -> str:
    name, separator, value = setting.partition("=")
    return f"{name.replace('spd_', 'SPD ').replace('_', ' ')}: {value}" if separator else setting


def resolve_display_names(labels: Sequence[str], names: Mapping[str, str]) -> dict[str, str]:
    """Return each label's name in ``names``, or else its default one."""
    for label in names.keys() - labels:
        raise make_unknown_name_error("entry in names", label, labels)
    resolved = {label: names.get(label) or format_display_name(label) for label in labels}
    for name in resolved.values():
        if list(resolved.values()).count(name) > 1:
            raise InputError(f"names gives two entries the name {name!r}. Make them distinct.")
    return resolved


def parse_display_names(settings: Iterable[str] | None) -> dict[str, str] | None:
    """Parse ``ENTRY=NAME`` strings at their last ``=``, since an entry may contain one."""
    names = {}
    for setting in settings or ():
        label, _, name = map(str.strip, setting.rpartition("="))
        if not (label and name):
            raise InputError(f"--name must have the form ENTRY=NAME, got {setting!r}.")
        names[label] = name
    return names or None
