"""Keras 2 and tensorflow-model-optimization, imported without changing which Keras `tf.keras` is."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

_LEGACY_SWITCH = "TF_USE_LEGACY_KERAS"


@contextmanager
def _legacy_switch_restored() -> Iterator[bool]:
    """Yields whether the user had set it."""
    before = os.environ.get(_LEGACY_SWITCH)
    try:
        yield before is not None
    finally:
        os.environ.pop(_LEGACY_SWITCH, None)
        os.environ.update({} if before is None else {_LEGACY_SWITCH: before})


def import_keras_2() -> Any:
    """TensorFlow loads a Keras as it starts. Loading the one that is needed saves a third of the wait."""
    with _legacy_switch_restored() as was_set:
        if "tensorflow" not in sys.modules and not was_set:
            os.environ[_LEGACY_SWITCH] = "1"
            import tensorflow as tf

            tf.__path__[:] = [folder for folder in tf.__path__ if "tf_keras" not in Path(folder).parts]
        import tf_keras
    return tf_keras


def import_model_optimization() -> Any:
    """Its import sets the switch, which takes effect if `tf.keras` has not been used yet."""
    import tensorflow as tf

    tf.keras.layers  # noqa: B018 (settles which Keras it is)
    with _legacy_switch_restored():
        import tensorflow_model_optimization
    return tensorflow_model_optimization
