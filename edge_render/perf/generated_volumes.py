"""Volumes to learn a device from. They differ as real ones do in size, shape, filling and sharpness."""

from typing import NamedTuple

import numpy as np

from ..resampling import resample
from ..volume import Volume


class Recipe(NamedTuple):
    size: tuple[int, int, int]
    lumps: float  # along the longest side
    filled: float  # the share above the background
    centred: float  # how strongly that gathers in the middle
    sharpness: float  # 1 is a smooth field, and 20 a solid with walls
    grain: float  # noise within it
    transfer: str
    slice_spacing: float = 1
    dtype: type = np.uint8


RECIPES = [
    Recipe((40, 40, 40), 3, 0.7, 2, 1, 0, "warm"),
    Recipe((72, 36, 30), 5, 0.15, 1, 1, 0, "grey", dtype=np.float32),
    Recipe((56, 64, 44), 12, 0.5, 3, 2, 0.15, "warm"),
    Recipe((80, 80, 80), 10, 0.25, 0, 4, 0, "xray"),
    Recipe((96, 96, 96), 2, 0.95, 1, 1, 0, "xray", dtype=np.float32),
    Recipe((128, 128, 128), 8, 0.5, 0, 1, 0, "warm", dtype=np.float32),
    Recipe((160, 128, 48), 6, 0.35, 4, 10, 0.1, "grey", 2.5, np.uint16),
    Recipe((192, 96, 96), 20, 0.05, 1, 2, 0, "warm"),
    Recipe((200, 200, 200), 4, 0.4, 5, 6, 0.05, "xray"),
    Recipe((256, 192, 112), 7, 0.2, 2, 20, 0.03, "warm"),
    Recipe((256, 256, 96), 14, 0.45, 6, 2, 0.1, "warm", 2, np.uint16),
    Recipe((240, 240, 240), 30, 0.08, 2, 3, 0.1, "grey"),
    Recipe((320, 280, 40), 10, 0.6, 1, 1, 0.05, "grey", 1.5, np.uint16),
    Recipe((416, 352, 176), 12, 0.06, 3, 8, 0, "warm", 1.3),
]


def generated_volume(recipe: Recipe, largest_side: int) -> Volume:
    random = np.random.default_rng(recipe.size)
    shape = np.maximum(4, np.array(recipe.size[::-1]) * min(1, largest_side / max(recipe.size)))
    coarse = np.minimum(shape, 96).astype(int).tolist()

    def noise(lumps: float, sides: list[int]) -> np.ndarray:
        few = np.maximum(2, shape * lumps / shape.max()).astype(int)
        depth, height, width = sides
        smoothed = resample(random.normal(size=few), (3 * few[0], 3 * few[1], 3 * few[2]))
        return resample(smoothed, (depth, height, width))

    axes = np.meshgrid(*(np.linspace(-1, 1, side) for side in coarse), indexing="ij", sparse=True)
    field = noise(recipe.lumps, coarse) - recipe.centred * sum(axis**2 for axis in axes) / 2
    threshold = np.quantile(field, 1 - recipe.filled)
    field = ((field - threshold) / (field.max() - threshold)).astype(np.float32)
    depth, height, width = shape.astype(int).tolist()
    voxels = resample(field, (depth, height, width))
    for plane in voxels:  # one at a time, to keep within a small board's memory
        solid = 0.6 * (plane * recipe.sharpness).clip(0, 1) + 0.4 * plane.clip(0)
        grain = recipe.grain * random.standard_normal(plane.shape, np.float32) if recipe.grain else 0
        plane[:] = (255 * solid * (1 + grain)).clip(0, 255)
    return Volume.from_array(voxels.astype(recipe.dtype), np.diag([1, 1, recipe.slice_spacing, 1]))
