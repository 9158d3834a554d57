"""Rough placements of a level scan on the design, from any heading and offset.

Surfaces are binned by the axis they face and correlated by FFT: in plan for every heading, then in space for
the promising ones. The scan is wrapped around the grid, so that a wide site costs no resolution.
"""

import numpy as np
from scipy import fft, ndimage

from ..geometry.meshes import Mesh
from ..geometry.poses import apply, pose
from ..geometry.surfels import Surfels

PLAN_CELLS = 200**2
SPACE_CELLS = 1_200_000
HEADING_STEP = np.radians(2)
PEAKS_A_HEADING = 5
PLAN_POINTS = 10_000
DESIGN_SAMPLES = 200_000


def facing_histogram(normals: np.ndarray) -> np.ndarray:
    """How many upright surfaces face each way, in half degrees over a half turn."""
    upright = normals[np.abs(normals[:, 2]) < 0.3]
    bins = np.rint(np.degrees(np.arctan2(upright[:, 1], upright[:, 0])) * 2).astype(int) % 360
    return ndimage.gaussian_filter1d(np.bincount(bins, minlength=360).astype(float), 2, mode="wrap")


def _peaks(scores: np.ndarray, count: int, apart: int) -> np.ndarray:
    is_peak = (scores == ndimage.maximum_filter1d(scores, 2 * apart + 1, mode="wrap")) & (scores > 0)
    found = np.flatnonzero(is_peak)
    return found[np.argsort(-scores[found])[:count]]


class _Correlator:
    """Scores every shift of a scan against the design. `axes` is 2 for plan, 3 for space."""

    def __init__(self, points: np.ndarray, normals: np.ndarray, axes: int, cells: int) -> None:
        self.axes = axes
        self.low, high = np.quantile(points[:, :axes], [0.001, 0.999], axis=0)
        period = np.maximum(1.7 * (high - self.low), high - self.low + 6)
        self.cell = max(0.1, float(np.prod(period) / cells) ** (1 / axes))
        self.shape = tuple(fft.next_fast_len(int(side / self.cell) + 1, real=True) or 1 for side in period)
        inside = np.all((points[:, :axes] > self.low - 1) & (points[:, :axes] < high + 1), axis=1)
        grids = self._grids(points[inside], normals[inside])
        # A surface near the side of its cell must match the next cell too.
        near = ndimage.maximum_filter(grids, (1, *[3] * axes), mode="wrap")
        self.occupied = np.asarray(near.any(axis=0))
        self.spectra = np.asarray(fft.rfftn(0.4 * grids + 0.6 * near, axes=range(1, axes + 1)))

    def _cells(self, points: np.ndarray) -> np.ndarray:
        return np.floor((points[:, : self.axes] - self.low) / self.cell).astype(int)

    def _grids(self, points: np.ndarray, normals: np.ndarray) -> np.ndarray:
        grids = np.zeros((3, *self.shape), np.float32)
        cells = self._cells(points) % self.shape
        for axis in range(3):
            grids[axis][tuple(cells[np.abs(normals[:, axis]) > 0.6].T)] = 1
        return grids

    def scores(self, points: np.ndarray, normals: np.ndarray) -> np.ndarray:
        spectra = np.asarray(fft.rfftn(self._grids(points, normals), axes=range(1, self.axes + 1)))
        return np.asarray(fft.irfftn((self.spectra * np.conj(spectra)).sum(axis=0), self.shape))

    def shifts(self, axis: int) -> np.ndarray:
        """The shortest shift that each index along an axis stands for."""
        return fft.fftfreq(self.shape[axis], 1 / self.shape[axis]) * self.cell

    def unwrapped(self, peak: np.ndarray, points: np.ndarray) -> np.ndarray:
        """The shift for a peak: of those a whole period apart, the one that lands the most points."""
        cells = self._cells(points) + peak
        landed = cells[self.occupied[tuple((cells % self.shape).T)]]
        if not len(landed):
            return peak * self.cell
        tiles, counts = np.unique((landed + 2) // self.shape, axis=0, return_counts=True)
        return (peak - tiles[counts.argmax()] * self.shape) * self.cell


class Search:
    def __init__(self, design: Mesh) -> None:
        points, face = design.sample(DESIGN_SAMPLES)
        normals = design.normals[face]
        self.facings = facing_histogram(normals)
        # The grids follow the design's main walls.
        self.squared = pose(-np.radians(self.facings.argmax() / 2))
        points, normals = apply(self.squared, points), apply(self.squared, normals)
        self.plan = _Correlator(points, normals, 2, PLAN_CELLS)
        self.space = _Correlator(points, normals, 3, SPACE_CELLS)

    def placements(self, scan: Surfels, reach: float | None = None, turn: float = np.pi) -> list[np.ndarray]:
        """Candidates, best first. With `reach`, the scan is roughly in place and moves no further."""
        found = []
        for heading in self._headings(scan, turn):
            turned = self.squared @ pose(heading)
            points = apply(turned, scan.points)
            scores = self.space.scores(points, apply(turned, scan.normals))
            shifts = [self.space.shifts(axis) for axis in range(3)]
            if reach is not None:
                scores[sum(shift**2 for shift in np.ix_(*shifts)) > reach**2] = 0
            for _ in range(PEAKS_A_HEADING):
                peak = np.array(np.unravel_index(scores.argmax(), scores.shape))
                shift = np.array([shifts[axis][peak[axis]] for axis in range(3)])
                if reach is None:
                    shift = self.space.unwrapped(peak, points[:: len(points) // 3000 + 1])
                found.append((scores.max(), self.squared.T @ pose(shift=shift) @ turned))
                around = (peak[:, None] + np.arange(-3, 4)) % np.array(scores.shape)[:, None]
                scores[np.ix_(*around)] = 0
        return [placement for _, placement in sorted(found, key=lambda scored: -scored[0])]

    def _headings(self, scan: Surfels, turn: float) -> list[float]:
        """Those that make walls parallel, then those that make the plans overlap."""
        spectrum = np.fft.rfft(self.facings) * np.conj(np.fft.rfft(facing_histogram(scan.normals[scan.flat])))
        parallel = np.radians(_peaks(np.fft.irfft(spectrum), 4, 8) / 2)
        few = scan[:PLAN_POINTS]
        steps = np.arange(-np.pi, np.pi, HEADING_STEP)
        overlap = np.zeros(len(steps))
        for index in np.flatnonzero(np.abs(steps) <= turn):
            turned = self.squared @ pose(steps[index])
            overlap[index] = self.plan.scores(apply(turned, few.points), apply(turned, few.normals)).max()
        headings: list[float] = []
        for heading in [*parallel, *(parallel - np.pi), *steps[_peaks(overlap, 5, 3)]]:
            is_new = all(np.cos(heading - other) < np.cos(HEADING_STEP) for other in headings)
            if is_new and abs(heading) <= turn:
                headings.append(float(heading))
        return headings
