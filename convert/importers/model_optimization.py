"""tensorflow-model-optimization, imported without its side effect."""

import os
from typing import Any

_LEGACY_SWITCH = "TF_USE_LEGACY_KERAS"


def import_model_optimization() -> Any:
    """Its import would switch `tf.keras` to Keras 2 for the whole process, if that were still open."""
    import tensorflow as tf

    tf.keras.layers  # noqa: B018 (settles which Keras it is)
    before = os.environ.get(_LEGACY_SWITCH)
    import tensorflow_model_optimization

    os.environ.pop(_LEGACY_SWITCH, None)
    os.environ.update({} if before is None else {_LEGACY_SWITCH: before})
    return tensorflow_model_optimization
