"""The aligned files of one survey, as one cloud in the design's frame."""

from dataclasses import dataclass

import numpy as np

from ....common.errors import EdgesmithError
from ..geometry.meshes import lengths
from ..geometry.poses import apply
from ..geometry.surfels import NEIGHBOURS
from .scans import Scan, thinned

RETURNS = 500_000
MAX_STATION_DISTANCE = 300.0


@dataclass(frozen=True)
class Merged:
    points: np.ndarray  # thinned
    returns: np.ndarray  # a random sample of the points as they came
    stations: np.ndarray | None


def merge(
    scans: list[Scan], transforms: list[np.ndarray], bounds: np.ndarray, given: np.ndarray | None
) -> Merged:
    """`given` stations are in the scans' own coordinates."""
    names = ", ".join(scan.path.name for scan in scans)
    placed = list(zip(scans, transforms, strict=True))
    points = thinned(placed, bounds)
    if len(points) < NEIGHBOURS:
        raise EdgesmithError(
            f"Only {len(points)} points of {names} are near the design.", "Use a denser scan."
        )
    total = sum(scan.count for scan in scans)
    returns = [apply(matrix, scan.random_points(RETURNS * scan.count // total)) for scan, matrix in placed]
    stations = _stored(placed) if given is None else _given(given, transforms, points, names)
    return Merged(points, np.random.default_rng(0).permutation(np.vstack(returns)), stations)


def _stored(placed: list[tuple[Scan, np.ndarray]]) -> np.ndarray | None:
    """The files' own poses, if every file has them."""
    stations = []
    for scan, matrix in placed:
        if (poses := scan.stations()) is None:
            return None
        stations.append(apply(matrix, poses))
    return np.vstack(stations)


def _given(given: np.ndarray, transforms: list[np.ndarray], points: np.ndarray, names: str) -> np.ndarray:
    if not all(np.array_equal(matrix, transforms[0]) for matrix in transforms):
        raise EdgesmithError(
            f"{names} are not in one coordinate system, so one list of stations cannot serve them all.",
            "Register the scans to each other, or leave out --stations.",
        )
    stations = apply(transforms[0], given)
    bounds = np.quantile(points, [0.001, 0.999], axis=0)
    if lengths(stations - stations.clip(*bounds)).min() > MAX_STATION_DISTANCE:
        raise EdgesmithError(
            f"No station is within {MAX_STATION_DISTANCE:g} m of the scan.",
            f"Give --stations in the coordinates and unit of {names}.",
        )
    return stations
