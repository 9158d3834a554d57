"""The class-independent decoder of DeepCaps, which exists only during training."""

import math
from typing import Any

from ..backend import keras, ops
from ..layers import SelectCapsule

layers = keras.layers

RECONSTRUCTION_WEIGHT = 0.4
STAGES = ((64, 1), (32, 2), (16, 2), (8, 1))  # channels, stride


def with_decoder(network: keras.Model) -> keras.Model:
    """(picture, one-hot class) -> (scores, the picture redrawn), sharing `network`'s weights."""
    _, rows, columns, channels = network.input_shape
    chosen = keras.Input(network.output_shape[1:], name="chosen")
    vector = SelectCapsule(name="decoder_select")([network.get_layer("scores").input, chosen])
    seed_shape = (math.ceil(rows / 4), math.ceil(columns / 4), 16)
    maps = layers.Dense(math.prod(seed_shape), activation="relu", name="decoder_dense")(vector)
    maps = layers.BatchNormalization(momentum=0.9, name="decoder_norm")(layers.Reshape(seed_shape)(maps))
    for number, (width, stride) in enumerate(STAGES, 1):
        maps = layers.Conv2DTranspose(width, 3, stride, "same", activation="relu", name=f"decoder{number}")(
            maps
        )
    maps = layers.Conv2DTranspose(channels, 3, padding="same", name="decoder_picture")(maps)
    redrawn = layers.Cropping2D(((0, -rows % 4), (0, -columns % 4)), name="reconstruction")(maps)
    return keras.Model([network.inputs[0], chosen], [network.outputs[0], redrawn])


def reconstruction_loss(picture: Any, redrawn: Any) -> Any:
    # Preprocessed pictures span 4 units, and the published weight is for pictures that span 1.
    return RECONSTRUCTION_WEIGHT * ops.mean(ops.square((picture - redrawn) / 4), axis=(1, 2, 3))
