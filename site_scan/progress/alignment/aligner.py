"""Choose among the placements of a scan, and say how far the choice can be trusted."""

from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy.spatial.transform import Rotation

from ..geometry.ground import width_of
from ..geometry.meshes import Mesh, MeshIndex, lengths
from ..geometry.poses import apply, levelled, pose, separation
from ..geometry.surfels import Surfels
from .contest import Contest
from .fits import MIN_POINTS, Fit
from .levelling import levelling
from .refinement import NEAR, balanced, band_of, distances, icp, settle, slides
from .search import DESIGN_SAMPLES, Search, facing_histogram

CANDIDATES = 24
FINALISTS = 5
MAX_STEPS = 4  # of refinement, or from one placement to a better one beside it
SETTLED = 0.003
REPEAT_REACH = 10.0
GUESS_REACH = 3.0
GUESS_TURN = np.radians(25)
ROUGH_BAND = 0.05  # real scans warp and real walls wander by this much, whatever the scanner's noise
ROUGH_FIT = 0.65  # a residual of this share of the band is more than noise
SAME_PLACE = 0.09  # less than any wall is thick
SAME_TURN = np.radians(3)


class Aligner:
    """Takes scans from `prepare`."""

    def __init__(self, design: Mesh) -> None:
        self.design, self.index = design, MeshIndex(design)
        self.width = width_of(design.sample(20_000)[0])

    @cached_property
    def search(self) -> Search:
        return Search(self.design)

    @cached_property
    def axes(self) -> np.ndarray:
        """Up, then along the main walls."""
        facings = facing_histogram(self.design.normals[self.design.sample(DESIGN_SAMPLES)[1]])
        return pose(-np.radians(facings.argmax() / 2))[[2, 0, 1], :3]

    def measure(self, scan: Surfels, placement: np.ndarray, rival: np.ndarray | None = None) -> Fit:
        nearby = self.design.surrounds(apply(placement, scan.points), NEAR)
        moved = scan[nearby][:20_000].moved(placement)
        distance = distances(self.index, moved)
        on = distance < max(band_of(scan), ROUGH_BAND)
        inside = moved.flat & self.design.surrounds(moved.points, 0.05)
        upright = moved.flat & (np.abs(moved.normals[:, 2]) < 0.3)
        gaps = moved.points[on] - self.index.closest(moved.points[on])[0]
        areas = moved.areas * nearby.sum() / max(1, len(on))
        facing = np.abs(moved.normals @ self.axes.T) > 0.7
        return Fit(
            placement,
            residual=float(np.sqrt(np.sum(gaps**2) / max(1, on.sum()))),
            matched=int(on.sum()),
            sharpness=float(np.sum(on & moved.flat) / max(1, np.sum((distance < NEAR) & moved.flat))),
            share=float(np.sum(on & inside) / max(1, inside.sum())),
            explained=float(nearby.mean() * on.sum() / max(1, len(on))),
            wall_area=float(areas[on & upright].sum()),
            misfit_area=float(areas[inside & ~on].sum()),
            least_share=float(
                np.min(facing[on & inside].sum(axis=0) / (20 + facing[moved.flat].sum(axis=0)))
            ),
            rival=rival,
        )

    def polish(self, scan: Surfels, placement: np.ndarray) -> Fit:
        """Refine a placement that is already within a few decimetres."""
        sample = self._sample(scan, placement, 4000)
        if len(sample) >= MIN_POINTS:
            placement = self._finish(scan, icp(self.index, sample, placement, [0.3, 0.15]), 30_000)
        return self.measure(scan, placement)

    def locate(self, scan: Surfels, guessed: bool, station: np.ndarray | None = None) -> Fit:
        """The best placement. If `guessed`, the scan is roughly in place, and that decides between equals.

        So does the `station`, if the whole scan was taken from one.
        """
        fit = self._locate(scan, guessed, station)
        if not guessed and not fit.is_convincing and (level := levelling(scan)) is not None:
            other = self._locate(
                scan.moved(level), guessed, None if station is None else apply(level, station)
            )
            fit = (
                other.after(level)
                if (not other.poor, other.explained) > (not fit.poor, fit.explained)
                else fit
            )
        return fit

    def _locate(self, scan: Surfels, guessed: bool, station: np.ndarray | None) -> Fit:
        if guessed:
            near = scan[self.design.surrounds(scan.points, GUESS_REACH + 0.2 * self.width)]
            if len(near) < MIN_POINTS:
                return self.measure(scan, np.eye(4))
            scan = near
            rough = [np.eye(4), *self.search.placements(scan, GUESS_REACH, GUESS_TURN)]
        else:
            rough = self.search.placements(scan)
        contest, error = Contest(self.index, scan), self.search.space.cell
        settled = [
            settle(self.index, self._sample(scan, start, 1200), start, self.axes, error)
            for start in rough[:CANDIDATES]
        ]
        finalists = contest.ranked(self._finalists(contest, settled))
        if self.measure(scan[:8000], finalists[0]).residual > ROUGH_FIT * contest.band:
            # Judged by the scanner's noise, every patch of a warped wall would suggest a placement.
            scan = replace(scan, roughness=scan.roughness.clip(min=ROUGH_BAND / 2))
            contest = Contest(self.index, scan)
            finalists = contest.ranked([self._finish(scan, one) for one in finalists])
        best, beside = self.climb(contest, finalists[0])
        if guessed:
            # The guess says which of several like places is meant, but is too rough to say more.
            probes = scan.points[:2000]
            equals = self._equals(contest, best, finalists)
            equals = [other for other in equals if separation(other, best, probes) > 0.5]
            meant = min([best, *equals], key=lambda other: separation(other, np.eye(4), probes))
            best, rivals = best if meant is best else self.climb(contest, meant)[0], []
        else:
            finalists = contest.ranked(
                [best, *finalists, *self._finalists(contest, self._repeats(scan, best))]
            )
            if contest.differ(finalists[0], best):
                best, beside = self.climb(contest, finalists[0])
            rivals = self._equals(contest, best, finalists) + beside
            rivals = [rival for rival in rivals if not self.coincide(scan, best, rival)]
            if station is not None:
                rivals = contest.unbeaten_from(station, best, rivals)
        return self.measure(scan, self._finish(scan, best, 30_000), rivals[0] if rivals else None)

    def coincide(self, scan: Surfels, first: np.ndarray, second: np.ndarray) -> bool:
        """Whether two placements are one that a rough scan does not fix exactly.

        A shift by a wall's thickness is another placement. A slight turn about the scan's middle is not.
        """
        points = self._sample(scan, first, 4000).points
        if not len(points):
            return False
        turn = Rotation.from_matrix((first @ np.linalg.inv(second))[:3, :3]).magnitude()
        is_centred = separation(first, second, points.mean(axis=0)[None]) < SAME_PLACE
        return bool(turn < SAME_TURN and is_centred and separation(first, second, points) < NEAR)

    def _sample(self, scan: Surfels, placement: np.ndarray, count: int) -> Surfels:
        """Of the points that the placement brings near the design."""
        near = np.flatnonzero(self.design.surrounds(apply(placement, scan.points), 0.8))
        scan = scan[near[: 10 * count]]
        return balanced(scan, count, np.radians(facing_histogram(scan.normals).argmax() / 2))

    def _finish(self, scan: Surfels, placement: np.ndarray, count: int = 3000) -> np.ndarray:
        """Refine until it stops moving: only then can it be compared with another."""
        band, sample = band_of(scan), self._sample(scan, placement, count)
        if not len(sample):
            return placement
        for _ in range(MAX_STEPS):
            start, placement = placement, icp(self.index, sample, placement, [2.5 * band, 1.5 * band, band])
            if separation(start, placement, sample.points) < SETTLED:
                break
        return placement

    def _finalists(self, contest: Contest, starts: list[np.ndarray]) -> list[np.ndarray]:
        return [self._finish(contest.scan, one) for one in contest.ranked(starts, roughly=True)[:FINALISTS]]

    def climb(self, contest: Contest, best: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
        """The best placement close by, and those beside it that fit as well and do not slide back to it."""
        beside: list[np.ndarray] = []
        for _ in range(MAX_STEPS):
            beside = self._equals(contest, best, self._neighbours(contest.scan, best), floor=0)
            start = best
            best, *beside = contest.ranked([best, *(self._finish(contest.scan, one) for one in beside)])
            if not contest.differ(best, start):
                break
        return best, self._equals(contest, best, beside, floor=0)

    def _neighbours(self, scan: Surfels, placement: np.ndarray) -> list[np.ndarray]:
        """The placement on the other side of the walls, nudged in case nothing holds it, and set level."""
        sample = self._sample(scan, placement, 8000)
        if not len(sample):
            return []
        moved, level = sample.moved(placement), levelled(placement, sample.points.mean(axis=0))
        shifts = [shift for axis in self.axes for shift in slides(self.index, moved, axis)[:2]]
        shifts += [sign * 0.15 * axis for axis in self.axes for sign in (1, -1)]
        return [pose(shift=shift) @ placement for shift in shifts if lengths(shift) > 0.04] + [
            pose(shift=shift) @ level for shift in slides(self.index, sample.moved(level), self.axes[0])[:1]
        ]

    def _repeats(self, scan: Surfels, placement: np.ndarray) -> list[np.ndarray]:
        """Where a building would repeat itself: a storey or a bay further on, or turned about its middle."""
        sample = self._sample(scan, placement, 4000).moved(placement)
        shifts = [shift for axis in self.axes for shift in slides(self.index, sample, axis, REPEAT_REACH)]
        moves = [pose(shift=shift) for shift in shifts if lengths(shift) > 0.5]
        squared = apply(self.search.squared, self.design.vertices)
        middle = apply(self.search.squared.T, (squared.min(axis=0) + squared.max(axis=0)) / 2)
        moves += [pose(turn * np.pi / 2, middle) @ pose(shift=-middle) for turn in (1, 2, 3)]
        return [move @ placement for move in moves]

    def _equals(
        self, contest: Contest, best: np.ndarray, others: list[np.ndarray], floor: float = 0.002
    ) -> list[np.ndarray]:
        # The less of the scan a placement explains, the more it may owe to chance.
        lead = 1.5 if self.measure(contest.scan[:8000], best).share > 0.85 else 3.0
        return contest.unbeaten(best, others, lead, floor)
