"""Builds the network that an `Architecture` describes."""

from typing import Any

from ..backend import keras
from ..layers import CapsuleLength, ClassCapsules
from ..layers.activations import activation
from .blocks import convolve, pooled_capsule_map, primary_capsules, residual_block, separable_capsule_map
from .presets import Architecture, preset

layers = keras.layers


def build_network(
    architecture: Architecture | str, classes: int = 10, shape: tuple[int, int, int] = (32, 32, 3)
) -> keras.Model:
    """Preprocessed pictures of `shape` -> a score from 0 to 1 for each class."""
    architecture = preset(architecture) if isinstance(architecture, str) else architecture
    picture = keras.Input(shape, name="picture")
    trunk, capsules = _levels(picture, architecture)
    if architecture.plain_head:
        pooled = layers.GlobalAveragePooling2D(name="pool")(trunk)
        scores = layers.Dense(classes, activation="softmax", name="scores")(pooled)
    else:
        scores = _capsule_heads(capsules, architecture, classes)
    return keras.Model(picture, scores, name="rcnx")


def _levels(maps: Any, architecture: Architecture) -> tuple[Any, list[Any]]:
    """The last level's map, and each level's primary capsules."""
    then = architecture.activation
    if architecture.stem:
        maps = convolve(maps, architecture.stem, 3, "stem", then)
    trunk, capsules = maps, []
    for number, level in enumerate(architecture.levels, 1):
        name = f"level{number}"
        maps = convolve(maps, level.width, 3, name, then, level.stride)
        for index, kind in enumerate(level.blocks, 1):
            maps = residual_block(maps, kind, level, then, f"{name}_block{index}")
        trunk, channels = maps, level.capsule_types * architecture.capsule_size
        if level.grid:
            capsule_map = pooled_capsule_map(maps, channels, level.grid, f"{name}_primary")
        else:
            capsule_map = separable_capsule_map(maps, channels, level, f"{name}_primary")
            maps = activation(architecture.link_activation, f"{name}_link")(capsule_map)
        capsules.append(primary_capsules(capsule_map, level, architecture, f"{name}_primary"))
    return trunk, capsules


def _capsule_heads(capsules: list[Any], architecture: Architecture, classes: int) -> Any:
    rounds = architecture.rounds
    joined = layers.Concatenate(axis=1, name="capsules")(capsules)
    heads = [ClassCapsules(classes, architecture.head_size, rounds, name="routing")(joined)]
    for number, (level, own) in enumerate(zip(architecture.levels, capsules, strict=True), 1):
        if level.head_size:
            heads.append(ClassCapsules(classes, level.head_size, rounds, name=f"level{number}_routing")(own))
    vectors = layers.Concatenate(name="class_capsules")(heads) if len(heads) > 1 else heads[0]
    return CapsuleLength(len(heads), name="scores")(vectors)
