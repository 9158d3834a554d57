"""What each operator means, and its limits. Importing a module registers its operators."""

from . import (
    activations,
    arithmetic,
    control,
    conversions,
    detection,
    fused,
    movement,
    normalizations,
    pooling,
    recurrent,
    reductions,
    resizing,
    weighted,
)
from .definition import DEFINITIONS

__all__ = [
    "DEFINITIONS",
    "activations",
    "arithmetic",
    "control",
    "conversions",
    "detection",
    "fused",
    "movement",
    "normalizations",
    "pooling",
    "recurrent",
    "reductions",
    "resizing",
    "weighted",
]
