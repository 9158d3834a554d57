"""Keras, imported quietly and with a clear message when the extra is missing."""

import gc
from typing import Any

from ..common.quiet import quietly

with quietly("train"):
    import keras

gc.freeze()  # or each full collection would walk all of the framework's objects again

ops: Any = keras.ops  # unannotated, and the types that a checker infers for it are wrong

__all__ = ["keras", "ops"]
