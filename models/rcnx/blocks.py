"""Residual blocks and primary capsules, from stock layers with stable names."""

from typing import Any

from ..backend import keras
from ..layers import ConvCapsules3D, Squash
from ..layers.activations import activation
from .presets import Architecture, Level

layers = keras.layers


def normalise(maps: Any, name: str, gain: float = 1.0) -> Any:
    gamma: Any = keras.initializers.Constant(gain)
    return layers.BatchNormalization(momentum=0.9, gamma_initializer=gamma, name=f"{name}_norm")(maps)


def convolve(
    maps: Any,
    channels: int,
    size: int,
    name: str,
    then: str | None,
    stride: int = 1,
    groups: int = 1,
    gain: float = 1.0,
) -> Any:
    """Convolution, batch normalisation, and the activation `then`."""
    maps = layers.Conv2D(channels, size, stride, "same", groups=groups, use_bias=False, name=name)(maps)
    maps = normalise(maps, name, gain)
    return activation(then, f"{name}_{then}")(maps) if then else maps


def residual_block(maps: Any, kind: str, level: Level, then: str, name: str) -> Any:
    # (kernel size, groups) of each convolution; the last widens to `level.outer`.
    *inner, (last_size, _) = {
        "resnext": [(1, 1), (3, level.cardinality), (1, 1)],
        "bottleneck": [(1, 1), (3, 1), (1, 1), (3, 1)],
        "basic": [(3, 1), (3, 1)],
    }[kind]
    branch = maps
    for number, (size, groups) in enumerate(inner, 1):
        branch = convolve(branch, level.inner, size, f"{name}_conv{number}", then, groups=groups)
    # A block that starts near the identity trains faster.
    branch = convolve(branch, level.outer, last_size, f"{name}_conv{len(inner) + 1}", None, gain=0.5)
    if maps.shape[-1] != level.outer:
        maps = convolve(maps, level.outer, 1, f"{name}_shortcut", None)
    return activation(then, f"{name}_{then}")(layers.Add(name=f"{name}_add")([maps, branch]))


def pooled_capsule_map(maps: Any, channels: int, grid: int, name: str) -> Any:
    window = [max(1, side // grid) for side in maps.shape[1:3]]
    pooled = layers.AveragePooling2D(window, name=f"{name}_pool")(maps)
    return convolve(pooled, channels, 1, name, None, gain=0.4)


def separable_capsule_map(maps: Any, channels: int, level: Level, name: str) -> Any:
    size = [min(level.capsule_kernel, side) for side in maps.shape[1:3]]
    return layers.SeparableConv2D(channels, size, level.capsule_stride, name=name)(normalise(maps, name))


def primary_capsules(capsule_map: Any, level: Level, architecture: Architecture, name: str) -> Any:
    """[batch, rows, columns, types * size] -> squashed [batch, capsules, size]."""
    _, rows, columns, _ = capsule_map.shape
    size, types = architecture.capsule_size, level.capsule_types
    capsules = layers.Reshape((rows * columns * types, size), name=f"{name}_vectors")(capsule_map)
    capsules = Squash(name=f"{name}_squash")(capsules)
    if not level.routed_types:
        return capsules
    capsules = layers.Reshape((rows, columns, types, size), name=f"{name}_grid")(capsules)
    routing = ConvCapsules3D(level.routed_types, size, rounds=architecture.rounds, name=f"{name}_routing")
    return layers.Reshape((-1, size), name=f"{name}_routed")(routing(capsules))
