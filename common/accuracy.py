"""An accuracy with what it rests on: the number of samples, and a 95% confidence interval."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

Z = 1.959964  # the normal distribution's 97.5th percentile


@dataclass(frozen=True)
class Accuracy:
    value: float
    samples: int
    interval: tuple[float, float]

    @classmethod
    def of(cls, right: float, samples: int) -> "Accuracy":
        """Of independent samples."""
        return cls(float(right / samples), int(samples), _wilson(right / samples, samples))

    @classmethod
    def of_groups(cls, right: ArrayLike, samples: ArrayLike) -> "Accuracy":
        """From the counts of each recording, speaker or scene, whose samples tend to fail together.

        They count as the number of independent samples that would vary as much (Kish's design effect).
        Where no spread shows, each group counts once.
        """
        right, samples = np.asarray(right, float), np.asarray(samples, float)
        total, groups = samples.sum(), np.count_nonzero(samples)
        share = float(right.sum() / total)
        variance = np.sum((right - share * samples) ** 2) / total**2 * groups / max(1, groups - 1)
        independent = np.clip(share * (1 - share) / variance, groups, total) if variance > 1e-20 else groups
        return cls(share, int(total), _wilson(share, float(independent)))

    def __str__(self) -> str:
        return self.describe()

    def describe(self, noun: str = "samples") -> str:
        return f"{self.value:.2%} of {self.samples:,} {noun} {show_interval(self.interval)}"


def show_interval(interval: tuple[float, float]) -> str:
    return f"(95% interval {interval[0]:.1%} to {interval[1]:.1%})"


def _wilson(share: float, samples: float) -> tuple[float, float]:
    """Unlike the usual plus or minus, Wilson's interval holds for few samples and near 100%."""
    middle = share + Z**2 / (2 * samples)
    half = Z * math.sqrt(share * (1 - share) / samples + Z**2 / (4 * samples**2))
    scale = 1 + Z**2 / samples
    return max(0.0, float((middle - half) / scale)), min(1.0, float((middle + half) / scale))
