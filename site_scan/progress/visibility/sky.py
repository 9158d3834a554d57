"""The directions in which a station had no return at all."""

import numpy as np

from ..geometry.meshes import lengths

MAX_POINTS = 200_000
FINEST, COARSEST = np.radians([0.7, 3.0])


class Sky:
    """Sparse surfaces let rays slip between their tiles. Those must not pass for rays that met nothing."""

    def __init__(self, points: np.ndarray, position: np.ndarray, rays: float) -> None:
        """`rays` is the station's number a steradian."""
        self.step = float(np.clip(1.3 / np.sqrt(max(rays, 1.0)), FINEST, COARSEST))
        self.columns = int(2 * np.pi / self.step) + 1
        self.taken = np.zeros((int(np.pi / self.step) + 1) * self.columns, bool)
        offsets = points[:: len(points) // MAX_POINTS + 1] - position
        self.taken[self._cells(offsets.astype(np.float32))] = True

    def _cells(self, directions: np.ndarray) -> np.ndarray:
        from_zenith = np.arctan2(lengths(directions[:, :2]), directions[:, 2])
        azimuth = np.arctan2(directions[:, 1], directions[:, 0]) + np.pi
        cells = (from_zenith / self.step).astype(int) * self.columns + (azimuth / self.step).astype(int)
        return cells.clip(0, len(self.taken) - 1)

    def is_open(self, directions: np.ndarray) -> np.ndarray:
        return ~self.taken[self._cells(directions)]
