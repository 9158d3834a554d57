"""The shape of many small groups of points at once, in closed form from their covariances."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.spatial import KDTree

# A symmetric 3x3 matrix is held as six rows, in this order, with one column for each group.
PAIRS = ((0, 0), (1, 1), (2, 2), (0, 1), (0, 2), (1, 2))
NORMAL_NEIGHBOURS = 12
WIDEST = 1e5  # a variance; keeps the cubes below within float32 when a stray point is far off
TINY = np.float32(1e-18)


class Features(NamedTuple):
    """Each from 0 to 1. The first six are spreads, against the groups' typical width."""

    length: np.ndarray
    breadth: np.ndarray
    thickness: np.ndarray
    height: np.ndarray
    long: np.ndarray  # in plan
    narrow: np.ndarray
    facing_up: np.ndarray  # the normal's z
    pointing_up: np.ndarray  # the longest axis's z
    broadness: np.ndarray  # breadth against length
    roughness: np.ndarray  # thickness against breadth


@dataclass(frozen=True)
class Planes:
    """`centre` is [3, groups]. `normal` is the matrix n n', which has no sign to get wrong."""

    centre: np.ndarray
    normal: np.ndarray

    def take(self, groups: np.ndarray) -> "Planes":
        return Planes(self.centre.take(groups, axis=1), self.normal.take(groups, axis=1))

    def place(self, points: np.ndarray, size: float) -> list[np.ndarray]:
        """Where one point for each patch lies: how high, how far aside, and how far off its plane."""
        offset = (points - self.centre) / np.float32(size)
        x, y, z = offset
        off_plane = _root(agreement(self.normal, outer(offset)))
        above_plane = self.normal[4] * x + self.normal[5] * y + self.normal[2] * z
        return [np.tanh(value) for value in (2 * z, np.sqrt(x * x + y * y), 5 * off_plane, 5 * above_plane)]


@dataclass(frozen=True)
class Patches(Planes):
    features: Features

    @classmethod
    def fit(cls, centre: np.ndarray, covariance: np.ndarray, size: float) -> "Patches":
        """`size` is the groups' typical width. No feature changes with a turn about z."""
        matrix = np.clip(covariance / size**2, -WIDEST, WIDEST).astype(np.float32, copy=False)
        xx, yy, zz, xy, _, _ = matrix
        large, middle, small = eigenvalues(matrix)
        normal = _projector(matrix, small)
        half_sum, half_gap = (xx + yy) / 2, np.sqrt(((xx - yy) / 2) ** 2 + xy**2)
        spreads = [
            _root(value) for value in (large, middle, small, zz, half_sum + half_gap, half_sum - half_gap)
        ]
        features = [np.tanh(2 * spread) for spread in spreads]
        features += [
            _root(normal[2]),
            _root(_projector(matrix, large)[2]),
            spreads[1] / (spreads[0] + 0.01),
            spreads[2] / (spreads[1] + 0.01),
        ]
        return cls(centre.astype(np.float32, copy=False), normal, Features(*features))

    @classmethod
    def around(cls, offsets: np.ndarray, size: float) -> "Patches":
        """From `offsets` [3, neighbours, groups]."""
        return cls.fit(*mean_and_covariance(offsets), size)


def mean_and_covariance(offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of `offsets` [3, neighbours, groups]."""
    centre = offsets.mean(axis=1)
    products = [np.einsum("kn,kn->n", offsets[i], offsets[j]) / offsets.shape[1] for i, j in PAIRS]
    return centre, np.stack(products) - outer(centre)


def outer(vectors: np.ndarray) -> np.ndarray:
    return np.stack([vectors[i] * vectors[j] for i, j in PAIRS])


def agreement(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The trace of a product. For two normals, the squared cosine between them."""
    product = first * second
    return product[:3].sum(axis=0) + 2 * product[3:].sum(axis=0)


def tree_of(points: np.ndarray) -> KDTree:
    return KDTree(points, leafsize=24, balanced_tree=False)


def nearest(tree: KDTree, points: np.ndarray, count: int) -> np.ndarray:
    """[count, points], nearest first. A cloud with too few points repeats its farthest."""
    ranks: Any = np.minimum(np.arange(1, count + 1), tree.n)
    return np.ascontiguousarray(np.asarray(tree.query(points, k=ranks)[1]).T, np.int32)


def normals(points: np.ndarray) -> np.ndarray:
    """Unit normals [points, 3] that point upwards."""
    axes = np.ascontiguousarray((points - points.mean(axis=0)).T, np.float32)
    neighbours = nearest(tree_of(points), points, NORMAL_NEIGHBOURS)
    _, covariance = mean_and_covariance(axes[:, neighbours] - axes[:, None])
    covariance = covariance.astype(np.float64)
    return unit_normals(covariance, eigenvalues(covariance)[2])


def unit_normals(covariance: np.ndarray, smallest: np.ndarray) -> np.ndarray:
    """[groups, 3], pointing upwards; straight up where the points are all in one line or place."""
    xx, yy, zz, xy, xz, yz = _projector(covariance, smallest)
    best = np.where((zz >= xx) & (zz >= yy), [xz, yz, zz], np.where(xx >= yy, [xx, xy, xz], [xy, yy, yz]))
    best[2, ~best.any(axis=0)] = 1
    return np.ascontiguousarray((best * np.where(best[2] < 0, -1, 1) / np.linalg.norm(best, axis=0)).T)


def _root(values: np.ndarray) -> np.ndarray:
    return np.sqrt(np.maximum(values, 0))


def eigenvalues(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Largest first, by the trigonometric solution of the cubic."""
    xx, yy, zz, xy, xz, yz = matrix
    mean = (xx + yy + zz) / 3
    a, b, c = xx - mean, yy - mean, zz - mean
    radius = np.sqrt((a * a + b * b + c * c + 2 * (xy * xy + xz * xz + yz * yz)) / 6)
    determinant = a * (b * c - yz * yz) - xy * (xy * c - yz * xz) + xz * (xy * yz - b * xz)
    angle = np.arccos(np.clip(determinant / (2 * radius * radius * radius + TINY), -1, 1)) / 3
    large = mean + 2 * radius * np.cos(angle)
    small = mean + 2 * radius * np.cos(angle + 2 * np.pi / 3)
    return large, 3 * mean - large - small, small


def _projector(matrix: np.ndarray, eigenvalue: np.ndarray) -> np.ndarray:
    """v v' for an extreme eigenvector, from the adjugate. It fades to 0 where v is not determined."""
    xx, yy, zz, xy, xz, yz = matrix
    a, b, c = xx - eigenvalue, yy - eigenvalue, zz - eigenvalue
    adjugate = np.stack(
        [
            b * c - yz * yz,
            a * c - xz * xz,
            a * b - xy * xy,
            xz * yz - xy * c,
            xy * yz - xz * b,
            xy * xz - a * yz,
        ]
    )
    return adjugate / (np.abs(adjugate[:3].sum(axis=0)) + 1e-3 * (xx + yy + zz) ** 2 + 1e-8)
