"""Recover tripod positions from the density of a scan, thinned or not.

Stations are added one by one where they best explain the density and its shadows, then moved together.
"""

from copy import copy

import numpy as np

from ..geometry.meshes import lengths
from ..survey.lone_station import lone_station
from .density import Gauges
from .sight import Probes, Site

MIN_GAUGES = 300
MAX_STATIONS = 32
CANDIDATES, FRESH_CANDIDATES = 200, 30
MIN_GAIN = 0.012  # in cost, for one more station
MIN_EXPLAINED, WELL_EXPLAINED = 0.55, 0.75  # of the gauges below the ceiling
MAX_UNCERTAINTY = 0.3  # metres
HUDDLE = 1.0
MOVES = np.vstack([np.zeros(3), np.eye(3), -np.eye(3)])
NONE_FOUND = np.empty((0, 3)), np.empty(0, bool)


def fit_stations(site: Site, probes: Probes, returns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The stations, and which of them the density fixes well. None are found if it is even.

    `returns` is a random sample of the scan as it came.
    """
    gauges = Gauges(site, probes, returns)
    if gauges.is_telling.sum() < MIN_GAUGES:
        return NONE_FOUND
    rough = _Fit(gauges)
    fit = rough.at(0.7 * rough.rays)
    # Too low a resolution is made up for with more stations, and no small step leads back from there.
    for _ in range(4):
        finer = rough.at(2 * fit.rays)
        if finer.penalised_cost() >= fit.penalised_cost():
            break
        fit = finer
    if not len(fit.settled().places):
        return NONE_FOUND
    # A scanner whose rays crowd in some direction is fitted as a huddle of stations, and a few strays.
    if (lone := lone_station(returns[:100_000])) is not None:
        distance = lengths((fit.places - lone)[:, :2])
        if distance.min() < HUDDLE:
            return np.append(lone[:2], fit.places[distance.argmin(), 2])[None], np.ones(1, bool)
    # Too high a one is made up for with stations that are further off.
    for factor in (0.7, 0.4, 0.8):
        if fit.explained < (WELL_EXPLAINED if gauges.is_thinned else MIN_EXPLAINED):
            fit = min(fit, rough.at(factor * fit.rays).settled(), key=_Fit.penalised_cost)
    if fit.explained < MIN_EXPLAINED:
        return NONE_FOUND
    is_sure = fit.uncertainties() < MAX_UNCERTAINTY
    return (fit.places, is_sure) if is_sure.mean() > 0.4 else NONE_FOUND


class _Fit:
    """The stations of one survey share a resolution: `rays` a square radian."""

    def __init__(self, gauges: Gauges) -> None:
        self.gauges, self.rng = gauges, np.random.default_rng(0)
        self.places, self.spreads = np.empty((0, 3)), np.empty((0, len(gauges.points)), np.float32)
        self.rays = 1.0
        self.candidates = self._proposed(CANDIDATES)
        self.offers = gauges.spread(self.candidates)
        ladder = np.median(gauges.density[gauges.is_telling]) * 2.0 ** np.arange(2, 12)
        self.rays = float(min(ladder, key=self._rough_cost))

    @property
    def density(self) -> np.ndarray:
        return self.rays * self.spreads.sum(axis=0)

    @property
    def explained(self) -> float:
        return float(np.mean(np.abs(self.gauges.misfits(self.density)[self.gauges.is_telling]) < 1))

    def _rough_cost(self, rays: float) -> float:
        """Of a few of the candidates as they are, at that resolution."""
        offers, density = float(rays) * self.offers[:120], np.zeros_like(self.density)
        for _ in range(8):
            costs = self.gauges.cost(density + offers)
            is_useful = costs < self.gauges.cost(density)
            if not is_useful.any():
                break
            density, offers = density + offers[costs.argmin()], offers[is_useful]
        return float(self.gauges.cost(density))

    def _proposed(self, count: int) -> np.ndarray:
        """Places about a tripod's height off the surfaces that are denser than is yet explained."""
        gauges, rng = self.gauges, self.rng
        want = (np.minimum(gauges.density, gauges.limit) - self.density).astype(float).clip(min=1e-6) ** 1.5
        chosen = rng.choice(len(want), count, p=want / want.sum())
        normals = gauges.normals[chosen]
        is_floor = (np.abs(normals[:, 2]) > 0.9) & (rng.random(count) < 0.7)
        sides = np.where(is_floor, np.sign(normals[:, 2]), rng.choice([-1, 1], count))
        lifts = (sides * rng.uniform(1, 2.2, count))[:, None] * normals
        return gauges.points[chosen] + lifts + rng.normal(0, [0.5, 0.5, 0], (count, 3))

    def at(self, rays: float) -> "_Fit":
        """A first fit, starting from that resolution."""
        other = copy(self)
        other.rays = rays
        other.improve((0.6, 0.3))
        return other

    def settled(self) -> "_Fit":
        for steps in [(0.4, 0.2), (0.2, 0.1)]:
            self.improve(steps)
        return self

    def penalised_cost(self) -> float:
        count = len(self.places)
        return float(self.gauges.cost(self.density) + 2 * MIN_GAIN * count + 0.1 * np.log1p(count))

    def improve(self, steps: tuple[float, ...]) -> None:
        self.grow()
        if len(self.places):
            self.move_together()
            self.move_each(steps)
            self.prune()

    def grow(self) -> None:
        failures = 0
        while len(self.places) < MAX_STATIONS and failures < 2:
            fresh, density = self._proposed(FRESH_CANDIDATES), self.density
            candidates = np.vstack([self.candidates, fresh])
            offers = np.vstack([self.offers, self.gauges.spread(fresh)])
            best, *rest = np.argsort(self.gauges.cost(density + self.rays * offers))[:CANDIDATES]
            self.candidates, self.offers = candidates[rest], offers[rest]
            place, spread = self._climb(candidates[best], density, (0.8, 0.4))
            if self.gauges.cost(density) - self.gauges.cost(density + self.rays * spread) < MIN_GAIN:
                failures += 1
            else:
                self.places, self.spreads = np.vstack([self.places, place]), np.vstack([self.spreads, spread])

    def _climb(
        self, place: np.ndarray, others: np.ndarray, steps: tuple[float, ...]
    ) -> tuple[np.ndarray, np.ndarray]:
        spread = np.empty(0)
        for step in steps:
            tries = place + step * MOVES
            spreads = self.gauges.spread(tries)
            costs = self.gauges.cost(others + self.rays * spreads)
            # Each axis takes its own best move, unless one alone does better than all together.
            ways = np.array([costs[:1].repeat(3), costs[1:4], costs[4:]]).argmin(axis=0)
            place = place + step * np.array([0, 1, -1])[ways]
            spread = self.gauges.spread(place[None])[0]
            if self.gauges.cost(others + self.rays * spread) > costs.min():
                place, spread = tries[costs.argmin()], spreads[costs.argmin()]
        return place, spread

    def move_each(self, steps: tuple[float, ...]) -> None:
        for number, place in enumerate(self.places):
            others = self.rays * np.delete(self.spreads, number, axis=0).sum(axis=0)
            self.places[number], self.spreads[number] = self._climb(place, others, steps)

    def move_together(self) -> None:
        """Gauss-Newton steps in all the places and the resolution."""
        for _ in range(3):
            covariance, gradient = self._linearised()
            step = -covariance @ gradient
            self.places = self.places + step[:-1].reshape(-1, 3).clip(-0.5, 0.5)
            self.rays *= float(np.exp(step[-1].clip(-0.3, 0.3)))
            self.spreads = self.gauges.spread(self.places)

    def uncertainties(self) -> np.ndarray:
        """Metres, for each station."""
        return np.sqrt(self._linearised()[0].diagonal()[:-1].reshape(-1, 3).sum(axis=1))

    def _linearised(self) -> tuple[np.ndarray, np.ndarray]:
        """The covariance of the unknowns and the cost's gradient, with the shadows held where they are."""
        gauges, density, nudge = self.gauges, self.density, 0.02
        misfits, more = gauges.misfits(density), 0.01 * (density + 1)
        moved = np.stack([gauges.unshaded(self.places + nudge * axis) for axis in np.eye(3)], axis=1)
        slopes = (moved - self.spreads[:, None]) * (moved * self.spreads[:, None] > 0) * self.rays / nudge
        slopes = np.vstack([*slopes, density]) * (gauges.misfits(density + more) - misfits) / more
        weighted = slopes / (1 + misfits**2)
        return np.linalg.inv(weighted @ slopes.T + 4 * np.eye(len(slopes))), weighted @ misfits

    def prune(self) -> None:
        while len(self.places) > 1:
            without = (self.density - self.rays * self.spreads).clip(min=0)
            losses = self.gauges.cost(without) - self.gauges.cost(self.density)
            if losses.min() > MIN_GAIN:
                break
            kept = np.arange(len(losses)) != losses.argmin()
            self.places, self.spreads = self.places[kept], self.spreads[kept]
