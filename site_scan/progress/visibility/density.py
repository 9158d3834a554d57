"""The density of a scan, measured at a sample of places, and as stations would have left it.

A scanner spreads its rays evenly by angle, so the density that it leaves on a surface falls with the square
of the range. Thinning cuts it off at a ceiling, but leaves it as it was on far and slanting surfaces.
"""

import numpy as np

from ..geometry.meshes import dot, lengths
from ..geometry.surfels import nearest, tree_of
from .sight import Probes, Site

MEASURED, GAUGES, EMPTY_GAUGES = 12_000, 2400, 600
NEIGHBOURS = 20
SPARSEST = 8.0  # points a square metre that cannot be told from none
CLEAR_OF_CEILING = 0.55
LOWEST_TRIPOD = 0.4
SCATTER = 0.25  # of the logarithm of a measured density
LOWEST = np.sin(np.radians(-60))  # a tripod hides what is further down


class Gauges:
    """Places on flat surfaces, and places that a station would have left points on but that have none."""

    def __init__(self, site: Site, probes: Probes, returns: np.ndarray) -> None:
        self.site, rng = site, np.random.default_rng(0)
        distance, index = nearest(site.observed.tree, returns[:MEASURED], 0.2)
        index = index[np.isfinite(distance) & site.observed.scan.flat[index]]
        found = site.observed.scan[index]
        radius = np.asarray(tree_of(returns).query(found.points, NEIGHBOURS)[0])[:, -1].clip(0.005, 10)
        density = (NEIGHBOURS - 0.5) / (np.pi * radius**2)
        self.ceiling = float(np.quantile(density, 0.9)) if len(density) else 1.0
        # Most points lie close to a station, or at the ceiling, and the sparse ones say more.
        chosen = np.argsort(rng.exponential(size=len(density)) * density**0.75)[:GAUGES]
        empty = rng.permutation(np.flatnonzero(~probes.scanned))[:EMPTY_GAUGES]
        self.points = np.vstack([found.smoothed[chosen], probes.points[empty]]).astype(np.float32)
        self.normals = np.vstack([found.normals[chosen], probes.normals[empty]]).astype(np.float32)
        self.density = np.append(density[chosen], np.zeros(len(empty))).astype(np.float32)
        self.limit = CLEAR_OF_CEILING * self.ceiling  # a density above this says only that it is above
        self.is_telling = (self.density > 0) & (self.density < self.limit)
        self.is_thinned = self.is_telling.sum() < 0.85 * len(chosen)
        self._level = self._logarithm(self.density)

    def _logarithm(self, density: np.ndarray) -> np.ndarray:
        return np.log(np.minimum(density, self.limit) + SPARSEST)

    def in_view(self, places: np.ndarray) -> np.ndarray:
        """[place, gauge]"""
        places = places.astype(np.float32)
        sides = np.sign(places @ self.normals.T - dot(self.points, self.normals))
        return self.site.index.clear(
            places[:, None], self.points + 0.04 * sides[..., None] * self.normals, 0.08
        )

    def unshaded(self, places: np.ndarray) -> np.ndarray:
        """[place, gauge]: the points a square metre from one ray a square radian, were nothing in the way."""
        offsets = self.points - places[:, None].astype(np.float32)
        distance = lengths(offsets).clip(min=0.3)
        sines = offsets[..., 2] / distance
        # The rays crowd towards the zenith.
        crowding = (sines > LOWEST) / np.sqrt((1 - sines**2).clip(min=0.04))
        return crowding * np.abs(dot(offsets, self.normals)) / distance**3

    def spread(self, places: np.ndarray) -> np.ndarray:
        ground = self.site.ground
        is_possible = ground.clearance(places) > LOWEST_TRIPOD if ground else np.ones(len(places), bool)
        return (self.in_view(places) & is_possible[:, None]) * self.unshaded(places)

    def misfits(self, density: np.ndarray) -> np.ndarray:
        """By how many times its scatter each `density`, once thinned, is over the one that was measured."""
        return (self._logarithm(density / np.sqrt(1 + (density / self.ceiling) ** 2)) - self._level) / SCATTER

    def cost(self, density: np.ndarray) -> np.ndarray:
        """Robust, since shadows are known only roughly."""
        return np.log1p(self.misfits(density) ** 2).mean(axis=-1)
