"""Keras, imported quietly and with a clear message when the extra is missing."""

from typing import Any

from ..common.quiet import quietly

with quietly("train"):
    import keras

ops: Any = keras.ops  # unannotated, and the types that a checker infers for it are wrong

__all__ = ["keras", "ops"]
