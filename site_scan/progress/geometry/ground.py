"""Find the ground, which is in every scan and in no design, and fits any floor slab perfectly."""

from dataclasses import dataclass

import numpy as np

from ....models.pointnet.grid import voxels
from .surfels import Surfels

LEVEL = 0.9  # the least vertical component of a level surface's normal


@dataclass(frozen=True)
class Ground:
    plane: np.ndarray  # z = a x + b y + c
    unevenness: float

    def clearance(self, points: np.ndarray) -> np.ndarray:
        return points[..., 2] - points[..., :2] @ self.plane[:2] - self.plane[2]

    def is_level_with(self, points: np.ndarray) -> np.ndarray:
        """Whether each point is at ground level, whichever way its surface faces."""
        return np.abs(self.clearance(points)) < self.unevenness

    def holds(self, surfels: Surfels) -> np.ndarray:
        return (np.abs(surfels.normals[:, 2]) > LEVEL) & self.is_level_with(surfels.points)


def width_of(points: np.ndarray) -> float:
    """The greatest horizontal extent, whatever the heading."""
    angles = np.linspace(0, np.pi, 16, endpoint=False)
    along = points[:, :2] @ np.array([np.cos(angles), np.sin(angles)])
    return float(np.ptp(np.quantile(along, [0.002, 0.998], axis=0), axis=0).max())


def find_ground(surfels: Surfels, design_width: float) -> Ground | None:
    """The lowest wide surface, if it reaches further than any floor of the design could."""
    level = surfels.smoothed[surfels.flat & (np.abs(surfels.normals[:, 2]) > LEVEL)]
    if len(level) < 100:
        return None
    level = level[np.argsort(level[:, 2])]
    lowest = level[voxels(level[:, :2], 1.0).least(np.arange(len(level)))]
    terms = np.column_stack([lowest[:, :2], np.ones(len(lowest))])
    chosen = lowest[:, 2] <= np.quantile(lowest[:, 2], 0.4)
    plane, unevenness = np.zeros(3), 0.0
    for _ in range(8):
        plane = np.linalg.lstsq(terms[chosen], lowest[chosen, 2])[0]
        misfit = np.abs(lowest[:, 2] - terms @ plane)
        unevenness = float(np.clip(4.5 * np.median(misfit[chosen]), 0.04, 1.0))
        chosen = misfit < unevenness
        if chosen.sum() < 10:
            return None
    return Ground(plane, unevenness) if width_of(lowest[chosen]) > design_width + 0.5 else None
