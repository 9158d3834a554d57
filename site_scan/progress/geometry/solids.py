"""An element's shape as a scanner can meet it: its outer faces, which way they face, and its own axes."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .meshes import Mesh, MeshIndex, dot, lengths

SKIN = 0.002
SAMPLE_AREA = 0.02
# In a face's own frame, whose last axis is its normal. They are askew so as not to run along edges.
FAN = np.array([[0.02, 0.03, 1], [2, 0.3, 1], [-0.3, 2, 1], [-2, -0.3, 1], [0.3, -2, 1]])
FACES_AT_ONCE = 100_000
VOID_WIDTH = 0.8


@dataclass(frozen=True)
class Solid:
    mesh: Mesh  # its normals point outwards
    two_sided: np.ndarray  # for each face: a sheet has no inside

    @cached_property
    def axes(self) -> np.ndarray:
        """Rows: the direction that most of its surface faces, the next, and the third."""
        normals = self.mesh.normals[self.mesh.sample(200)[1]]
        agreement = np.abs(normals @ normals.T)
        votes = np.sum(agreement > 0.98, axis=1)
        first = normals[votes.argmax()]
        across = np.abs(normals @ first) < 0.2
        second = normals[np.argmax(votes * across)] if across.any() else np.eye(3)[np.abs(first).argmin()]
        third = np.cross(first, second)
        third /= lengths(third)
        return np.array([first, np.cross(third, first), third])

    @cached_property
    def box(self) -> np.ndarray:
        """Its least and greatest coordinates along `axes`."""
        along = self.mesh.vertices @ self.axes.T
        return np.array([along.min(axis=0), along.max(axis=0)])

    @cached_property
    def size(self) -> np.ndarray:
        return (self.box[1] - self.box[0]).clip(min=0.001)

    @cached_property
    def centre(self) -> np.ndarray:
        return self.box.mean(axis=0) @ self.axes

    @cached_property
    def volume(self) -> float:
        solid = ~self.two_sided
        heights = dot(self.mesh.vertices[self.mesh.faces[:, 0]] - self.centre, self.mesh.normals)
        return max(0.0, float(heights[solid] @ self.mesh.face_areas[solid]) / 3)

    @property
    def height(self) -> float:
        return float(self.mesh.bounds[1, 2] - self.mesh.bounds[0, 2])

    @property
    def is_upright(self) -> bool:
        """A wall or a column, which is raised from its foot."""
        return abs(self.axes[0, 2]) < 0.3 and self.height > 0.8

    @property
    def is_sheet(self) -> bool:
        """Like a wall or a floor, and not like a column or a beam."""
        return bool(self.size[0] < 0.4 * self.size[1:].min())

    @cached_property
    def samples(self) -> tuple[np.ndarray, np.ndarray]:
        """Places spread evenly over its surface, and their normals."""
        points, face = self.mesh.sample(int(np.clip(self.mesh.area / SAMPLE_AREA, 300, 1500)))
        return points, self.mesh.normals[face]

    def side_of(self, normals: np.ndarray) -> np.ndarray:
        """Which of the six sides of its box each normal is nearest to. Side 3 is opposite side 0."""
        return np.argmax(normals @ np.vstack([self.axes, -self.axes]).T, axis=1)

    def is_rim(self, normals: np.ndarray) -> np.ndarray:
        """Whether each normal is of a narrow side of a wall or floor. A column has none."""
        return self.is_sheet & (self.side_of(normals) % 3 > 0)

    def local(self, points: np.ndarray) -> np.ndarray:
        """Metres from its centre, along `axes`."""
        return (points - self.centre) @ self.axes.T


def solid_of(mesh: Mesh) -> Solid:
    """Exporters wind faces either way and leave in the joints between parts, so rays find the outside."""
    index = MeshIndex(mesh)
    centres = mesh.vertices[mesh.faces].mean(axis=1)
    parts = [slice(start, start + FACES_AT_ONCE) for start in range(0, len(centres), FACES_AT_ONCE)]
    room = np.concatenate([_room(index, centres[part], mesh.normals[part]) for part in parts])
    is_open: np.ndarray = np.asarray(np.isinf(room).any(axis=2))
    # No ray escapes from a shaft, but it is much wider than its wall is thick.
    ahead = room[..., 0]
    is_open |= ~is_open.any(axis=1, keepdims=True) & (ahead > VOID_WIDTH) & (ahead > 2.5 * ahead[:, ::-1])
    outer = is_open[:, 0] | is_open[:, 1]
    if not outer.any():
        return Solid(mesh, np.ones(len(centres), bool))
    faces = np.where(is_open[:, :1], mesh.faces, mesh.faces[:, ::-1])
    return Solid(Mesh(mesh.vertices, faces[outer]), (is_open[:, 0] & is_open[:, 1])[outer])


def _room(index: MeshIndex, centres: np.ndarray, normals: np.ndarray) -> np.ndarray:
    """[face, side, ray]: how far each ray of the fan gets, in front of the face and behind it."""
    across = np.cross(normals, np.eye(3)[np.abs(normals).argmin(axis=1)])
    across /= lengths(across).clip(min=1e-9)[:, None]
    fans = FAN @ np.stack([across, np.cross(normals, across), normals], axis=1)
    sides = np.array([1.0, -1.0])[:, None, None]
    origins = centres[:, None, None] + SKIN * sides * normals[:, None, None]
    return index.first_hits(origins, sides * fans[:, None])[0]
