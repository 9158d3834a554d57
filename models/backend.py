"""Keras, imported quietly and with a clear message when the extra is missing."""

import os

from ..common.errors import needs_extra

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

with needs_extra("train"):
    import keras
    from keras import ops

__all__ = ["keras", "ops"]
