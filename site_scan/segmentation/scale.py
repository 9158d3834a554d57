"""Notice a scan in feet: read as metres, all is over three times too tall, and the model doubts it."""

import numpy as np

from ...models.pointnet.grid import Groups, cell_of, voxels
from ...models.pointnet.segmenter import Segmenter
from ..clouds.units import SAMPLE_POINTS, UNITS

# Lengths are in the scan's own unit.
ROOM_HEIGHT = 8  # in feet, anything lower is no building
TALL = 23  # a house in feet, eight storeys in metres
SCANNER_HEIGHTS = (3.3, 9)  # a tripod or a car's roof in feet, a mast in metres
COLUMN = 10
PATCH_POINTS = 30_000
DENSE_PATCH = 200  # a patch that is wider is sparse, and the model likes any sparse scan better when shrunk
FAMILIAR = 9  # doubt in percent; sites at their true size give less
FEET_FIT_BETTER, METRES_FIT_BETTER = 0.75, 1.7  # the doubt as feet against that as metres


def looks_like_feet(points: np.ndarray) -> bool:
    few = points[:: len(points) // SAMPLE_POINTS + 1]
    if SCANNER_HEIGHTS[0] < _scanner_height(few) < SCANNER_HEIGHTS[1]:
        return True
    columns = Groups.of(cell_of(few[:, :2], COLUMN))
    height = np.quantile(few[:, 2] - columns.least(few[:, 2])[columns.index], 0.99)
    if height < ROOM_HEIGHT:
        return False
    segmenter = Segmenter("zoo:pointnet")
    points = points[voxels(points, segmenter.settings.voxel / UNITS["ft"]).first]
    plan = points[:, :2] - np.median(points[:, :2], axis=0)
    patch = points[np.argsort(np.abs(plan).max(axis=1))[:PATCH_POINTS]]
    as_feet = _doubt(segmenter, patch * UNITS["ft"])
    if height > TALL:
        return as_feet < METRES_FIT_BETTER * _doubt(segmenter, patch)
    is_familiar = as_feet < FAMILIAR and np.ptp(patch[:, :2], axis=0).max() < DENSE_PATCH
    return bool(is_familiar and as_feet < FEET_FIT_BETTER * _doubt(segmenter, patch))


def _scanner_height(points: np.ndarray) -> float:
    """Above the ground, if the points crowd around the origin as those of one station do. Otherwise 0."""
    ranges = np.hypot(points[:, 0], points[:, 1])
    middle, far = np.quantile(ranges, [0.5, 0.99])
    return -float(np.quantile(points[ranges <= middle, 2], 0.05)) if middle < 0.35 * far else 0.0


def _doubt(segmenter: Segmenter, metres: np.ndarray) -> float:
    """About what stands on the ground. Ground looks alike at any size."""
    classes, confidence = segmenter.label(metres, None, np.arange(0, len(metres), 4))
    standing = classes != segmenter.names.index("ground")
    return 100 - float(confidence[standing].mean()) if standing.any() else 100.0
