"""Scan points with the small piece of surface that each stands for."""

from dataclasses import dataclass, fields, replace

import numpy as np
from scipy.spatial import KDTree

from ....models.pointnet.grid import voxels
from ....models.pointnet.shape import eigenvalues, mean_and_covariance, tree_of, unit_normals
from .meshes import dot
from .poses import apply

NEIGHBOURS = 16
BATCH = 20_000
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
        if isinstance(index, slice):
            return Surfels(*(column[index] for column in self._columns()))
        rows = np.flatnonzero(index) if index.dtype == bool else index
        return Surfels(*(column.take(rows, axis=0) for column in self._columns()))

    def _columns(self) -> list[np.ndarray]:
        return [getattr(self, column.name) for column in fields(self)]

    @staticmethod
    def joined(*parts: "Surfels") -> "Surfels":
        return Surfels(*map(np.concatenate, zip(*(part._columns() for part in parts), strict=True)))

    def moved(self, matrix: np.ndarray) -> "Surfels":
        normals = self.normals @ matrix[:3, :3].T
        return replace(
            self, points=apply(matrix, self.points), smoothed=apply(matrix, self.smoothed), normals=normals
        )

    def shuffled(self) -> "Surfels":
        return self[np.random.default_rng(0).permutation(len(self))]

    @property
    def areas(self) -> np.ndarray:
        return np.pi * np.minimum(self.radius, MAX_RADIUS) ** 2 / NEIGHBOURS

    @property
    def noise(self) -> float:
        return float(np.median(self.roughness))

    def agree(self, normals: np.ndarray) -> np.ndarray:
        """Whether each surfel could lie in a face with that normal. One on an edge could lie in any."""
        return ~self.flat | (np.abs(dot(self.normals, normals)) > 0.85)


def thin(points: np.ndarray, voxel: float) -> np.ndarray:
    """The index of one point in each cube."""
    if not len(points):
        return np.empty(0, int)
    order = np.random.default_rng(0).permutation(len(points))
    ranks = np.empty_like(order)
    ranks[order] = np.arange(len(order))
    return order[voxels(points, voxel).least(ranks)]


def nearest(tree: KDTree, points: np.ndarray, within: float) -> tuple[np.ndarray, np.ndarray]:
    """Distance and index. Where nothing is `within` reach, the distance is inf and the index 0."""
    workers = -1 if len(points) > BATCH else 1  # threads cost more to start than a few queries take
    distance, index = map(np.asarray, tree.query(points, distance_upper_bound=within, workers=workers))
    return distance, np.where(np.isfinite(distance), index, 0)


def fit_surfels(points: np.ndarray, among: KDTree | None = None) -> Surfels:
    """Neighbours come from `among`, or from `points`: at least NEIGHBOURS of them, near the origin."""
    tree = among or tree_of(points)
    axes = np.ascontiguousarray(tree.data.T, np.float32)
    centres, spread, radius = np.empty((3, len(points))), np.empty((6, len(points))), np.empty(len(points))
    for start in range(0, len(points), BATCH):
        part = slice(start, start + BATCH)
        distances, index = map(np.asarray, tree.query(points[part], NEIGHBOURS, workers=-1))
        offsets = axes.take(index.T, axis=1) - points[part].T.astype(np.float32)[:, None]
        centres[:, part], spread[:, part] = mean_and_covariance(offsets)
        radius[part] = distances[:, -1]
    _, width, thickness = eigenvalues(spread)
    normals = unit_normals(spread, thickness)
    roughness = np.sqrt(thickness.clip(min=0))
    flat = (thickness < 0.2 * width) & (roughness < 1.6 * np.median(roughness) + 0.002)
    smoothed = points + (flat * dot(centres.T, normals))[:, None] * normals
    return Surfels(points, normals, smoothed, radius, roughness, flat)
