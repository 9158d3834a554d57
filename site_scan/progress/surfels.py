"""Scan points with the small piece of surface that each stands for."""

from dataclasses import dataclass, fields, replace

import numpy as np
from scipy.spatial import KDTree

from ...models.pointnet.grid import voxels
from .meshes import Mesh, dot, o3d
from .poses import apply

NEIGHBOURS = 16
BATCH = 200_000
MAX_RADIUS = 0.6  # a point whose neighbours are further off than this is a stray


@dataclass(frozen=True)
class Surfels:
    points: np.ndarray
    normals: np.ndarray  # of either sign
    smoothed: np.ndarray  # moved onto the local plane where there is one, which takes out most noise
    radius: np.ndarray  # holds the point's neighbours
    roughness: np.ndarray
    flat: np.ndarray

    def __len__(self) -> int:
        return len(self.points)

    def __getitem__(self, index: np.ndarray | slice) -> "Surfels":
        return Surfels(*(getattr(self, column.name)[index] for column in fields(self)))

    def moved(self, matrix: np.ndarray) -> "Surfels":
        normals = self.normals @ matrix[:3, :3].T
        return replace(
            self, points=apply(matrix, self.points), smoothed=apply(matrix, self.smoothed), normals=normals
        )

    def subset(self, count: int) -> "Surfels":
        return self[np.random.default_rng(0).permutation(len(self))[:count]]

    @property
    def areas(self) -> np.ndarray:
        return np.pi * np.minimum(self.radius, MAX_RADIUS) ** 2 / NEIGHBOURS

    @property
    def noise(self) -> float:
        return float(np.median(self.roughness))

    def agree(self, normals: np.ndarray) -> np.ndarray:
        """Whether each surfel could lie in a face with that normal. One on an edge could lie in any."""
        return ~self.flat | (np.abs(dot(self.normals, normals)) > 0.85)

    def tiles(self, half_sides: np.ndarray) -> Mesh:
        """A square around each point, for rays to hit. Surfel i has faces 2i and 2i + 1."""
        least = np.eye(3)[np.abs(self.normals).argmin(axis=1)]
        across = np.cross(self.normals, least)
        across *= (half_sides / np.linalg.norm(across, axis=1))[:, None]
        along = np.cross(self.normals, across)
        corners = np.stack([across + along, across - along, -across - along, along - across], axis=1)
        faces = 4 * np.arange(len(self))[:, None, None] + np.array([[0, 1, 2], [0, 2, 3]])
        return Mesh((self.smoothed[:, None] + corners).reshape(-1, 3), faces.reshape(-1, 3))


def thin(points: np.ndarray, voxel: float) -> np.ndarray:
    """The index of one point in each cube."""
    if not len(points):
        return np.empty(0, int)
    order = np.random.default_rng(0).permutation(len(points))
    return order[voxels(points, voxel).least(np.argsort(order))]


def tree_of(points: np.ndarray) -> KDTree:
    return KDTree(points, leafsize=32, balanced_tree=False, compact_nodes=False)


def nearest(tree: KDTree, points: np.ndarray, within: float) -> tuple[np.ndarray, np.ndarray]:
    """Distance and index. Where nothing is `within` reach, the distance is inf and the index 0."""
    distance, index = map(np.asarray, tree.query(points, distance_upper_bound=within, workers=-1))
    return distance, np.where(np.isfinite(distance), index, 0)


def fit_surfels(points: np.ndarray) -> Surfels:
    """Needs at least NEIGHBOURS points, near the origin."""
    tree = tree_of(points)
    centres, radius = np.empty_like(points), np.empty(len(points))
    spread = np.empty((len(points), 3, 3))
    for start in range(0, len(points), BATCH):
        part = slice(start, start + BATCH)
        distances, index = map(np.asarray, tree.query(points[part], NEIGHBOURS, workers=-1))
        around = points[index]
        centres[part], radius[part] = around.mean(axis=1), distances[:, -1]
        around -= centres[part, None]
        spread[part] = around.transpose(0, 2, 1) @ around / NEIGHBOURS
    cloud = o3d.geometry.PointCloud(o3d.utility.Vector3dVector(points))
    cloud.covariances = o3d.utility.Matrix3dVector(spread)
    cloud.estimate_normals()  # from those covariances, in closed form
    normals = np.array(cloud.normals)
    thickness = np.einsum("ni,nij,nj->n", normals, spread, normals).clip(min=0)
    in_plane = np.einsum("nii->n", spread) - thickness
    product = (np.einsum("nii->n", spread) ** 2 - np.einsum("nij,nij->n", spread, spread)) / 2
    width = in_plane / 2 - np.sqrt((in_plane**2 / 4 - product + thickness * in_plane).clip(min=0))
    roughness = np.sqrt(thickness)
    flat = (thickness < 0.2 * width) & (roughness < 1.6 * np.median(roughness) + 0.002)
    smoothed = points - (flat * dot(points - centres, normals))[:, None] * normals
    return Surfels(points, normals, smoothed, radius, roughness, flat)
