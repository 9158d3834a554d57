"""Choose among the placements of a scan, and say how far the choice can be trusted."""

from dataclasses import dataclass

import numpy as np

from .ground import find_ground, width_of
from .meshes import Mesh, MeshIndex, lengths
from .poses import heading_of, pose, separation
from .refinement import balanced, icp, settle, slides
from .search import Search, facing_histogram
from .surfels import MAX_RADIUS, NEIGHBOURS, Surfels, fit_surfels, thin

VOXEL = 0.06
MAX_POINTS = 400_000
MIN_POINTS = 100
CANDIDATES = 20
FINALISTS = 5
GUESS_REACH = 3.0
GUESS_TURN = np.radians(25)
NEAR = 0.25  # a surface this close to a parallel one of the design is taken to be meant for it
MIN_SHARPNESS = 0.65
MIN_SHARE = 0.3
MAX_NOISE = 0.03


@dataclass(frozen=True)
class Fit:
    placement: np.ndarray
    residual: float  # root mean square distance of the points on the design
    matched: int
    sharpness: float  # of the points near the design, the share that are on it
    share: float  # of the flat points within the design's bounds, the share that are on it
    rival: np.ndarray | None = None  # another placement that fits about as well

    @property
    def poor(self) -> bool:
        return self.matched < MIN_POINTS or self.sharpness < MIN_SHARPNESS or self.share < MIN_SHARE


def prepare(points: np.ndarray, design_width: float) -> Surfels | None:
    """An even sample of what stands on the ground, or None if there is too little of it."""
    voxel = VOXEL
    while len(points := points[thin(points, voxel)]) > MAX_POINTS:
        voxel *= 1.4
    if len(points) < max(MIN_POINTS, NEIGHBOURS):
        return None
    scan = fit_surfels(points)
    ground = find_ground(scan, design_width)
    keep = scan.radius < 2 * MAX_RADIUS
    if ground:
        keep &= ~ground.holds(scan)
    return scan[keep] if keep.sum() >= MIN_POINTS else None


class Aligner:
    def __init__(self, design: Mesh) -> None:
        self.index = MeshIndex(design)
        self.search = Search(design)
        self.axes = self.search.squared[[2, 0, 1], :3]
        self.width = width_of(design.sample(20_000)[0])

    def measure(self, scan: Surfels, placement: np.ndarray, rival: np.ndarray | None = None) -> Fit:
        moved = scan.moved(placement)
        moved = moved[self._within(moved.points, NEAR)].subset(60_000)
        distance = self._distances(moved, np.eye(4))
        on = distance < _band(scan)
        inside = moved.flat & self._within(moved.points, 0.05)
        gaps = moved.points[on] - self.index.closest(moved.points[on])[0]
        return Fit(
            placement,
            residual=float(np.sqrt(np.sum(gaps**2) / max(1, on.sum()))),
            matched=int(on.sum()),
            sharpness=float(np.sum(on & moved.flat) / max(1, np.sum((distance < NEAR) & moved.flat))),
            share=float(np.sum(on & inside) / max(1, inside.sum())),
            rival=rival,
        )

    def polish(self, scan: Surfels, placement: np.ndarray) -> Fit:
        """Refine a placement that is already within a few decimetres."""
        near = scan[self._within(scan.moved(placement).points, 1.0)]
        if len(near) >= MIN_POINTS:
            placement = self._finish(near, icp(self.index, self._sample(near, 4000), placement, [0.3, 0.15]))
        return self.measure(scan, placement)

    def locate(self, scan: Surfels, guessed: bool) -> Fit:
        """The best placement. If `guessed`, the scan is roughly in place, and that decides between equals."""
        if guessed:
            near = scan[self._within(scan.points, GUESS_REACH + 0.2 * self.width)]
            if len(near) < MIN_POINTS:
                return self.measure(scan, np.eye(4))
            scan = near
            rough = [np.eye(4), *self.search.placements(scan, GUESS_REACH, GUESS_TURN)]
        else:
            rough = self.search.placements(scan)
        scan = scan.subset(len(scan))
        judges = scan[:60_000]
        settled = [
            settle(self.index, self._sample(self._around(judges, start), 1600), start, self.axes)
            for start in rough[:CANDIDATES]
        ]
        finalists = self._ranked(judges[:15_000], settled)[:FINALISTS]
        finalists = self._ranked(judges, [self._finish(judges, start, 4000) for start in finalists])
        finalists = self._ranked(judges, finalists + self._neighbours(judges, finalists[0]))
        best = finalists[0]
        distances = self._distances(judges, best)
        equals = [other for other in finalists[1:] if not self._beats(judges, distances, other)]
        if guessed:
            best = min([best, *equals], key=lambda other: separation(other, np.eye(4), judges.points[:500]))
            equals = []
        return self.measure(scan, self._finish(scan, best), equals[0] if equals else None)

    def _within(self, points: np.ndarray, margin: float) -> np.ndarray:
        low, high = self.index.mesh.bounds
        return np.all((points > low - margin) & (points < high + margin), axis=1)

    def _around(self, scan: Surfels, placement: np.ndarray) -> Surfels:
        return scan[self._within(scan.points @ placement[:3, :3].T + placement[:3, 3], 0.8)]

    def _sample(self, scan: Surfels, count: int) -> Surfels:
        return balanced(scan, count, np.radians(facing_histogram(scan.normals).argmax() / 2))

    def _finish(self, scan: Surfels, placement: np.ndarray, count: int = 30_000) -> np.ndarray:
        band = _band(scan)
        sample = self._sample(self._around(scan, placement), count)
        return icp(self.index, sample, placement, [2.5 * band, 1.5 * band, band, band, band])

    def _distances(self, scan: Surfels, placement: np.ndarray) -> np.ndarray:
        """From each point to the design; inf where it is far off, or lies across the face."""
        moved = scan.moved(placement)
        near = self._within(moved.points, NEAR)
        moved = moved[near]
        feet, face = self.index.closest(moved.smoothed)
        distance = np.full(len(scan), np.inf)
        agrees = moved.agree(self.index.mesh.normals[face])
        distance[near] = np.where(agrees, lengths(moved.smoothed - feet), np.inf)
        return distance

    def _ranked(self, scan: Surfels, placements: list[np.ndarray]) -> list[np.ndarray]:
        """Best first, without repeats."""
        band = _band(scan)
        scores = [np.sum((1 - (self._distances(scan, one) / band) ** 2).clip(min=0)) for one in placements]
        ranked: list[np.ndarray] = []
        for index in np.argsort(scores)[::-1]:
            points = self._around(scan[:5000], placements[index]).points
            if not ranked or (
                len(points) and all(separation(placements[index], one, points) > 2 * band for one in ranked)
            ):
                ranked.append(placements[index])
        return ranked

    def _neighbours(self, scan: Surfels, placement: np.ndarray) -> list[np.ndarray]:
        """The placement on the other side of the walls, and nudged in case nothing holds it."""
        sample = self._sample(self._around(scan, placement), 8000).moved(placement)
        shifts = [shift for axis in self.axes for shift in slides(self.index, sample, axis)[:2]]
        shifts += [sign * 0.15 * axis for axis in self.axes for sign in (1, -1)]
        return [pose(shift=shift) @ placement for shift in shifts if lengths(shift) > 0.04]

    def _beats(self, scan: Surfels, best: np.ndarray, other: np.ndarray) -> bool:
        """Judged only by the points that tell the two apart, as most of a building fits either way round."""
        band = _band(scan)
        distances = self._distances(scan, other)
        for_best = np.sum((best < band) & (distances > 2 * band))
        for_other = np.sum((distances < band) & (best > 2 * band))
        return bool(for_best > 1.5 * for_other + max(20, 0.002 * np.sum(best < band)))


def _band(scan: Surfels) -> float:
    """How far from a face its own points may lie."""
    return 0.01 + 2 * float(np.clip(scan.noise, 0.008, MAX_NOISE))


def describe_difference(first: np.ndarray, second: np.ndarray, centre: np.ndarray) -> str:
    """How the second placement differs from the first, at a point of the design."""
    change = second @ np.linalg.inv(first)
    turn = abs(np.degrees(heading_of(change)))
    shift = change[:3, :3] @ centre + change[:3, 3] - centre
    if turn > 1:
        return f"turned by {turn:.0f} degrees"
    if abs(shift[2]) > lengths(shift[:2]):
        return f"{abs(shift[2]):.2f} m {'higher' if shift[2] > 0 else 'lower'}"
    return f"{lengths(shift):.2f} m to one side"
