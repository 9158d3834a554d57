"""Which candidates to measure next."""

import numpy as np

from .blend import Blend
from .carried import Carried, GuidedProcess
from .choices import Strategy
from .ensemble import Ensemble
from .gaussian_process import GaussianProcess

POOL = 800
GAMMA = 3  # sharpens the contrast between more and less disputed candidates


def choose(
    strategy: Strategy,
    ensemble: Ensemble,
    candidates: np.ndarray,
    success: np.ndarray,
    count: int,
    random: np.random.Generator,
) -> np.ndarray:
    """Indices of `count` candidates, which come in random order. `success` is their chance to run."""
    if strategy == Strategy.passive or count >= len(candidates):
        return np.arange(min(count, len(candidates)))
    disagreement = ensemble.estimate(candidates)[1]
    member = ensemble.members[0]
    if strategy == Strategy.pool and isinstance(member, Blend | Carried) and len(candidates) <= POOL:
        disputed = disagreement if isinstance(member, Blend) else None
        return most_informative(member.process, candidates, disputed, success, count)
    weights = (disagreement / disagreement.max()) ** GAMMA * success + 1e-12
    if strategy == Strategy.search:
        return _search(weights, count, random)
    return random.choice(len(weights), count, replace=False, p=weights / weights.sum())


def most_informative(
    process: GaussianProcess | GuidedProcess,
    candidates: np.ndarray,
    disagreement: np.ndarray | None,
    success: np.ndarray,
    count: int,
) -> np.ndarray:
    """Take, one after another, the candidate that would settle the most disagreement across the pool.

    The most disputed candidates themselves are mostly corners, and neighbours of each other.
    """
    covariance = process.covariance(candidates)
    noise = process.noise
    own = np.sqrt(np.diag(covariance).clip(0) + noise)
    importance = success if disagreement is None else success * disagreement / own
    chosen: list[int] = []
    for _ in range(count):
        gains = success * (importance @ covariance**2) / (np.diag(covariance).clip(0) + noise)
        gains[chosen] = -1
        best = int(np.argmax(gains))
        chosen.append(best)
        covariance -= np.outer(covariance[best], covariance[best] / (max(covariance[best, best], 0) + noise))
    return np.array(chosen)


def _search(weights: np.ndarray, count: int, random: np.random.Generator) -> np.ndarray:
    """Stream candidates past `count` bins. The more disputed replace a bin's content more readily."""
    bins = np.arange(count)
    for candidate in range(count, len(weights)):
        slot = random.integers(count)
        improvement = weights[candidate] / (weights[candidate] + weights[bins[slot]])
        if random.random() < improvement * min(1, GAMMA * count / candidate):
            bins[slot] = candidate
    return bins
