"""Recognise a scan that was taken from one place."""

import numpy as np

from ..geometry.meshes import lengths
from ..geometry.surfels import nearest, tree_of

MAX_OVERLAID = 0.05  # of one station's points, the share at an edge, where the range jumps
MAX_OFF_CENTRE = 0.1  # of the median range


def is_one_view(points: np.ndarray, station: np.ndarray) -> bool:
    """A scanner measures one range in each direction; from any other place, surfaces lie behind others."""
    offsets = points[:: len(points) // 300_000 + 1] - station
    ranges = lengths(offsets).clip(min=1e-9)
    directions = offsets / ranges[:, None]
    asked = np.arange(len(ranges)) % 31 == 0
    if asked.all():
        return False
    beside = ranges[~asked][nearest(tree_of(directions[~asked]), directions[asked], np.inf)[1]]
    jumps = np.abs(beside - ranges[asked]) > 0.3 + 0.05 * ranges[asked].clip(max=20)
    return bool(jumps.mean() < MAX_OVERLAID)


def is_seen_from(points: np.ndarray, station: np.ndarray) -> bool:
    """Whether a scanner turned there, and nowhere else. It sends half its rays to either side."""
    offsets = points[:: len(points) // 50_000 + 1] - station
    is_central = lengths(np.median(offsets[:, :2], axis=0)) < MAX_OFF_CENTRE * np.median(lengths(offsets))
    return bool(is_central) and is_one_view(points, station)


def lone_station(points: np.ndarray) -> np.ndarray | None:
    """Where the one scanner stood, if there was one. `points` are in metres, and the height is rough."""
    middle = np.median(points, axis=0)
    places = (middle + np.array([0, 0, lift]) for lift in (0, 1.5))  # outdoors, most points are on the ground
    return next((place for place in places if is_one_view(points, place)), None)
