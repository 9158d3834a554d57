"""Triangle meshes, and the questions that rays and points ask of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import open3d

o3d: Any = open3d  # its compiled modules carry no types


@dataclass(frozen=True)
class Mesh:
    vertices: np.ndarray
    faces: np.ndarray

    @staticmethod
    def joined(meshes: Sequence["Mesh"]) -> "Mesh":
        starts = np.cumsum([0] + [len(mesh.vertices) for mesh in meshes])
        faces = [mesh.faces + start for mesh, start in zip(meshes, starts, strict=False)]
        return Mesh(np.concatenate([mesh.vertices for mesh in meshes]), np.concatenate(faces))

    @staticmethod
    def of_triangles(triangles: np.ndarray) -> "Mesh":
        return Mesh(triangles.reshape(-1, 3), np.arange(3 * len(triangles)).reshape(-1, 3))

    @staticmethod
    def squares(centres: np.ndarray, normals: np.ndarray, half_sides: np.ndarray) -> "Mesh":
        across = np.cross(normals, np.eye(3)[np.abs(normals).argmin(axis=1)])
        across *= (half_sides / lengths(across))[:, None]
        along = np.cross(normals, across)
        corners = np.stack([across + along, across - along, -across - along, along - across], axis=1)
        faces = 4 * np.arange(len(centres))[:, None, None] + np.array([[0, 1, 2], [0, 2, 3]])
        return Mesh((centres[:, None] + corners).reshape(-1, 3), faces.reshape(-1, 3))

    def normals_of(self, faces: np.ndarray) -> np.ndarray:
        """For a few faces of a large mesh."""
        return Mesh(self.vertices, self.faces[faces]).normals

    def moved(self, shift: np.ndarray) -> "Mesh":
        return Mesh(self.vertices + shift, self.faces)

    @cached_property
    def _cross(self) -> np.ndarray:
        corners = self.vertices[self.faces]
        return np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])

    @cached_property
    def face_areas(self) -> np.ndarray:
        return np.linalg.norm(self._cross, axis=1) / 2

    @cached_property
    def normals(self) -> np.ndarray:
        return self._cross / np.maximum(2 * self.face_areas, 1e-30)[:, None]

    @cached_property
    def area(self) -> float:
        return float(self.face_areas.sum())

    @cached_property
    def bounds(self) -> np.ndarray:
        return np.array([self.vertices.min(axis=0), self.vertices.max(axis=0)])

    def surrounds(self, points: np.ndarray, margin: float) -> np.ndarray:
        """Whether each point is within `margin` of the bounding box."""
        x, y, z = ((points > self.bounds[0] - margin) & (points < self.bounds[1] + margin)).T
        return x & y & z

    def sample(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Points spread evenly by area, always the same ones, and the face that each is on."""
        steps = (np.arange(count) + 0.5) / count * self.area
        face = np.searchsorted(np.cumsum(self.face_areas), steps).clip(max=len(self.faces) - 1)
        weights = np.random.default_rng(0).dirichlet(np.ones(3), count)
        return np.einsum("nc,ncd->nd", weights, self.vertices[self.faces[face]]), face


def dot(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.einsum("...d,...d->...", first, second)


def lengths(vectors: np.ndarray) -> np.ndarray:
    return np.sqrt(dot(vectors, vectors))


def _rays(origins: np.ndarray, directions: np.ndarray) -> np.ndarray:
    rays = np.empty((*np.broadcast_shapes(origins.shape, directions.shape)[:-1], 6), np.float32)
    rays[..., :3], rays[..., 3:] = origins, directions
    return rays


class MeshIndex:
    """Queries in float32: keep the mesh near the origin."""

    def __init__(self, mesh: Mesh) -> None:
        self.mesh = mesh
        self._scene = o3d.t.geometry.RaycastingScene()
        self._scene.add_triangles(mesh.vertices.astype(np.float32), mesh.faces.astype(np.uint32))

    def closest(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each point, the nearest place on the mesh and its face."""
        if not len(points):
            return np.empty((0, 3)), np.empty(0, int)
        found = self._scene.compute_closest_points(points.astype(np.float32))
        return found["points"].numpy().astype(float), found["primitive_ids"].numpy().astype(int)

    def first_hits(self, origins: np.ndarray, directions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each ray, the distance to the mesh (inf if it misses) and the face (-1)."""
        found = self._scene.cast_rays(_rays(origins, directions))
        distance = found["t_hit"].numpy()
        return distance, np.where(np.isfinite(distance), found["primitive_ids"].numpy().astype(int), -1)

    def all_hits(self, origins: np.ndarray, directions: np.ndarray) -> tuple[np.ndarray, ...]:
        """The ray, distance and face of every crossing."""
        rays = _rays(origins, directions)
        if not len(rays):
            return np.empty(0, int), np.empty(0), np.empty(0, int)
        found = self._scene.list_intersections(rays)
        ray, face = (found[key].numpy().astype(int) for key in ("ray_ids", "primitive_ids"))
        return ray, found["t_hit"].numpy().astype(float), face

    def clear(self, origins: np.ndarray, targets: np.ndarray, short: float) -> np.ndarray:
        """Whether each line of sight is free until `short` metres before its target."""
        offsets = targets - origins
        if not offsets.size:
            return np.empty(offsets.shape[:-1], bool)
        offsets *= (1 - short / np.maximum(lengths(offsets), 2 * short))[..., None]
        return ~self._scene.test_occlusions(_rays(origins, offsets), tfar=1.0).numpy()
