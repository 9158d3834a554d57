"""Which element each scan point is evidence for."""

from dataclasses import dataclass

import numpy as np

from ..geometry.ground import Ground
from ..geometry.meshes import Mesh, MeshIndex, dot, lengths
from ..geometry.surfels import MAX_RADIUS, Surfels, nearest, tree_of


@dataclass(frozen=True)
class Claim:
    """Points at one element's surface."""

    points: np.ndarray  # indices into the scan
    gaps: np.ndarray  # from the surface to each point
    normals: np.ndarray  # of the surface there
    parallel: np.ndarray  # whether the point lies along the face, not across it or past its edge

    def __getitem__(self, keep: np.ndarray | slice) -> "Claim":
        return Claim(self.points[keep], self.gaps[keep], self.normals[keep], self.parallel[keep])

    @property
    def distances(self) -> np.ndarray:
        return lengths(self.gaps)

    def offset(self) -> np.ndarray:
        """The shift of the element that best explains the gaps. Directions seen too little count as none."""
        normals = self.normals[self.parallel]
        along = dot(self.gaps[self.parallel], normals)
        shift = np.zeros(3)
        for _ in range(4):
            misfit = np.abs(along - normals @ shift)
            weights = 1 / (1 + (misfit / 0.02) ** 2)
            weighted = normals * weights[:, None]
            damping = (1 + 0.002 * weights.sum()) * np.eye(3)
            shift = np.linalg.solve(weighted.T @ normals + damping, weighted.T @ along)
        return shift


class Matcher:
    def __init__(self, scan: Surfels, ground: Ground | None, temporary: np.ndarray, band: float) -> None:
        self.scan, self.temporary, self.band = scan, temporary, band
        self.noise = max(scan.noise, 0.004)
        self.on_ground = ground.holds(scan) if ground else np.zeros(len(scan), bool)
        self.at_ground_level = ground.is_level_with(scan.points) if ground else self.on_ground
        # By how much one surface must be nearer than another to own a point.
        self.margins = np.where(scan.flat, 1.0, 2.2) * self.noise
        self.areas = np.where(scan.radius < MAX_RADIUS, scan.areas, 0)
        self.tree = tree_of(scan.points)
        self._by_x = np.argsort(scan.points[:, 0])
        self._sorted = np.ascontiguousarray(scan.points[self._by_x].T)

    def around(self, mesh: Mesh, reach: float) -> np.ndarray:
        low, high = mesh.bounds[0] - reach, mesh.bounds[1] + reach
        start, stop = np.searchsorted(self._sorted[0], [low[0], high[0]])
        _, y, z = self._sorted[:, start:stop]
        return self._by_x[start:stop][(y > low[1]) & (y < high[1]) & (z > low[2]) & (z < high[2])]

    def claim(self, mesh: Mesh, points: np.ndarray, reach: float) -> Claim:
        """Those of `points` that are within `reach` of the mesh."""
        surfels = self.scan[points]
        feet, face = MeshIndex(mesh).closest(surfels.smoothed)
        gaps, normals = surfels.smoothed - feet, mesh.normals[face]
        overhang = lengths(gaps - dot(gaps, normals)[:, None] * normals)
        claim = Claim(points, gaps, normals, (overhang < self.noise) & surfels.agree(normals))
        return claim[claim.distances < reach]

    def claims(self, meshes: list[Mesh]) -> list[Claim]:
        """For each element, the points to which no other is clearly nearer."""
        claims = [self.claim(mesh, self.around(mesh, self.band), self.band) for mesh in meshes]
        least = np.full(len(self.scan), np.inf)
        for claim in claims:
            least[claim.points] = np.minimum(least[claim.points], claim.distances)
        limit = least + self.margins
        return [claim[claim.distances <= limit[claim.points]] for claim in claims]

    def counts(self, claims: list[Claim]) -> np.ndarray:
        """How many of `claims` hold each point."""
        points = np.concatenate([np.empty(0, int), *(claim.points for claim in claims)])
        return np.bincount(points, minlength=len(self.scan))

    def supports(self, meshes: list[Mesh], claims: list[Claim]) -> list[Claim]:
        """Each element's own points. A missing floor has none, though walls stand on its edge."""
        usable = [self._usable(mesh, claim) for mesh, claim in zip(meshes, claims, strict=True)]
        alone = self.counts(claims) == 1
        strengths = [
            min(1.0, round(self.area(own[alone[own.points]]) / standing_area(mesh), 1))
            for mesh, own in zip(meshes, usable, strict=True)
        ]
        # A point between elements goes to the one that the scan shows best elsewhere.
        strongest = np.zeros(len(self.scan))
        for claim, strength in zip(claims, strengths, strict=True):
            strongest[claim.points] = np.maximum(strongest[claim.points], strength)
        won = [claim[strongest[claim.points] == one] for claim, one in zip(claims, strengths, strict=True)]
        winners = self.counts(won)
        # A tie goes to all only if they are drawn in one place, facing one way, and have nothing else.
        facing = np.zeros((len(self.scan), 3))
        for claim in won:
            facing[claim.points] += claim.normals
        is_settled = (winners == 1) | ((lengths(facing) > 0.95 * winners) & (strongest < 1))
        return [
            own[is_settled[own.points] & (strongest[own.points] == strength)]
            for own, strength in zip(usable, strengths, strict=True)
        ]

    def _usable(self, mesh: Mesh, claim: Claim) -> Claim:
        points, distances = claim.points, claim.distances
        # The ground lies against the underside of whatever should stand on it.
        underside = self.scan.smoothed[points, 2] < mesh.bounds[0, 2] + self.band
        is_ground = self.at_ground_level[points] & underside
        is_ground |= self.on_ground[points] & (distances > self.margins[points])
        # The network may be wrong. A point that lies right in the face counts, whatever its label.
        is_temporary = self.temporary[points] & (distances > 2 * self.margins[points])
        return claim[claim.parallel & ~is_ground & ~is_temporary]

    def covers(self, claim: Claim, points: np.ndarray, normals: np.ndarray) -> np.ndarray:
        """Whether a point of the claim lies in the surface at each place."""
        claim = claim[claim.parallel]
        if not len(claim.points):
            return np.zeros(len(points), bool)
        feet = self.scan.smoothed[claim.points] - claim.gaps
        distance, index = nearest(tree_of(feet), points, MAX_RADIUS)
        in_face = np.abs(dot(feet[index] - points, normals)) < 0.015
        return in_face & (distance < np.maximum(0.06, 0.8 * self.scan.radius[claim.points[index]]))

    def area(self, claim: Claim) -> float:
        return float(self.areas[claim.points[claim.parallel]].sum())


def standing_area(mesh: Mesh) -> float:
    """With this much of its surface in the scan, an element is taken to stand until it is seen through."""
    return min(0.05 * mesh.area, 3.0)
