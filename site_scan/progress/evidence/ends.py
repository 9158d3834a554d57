"""Whether an element goes on where the body of its points ends, or may have been stopped there."""

import numpy as np

from ..geometry.solids import Solid
from .extents import wanting
from .matching import Claim, Matcher

GLIMPSE = 6  # points
MARGIN = 0.25  # nearer to its outline than this, a point in a face may be a neighbour's
UNEVEN = 0.15
ABUTTING = 0.35
LEAST_REACH = 0.6  # of its height or length, however well the rest is hidden


def glimpses_of(matcher: Matcher, solid: Solid, own: Claim, loose: Claim) -> Claim:
    """Points that show it to be there, however few they are. `loose` are those near it that nobody owns."""
    is_sure = matcher.sides[own.points] != 0
    edges = own[is_sure & solid.is_rim(own.normals) & (np.abs(own.normals[:, 2]) < 0.5)]
    if solid.is_upright:
        return edges
    # A real floor is not as even as its design.
    loose = loose[loose.in_face & matcher.scan.flat[loose.points] & (loose.gaps > 0) & (loose.gaps < UNEVEN)]
    faces = Claim.joined(own, loose)
    is_inner = np.all(np.abs(solid.local(faces.feet)[:, 1:]) < solid.size[1:] / 2 - MARGIN, axis=1)
    return Claim.joined(edges, faces[is_inner])


def _towards(solid: Solid, side: int, claim: Claim) -> np.ndarray:
    """How far each point is on the way to that side, from 0 to 1."""
    axis = side % 3
    return 0.5 + (1 if side < 3 else -1) * solid.local(claim.feet)[:, axis] / solid.size[axis]


def is_glimpsed(solid: Solid, side: int, glimpses: Claim) -> bool:
    return bool(np.sum(_towards(solid, side, glimpses) > 1 - wanting(solid, side % 3)) >= GLIMPSE)


def abuts(solid: Solid, side: int, rim: Claim, standing: list[Solid]) -> bool:
    """A wall goes on behind the ceiling that it meets, and a floor under the wall that stands on it."""
    if np.median(_towards(solid, side, rim)) < LEAST_REACH:
        return False
    feet = rim.few(300).feet
    is_met = np.zeros(len(feet), bool)
    for other in (other for other in standing if other.is_upright != solid.is_upright):
        is_met |= np.all(np.abs(other.local(feet)) < other.size / 2 + ABUTTING, axis=1)
    return bool(is_met.mean() > 0.6)
