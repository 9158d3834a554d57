"""Which element each scan point is evidence for. A point belongs to one at most."""

from dataclasses import dataclass, fields

import numpy as np

from ..geometry.meshes import MeshIndex, dot, lengths
from ..geometry.solids import Solid
from ..survey.observations import Observations
from ..visibility.sides import Sight

# A point behind a face says that the element is not there; one in front of it says only that it is off.
INWARD_COST = 2.5


@dataclass(frozen=True)
class Claim:
    """Points at one element's surface."""

    points: np.ndarray  # indices into the scan
    feet: np.ndarray  # where each meets the element as designed
    normals: np.ndarray  # of the surface there, outwards
    gaps: np.ndarray  # how far the point lies in front of the designed surface
    misfits: np.ndarray  # likewise, of the surface where it is taken to stand
    in_face: np.ndarray  # whether the point lies along the face, not across it or past its edge

    def __len__(self) -> int:
        return len(self.points)

    def __getitem__(self, keep: np.ndarray | slice) -> "Claim":
        return Claim(*(getattr(self, column.name)[keep] for column in fields(self)))

    @staticmethod
    def joined(*parts: "Claim") -> "Claim":
        return Claim(
            *(np.concatenate([getattr(one, column.name) for one in parts]) for column in fields(Claim))
        )

    def few(self, count: int) -> "Claim":
        return self[:: len(self) // count + 1]


class Matcher:
    def __init__(self, observed: Observations, sight: Sight, asked: np.ndarray) -> None:
        """Only the points that are `asked` for will be matched."""
        self.observed, self.scan, self.sight = observed, observed.scan, sight
        flat = asked & self.scan.flat
        self.sides = np.zeros(len(flat), np.int8)
        self.sides[flat] = sight.sides(self.scan.smoothed[flat], self.scan.normals[flat])
        # By how much one surface must be nearer than another to own a point.
        self.margins = np.where(self.scan.flat, 1.0, 2.2) * observed.noise

    def near(self, solid: Solid, reach: float) -> np.ndarray:
        points = self.observed.around(solid.mesh, reach)
        inside = np.abs(solid.local(self.scan.points[points])) < solid.size / 2 + reach
        return points[inside.all(axis=1)]

    def claim(
        self,
        solid: Solid,
        index: MeshIndex,
        points: np.ndarray,
        reach: float,
        moved: np.ndarray | float = 0.0,
    ) -> Claim:
        """Those of `points` that are within `reach` of a face, where the element has `moved` by so much."""
        surfels = self.scan[points]
        outwards = surfels.normals * self.sides[points, None]
        is_sided = self.sides[points] != 0
        places = surfels.smoothed - moved
        feet, face = index.closest(places)
        # A surface that stands well inside an element is nearest to the far face, which it cannot be.
        behind = np.flatnonzero(dot(solid.mesh.normals[face], outwards) < -0.5)
        behind = behind[~solid.two_sided[face[behind]]]
        lift = min(reach, solid.size[0]) + 0.01
        feet[behind], face[behind] = index.closest(places[behind] + lift * outwards[behind])

        slack = np.zeros(len(points))
        slack[behind] = 0.2 * lift  # the normal that it was lifted along is a little askew

        normals = solid.mesh.normals[face]
        normals[solid.two_sided[face] & (dot(normals, outwards) < 0)] *= -1
        misfits = dot(places - feet, normals)
        overhang = lengths(places - feet - misfits[:, None] * normals)
        agrees = np.where(is_sided, dot(normals, outwards) > 0.85, surfels.agree(normals))
        in_face = agrees & (overhang < self.observed.noise + slack)
        gaps = dot(surfels.smoothed - feet, normals)

        band = self.observed.band
        # The ground lies against the underside of whatever should stand on it, and over what is buried.
        in_face &= ~(self.observed.at_ground_level[points] & (normals[:, 2] < -0.5))
        in_face &= ~(self.observed.on_ground[points] & (np.abs(gaps) > band))
        # A point at an edge is nobody's evidence, but it keeps an absent neighbour from taking it.
        at_edge = ~is_sided & (lengths(places - feet) < band)
        misfits = np.where(in_face, misfits, lengths(places - feet))
        claim = Claim(points, feet, normals, gaps, misfits, in_face)
        return claim[(in_face & (np.abs(misfits) < reach)) | at_edge]

    def likeliest(self, claims: list[Claim]) -> list[Claim]:
        """Of each element's claim, the points for which no other is clearly the better explanation."""
        costs = [np.maximum(claim.misfits, -INWARD_COST * claim.misfits) for claim in claims]
        return self._cheapest(claims, costs)

    def facing_a_station(self, claim: Claim) -> Claim:
        """A point at an edge has no normal to tell its side by, so the side is tried with the face's."""
        rows = np.flatnonzero(claim.in_face & ~self.scan.flat[claim.points])
        is_kept = np.ones(len(claim), bool)
        places = self.scan.points[claim.points[rows]]
        is_kept[rows] = self.sight.sides(places, claim.normals[rows]) >= 0
        return claim[is_kept]

    def own(self, solids: list[Solid], claims: list[Claim]) -> list[Claim]:
        """Each element's own points. A missing floor has none, though walls stand on its edge."""
        claims = self._cheapest(claims, [np.abs(claim.misfits) for claim in claims])
        alone = self.counts(claims) == 1
        # A point between elements goes to the one that the scan shows best elsewhere.
        shown = [self.area(claim[alone[claim.points]]) for claim in claims]
        strengths = [round(area / solid.mesh.area, 2) for area, solid in zip(shown, solids, strict=True)]
        strongest = np.zeros(len(self.scan))
        for claim, strength in zip(claims, strengths, strict=True):
            strongest[claim.points] = np.maximum(strongest[claim.points], strength)
        won = [claim[strongest[claim.points] == one] for claim, one in zip(claims, strengths, strict=True)]
        # At an edge between two elements, a point does not show which of them is there.
        is_settled = (self.counts(won) == 1) & (alone | self.scan.flat)
        return [claim[is_settled[claim.points] & claim.in_face] for claim in won]

    def _cheapest(self, claims: list[Claim], costs: list[np.ndarray]) -> list[Claim]:
        least = np.full(len(self.scan), np.inf)
        for claim, cost in zip(claims, costs, strict=True):
            least[claim.points] = np.minimum(least[claim.points], cost)
        limit = least + self.margins
        return [claim[cost <= limit[claim.points]] for claim, cost in zip(claims, costs, strict=True)]

    def counts(self, claims: list[Claim]) -> np.ndarray:
        """How many of `claims` hold each point."""
        points = np.concatenate([np.empty(0, int), *(claim.points for claim in claims)])
        return np.bincount(points, minlength=len(self.scan))

    def area(self, claim: Claim) -> float:
        return self.observed.area(claim.points[claim.in_face])
