"""From which side each surface was scanned.

The back of an absent lining lies exactly in the face of its wall, and the top of a deck in the soffit of its
slab. Only the side from which a point was seen tells them apart.
"""

from dataclasses import dataclass

import numpy as np

from ..geometry.meshes import MeshIndex, dot, lengths
from ..geometry.surfels import Surfels

LIFT = 0.04  # off its own tile
GRAZING = 0.05
MAX_TRIES = 10
BATCH = 50_000
SAMPLE_POINTS = 3000
FULL_DOME = np.sin(np.radians(30))  # a scanner that looks higher than this looks straight up too


@dataclass(frozen=True)
class Sight:
    """The stations, and the whole scan as tiles that block their view."""

    stations: np.ndarray
    blockers: MeshIndex
    is_sure: bool = True  # or some stations are guesses

    def sides(self, points: np.ndarray, normals: np.ndarray) -> np.ndarray:
        """For each point, 1 if it was seen from where its normal points, -1 from behind, and 0 if unknown."""
        sides = np.zeros(len(points), np.int8)
        for start in range(0, len(points) if len(self.stations) else 0, BATCH):
            part = slice(start, start + BATCH)
            sides[part] = self._sides(points[part], normals[part])
        return sides

    def _sides(self, points: np.ndarray, normals: np.ndarray) -> np.ndarray:
        """The stations are tried in order of the points that each would leave there."""
        stations = self.stations
        heights = normals @ stations.T - dot(points, normals)[:, None]
        squares = dot(points, points)[:, None] - 2 * points @ stations.T + dot(stations, stations)
        squares = squares.clip(min=0.01).astype(np.float32)
        facing = np.abs(heights).astype(np.float32) / np.sqrt(squares)
        density = (facing > GRAZING) * facing / squares
        sides = np.zeros(len(points))
        rows = np.arange(len(points))
        for _ in range(min(MAX_TRIES, len(stations))):
            station = density[rows].argmax(axis=1)
            usable = density[rows, station] > 0
            rows, station = rows[usable], station[usable]
            side = np.sign(heights[rows, station])
            lifted = points[rows] + LIFT * side[:, None] * normals[rows]
            seen = self.blockers.clear(stations[station], lifted, 0.01)
            sides[rows[seen]] = side[seen]
            density[rows, station] = 0
            rows = rows[~seen]
        return sides

    def highest_view(self, scan: Surfels) -> float:
        """The sine of an elevation that the scanner must have reached, to return the points that it did."""
        points = scan.points[scan.flat]
        points, stations = points[:: len(points) // SAMPLE_POINTS + 1], self.stations[:, None]
        sines = (points - stations)[..., 2] / lengths(points - stations).clip(min=0.1)
        needed = np.where(self.blockers.clear(stations, points, 0.2), sines, 2).min(axis=0, initial=2)
        needed = np.sort(needed[needed < 2])
        highest = float(needed[-5]) if len(needed) >= 5 else -1.0
        return 1.0 if highest > FULL_DOME else highest
