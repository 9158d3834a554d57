"""The networks in Keras. They use plain convolutions, which are the chip's cheapest per MAC."""

from typing import Any

import numpy as np

from ..backend import keras
from .presets import Stack

layers = keras.layers

DROPOUT = 0.2
MOMENTUM = 0.9  # of the running statistics, which must settle within one short epoch


def keyword_network(stack: Stack, shape: tuple[int, int], classes: int) -> keras.Model:
    """Two layers over time and frequency, which suit any pitch of voice, then residual ones along time."""
    inputs = keras.Input((*shape, 1), name="features")
    channels = max(8, stack.width // 12 * 4)
    features = _relu(_normalised(layers.Conv2D, inputs, channels, 3, 2))
    features = _relu(_normalised(layers.Conv2D, features, channels, 3, (1, 2)))
    features = layers.Reshape((features.shape[1], -1))(features)
    features = _relu(_normalised(layers.Conv1D, features, stack.width, 1))
    for _ in range(stack.depth):
        features = _relu(_normalised(layers.Conv1D, features, stack.width, stack.kernel, 2))
        change = _normalised(layers.Conv1D, features, stack.width, stack.kernel)
        features = _relu(layers.Add()([features, change]))
    summary = layers.Dropout(DROPOUT)(layers.GlobalAveragePooling1D()(features))
    return keras.Model(inputs, layers.Dense(classes, activation="softmax", name="scores")(summary))


def series_classifier(stack: Stack, shape: tuple[int, int], classes: int) -> keras.Model:
    inputs = keras.Input(shape, name="readings")
    summary = layers.GlobalAveragePooling1D()(_along_time(stack, inputs))
    return keras.Model(inputs, layers.Dense(classes, activation="softmax", name="scores")(summary))


def series_regressor(stack: Stack, shape: tuple[int, int], mean: np.ndarray, std: np.ndarray) -> keras.Model:
    """Its outputs are in the data's own units. Nothing is averaged, as the last readings may matter most."""
    inputs = keras.Input(shape, name="readings")
    standard = layers.Dense(len(mean), kernel_initializer="zeros")(
        layers.Flatten()(_along_time(stack, inputs))
    )
    return keras.Model(inputs, layers.Rescaling(std.tolist(), mean.tolist(), name="values")(standard))


def series_autoencoder(stack: Stack, shape: tuple[int, int]) -> keras.Model:
    """It can copy only what it has seen much of, since its middle is far narrower than a window."""
    inputs, size = keras.Input(shape, name="readings"), shape[0] * shape[1]
    features = layers.Flatten()(inputs)
    for width in (2 * stack.width, max(1, min(stack.width // 2, size // 3)), 2 * stack.width):
        features = layers.BatchNormalization(momentum=MOMENTUM)(layers.Dense(width, use_bias=False)(features))
        features = _relu(features) if width > stack.width else features
    return keras.Model(inputs, layers.Reshape(shape, name="copy")(layers.Dense(size)(features)))


def _along_time(stack: Stack, features: Any) -> Any:
    for _ in range(stack.depth):
        kernel = min(stack.kernel, features.shape[1])
        features = _relu(_normalised(layers.Conv1D, features, stack.width, kernel, 2))
    return features


def _normalised(kind: Any, features: Any, width: int, kernel: int, strides: Any = 1) -> Any:
    features = kind(width, kernel, strides=strides, padding="same", use_bias=False)(features)
    return layers.BatchNormalization(momentum=MOMENTUM)(features)


def _relu(features: Any) -> Any:
    return layers.ReLU()(features)
