"""The learnt model: its members, their disagreement, and intervals calibrated on held-out errors."""

import math
from dataclasses import dataclass

import numpy as np

from .blend import MAX_HELD_OUT, Blend, Estimate, fit_blend
from .carried import Carried, GuidedProcess, fit_carried
from .choices import Loss, Model
from .networks import Networks, fit_networks

COVERAGE = 0.9
CHUNK = 2048


@dataclass(frozen=True, eq=False)
class Ensemble:
    """One member for each loss. `reach` turns a spread into half a 90% interval, in logarithms."""

    members: list[Blend | Networks | Carried]
    reach: float
    median_error: float  # relative, on held-out measurements
    mean_error: float

    def estimate(self, features: np.ndarray) -> Estimate:
        """The logarithm of each time, and the ensemble's disagreement about it."""
        chunks = [
            _pooled([member.predict(features[start : start + CHUNK]) for member in self.members])
            for start in range(0, len(features), CHUNK)
        ]
        means, spreads = np.concatenate(chunks, axis=1)
        return means, spreads

    def predict(self, features: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Times, and the ends of their intervals."""
        means, spreads = self.estimate(features)
        # A held-out network stands alone and has no disagreement to calibrate, so its width is constant.
        half = self.reach * (1 if isinstance(self.members[0], Networks) else spreads)
        times, lows, highs = np.exp(np.clip([means, means - half, means + half], -300, 300))
        return times, lows, highs


def _pooled(estimates: list[Estimate]) -> Estimate:
    means, spreads = np.array(estimates).transpose(1, 0, 2)
    return means.mean(axis=0), np.sqrt((spreads**2).mean(axis=0) + means.var(axis=0))


def fit_ensemble(
    features: np.ndarray,
    times: np.ndarray,
    model: Model,
    loss: Loss,
    random: np.random.Generator,
    previous: Ensemble | None = None,
    prior: GuidedProcess | None = None,
) -> Ensemble:
    shuffled = random.permutation(len(times))  # members take folds and subsets by position
    features, times = features[shuffled], times[shuffled]
    members, estimates = [], []
    for index, relative in enumerate((True, False) if loss == Loss.dual else (loss == Loss.relative,)):
        if prior:
            member, estimate = fit_carried(prior, features, times, random)
        elif model == Model.mlp:
            member, estimate = fit_networks(features, times, relative, random)
        else:
            earlier = previous.members[index] if previous else None
            member, estimate = fit_blend(
                features, times, relative, random, earlier if isinstance(earlier, Blend) else None
            )
        members.append(member)
        estimates.append((estimate[0][:MAX_HELD_OUT], estimate[1][:MAX_HELD_OUT]))
    means, spreads = _pooled(estimates)
    misses = means - np.log(times[:MAX_HELD_OUT])
    return Ensemble(members, **calibration(misses, np.ones(len(misses)) if model == Model.mlp else spreads))


def calibration(misses: np.ndarray, spreads: np.ndarray) -> dict[str, float]:
    """An ensemble's reach and errors, from the logarithms by which it missed held-out times."""
    scores, errors = np.sort(np.abs(misses) / spreads), np.abs(np.expm1(misses))
    reach = scores[min(len(scores), math.ceil(COVERAGE * (len(scores) + 1))) - 1]
    return {
        "reach": float(reach),
        "median_error": float(np.median(errors)),
        "mean_error": float(errors.mean()),
    }
