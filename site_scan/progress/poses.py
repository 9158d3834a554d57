"""4x4 transforms, and the files in which users give them."""

import re
from pathlib import Path

import numpy as np

from ...common.errors import EdgesmithError
from ...common.tables import open_numbers, read_table
from ..clouds.text import AXIS_NAMES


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


def read_transform(path: Path) -> np.ndarray:
    matrix = open_numbers(path, min_columns=4).read()
    remedy = "Give four lines of four numbers, scan to design: the shift in the last column, then 0 0 0 1."
    if matrix.shape != (4, 4) or not np.isfinite(matrix).all():
        raise EdgesmithError(
            f"{path} holds {len(matrix)} rows of {matrix.shape[1]}, not a transform.", remedy
        )
    if not np.allclose(matrix[3], [0, 0, 0, 1]):
        raise EdgesmithError(f"The last line of {path} is not 0 0 0 1.", remedy)
    stretch = np.linalg.svd(matrix[:3, :3], compute_uv=False)
    if scale_of(matrix) <= 0 or stretch[0] > 1.2 * stretch[2]:
        raise EdgesmithError(f"The transform in {path} mirrors or shears the scan.", remedy)
    return matrix


def read_stations(path: Path) -> np.ndarray:
    with path.open("rb") as file:
        head = file.read(4096).decode(errors="replace").lower().splitlines()
    lines = [set(re.findall(r"\w+", line)) for line in head if not line.startswith(("#", "//"))]
    if any(all(words & names for names in AXIS_NAMES) for words in lines):
        table = read_table(path, set().union(*AXIS_NAMES))
        columns = [table.require(*sorted(names, reverse=True)) for names in AXIS_NAMES]  # x, y and z first
        stations = np.column_stack([table.numbers(column) for column in columns])
    else:
        stations = open_numbers(path, min_columns=3, named_rows=True).read()
    if stations.shape[1] != 3:
        raise EdgesmithError(
            f"{path} has {stations.shape[1]} numbers a line.",
            "Give x y z a line, or a header that names them.",
        )
    if not np.isfinite(stations).all():
        raise EdgesmithError(f"A station in {path} lacks a coordinate.", "Complete or delete its line.")
    return stations
