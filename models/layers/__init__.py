"""Importing this package registers every layer, so that `keras.saving.load_model` knows them."""

from ..pointnet.layers import GroupMax, OrthogonalityLoss
from .activations import TrainableELU
from .capsules import CapsuleLength, ClassCapsules, ConvCapsules3D, SelectCapsule, Squash
from .losses import MarginLoss

__all__ = [
    "CapsuleLength",
    "ClassCapsules",
    "ConvCapsules3D",
    "GroupMax",
    "MarginLoss",
    "OrthogonalityLoss",
    "SelectCapsule",
    "Squash",
    "TrainableELU",
]
