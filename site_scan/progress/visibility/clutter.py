"""Whatever a scan holds besides the design, as small tiles that block the view."""

import numpy as np

from ....models.pointnet.grid import voxels
from ..geometry.meshes import Mesh
from ..geometry.surfels import MAX_RADIUS, fit_surfels, tree_of

VOXEL = 0.08


class Clutter:
    def __init__(self, points: np.ndarray) -> None:
        self.points = points
        self.cubes = voxels(points, VOXEL)
        self.order = np.random.default_rng(0).permutation(len(points))
        self.ranks = np.argsort(self.order)
        # Each site asks for much the same points, so a tile is fitted once.
        self.fitted = np.zeros(len(points), bool)
        self.normals, self.centres = np.empty((2, len(points), 3))
        self.half_sides = np.zeros(len(points))

    def tiles(self, chosen: np.ndarray) -> Mesh:
        """A tile for one of the `chosen` points in each cube."""
        least = self.cubes.least(np.where(chosen, self.ranks, len(chosen)))
        rows = self.order[least[least < len(chosen)]]
        if len(rows) < 20:
            return Mesh(np.array([[0, 0, -1e4], [1, 0, -1e4], [0, 1, -1e4]]), np.array([[0, 1, 2]]))
        if len(new := rows[~self.fitted[rows]]):
            found = fit_surfels(self.points[new], tree_of(self.points[rows]))
            # Surfaces must close up, while tubes and stray points must not grow into screens.
            loose = np.where(found.radius < MAX_RADIUS, VOXEL / 2, 0)
            self.half_sides[new] = np.where(found.flat, 0.5 * found.radius.clip(max=MAX_RADIUS), loose)
            self.normals[new], self.centres[new], self.fitted[new] = found.normals, found.smoothed, True
        rows = rows[self.half_sides[rows] > 0]
        return Mesh.squares(self.centres[rows], self.normals[rows], self.half_sides[rows])
