"""Work out where the scanner stood, for a scan that does not say.

A place will do if the scan has points on all that can be seen from it. From a room that nobody entered, or
from behind the building, one would see walls that have no points; so what is hidden stays hidden.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..geometry.ground import LEVEL
from ..geometry.meshes import lengths
from ..geometry.surfels import thin
from .sight import Probes, Site
from .stations import fit_stations

EYE_HEIGHT = 1.5
STANDING, ANYWHERE = 500, 400  # places tried
AIRBORNE = 0.1  # most scans are taken from a tripod
MAX_VIEWPOINTS = 40
MIN_SEEN = 12
MAX_UNSCANNED = 0.04
MAX_UNSCANNED_FROM_STATION = 1.0  # generous: a wall that is half built has many unscanned probes
PENALTY = 12.0  # one unscanned probe in view cancels this many scanned ones
STEEPEST = -0.75  # a tripod hides what is further down than this sine
FURTHEST = 40.0


@dataclass(frozen=True)
class Trust:
    """How much proof of absence to ask for, by how the viewpoints were come by."""

    least_share: float  # of an element's surface, hidden faces included, that must be seen through
    doubt: float  # rays that end on something unscanned, for each that ends on something scanned
    least_gap: float  # surface seen through, for each part that is there, to call an element unfinished
    are_stations: bool


GIVEN = Trust(0.02, 0.5, 0.03, are_stations=True)
FITTED = Trust(0.02, 0.35, 0.08, are_stations=True)
PLAUSIBLE = Trust(0.09, 0.25, 0.3, are_stations=False)


class Viewpoints(NamedTuple):
    positions: np.ndarray
    is_sure: np.ndarray  # the others are guesses
    trust: Trust


def fitted_viewpoints(site: Site, probes: Probes, returns: np.ndarray) -> Viewpoints | None:
    """The stations that the density of `returns` gives away."""
    stations, is_sure = fit_stations(site, probes, returns)
    hits, misses = _views(site, probes, stations)
    plausible = misses <= MAX_UNSCANNED_FROM_STATION * hits.sum(axis=1)
    if len(stations) == 1 and plausible.all():  # every point helps to fix it
        return Viewpoints(stations, is_sure, GIVEN)
    if plausible.sum() > len(stations) / 2:
        return Viewpoints(stations[plausible], is_sure[plausible], FITTED)
    return None


def plausible_viewpoints(site: Site, probes: Probes, bounds: np.ndarray) -> Viewpoints:
    """Places that see what the scan saw."""
    places = _cover(site, probes, bounds)
    return Viewpoints(places, np.zeros(len(places), bool), PLAUSIBLE)


def _cover(site: Site, probes: Probes, bounds: np.ndarray) -> np.ndarray:
    unexplained = np.ones(len(probes.points), bool)
    rng = np.random.default_rng(0)
    places = _places(site, bounds, rng)
    hits, misses = _views(site, probes, places)
    # Scanners stand close to the work, and a view from far off would win on breadth alone.
    appeal = _purity(hits, misses) / (1 + lengths(places - places.clip(*bounds)) / 4)
    appeal[-ANYWHERE:] *= AIRBORNE
    found = []
    for _ in range(MAX_VIEWPOINTS):
        # What earlier viewpoints explain still counts a little, so that every scanned room gets several.
        worth = np.where(unexplained, 1.0, 0.05)
        gain = hits @ worth * appeal
        if not gain.any():
            break
        start = int(gain.argmax())
        place, seen, missed = _climb(site, probes, places[start], worth, rng)
        appeal[lengths(places - places[start]) < 2.0] = 0
        if seen.sum() >= MIN_SEEN and missed <= MAX_UNSCANNED * seen.sum():
            found.append(place)
            unexplained &= ~seen
    return np.array(found).reshape(-1, 3)


def _places(site: Site, bounds: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Head height above scanned floors, and anywhere in and around the design, for a drone."""
    scan = site.observed.scan
    around = np.all((scan.points > bounds[0] - 15) & (scan.points < bounds[1] + 15), axis=1)
    floors = scan.points[around & scan.flat & (np.abs(scan.normals[:, 2]) > LEVEL)]
    floors = floors[thin(floors, 1.0)]
    outside = lengths(floors - floors.clip(*bounds))
    standing = floors[np.argsort(rng.random(len(floors)) * (2 + outside))[:STANDING]] + [0, 0, EYE_HEIGHT]
    margin = rng.choice([1.0, 4.0, 15.0], (ANYWHERE, 1))
    anywhere = rng.uniform(bounds[0] - margin, bounds[1] + margin)
    return _above_ground(site, np.vstack([standing, anywhere]))


def _above_ground(site: Site, places: np.ndarray) -> np.ndarray:
    if site.ground:
        places[:, 2] += (0.5 - site.ground.clearance(places)).clip(min=0)
    return places


def _views(site: Site, probes: Probes, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each place, the scanned probes in view, and the number of unscanned ones."""
    hits, misses = [], []
    for batch in np.array_split(places, len(places) // 100 + 1):
        seen = site.sees(batch, probes)
        offsets = probes.points - batch[:, None]
        distance = lengths(offsets)
        due = (offsets[..., 2] > STEEPEST * distance) & (distance < FURTHEST)
        hits.append(seen & probes.scanned)
        misses.append(np.sum(seen & due & ~probes.scanned, axis=1))
    return np.concatenate(hits), np.concatenate(misses)


def _purity(hits: np.ndarray, misses: np.ndarray) -> np.ndarray:
    return np.exp(-PENALTY * misses / np.maximum(hits.sum(axis=1), 1))


def _climb(
    site: Site, probes: Probes, place: np.ndarray, worth: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, int]:
    """Move to where the shadows in the scan fall as they would from here."""
    seen, missed = np.zeros(len(worth), bool), 0
    for step in (1.2, 0.7, 0.4, 0.2):
        tries = np.vstack([place, _above_ground(site, place + rng.normal(0, step, (7, 3)) * [1, 1, 0.5])])
        hits, misses = _views(site, probes, tries)
        best = int(np.argmax(hits @ worth * _purity(hits, misses) ** 2))
        place, seen, missed = tries[best], hits[best], int(misses[best])
    return place, seen, missed
