"""The input of the thesis and plain presets: slices of a fixed number of points."""

import numpy as np

from .grid import slice_order
from .settings import PRESETS, Settings
from .shape import normals

SLICE_RADIUS = 80  # voxels that become 1.0; what lies beyond is clipped, to keep int8 steps fine


def cut_slices(
    points: np.ndarray, colours: np.ndarray | None, settings: Settings
) -> tuple[np.ndarray, np.ndarray]:
    """Inputs [slices, points, channels] and the row that each came from. The last slice repeats points."""
    area_size = settings.points * PRESETS[settings.preset].spread
    order = slice_order(points, area_size)
    shuffler = np.random.default_rng(0)
    slices = []
    for start in range(0, len(order), area_size):
        area = shuffler.permutation(order[start : start + area_size])
        slices.append(np.resize(area, (-(-len(area) // settings.points), settings.points)))
    rows = np.concatenate(slices)
    positions = points[rows]
    origins = positions.mean(axis=1, keepdims=True)
    origins[:, 0, 2] = np.quantile(positions[:, :, 2], 0.01, axis=1)
    channels = [np.clip((positions - origins) / (SLICE_RADIUS * settings.voxel), -1, 1)]
    if settings.normals:
        channels.append(normals(points)[rows])
    if colours is not None:
        channels.append(colours[rows])
    return np.concatenate(channels, axis=2, dtype=np.float32), rows
