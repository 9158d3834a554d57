"""A model for a new device, from a few measurements there and what is known of other devices.

Each earlier predictor becomes a guide: its times, the cells that its cliffs divide the settings into, and
the settings that matter to it. A Gaussian process weighs kernels made of these by how well they explain
the new measurements, and trees see the guides' times as further inputs.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from .blend import MAX_HELD_OUT, Estimate
from .forest import FOLDS, Forest, grow
from .gaussian_process import distances, tune

MAX_GUIDES = 8
MAX_POINTS, MAX_TUNING_POINTS = 800, 200
CELL_COUNTS, CELL_TREES = (12, 48), 16
# Logarithms of variances, for the prior: of the common level, of each other kernel, and of the noise.
LEVEL, KERNEL, NOISE, DEVIATION = -2.5, -4.0, -5.0, 1.5
PROCESS_SHARE = 0.35


@dataclass(frozen=True, eq=False)
class Guide:
    times: Forest  # their logarithms, with mean 0 and variance 1
    cells: list[Forest]
    relevance: np.ndarray


def make_guide(features: np.ndarray, log_times: np.ndarray, random: np.random.Generator) -> Guide:
    """From an earlier predictor's estimates for a spread of settings."""
    targets = (log_times - log_times.mean()) / max(log_times.std(), 1e-9)

    def forest(trees: int, leaves: int | None = None) -> Forest:
        return grow(features, targets, random, trees=trees, leaves=leaves, folds=0, tried=1.0)

    cells = [forest(CELL_TREES, count) for count in CELL_COUNTS]
    return Guide(forest(5), cells, np.exp(tune(features, targets)[:-2]))


@dataclass(frozen=True, eq=False)
class _Points:
    """Settings as the guides see them."""

    features: np.ndarray
    times: np.ndarray  # [point, guide]
    cells: list[list[np.ndarray]]  # [guide][size of cell][tree, point]

    @classmethod
    def of(cls, guides: list[Guide], features: np.ndarray) -> "_Points":
        times = np.column_stack([guide.times.votes(features).mean(axis=0) for guide in guides])
        return cls(features, times, [[forest.votes(features) for forest in guide.cells] for guide in guides])

    @property
    def tree_inputs(self) -> np.ndarray:
        return np.column_stack([self.features, self.times, self.times])  # twice, to be tried more often


def _matern(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    apart = distances(first, second)
    return (1 + apart) * np.exp(-apart)


def _kernels(guides: list[Guide], first: _Points, second: _Points) -> Iterator[np.ndarray]:
    relevance = np.exp(np.mean([np.log(guide.relevance) for guide in guides], axis=0))
    nearby = _matern(first.features * relevance, second.features * relevance)
    yield np.ones_like(nearby)
    yield first.features @ second.features.T / len(relevance)
    yield nearby
    yield nearby * _matern(0.7 * first.times, 0.7 * second.times)
    for index, guide in enumerate(guides):
        times, other_times = first.times[:, index, None], second.times[:, index, None]
        yield times * other_times.T  # in proportion to the guide's
        yield times * other_times.T * nearby  # in a proportion that varies
        yield _matern(times, other_times)  # any curve of the guide's
        yield _matern(first.features * guide.relevance, second.features * guide.relevance)
        for cells, other_cells in zip(first.cells[index], second.cells[index], strict=True):
            shared = np.zeros(nearby.shape, np.uint8)
            for leaves, other_leaves in zip(cells, other_cells, strict=True):
                shared += leaves[:, None] == other_leaves
            yield shared / len(cells)


@dataclass(frozen=True, eq=False)
class GuidedProcess:
    """`weights` are the kernels' variances, and last that of the noise."""

    guides: list[Guide]
    weights: np.ndarray
    points: np.ndarray
    targets: np.ndarray

    @classmethod
    def prior(cls, guides: list[Guide]) -> "GuidedProcess":
        nothing = np.zeros((1, len(guides[0].relevance)))
        count = len(list(_kernels(guides, *[_Points.of(guides, nothing)] * 2)))
        return cls(guides, np.exp([LEVEL, *[KERNEL] * (count - 1), NOISE]), nothing[:0], np.zeros(0))

    @property
    def noise(self) -> float:
        return float(self.weights[-1]) + 1e-6

    def _kernel(self, first: _Points, second: _Points) -> np.ndarray:
        total = np.zeros((len(first.features), len(second.features)))
        for weight, kernel in zip(self.weights, _kernels(self.guides, first, second), strict=False):
            total += weight * kernel
        return total

    @cached_property
    def _measured(self) -> _Points:
        return _Points.of(self.guides, self.points)

    @cached_property
    def _precision(self) -> np.ndarray:
        return np.linalg.inv(
            self._kernel(self._measured, self._measured) + self.noise * np.eye(len(self.points))
        )

    def mean(self, points: _Points) -> np.ndarray:
        return self._kernel(points, self._measured) @ (self._precision @ self.targets)

    def covariance(self, features: np.ndarray) -> np.ndarray:
        points = _Points.of(self.guides, features)
        prior = self._kernel(points, points)
        if not len(self.points):
            return prior
        across = self._kernel(points, self._measured)
        return prior - across @ self._precision @ across.T

    def left_out(self) -> np.ndarray:
        return self.targets - self._precision @ self.targets / np.diag(self._precision)

    def fitted(self, features: np.ndarray, targets: np.ndarray) -> "GuidedProcess":
        """With the most probable weights, of which this process's are the prior means."""
        from scipy.linalg import cho_factor, cho_solve
        from scipy.optimize import minimize

        points, some = _Points.of(self.guides, features[:MAX_TUNING_POINTS]), targets[:MAX_TUNING_POINTS]
        identity, means = np.eye(len(some)), np.log(self.weights)
        kernels = np.array([*_kernels(self.guides, points, points), identity])

        def surprise(logarithms: np.ndarray) -> tuple[float, np.ndarray]:
            weights, strain = np.exp(logarithms), (logarithms - means) / DEVIATION
            factor = cho_factor(np.tensordot(weights, kernels, 1) + 1e-6 * identity, lower=True)
            precision = cho_solve(factor, identity)
            pull = precision @ some
            value = some @ pull / 2 + np.log(np.diag(factor[0])).sum() + strain @ strain / 2
            slopes = weights * np.tensordot(kernels, precision - np.outer(pull, pull), 2) / 2
            return float(value), slopes + strain / DEVIATION

        bounds = [(-14, 5)] * len(means)
        best = minimize(
            surprise, means, jac=True, method="L-BFGS-B", bounds=bounds, options={"maxiter": 25}
        ).x
        return replace(self, weights=np.exp(best), points=features[:MAX_POINTS], targets=targets[:MAX_POINTS])


@dataclass(frozen=True, eq=False)
class Carried:
    """One forest learns the times. The other learns what a weighted sum of the guides leaves of them."""

    process: GuidedProcess
    forests: list[Forest]
    slopes: np.ndarray
    centre: float

    def predict(self, features: np.ndarray) -> Estimate:
        points = _Points.of(self.process.guides, features)
        return self._combine(
            self.process.mean(points),
            [forest.votes(points.tree_inputs) for forest in self.forests],
            points.times,
        )

    def _combine(self, smooth: np.ndarray, votes: list[np.ndarray], guided: np.ndarray) -> Estimate:
        ordered = np.sort(np.vstack([votes[0], votes[1] + guided @ self.slopes]), axis=0)
        # The time with the least relative error is the median of the votes, each weighted by its inverse.
        weights = np.cumsum(np.exp(ordered[0] - ordered), axis=0)
        stepped = np.take_along_axis(ordered, (weights < weights[-1] / 2).sum(axis=0)[None], axis=0)[0]
        spread = np.sqrt(ordered.var(axis=0) + (smooth - stepped) ** 2 / 4 + self.process.noise)
        return self.centre + PROCESS_SHARE * smooth + (1 - PROCESS_SHARE) * stepped, spread


def fit_carried(
    prior: GuidedProcess, features: np.ndarray, times: np.ndarray, random: np.random.Generator
) -> tuple[Carried, Estimate]:
    """The model, and its estimates for the first measurements, each made without that measurement."""
    centre = float(np.log(times).mean())
    targets, points = np.log(times) - centre, _Points.of(prior.guides, features)
    process, inputs, guided = prior.fitted(features, targets), points.tree_inputs, points.times
    slopes = np.linalg.solve(guided.T @ guided + 3 * np.eye(guided.shape[1]), guided.T @ targets)
    both = targets, targets - guided @ slopes
    # With so few measurements the trees that predict see them all, and others give the held-out errors.
    carried = Carried(
        process, [grow(inputs, part, random, trees=60, folds=0) for part in both], slopes, centre
    )
    partial = [grow(inputs, part, random) for part in both]
    smooth = process.left_out()
    if len(rest := features[MAX_POINTS:MAX_HELD_OUT]):
        smooth = np.append(smooth, process.mean(_Points.of(prior.guides, rest)))
    estimates = np.empty((2, len(smooth)))
    for fold in range(FOLDS):
        rows = slice(fold, len(smooth), FOLDS)
        votes = [forest.votes(inputs[rows], slice(fold, None, FOLDS)) for forest in partial]
        estimates[:, rows] = carried._combine(smooth[rows], votes, guided[rows])
    return carried, (estimates[0], estimates[1])
