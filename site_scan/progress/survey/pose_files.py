"""The files in which users give a transform or the scanner's positions."""

from pathlib import Path

import numpy as np

from ....common.errors import EdgesmithError
from ...clouds.number_files import open_numbers
from ...clouds.text import axis_columns
from ..geometry.poses import scale_of


def read_transform(path: Path) -> np.ndarray:
    matrix = open_numbers(path, min_columns=4).read()
    remedy = "Give four lines of four numbers, scan to design: the shift in the last column, then 0 0 0 1."
    if matrix.shape != (4, 4):
        raise EdgesmithError(
            f"{path} holds {len(matrix)} rows of {matrix.shape[1]}, not a transform.", remedy
        )
    if not np.isfinite(matrix).all():
        raise EdgesmithError(f"The transform in {path} lacks a number.", remedy)
    if not np.allclose(matrix[3], [0, 0, 0, 1]):
        raise EdgesmithError(f"The last line of {path} is not 0 0 0 1.", remedy)
    stretch = np.linalg.svd(matrix[:3, :3], compute_uv=False)
    if scale_of(matrix) <= 0 or stretch[0] > 1.2 * stretch[2]:
        raise EdgesmithError(f"The transform in {path} mirrors or shears the scan.", remedy)
    return matrix


def read_stations(path: Path) -> np.ndarray:
    numbers = open_numbers(path, min_columns=3, named_rows=True)
    axes = axis_columns(numbers.columns)
    if not axes and numbers.width != 3:
        raise EdgesmithError(
            f"{path} has {numbers.width} numbers a line.", "Give x y z a line, or a header that names them."
        )
    stations = numbers.read()[:, axes or [0, 1, 2]]
    if len(gaps := np.flatnonzero(~np.isfinite(stations).all(axis=1))):
        raise EdgesmithError(
            f"Station {gaps[0] + 1} in {path} lacks a coordinate.", "Complete or delete its line."
        )
    return stations
