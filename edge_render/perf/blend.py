"""The default ensemble: a Gaussian process for smooth trends, and a forest for cliffs."""

from dataclasses import dataclass

import numpy as np

from .forest import Forest, grow
from .gaussian_process import MAX_POINTS, GaussianProcess, tune

SHARES = np.linspace(0, 1, 11)
MAX_HELD_OUT = 5000

Estimate = tuple[np.ndarray, np.ndarray]  # the logarithm of a time, and its spread


@dataclass(frozen=True, eq=False)
class Blend:
    """With `relative` it fits the logarithm of time, and otherwise time itself."""

    process: GaussianProcess
    forest: Forest
    share: float  # the process's
    relative: bool
    centre: float
    scale: float
    floor: float

    def predict(self, features: np.ndarray) -> Estimate:
        return self._combine(self.process.predict(features), self.forest.predict(features))

    def _combine(self, smooth: Estimate, stepped: Estimate) -> Estimate:
        mean = self.share * smooth[0] + (1 - self.share) * stepped[0]
        variance = self.share * smooth[1] + (1 - self.share) * (stepped[1] + self.process.noise)
        variance += self.share * (1 - self.share) * (smooth[0] - stepped[0]) ** 2
        mean, spread = self.centre + self.scale * mean, self.scale * np.sqrt(variance)
        if self.relative:
            return mean, spread
        mean = np.maximum(mean, self.floor)
        return np.log(mean), np.log1p(spread / mean)


def fit_blend(
    features: np.ndarray,
    times: np.ndarray,
    relative: bool,
    random: np.random.Generator,
    previous: Blend | None,
) -> tuple[Blend, Estimate]:
    """The model, and its estimates for the first measurements, each made without that measurement."""
    targets = np.log(times) if relative else times
    centre, scale = float(targets.mean()), float(max(targets.std(), 1e-9 * np.abs(targets).max(), 1e-30))
    targets = (targets - centre) / scale
    tuning = tune(features, targets, previous.process.tuning if previous else None)
    process = GaussianProcess(features[:MAX_POINTS], targets[:MAX_POINTS], tuning)
    forest = grow(features, targets, random)

    rest = process.predict(features[MAX_POINTS:MAX_HELD_OUT])
    means, variances = (np.concatenate(parts) for parts in zip(process.left_out(), rest, strict=True))
    stepped = forest.left_out(features[:MAX_HELD_OUT])
    errors = np.abs(np.outer(SHARES, means) + np.outer(1 - SHARES, stepped[0]) - targets[:MAX_HELD_OUT])
    # The process was tuned on these points, which flatters it: leave an even split only for a clear gain.
    share = SHARES[np.argmin(errors.mean(axis=1) * (1 + (SHARES - 0.5) ** 2))]
    blend = Blend(process, forest, float(share), relative, centre, scale, float(times.min()) / 2)
    return blend, blend._combine((means, variances), stepped)
