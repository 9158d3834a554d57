"""4x4 transforms."""

import numpy as np


def pose(heading: float = 0.0, shift: np.ndarray | None = None) -> np.ndarray:
    """A turn about z, in radians, and then a shift."""
    matrix = np.eye(4)
    matrix[:2, :2] = [[np.cos(heading), -np.sin(heading)], [np.sin(heading), np.cos(heading)]]
    matrix[:3, 3] = 0 if shift is None else shift
    return matrix


def apply(matrix: np.ndarray, points: np.ndarray) -> np.ndarray:
    return points @ matrix[:3, :3].T + matrix[:3, 3]


def heading_of(matrix: np.ndarray) -> float:
    return float(np.arctan2(matrix[1, 0], matrix[0, 0]))


def levelled(matrix: np.ndarray, pivot: np.ndarray) -> np.ndarray:
    """The rigid transform without its tilt, which still takes `pivot` to the same place."""
    return pose(heading_of(matrix), apply(matrix, pivot)) @ pose(shift=-pivot)


def scale_of(matrix: np.ndarray) -> float:
    return float(np.cbrt(np.linalg.det(matrix[:3, :3])))


def separation(first: np.ndarray, second: np.ndarray, points: np.ndarray) -> float:
    """How far apart the two transforms put `points`, as a root mean square."""
    return float(np.sqrt(np.mean(np.sum(apply(first - second, points) ** 2, axis=1))))


def rigid(matrix: np.ndarray) -> np.ndarray:
    """The nearest transform that neither scales nor shears."""
    left, _, right = np.linalg.svd(matrix[:3, :3])
    result = matrix.copy()
    result[:3, :3] = left @ right
    return result
