"""Keras, imported quietly and with a clear message when the extra is missing."""

from ..common.quiet import quietly

with quietly("train"):
    import keras
    from keras import ops

__all__ = ["keras", "ops"]
