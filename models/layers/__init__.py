"""Importing this package registers every layer, so that `keras.saving.load_model` knows them."""

from .activations import TrainableELU
from .capsules import CapsuleLength, ClassCapsules, ConvCapsules3D, SelectCapsule, Squash
from .losses import MarginLoss

__all__ = [
    "CapsuleLength",
    "ClassCapsules",
    "ConvCapsules3D",
    "MarginLoss",
    "SelectCapsule",
    "Squash",
    "TrainableELU",
]
