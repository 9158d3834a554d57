"""A scan in the design's frame, indexed for the questions that each element asks of it."""

import numpy as np

from ..geometry.ground import Ground
from ..geometry.meshes import Mesh
from ..geometry.surfels import MAX_RADIUS, Surfels, tree_of


class Observations:
    def __init__(self, scan: Surfels, ground: Ground | None) -> None:
        self.scan, self.ground = scan, ground
        self.noise = max(scan.noise, 0.004)
        self.band = float(np.clip(4 * scan.noise, 0.035, 0.1))  # how far from a face its own points may lie
        self.on_ground = ground.holds(scan) if ground else np.zeros(len(scan), bool)
        self.at_ground_level = ground.is_level_with(scan.points) if ground else self.on_ground
        self.areas = np.where(scan.radius < MAX_RADIUS, scan.areas, 0)
        self.tree = tree_of(scan.points)
        self._by_x = np.argsort(scan.points[:, 0])
        self._sorted = np.ascontiguousarray(scan.points[self._by_x].T)

    def around(self, mesh: Mesh, reach: float | np.ndarray) -> np.ndarray:
        """The points within `reach` of the mesh's bounding box."""
        low, high = mesh.bounds[0] - reach, mesh.bounds[1] + reach
        start, stop = np.searchsorted(self._sorted[0], [low[0], high[0]])
        _, y, z = self._sorted[:, start:stop]
        return self._by_x[start:stop][(y > low[1]) & (y < high[1]) & (z > low[2]) & (z < high[2])]

    def area(self, points: np.ndarray) -> float:
        return float(self.areas[points].sum())
