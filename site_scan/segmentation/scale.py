"""Tell metres from feet, by how familiar the shapes in a scan look to the shipped model."""

import numpy as np

from ...models.pointnet.grid import voxels
from ...models.pointnet.segmenter import Segmenter
from ..clouds.units import UNITS

PATCH_VOXELS = 25_000
# Doubt in metres over doubt in feet. Sites in metres gave under 0.15, and no scan in feet under 0.5.
CLEAR = 0.4


def is_clearly_in_metres(points: np.ndarray) -> bool:
    segmenter = Segmenter("zoo:pointnet")
    voxel = segmenter.settings.voxel
    points = points[voxels(points, voxel).first]
    plan = points[:, :2] - np.median(points[:, :2], axis=0)
    patch = points[np.argsort(np.abs(plan).max(axis=1))[:PATCH_VOXELS]]

    def doubt(metres: np.ndarray) -> float:
        cells = voxels(metres, voxel)
        _, confidence = segmenter.label(cells.mean(metres), None, np.arange(len(cells)))
        return 100 - float(confidence[cells.index].mean())

    return doubt(patch) < CLEAR * doubt(patch * UNITS["ft"])
