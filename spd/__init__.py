"""Neural layers on symmetric positive definite matrices."""

from typing import TYPE_CHECKING, Any

from spd.descriptors import covariance
from spd.layers import BiMap, ExpEig, LogEig, ReEig, SubSec, TrilCon
from spd.models import MSNet, SPDNet
from spd.optim import make_optimizer
from spd.presets import PRESETS, VARIANTS, Architecture, Preset, Recipe, Variant
from spd.validation import SPDInputError, check_matrices

if TYPE_CHECKING:
    from spd.classifier import MSNetClassifier

__all__ = [
    "PRESETS",
    "VARIANTS",
    "Architecture",
    "BiMap",
    "ExpEig",
    "LogEig",
    "MSNet",
    "MSNetClassifier",
    "Preset",
    "ReEig",
    "Recipe",
    "SPDInputError",
    "SPDNet",
    "SubSec",
    "TrilCon",
    "Variant",
    "check_matrices",
    "covariance",
    "make_optimizer",
]


def __getattr__(name: str) -> Any:
    """Import scikit-learn only for those who use the classifier."""
    if name == "MSNetClassifier":
        from spd.classifier import MSNetClassifier

        return MSNetClassifier
    raise AttributeError(f"module 'spd' has no attribute {name!r}")
