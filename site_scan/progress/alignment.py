"""Choose among the placements of a scan, and say how far the choice can be trusted."""

from dataclasses import dataclass

import numpy as np

from .ground import find_ground, width_of
from .meshes import Mesh, MeshIndex, lengths
from .poses import apply, heading_of, pose, separation
from .refinement import balanced, closeness, distances, icp, settle, slides
from .search import Search, facing_histogram
from .surfels import MAX_RADIUS, NEIGHBOURS, Surfels, fit_surfels, thin

VOXEL = 0.06
MAX_POINTS = 400_000
MIN_POINTS = 100
CANDIDATES = 24
FINALISTS = 5
REPEAT_REACH = 10.0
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
    explained: float  # of all the points above the ground, the share that are on it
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
        nearby = self._within(moved.points, NEAR)
        moved = moved[nearby].subset(60_000)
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
            explained=float(nearby.mean() * on.sum() / max(1, len(on))),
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
            settle(
                self.index,
                self._sample(self._around(judges, start), 1600),
                start,
                self.axes,
                self.search.space.cell,
            )
            for start in rough[:CANDIDATES]
        ]
        finalists = self._ranked(judges[:15_000], settled)[:FINALISTS]
        finalists = self._ranked(judges, [self._finish(judges, start, 4000) for start in finalists])
        if not guessed:
            repeats = self._ranked(judges[:15_000], self._repeats(judges, finalists[0]))[:FINALISTS]
            finalists = self._ranked(judges, finalists + [self._finish(judges, one, 4000) for one in repeats])
        best, rivals = finalists[0], self._equals(judges, finalists)
        if guessed:
            # The guess says which of several like places is meant, but is too rough to say more.
            probes = judges.points[:2000]
            rivals = [other for other in rivals if separation(other, best, probes) > 0.5]
            best = min([best, *rivals], key=lambda other: separation(other, np.eye(4), probes))
        close = self._ranked(judges, [best, *self._neighbours(judges, best)])
        rivals = [] if guessed else rivals + self._equals(judges, close, floor=0)
        return self.measure(scan, self._finish(scan, close[0]), rivals[0] if rivals else None)

    def _within(self, points: np.ndarray, margin: float) -> np.ndarray:
        low, high = self.index.mesh.bounds
        return np.all((points > low - margin) & (points < high + margin), axis=1)

    def _around(self, scan: Surfels, placement: np.ndarray) -> Surfels:
        return scan[self._within(apply(placement, scan.points), 0.8)]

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
        distance = np.full(len(scan), np.inf)
        distance[near] = distances(self.index, moved[near])
        return distance

    def _ranked(self, scan: Surfels, placements: list[np.ndarray]) -> list[np.ndarray]:
        """Best first, without repeats."""
        band = _band(scan)
        scores = [closeness(self._distances(scan, one), band) for one in placements]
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

    def _repeats(self, scan: Surfels, placement: np.ndarray) -> list[np.ndarray]:
        """Where a building would repeat itself: a storey or a bay further on, or turned about its middle."""
        sample = self._sample(self._around(scan, placement), 4000).moved(placement)
        shifts = [shift for axis in self.axes for shift in slides(self.index, sample, axis, REPEAT_REACH)]
        moves = [pose(shift=shift) for shift in shifts if lengths(shift) > 0.5]
        squared = apply(self.search.squared, self.index.mesh.vertices)
        middle = apply(self.search.squared.T, (squared.min(axis=0) + squared.max(axis=0)) / 2)
        moves += [pose(turn * np.pi / 2, middle) @ pose(shift=-middle) for turn in (1, 2, 3)]
        return [move @ placement for move in moves]

    def _equals(self, scan: Surfels, ranked: list[np.ndarray], floor: float = 0.002) -> list[np.ndarray]:
        """The placements that the first does not clearly beat.

        Only the points that tell two apart are counted, as most of a building may fit either way round.
        """
        on, off = 0.7 * _band(scan), 1.4 * _band(scan)
        best = self._distances(scan, ranked[0])
        # The less of the scan a placement explains, the more it may owe to chance.
        lead = 1.5 if self.measure(scan, ranked[0]).share > 0.85 else 3.0
        margin = max(15, floor * np.sum(best < on))

        def is_beaten(other: np.ndarray) -> bool:
            gaps = self._distances(scan, other)
            return bool(
                np.sum((best < on) & (gaps > off)) > lead * np.sum((gaps < on) & (best > off)) + margin
            )

        return [other for other in ranked[1:] if not is_beaten(other)]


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
