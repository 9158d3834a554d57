"""Notice a site that was scanned in feet, by how familiar the shapes in a scan look to the shipped model."""

import numpy as np

from ...models.pointnet.grid import voxels
from ...models.pointnet.segmenter import Segmenter
from ..clouds.units import UNITS

PATCH_VOXELS = 25_000
# The model's doubt, in percent, says little about scans unlike its own, so it takes a clear case.
LEAST_DOUBT, LEAST_RATIO = 5, 2.5
SMALLEST_SITE = 10.0  # metres across; anything smaller shrinks to a lump that the model is sure of


def looks_like_feet(points: np.ndarray) -> bool:
    if np.ptp(points[:, :2], axis=0).max() * UNITS["ft"] < SMALLEST_SITE:
        return False
    segmenter = Segmenter("zoo:pointnet")
    voxel = segmenter.settings.voxel
    points = points[voxels(points, voxel).first]
    plan = points[:, :2] - np.median(points[:, :2], axis=0)
    patch = points[np.argsort(np.abs(plan).max(axis=1))[:PATCH_VOXELS]]

    def doubt(metres: np.ndarray) -> float:
        cells = voxels(metres, voxel)
        _, confidence = segmenter.label(cells.mean(metres), None, np.arange(len(cells)))
        return 100 - float(confidence[cells.index].mean())

    as_metres = doubt(patch)
    return as_metres > LEAST_DOUBT and as_metres > LEAST_RATIO * doubt(patch * UNITS["ft"])
