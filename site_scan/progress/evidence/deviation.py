"""How far a built element is out of place, as a surveyor would state it."""

from dataclasses import dataclass

import numpy as np

from ..geometry.meshes import lengths
from .displacement import SWELL, Displacement
from .matching import Claim

STRETCH = 1.25  # the fit is trusted this far beyond the points, since ends are often hidden


@dataclass(frozen=True)
class Deviation:
    vector: np.ndarray  # from the designed face to the built one, where they are furthest apart
    place: np.ndarray  # where that is
    offset: float  # the length of the mean displacement
    plumb: float | None  # how far the top of a wall or column overhangs its foot


def measure(displacement: Displacement, own: Claim, is_whole: bool) -> Deviation:
    """Taken from the surface fitted to all of its points, so that noise and strays do not count."""
    solid, own = displacement.solid, own.few(3000)
    local = solid.local(own.feet)
    if is_whole:
        middle = (local.min(axis=0) + local.max(axis=0)) / 2
        local = (middle + STRETCH * (local - middle)).clip(-solid.size / 2, solid.size / 2)
    places = solid.centre + local @ solid.axes
    # A bow is known only where there are points.
    rigid = displacement.unbowed()
    moved = rigid.at(places) + displacement.at(own.feet) - rigid.at(own.feet)
    swollen = np.abs(own.normals @ solid.axes[0]) > 0.9
    vectors = moved + displacement.amounts[SWELL] * swollen[:, None] * own.normals
    worst = lengths(vectors).argmax()
    plumb = None
    if solid.is_upright:
        ends = np.array([solid.centre, solid.centre])
        ends[:, 2] = places[:, 2].min(), places[:, 2].max()
        foot, top = displacement.at(ends)
        plumb = float(lengths((top - foot)[:2]))
    offset = float(lengths(displacement.unbowed().at(solid.centre[None])[0]))
    return Deviation(vectors[worst], places[worst], offset, plumb)
