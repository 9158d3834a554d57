"""Recover tripod positions from a scan that has not been thinned.

A scanner spreads its rays evenly by angle, so the density that it leaves on a surface falls with the square
of the range. The scan is fitted as a mixture of such sources, by maximum likelihood.
"""

import numpy as np

from ..geometry.meshes import dot, lengths
from ..geometry.surfels import nearest
from .sight import Site

SAMPLE_POINTS = 2500
CANDIDATES = 400
MAX_STATIONS = 32
MIN_GAIN = 0.02  # in log-likelihood a point, for one more station
MIN_EVIDENCE = 0.25  # likewise, for all stations over an even density
HUDDLE = 0.6
BANDS = 18  # of elevation
SHARES = np.array([0.02, 0.06, 0.15, 0.4])  # of the points, tried for a new station


class _Mixture:
    def __init__(self, site: Site, returns: np.ndarray) -> None:
        self.site = site
        distance, index = nearest(site.observed.tree, returns, 0.2)
        self.returns = site.observed.scan[index[np.isfinite(distance)]]
        self.area = max(1.0, float(site.observed.areas.sum()))
        self.stray = 0.02 / self.area
        # Rays a steradian, by elevation: to begin with, even but for the 30 degrees that a tripod hides.
        self.profile = np.where(np.arange(BANDS) < BANDS / 6, 0.2, 1.0)
        elevation, azimuth = np.meshgrid(
            (np.arange(BANDS) + 0.5) / BANDS - 0.5, np.arange(12) / 6, indexing="ij"
        )
        elevation, azimuth = np.pi * elevation, np.pi * azimuth + 9 * elevation
        self.solid_angles = np.cos(elevation) * (np.pi / BANDS) * (np.pi / 6)
        level = np.cos(elevation)
        self.directions = np.dstack([level * np.cos(azimuth), level * np.sin(azimuth), np.sin(elevation)])

    def _exposure(self, places: np.ndarray) -> np.ndarray:
        """[place, band]: the solid angle that gives returns, which the sky does not."""
        distance, _ = self.site.index.first_hits(places[:, None, None], self.directions)
        solid = np.isfinite(distance) | ((self.directions[..., 2] < 0) & bool(self.site.ground))
        return np.sum(solid * self.solid_angles, axis=2)

    def _bands(self, places: np.ndarray) -> np.ndarray:
        offsets = self.returns.smoothed - places[:, None]
        elevation = np.arctan2(offsets[..., 2], lengths(offsets[..., :2]))
        return ((elevation / np.pi + 0.5) * BANDS).astype(int).clip(0, BANDS - 1)

    def densities(self, places: np.ndarray, close_together: bool = False) -> np.ndarray:
        """[place, point]: the probability, a square metre, that a ray from the place ends at the point."""
        points, normals = self.returns.smoothed, self.returns.normals
        offsets = points - places[:, None]
        distance, height = lengths(offsets).clip(min=0.3), dot(offsets, normals)
        lifted = points - 0.04 * np.sign(height)[..., None] * normals
        seen = self.site.index.clear(places[:, None], lifted, 0.08)
        facing = np.where(self.returns.flat, np.abs(height) / distance, 0.5).clip(min=0.05)
        # The exposure is coarse, and its noise would drown the differences between neighbouring places.
        total = (self._exposure(places[:1] if close_together else places) @ self.profile).clip(min=1.0)
        return seen * self.profile[self._bands(places)] * facing / distance**2 / total[:, None]

    def likelihood(self, density: np.ndarray) -> np.ndarray:
        return np.log(density + self.stray).mean(axis=-1)

    def climb(
        self, place: np.ndarray, share: float, others: np.ndarray, steps: tuple[float, ...]
    ) -> np.ndarray:
        moves = np.vstack([np.zeros(3), np.eye(3), -np.eye(3)])
        for step in steps:
            scores = self.likelihood(others + share * self.densities(place + step * moves, True))
            # Each axis takes its own best move, unless one alone does better than all together.
            best = np.array([scores[:1].repeat(3), scores[1:4], scores[4:]]).argmax(axis=0)
            together = place + step * np.array([0, 1, -1])[best]
            score = self.likelihood(others + share * self.densities(np.array([place, together]), True))[1]
            place = together if score > scores.max() else place + step * moves[scores.argmax()]
        return place

    def reweigh(self, shares: np.ndarray, densities: np.ndarray) -> np.ndarray:
        """[station, point]: how much of each point is each station's."""
        parts = shares[:, None] * densities
        for _ in range(10):
            parts = shares[:, None] * densities
            parts /= parts.sum(axis=0) + self.stray
            shares = parts.sum(axis=1) / max(parts.sum(), 1e-9)
        return parts

    def learn_profile(self, places: np.ndarray, parts: np.ndarray) -> None:
        """A tripod hides the nadir, and a scanner's rays crowd towards the poles."""
        exposure = self._exposure(places)
        expected = parts.sum(axis=1) / (exposure @ self.profile).clip(min=1.0) @ exposure
        counted = np.bincount(self._bands(places).ravel(), parts.ravel(), BANDS)
        self.profile = (counted + 1) / (expected + 1)


def fit_stations(site: Site, returns: np.ndarray) -> np.ndarray:
    """`returns` is a random sample of the scan as it came. None are found if its density is even."""
    mixture = _Mixture(site, returns[:SAMPLE_POINTS])
    if len(mixture.returns) < CANDIDATES:
        return np.empty((0, 3))
    rng = np.random.default_rng(0)
    # Most points lie close to a station, so places a tripod's height off them make good starts.
    seeds = mixture.returns[:CANDIDATES]
    is_level = np.abs(seeds.normals[:, 2]) > 0.9
    sides = np.where(
        is_level & (rng.random(CANDIDATES) < 0.8),
        np.sign(seeds.normals[:, 2]),
        rng.choice([-1, 1], CANDIDATES),
    )
    candidates = seeds.smoothed + 1.5 * sides[:, None] * seeds.normals
    offers = np.vstack([mixture.densities(batch) for batch in np.array_split(candidates, 8)])

    places, shares = np.empty((0, 3)), np.empty(0)
    density = np.zeros(len(mixture.returns))
    while len(places) < MAX_STATIONS:
        scores = np.array([mixture.likelihood((1 - share) * density + share * offers) for share in SHARES])
        choice, candidate = np.unravel_index(scores.argmax(), scores.shape)
        share = SHARES[choice]
        place = mixture.climb(candidates[candidate], share, (1 - share) * density, (0.8, 0.5, 0.3, 0.15))
        grown = (1 - share) * density + share * mixture.densities(place[None])[0]
        if mixture.likelihood(grown) - mixture.likelihood(density) < MIN_GAIN:
            break
        places, shares = np.vstack([places, place]), np.append((1 - share) * shares, share)
        densities = mixture.densities(places)
        shares = mixture.reweigh(shares, densities).mean(axis=1)
        density = shares @ densities

    even = mixture.likelihood(np.full(1, 1 / mixture.area))
    if mixture.likelihood(density) < even + MIN_EVIDENCE:
        return np.empty((0, 3))
    for steps in [(0.5, 0.25), (0.25, 0.12), (0.12, 0.06)]:
        mixture.learn_profile(places, mixture.reweigh(shares, mixture.densities(places)))
        densities = mixture.densities(places)
        shares = mixture.reweigh(shares, densities).mean(axis=1)
        for number in range(len(places)):
            others = np.delete(shares, number) @ np.delete(densities, number, axis=0)
            places[number] = mixture.climb(places[number], shares[number], others, steps)
            densities[number] = mixture.densities(places[number : number + 1])[0]
    return _unless_one(places, shares, returns)


def _unless_one(places: np.ndarray, shares: np.ndarray, returns: np.ndarray) -> np.ndarray:
    """A scanner whose rays crowd in some direction is fitted as a huddle of stations, and a few strays."""
    middle = np.median(returns[:, :2], axis=0)
    huddled = lengths(places[:, :2] - middle) < HUDDLE
    if shares[huddled].sum() < 0.7 * shares.sum():
        return places
    return np.append(middle, places[np.argmax(shares * huddled), 2])[None]
