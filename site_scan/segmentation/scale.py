"""Notice a site that was scanned in feet: the shipped model is sure of shapes only at their true size."""

import numpy as np

from ...models.pointnet.grid import voxels
from ...models.pointnet.segmenter import Segmenter
from ..clouds.units import UNITS

PATCH_VOXELS = 25_000
# Doubt is in percent. Sites at their true size gave under 6, and scans that were shrunk by mistake over 7.
FAMILIAR = 7
SMALLEST_SITE = 10.0  # metres across; anything smaller shrinks to a lump that the model is sure of


def looks_like_feet(points: np.ndarray) -> bool:
    if np.ptp(points[:, :2], axis=0).max() * UNITS["ft"] < SMALLEST_SITE:
        return False
    segmenter = Segmenter("zoo:pointnet")
    as_feet = _doubt(segmenter, points * UNITS["ft"])
    return as_feet < FAMILIAR and as_feet < _doubt(segmenter, points)


def _doubt(segmenter: Segmenter, metres: np.ndarray) -> float:
    """About what stands on the ground in the middle of a scan. Ground looks alike at any size."""
    points = metres[voxels(metres, segmenter.settings.voxel).first]
    plan = points[:, :2] - np.median(points[:, :2], axis=0)
    patch = points[np.argsort(np.abs(plan).max(axis=1))[:PATCH_VOXELS]]
    classes, confidence = segmenter.label(patch, None, np.arange(len(patch)))
    standing = classes != segmenter.names.index("ground")
    return 100 - float(confidence[standing].mean()) if standing.any() else 100.0
