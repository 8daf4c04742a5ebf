"""The user's loss, batch transform and callbacks. A run records only their names."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from hypergraph_ar.config import Config
from hypergraph_ar.errors import InputError
from hypergraph_ar.models.registry import get_model_spec
from hypergraph_ar.runs.directory import RunDirectory
from hypergraph_ar.training.objective import BatchTransform, Loss

if TYPE_CHECKING:  # Lightning is slow to import.
    from lightning.pytorch import Callback


@dataclass(frozen=True)
class CustomCode:
    """The arguments of ``train`` that are code."""

    loss: Loss | None = None
    transform: BatchTransform | None = None
    callbacks: Sequence[Callback] = ()

    def __post_init__(self) -> None:
        for name in ("loss", "transform"):
            value = getattr(self, name)
            if value is not None and (isinstance(value, type) or not callable(value)):
                raise InputError(
                    f"{name} must be a function or a module instance, got {value!r}. Pass it to "
                    "`train` in Python."
                )
        if isinstance(self.callbacks, str) or not isinstance(self.callbacks, Sequence):
            raise InputError(
                f"callbacks must be a list of Lightning callbacks, got {self.callbacks!r}."
            )

    @property
    def names(self) -> dict[str, str]:
        """The qualified names of the arguments that were given."""
        arguments: dict[str, Sequence[object]] = {
            "loss": [self.loss],
            "transform": [self.transform],
            "callbacks": self.callbacks,
        }
        return {
            argument: ", ".join(map(_get_qualified_name, values))
            for argument, values in arguments.items()
            if values and values[0] is not None
        }

    def check_applicable(self, config: Config) -> None:
        """Raise ``InputError`` if the model has no training loop that would call the code."""
        if self.names and not get_model_spec(config.model).create_optimizer:
            raise InputError(
                f"Model {config.model} is fitted in one step, so it cannot use "
                f"{' or '.join(self.names)}. Omit it, or choose another model."
            )

    def check_resumable(self, directory: RunDirectory) -> None:
        """Raise ``InputError`` unless the run was started with code of these names."""
        saved, given = directory.metadata.custom_code, self.names
        if directory.is_finished and not given:
            return
        for argument in sorted(saved | given):
            if saved.get(argument) != given.get(argument):
                raise InputError(
                    f"{directory.path} was started with {argument}={saved.get(argument)}, not "
                    f"{given.get(argument)}. Pass the same {argument} to `train` in Python, or "
                    "choose another --out."
                )


def _get_qualified_name(code: object) -> str:
    if isinstance(code, partial):
        return _get_qualified_name(code.func)
    return getattr(code, "__qualname__", type(code).__qualname__)
