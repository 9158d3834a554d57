"""Compare placements of one scan by how its points lie on the design."""

from dataclasses import replace

import numpy as np

from ..geometry.meshes import MeshIndex, dot
from ..geometry.poses import separation
from ..geometry.surfels import Surfels
from .refinement import NEAR, band_of, closeness, distances

FIRST_ROUND = 4000  # points; most placements lose on these
JUDGES = 60_000
CONTENDER = 0.8  # of the best score in the first round
FACING_LEAD = 2.0
ROUT = 40  # points by which a defeat in the first round is beyond chance


class Contest:
    """The scan's points must be in random order."""

    def __init__(self, design: MeshIndex, scan: Surfels) -> None:
        self.design, self.scan, self.band = design, scan[:JUDGES], band_of(scan)
        self._known: dict[tuple[bytes, int], np.ndarray] = {}

    def ranked(self, placements: list[np.ndarray], roughly: bool = False) -> list[np.ndarray]:
        """Best first, without repeats."""
        scores = np.array([closeness(self._distances(one, FIRST_ROUND), self.band) for one in placements])
        contenders = np.flatnonzero(scores >= CONTENDER * scores.max() - ROUT)
        if len(contenders) > 1 and not roughly:
            for index in contenders:
                scores[index] += closeness(self._distances(placements[index], JUDGES), self.band)
        ranked: list[np.ndarray] = []
        for index in np.argsort(-scores, kind="stable"):
            if all(self.differ(placements[index], one) for one in ranked):
                ranked.append(placements[index])
        return ranked

    def differ(self, first: np.ndarray, second: np.ndarray) -> bool:
        """Whether they put the points that the first lands on the design in different places."""
        points = self.scan.points[:FIRST_ROUND][self._distances(first, FIRST_ROUND) < NEAR]
        return bool(len(points)) and separation(first, second, points) > 2 * self.band

    def unbeaten(
        self, best: np.ndarray, others: list[np.ndarray], lead: float, floor: float = 0.0
    ) -> list[np.ndarray]:
        """Those that `best` does not beat `lead` to one, with `floor` of its own points to spare.

        Only the points that tell two apart are counted, as most of a building may fit either way round.
        """
        on, off = 0.7 * self.band, 1.4 * self.band

        def is_beaten(other: np.ndarray, count: int, lead: float, margin: int) -> bool:
            ours, theirs = self._distances(best, count), self._distances(other, count)
            won, lost = np.sum((ours < on) & (theirs > off)), np.sum((theirs < on) & (ours > off))
            return bool(won > lead * lost + max(margin, floor * np.sum(ours < on)))

        return [
            other
            for other in others
            if self.differ(other, best)
            and not is_beaten(other, FIRST_ROUND, 1.5 * lead, ROUT)
            and not is_beaten(other, JUDGES, lead, 15)
        ]

    def unbeaten_from(
        self, station: np.ndarray, best: np.ndarray, others: list[np.ndarray]
    ) -> list[np.ndarray]:
        """Likewise, counting only faces turned to the scanner. A wall's back fits as well as its front."""
        walls = self.scan[self.scan.flat & (np.abs(self.scan.normals[:, 2]) < 0.3)][:10_000]
        walls = replace(
            walls, normals=walls.normals * np.sign(dot(station - walls.points, walls.normals))[:, None]
        )

        def gaps(placement: np.ndarray) -> np.ndarray:
            moved, least = walls.moved(placement), np.full(len(walls), np.inf)
            ray, distance, face = self.design.all_hits(moved.smoothed + NEAR * moved.normals, -moved.normals)
            facing = dot(self.design.mesh.normals[face], moved.normals[ray]) > 0.85
            np.minimum.at(least, ray[facing], np.abs(distance[facing] - NEAR))
            return least

        def is_beaten(theirs: np.ndarray) -> bool:
            won, lost = (
                np.sum((one < on) & (other > off)) for one, other in [(ours, theirs), (theirs, ours)]
            )
            return bool(won > FACING_LEAD * lost + ROUT)

        ours, on, off = gaps(best), 0.7 * self.band, 1.4 * self.band
        return [other for other in others if not is_beaten(gaps(other))]

    def _distances(self, placement: np.ndarray, count: int) -> np.ndarray:
        key = placement.tobytes(), min(count, len(self.scan))
        if key not in self._known:
            # At an edge the nearest face is a matter of chance, so a point there counts for neither side.
            self._known[key] = distances(self.design, self.scan[:count].moved(placement), across=self.band)
        return self._known[key]
