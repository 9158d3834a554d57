"""Stand a scan upright that was taken with the scanner askew."""

import numpy as np
from scipy.spatial.transform import Rotation

from ..geometry.surfels import Surfels

NOTICEABLE, STEEPEST = np.radians([1.5, 15])


def levelling(scan: Surfels) -> np.ndarray | None:
    """The turn that makes its walls plumb and its floors level, if they are not."""
    normals, up = scan.normals[scan.flat], np.array([0.0, 0.0, 1.0])
    for within in (STEEPEST, STEEPEST / 2, STEEPEST / 3, STEEPEST / 4):
        sines = np.abs(normals @ up)
        floors, walls = normals[sines > np.cos(within)], normals[sines < np.sin(within)]
        up = np.linalg.eigh(floors.T @ floors - walls.T @ walls + np.outer(up, up))[1][:, -1]
    if not NOTICEABLE < np.arccos(min(1.0, abs(up[2]))) < STEEPEST:
        return None
    matrix = np.eye(4)
    matrix[:3, :3] = Rotation.align_vectors([[0, 0, 1]], [up * np.sign(up[2])])[0].as_matrix()
    return matrix
