"""Notices data whose range plainly does not suit the model."""

import numpy as np

from ..common.console import warn
from .graph.interpreter import Interpreter
from .samples import Samples, pixel_range
from .weights import bias_of, is_weighted

# Training leaves a first layer's outputs at a spread of about 1, whatever range it was given.
_FAINT_SPREAD = 0.03
_LOUD_SPREAD = 20.0
_LOUD_SCORES = 150.0
_NORMALISED_BIAS = 0.3
_ONE_ANSWER = 0.9


def check_input_range(samples: Samples) -> None:
    batch = samples.draw(32)
    low, high = float(batch[0].min()), float(batch[0].max())
    if not (reason := _against_preprocessing(samples, low, high) or _against_weights(samples, batch)):
        return
    if samples.dataset.holds_pictures:
        remedy = "State --mean and --std as in training; for example, --std 255 gives 0 to 1."
    else:
        remedy = "Arrays must hold what the float model takes, already preprocessed."
    warn(f"The data spans {low:.3g} to {high:.3g}, which does not seem to suit the model: {reason}. {remedy}")


def _against_preprocessing(samples: Samples, low: float, high: float) -> str | None:
    stated = pixel_range(samples.graph)
    if samples.dataset.holds_pictures or stated is None:
        return None
    span = stated[1] - stated[0]
    if low < stated[0] - span / 2 or high > stated[1] + span / 2 or high - low < span / 20:
        return f"its preprocessing gives {stated[0]:.3g} to {stated[1]:.3g}"
    return None


def _against_weights(samples: Samples, batch: list[np.ndarray]) -> str | None:
    layers = [op for op in samples.graph.ops if is_weighted(op)]
    if len(layers) < 2 or len(batch[0]) < 8 or layers[0].output.scale or len(batch) > 1:
        return None
    values = Interpreter(samples.graph).tensors(batch, [layers[0].output, layers[-1].output])
    first, last = values[layers[0].output], values[layers[-1].output].reshape(len(batch[0]), -1)
    spread = float(np.sqrt(first.var(axis=0).mean()))
    one_answer = np.bincount(last.argmax(axis=1)).max() >= _ONE_ANSWER * len(last)
    if spread < _FAINT_SPREAD and one_answer:
        return f"layer {layers[0].name!r} barely responds, and nearly every sample gets the same answer"
    # A layer trained on large inputs without normalisation is loud too, but its biases stay small.
    was_normalised = np.abs(bias_of(layers[0])).mean() > _NORMALISED_BIAS
    if spread > _LOUD_SPREAD and (was_normalised or one_answer or np.abs(last).max() > _LOUD_SCORES):
        return f"layer {layers[0].name!r} gives values of about {spread:.0f}, where about 1 is usual"
    # ReLU6 hides an overdriven layer: its outputs are all at one end or the other.
    if layers[0].option("fused_activation_function") == "RELU6" and np.isin(first, (0, 6)).mean() > 0.9:
        return f"layer {layers[0].name!r} is saturated" if (first == 6).mean() > 0.15 else None
    return None
