"""A Gaussian process: a linear trend, plus a Matérn 3/2 kernel with a length for each feature."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

MAX_POINTS = 1500
MAX_TUNING_POINTS = 400
TREND = 0.3  # the prior variance of the linear part, relative to that of the targets
# Log-normal priors: most features matter little, and measurements are good but not perfect.
PRIOR_MEANS = {"relevance": -2.5, "signal": 0.0, "noise": -4.0}
PRIOR_DEVIATIONS = {"relevance": 1.5, "signal": 1.5, "noise": 1.5}
ROWS_AT_ONCE = 64  # of a kernel matrix, so that its passes stay in the cache
BLOCK = 128  # rows of a triangular matrix in one product


def distances(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    squares = -2 * first @ second.T
    squares += np.einsum("ij,ij->i", first, first)[:, None]
    squares += np.einsum("ij,ij->i", second, second)
    return np.sqrt(np.abs(squares, out=squares), out=squares)


def _trend(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    products = (TREND / first.shape[1] * first) @ second.T
    products += TREND
    return products


@dataclass(frozen=True, eq=False)
class GaussianProcess:
    """Targets have mean 0 and variance 1. `tuning` holds the logs of the relevances, signal and noise."""

    points: np.ndarray
    targets: np.ndarray
    tuning: np.ndarray

    @property
    def noise(self) -> float:
        return float(np.exp(self.tuning[-1])) + 1e-6

    def kernel(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        relevance = np.exp(self.tuning[:-2])
        scaled = np.asfortranarray(second * relevance)
        result = _trend(first, second)
        for start in range(0, len(first), ROWS_AT_ONCE):
            rows = slice(start, start + ROWS_AT_ONCE)
            apart = distances(first[rows] * relevance, scaled)
            decay = np.exp(self.tuning[-2] - apart)
            apart += 1
            result[rows] += np.multiply(apart, decay, out=decay)
        return result

    @cached_property
    def _factor(self) -> np.ndarray:
        """Cholesky's, of the measurements' covariance."""
        return np.linalg.cholesky(
            self.kernel(self.points, self.points) + self.noise * np.eye(len(self.points))
        )

    @cached_property
    def _whitening(self) -> np.ndarray:
        return np.linalg.inv(self._factor)

    @cached_property
    def _weights(self) -> np.ndarray:
        return self._whitening.T @ (self._whitening @ self.targets)

    def predict(self, features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mean, and the variance of a new measurement."""
        across = self.kernel(features, self.points)
        prior = np.exp(self.tuning[-2]) + TREND * (1 + (features**2).mean(axis=1))
        return across @ self._weights, np.maximum(prior - self._explained(across), 0) + self.noise

    def _explained(self, across: np.ndarray) -> np.ndarray:
        """The variance that the measurements account for, which is most of a prediction's cost.

        The first block of them accounts for so much that float32 is fine enough for what they leave.
        """
        first = across[:, :BLOCK] @ self._whitening[:BLOCK, :BLOCK].T
        explained = np.einsum("ij,ij->i", first, first)
        left = first @ self._factor[BLOCK:, :BLOCK].T
        left = np.subtract(across[:, BLOCK:], left, out=left).astype(np.float32)
        whitening = self._whitening[BLOCK:, BLOCK:]
        for stop in range(BLOCK, len(self.points), BLOCK):
            whitened = left[:, :stop] @ whitening[stop - BLOCK : stop, :stop].T.astype(np.float32)
            explained += np.einsum("ij,ij->i", whitened, whitened)
        return explained

    def covariance(self, features: np.ndarray) -> np.ndarray:
        whitened = self.kernel(features, self.points) @ self._whitening.T
        return self.kernel(features, features) - whitened @ whitened.T

    def left_out(self) -> tuple[np.ndarray, np.ndarray]:
        """What `predict` would give for each of its own points, had that one not been measured."""
        variances = 1 / (self._whitening**2).sum(axis=0)
        return self.targets - self._weights * variances, variances


def tune(points: np.ndarray, targets: np.ndarray, start: np.ndarray | None = None) -> np.ndarray:
    """The most probable tuning, given the measurements."""
    from scipy.linalg import cho_factor, cho_solve
    from scipy.optimize import minimize

    points, targets = points[:MAX_TUNING_POINTS], targets[:MAX_TUNING_POINTS]
    repeats = (points.shape[1], 1, 1)
    means, deviations = (
        np.repeat(list(prior.values()), repeats) for prior in (PRIOR_MEANS, PRIOR_DEVIATIONS)
    )
    identity, trend = np.eye(len(points)), _trend(points, points)

    def surprise(tuning: np.ndarray) -> tuple[float, np.ndarray]:
        signal, noise = np.exp(tuning[-2:])
        scaled = points * np.exp(tuning[:-2])
        apart = distances(scaled, scaled)
        decay = signal * np.exp(-apart)
        matern = (1 + apart) * decay
        factor = cho_factor(matern + trend + (noise + 1e-6) * identity, lower=True)
        precision = cho_solve(factor, identity)
        weights = precision @ targets
        excess = precision - np.outer(weights, weights)
        pull = excess * decay
        by_relevance = ((pull @ scaled) * scaled).sum(axis=0) - pull.sum(axis=1) @ scaled**2
        gradient = np.append(by_relevance, [(excess * matern).sum() / 2, noise * np.trace(excess) / 2])
        strain = (tuning - means) / deviations
        value = targets @ weights / 2 + np.log(np.diag(factor[0])).sum() + strain @ strain / 2
        return float(value), gradient + strain / deviations

    first = means if start is None else start
    bounds = [(-12, 5)] * len(means)
    return minimize(surprise, first, jac=True, method="L-BFGS-B", bounds=bounds, options={"maxiter": 30}).x
