"""Scan points as small tiles that block the view."""

import numpy as np

from ....models.pointnet.grid import voxels
from ..geometry.meshes import Mesh
from ..geometry.surfels import MAX_RADIUS, Surfels

VOXEL = 0.08


class Clutter:
    def __init__(self, scan: Surfels) -> None:
        self.scan = scan
        self.cubes = voxels(scan.points, VOXEL)
        # The point nearest to the middle of a cube's points stands for it, so that tiles lie evenly.
        offsets = scan.points - self.cubes.mean(scan.points)[self.cubes.index]
        self.order = np.argsort(np.abs(offsets).sum(axis=1).astype(np.float32))
        self.ranks = np.empty_like(self.order)
        self.ranks[self.order] = np.arange(len(scan))

    def tiles(self, chosen: np.ndarray) -> Mesh:
        """A tile for one of the `chosen` points in each cube."""
        least = self.cubes.least(np.where(chosen & (self.scan.radius < MAX_RADIUS), self.ranks, len(chosen)))
        found = self.scan[self.order[least[least < len(chosen)]]]
        if not len(found):
            return Mesh(np.array([[0, 0, -1e4], [1, 0, -1e4], [0, 1, -1e4]]), np.array([[0, 1, 2]]))
        # Surfaces must close up, while tubes and stray points must not grow into screens.
        closed = np.maximum(0.5 * found.radius, 0.8 * VOXEL)
        loose = np.maximum(0.25 * found.radius, 0.5 * VOXEL)
        return Mesh.squares(found.smoothed, found.normals, np.where(found.flat, closed, loose))
