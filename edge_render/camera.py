"""A camera that orbits the volume, with the world's z axis up."""

import math
from dataclasses import dataclass

import numpy as np

from ..common.errors import EdgesmithError
from .volume import Placed

HALF_FIELD = math.radians(15)
MAX_PAN = 2


@dataclass(frozen=True)
class Camera:
    """Angles are in degrees. At a zoom of 1 the whole volume fits the picture from any direction.

    `pan` moves the picture's middle right and up, in radii of the volume. `clip` cuts away what lies in the
    direction (x, y, z) of a plane, whose place is the fourth number: 0 hides all the volume, and 1 none.
    """

    azimuth: float = 30
    elevation: float = 20
    zoom: float = 1
    orthographic: bool = False
    pan: tuple[float, float] = (0, 0)
    clip: tuple[float, float, float, float] | None = None

    def __post_init__(self) -> None:
        if not (math.isfinite(self.azimuth + self.elevation) and 0.01 <= self.zoom <= 1000):
            raise EdgesmithError(
                f"No camera has angles {self.azimuth:g}, {self.elevation:g} and zoom {self.zoom:g}.",
                "Give angles in degrees, and a zoom from 0.01 to 1000.",
            )
        if len(self.pan) != 2 or not all(abs(shift) <= MAX_PAN for shift in self.pan):
            raise EdgesmithError(
                f"A pan is two numbers from -{MAX_PAN} to {MAX_PAN}.", "Write it as 0.2,-0.1."
            )
        if self.clip and not (
            len(self.clip) == 4 and 0 < math.hypot(*self.clip[:3]) < math.inf and 0 <= self.clip[3] <= 1
        ):
            raise EdgesmithError(
                "A clipping plane needs a direction, and a place from 0 to 1.",
                "Write it as z, -y:0.3 or 1,1,0:0.5.",
            )

    @property
    def toward_eye(self) -> np.ndarray:
        """Azimuth 0 looks along +y, with x to the right."""
        azimuth, elevation = math.radians(self.azimuth), math.radians(self.elevation)
        level = math.cos(elevation)
        return np.array([math.sin(azimuth) * level, -math.cos(azimuth) * level, math.sin(elevation)])

    def eye(self, volume: Placed) -> np.ndarray:
        """In the world. An orthographic camera's is too far off for its rays to diverge."""
        centre, radius = volume.bounding_sphere
        return centre + self.toward_eye * radius * (1e6 if self.orthographic else 1 / math.sin(HALF_FIELD))

    def clip_from_voxel(self, volume: Placed, size: tuple[int, int]) -> np.ndarray:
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
        projection[:2] -= np.outer(np.multiply(self.pan, self.zoom * min(size)) / size, projection[3])
        return projection @ view @ volume.affine

    def cut_plane(self, volume: Placed) -> np.ndarray:
        """Its product with a voxel's (x, y, z, 1) is positive where the volume is cut away."""
        if self.clip is None:
            return np.array([0, 0, 0, -1.0])
        normal = np.array(self.clip[:3]) @ volume.affine[:3, :3]
        normal /= np.linalg.norm(normal)
        reach = np.abs(normal) @ volume.size / 2
        middle = normal @ (np.array(volume.size) - 1) / 2
        return np.append(normal, -middle - (2 * self.clip[3] - 1) * reach)

    def pixels_a_voxel(self, volume: Placed, size: tuple[int, int]) -> float:
        """Along a voxel's shortest side, at the volume's centre."""
        return self.zoom * min(size) * float(volume.spacing.min()) / (2 * volume.bounding_sphere[1])

    def arguments(self) -> list[str]:
        """The camera as options of `edgesmith render`."""
        words = ["--azimuth", f"{self.azimuth:.0f}", "--elevation", f"{self.elevation:.0f}"]
        words += ["--zoom", f"{self.zoom:.2f}"]
        words += ["--orthographic"] if self.orthographic else []
        words += ["--pan", "{:.2f},{:.2f}".format(*self.pan)] if any(self.pan) else []
        words += ["--clip", "{:.2f},{:.2f},{:.2f}:{:.2f}".format(*self.clip)] if self.clip else []
        return words
