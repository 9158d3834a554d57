"""Where the scanner looked through an element's place."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ..geometry.meshes import MeshIndex, dot, lengths
from ..geometry.surfels import MAX_RADIUS, nearest
from ..visibility.sight import OPEN, SCANNED, UNSCANNED, Site, Viewpoint
from ..visibility.sky import Sky
from ..visibility.viewpoints import Trust
from .findings import Finding

NEAREST_VIEWPOINTS = 24
SKIN = 0.005
MAX_DEPTH = 0.15  # a ray that gets this far into an element has not merely met a face that is a little off
LEAST_FROM_A_GUESS = 0.12  # of its surface
DENSEST = 600.0  # points a square metre, after thinning


@dataclass(frozen=True)
class Void:
    """For each of the solid's samples."""

    density: np.ndarray  # the points a square metre that it would have returned; 0 where no ray went in
    views: np.ndarray  # how many viewpoints looked in

    @property
    def entered(self) -> np.ndarray:
        return self.density > 0


def find_void(
    site: Site,
    number: int,
    finding: Finding,
    asked: np.ndarray,
    views: list[Viewpoint],
    trust: Trust,
    skies: Callable[[Viewpoint], Sky],
) -> Void:
    """Only the samples that are `asked` for are tried."""
    count = len(asked)
    if not views or not asked.any():
        return Void(np.zeros(count), np.zeros(count, int))
    solid, displacement = finding.solid, finding.displacement
    own = MeshIndex(displacement.mesh())
    points, normals = solid.samples
    points = points + displacement.unbowed().at(points)
    if finding.is_fair:
        asked = asked & ~_is_filled(site, finding, points, normals)
    views = sorted(views, key=lambda view: float(lengths(view.position - solid.centre)))[:NEAREST_VIEWPOINTS]
    positions = np.array([view.position for view in views])
    reach, lowest, highest, rays = np.array([(v.reach, v.lowest, v.highest, v.rays) for v in views]).T

    view, sample = np.nonzero(own.clear(positions[:, None], points[asked], SKIN))
    sample = np.flatnonzero(asked)[sample]
    clear = site.index.clear(positions[view], points[sample], SKIN)
    view, sample = view[clear], sample[clear]
    if not len(view):
        return Void(np.zeros(count), np.zeros(count, int))
    offsets = points[sample] - positions[view]
    distance = lengths(offsets).clip(min=0.1)
    directions = offsets / distance[:, None]
    facing = np.abs(dot(directions, normals[sample])).clip(min=1e-3)

    returns = rays[view] * facing / distance**2
    through = (
        (distance < reach[view]) & (directions[:, 2] > lowest[view]) & (directions[:, 2] < highest[view])
    )
    through &= returns > 2 / MAX_RADIUS**2  # between points further apart than this, a gap says nothing

    # Where what lies behind has no points either, the scanner did not look this way after all.
    outcome, run = site.beyond(points[sample] - SKIN * directions, directions, number)
    confirmed, refuted = (
        np.bincount(view[outcome == sign], minlength=len(views)) for sign in (SCANNED, UNSCANNED)
    )
    through &= np.isin(outcome, (SCANNED, OPEN)) & (refuted <= trust.doubt * confirmed)[view]

    for one in np.unique(view[through & (outcome == OPEN) & np.isinf(run)]):
        rows = np.flatnonzero((view == one) & (outcome == OPEN) & np.isinf(run))
        through[rows] &= skies(views[one]).is_open(directions[rows])

    chord, _ = own.first_hits(points[sample] + 0.001 * directions, directions)
    needed = np.minimum(0.6 * np.where(np.isfinite(chord), chord, 0), MAX_DEPTH / facing)
    through &= run - SKIN > np.maximum(needed, site.observed.noise / facing)

    # A station that is only guessed may look round a corner, so it needs a good look at the element.
    if trust.are_stations:
        shares = np.bincount(view[through], minlength=len(views)) / count
        through &= (np.array([one.is_sure for one in views]) | (shares > LEAST_FROM_A_GUESS))[view]

    density = np.zeros(count)
    (np.add if trust.are_stations else np.maximum).at(density, sample[through], returns[through])
    return Void(density.clip(max=DENSEST), np.bincount(sample[through], minlength=count))


def _is_filled(site: Site, finding: Finding, points: np.ndarray, normals: np.ndarray) -> np.ndarray:
    """Any point at all fills a place in an element that stands, whoever's it is."""
    scan, depth = site.observed.scan, min(site.observed.band, 0.4 * finding.solid.size[0])
    distance, index = nearest(site.observed.tree, points, MAX_RADIUS)
    # The rim of a deck is close to every place on the edge of its slab.
    reach = np.where(finding.backed, 0.3, 0.8) * scan.radius[index]
    return (distance < reach.clip(min=0.04)) & (np.abs(dot(scan.smoothed[index] - points, normals)) < depth)
