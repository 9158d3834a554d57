"""The chip preset's input: slices whose order of points tells the network which are neighbours.

A chip cannot afford to search for neighbours. So the points of a slice are the leaves of a k-d tree,
in order: each run of 8, 32 or 128 of them is compact, and grouping is a plain max-pool. Each point
also brings a few measures of the surface around it, none of which changes with a turn about z.
"""

import numpy as np

from .context import Context
from .grid import slice_order
from .settings import CHIP_GROUPS, PRESETS, Settings

NEIGHBOURHOOD_FEATURES = 36


def tree_slices(points: np.ndarray, settings: Settings) -> np.ndarray:
    """Row numbers [slices, points]. Each slice takes one point from every leaf of its area."""
    area_size = settings.points * PRESETS[settings.preset].spread
    areas = -(-len(points) // area_size)
    even_size = -(-len(points) // areas)
    order, axes = slice_order(points, even_size), (points - points[0]).T.astype(np.float32)
    slices = []
    for start in range(0, len(order), even_size):
        area = order[start : start + even_size]
        size = len(area) + -len(area) % settings.points
        leaves = area[None, np.arange(size) * len(area) // size]  # a few are repeated, to fill the leaves
        while len(leaves) < settings.points:
            leaves = _halved(axes, leaves)
        slices.append(leaves.T)
    return np.concatenate(slices)


def _halved(axes: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Each row of `groups` split in two across its widest spread."""
    positions = axes.take(groups, axis=1)
    along = positions[positions.var(axis=2).argmax(axis=0), np.arange(len(groups))]
    half = groups.shape[1] // 2
    return np.take_along_axis(groups, np.argpartition(along, half, axis=1), axis=1).reshape(-1, half)


def describe_slices(context: Context, slices: np.ndarray) -> np.ndarray:
    """[slices, points, features], all from -1 to 1, so that one int8 scale suits them."""
    rows, voxel = slices.ravel(), context.voxel
    here = context.axes.take(rows, axis=1)
    offsets, close, local = context.surroundings(rows)
    shape = local.features
    features = [shape.thickness, shape.height, shape.facing_up, shape.pointing_up, shape.broadness]
    features += [shape.roughness, close.features.roughness]
    features.append(np.tanh(np.linalg.norm(offsets[:, -1], axis=0) / (5 * voxel)))

    cell = rows
    for depth, level in enumerate(context.levels[:3]):
        cell = level.members.index[cell]
        wide = level.wider.features
        features += [measure[cell] for measure in (wide.thickness, wide.height, wide.facing_up, wide.narrow)]
        if depth == 0:
            _, _, off_plane, above_plane = level.wider.take(cell).place(here, level.size)
            features += [off_plane, above_plane]
            narrow, middle, widest = here[2] - context.ground.take(cell, axis=1)
            heights = [narrow / 3, middle / 3, middle / 15, widest / 4, widest / 20, widest / 70]
            features += [np.tanh(height / voxel) for height in heights]
        if depth == 1:
            features.append(np.tanh(level.columns().describe(cell, here[2], level.size)[1]))
    features += [np.tanh(value / 2) for value in context.columns.describe(rows, here[2], voxel)]

    for group, width in ((CHIP_GROUPS[0], 8 * voxel), (CHIP_GROUPS[-1], 30 * voxel)):
        grouped = here.reshape(3, -1, group)
        x, y, z = (grouped - grouped.mean(axis=2, keepdims=True)).reshape(3, -1) / width
        features += [np.tanh(np.hypot(x, y)), np.tanh(z)]
    if context.colours is not None:
        features += list(context.colours[rows].T)
    return np.stack(features, axis=1, dtype=np.float32).reshape(*slices.shape, -1)
