"""The part of a scan that is worth aligning."""

import numpy as np

from ....models.pointnet.grid import voxels
from ..geometry.ground import Ground, find_ground
from ..geometry.surfels import MAX_RADIUS, Surfels, fit_surfels, thin, tree_of
from .fits import MIN_POINTS

VOXEL = 0.06
FOOT = 0.2
GROUND_POINTS = 40_000
MAX_POINTS = 120_000


def prepare(points: np.ndarray, design_width: float) -> Surfels | None:
    """A sample, in random order, of what stands on the ground, or None if there is too little of it.

    On a large site only the sample is sparser. Neighbours stay close, or a wall's two sides would blur.
    """
    points = points[thin(points, VOXEL)]
    if len(points) < MIN_POINTS:
        return None
    tree = tree_of(points)

    def sample(candidates: np.ndarray, count: int) -> np.ndarray:
        return np.sort(np.random.default_rng(0).permutation(candidates)[:count])

    rows = sample(np.arange(len(points)), GROUND_POINTS)
    rough = fit_surfels(points[rows], tree)
    ground = find_ground(rough, design_width)
    standing = _standing(points, ground) if ground else np.ones(len(points), bool)
    scan = rough[~standing[rows]]
    if standing.any():
        scan = Surfels.joined(scan, fit_surfels(points[sample(np.flatnonzero(standing), MAX_POINTS)], tree))
    scan = scan[~ground.holds(scan)] if ground else scan
    scan = scan[scan.radius < 2 * MAX_RADIUS]
    return scan.shuffled() if len(scan) >= MIN_POINTS else None


def _standing(points: np.ndarray, ground: Ground) -> np.ndarray:
    """What is clear of the ground, and its foot, which may be all that fixes the height of bare walls."""
    standing = ~ground.is_level_with(points)
    low = np.flatnonzero(np.abs(ground.clearance(points)) < ground.unevenness + FOOT)
    if len(low):
        columns = voxels(points[low, :2], FOOT)
        standing[low] = columns.greatest(standing[low].astype(np.int8))[columns.index]
    return standing
