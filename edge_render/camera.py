"""A camera that orbits the volume, with the world's z axis up."""

import math
from dataclasses import dataclass

import numpy as np

from ..common.errors import EdgesmithError
from .volume import Volume

HALF_FIELD = math.radians(15)


@dataclass(frozen=True)
class Camera:
    """Angles are in degrees. At a zoom of 1 the whole volume fits the picture from any direction."""

    azimuth: float = 30
    elevation: float = 20
    zoom: float = 1
    orthographic: bool = False

    def __post_init__(self) -> None:
        if not (math.isfinite(self.azimuth + self.elevation) and 0.01 <= self.zoom <= 1000):
            raise EdgesmithError(
                f"No camera has angles {self.azimuth:g}, {self.elevation:g} and zoom {self.zoom:g}.",
                "Give angles in degrees, and a zoom from 0.01 to 1000.",
            )

    @property
    def toward_eye(self) -> np.ndarray:
        """Azimuth 0 looks along +y, with x to the right."""
        azimuth, elevation = math.radians(self.azimuth), math.radians(self.elevation)
        level = math.cos(elevation)
        return np.array([math.sin(azimuth) * level, -math.cos(azimuth) * level, math.sin(elevation)])

    def eye(self, volume: Volume) -> np.ndarray:
        """In the world. An orthographic camera's is too far off for its rays to diverge."""
        centre, radius = volume.bounding_sphere
        return centre + self.toward_eye * radius * (1e6 if self.orthographic else 1 / math.sin(HALF_FIELD))

    def clip_from_voxel(self, volume: Volume, size: tuple[int, int]) -> np.ndarray:
        centre, radius = volume.bounding_sphere
        azimuth, elevation = math.radians(self.azimuth), math.radians(self.elevation)
        right = math.cos(azimuth), math.sin(azimuth), 0
        up = -right[1] * math.sin(elevation), right[0] * math.sin(elevation), math.cos(elevation)
        view = np.eye(4)  # to a unit sphere at the origin, seen from +z
        view[:3, :3] = np.array([right, up, self.toward_eye]) / radius
        view[:3, 3] = -view[:3, :3] @ centre
        reach = 1.5  # closed borders lie up to a voxel outside the sphere
        projection = np.diag([*(self.zoom * min(size) / np.array(size)), -1 / reach, 1])
        if not self.orthographic:
            distance = 1 / math.sin(HALF_FIELD)
            projection[:2] /= math.tan(HALF_FIELD)
            projection[2:, 2:] = [[-distance / reach, reach], [-1, distance]]
        return projection @ view @ volume.affine
