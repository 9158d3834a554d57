"""How much of an element is there, from the places that have points and those that were seen through."""

import numpy as np

from ..geometry.surfels import nearest, tree_of
from .findings import Finding

LEVEL_SCALE = 0.25  # walls rise in courses, so what is beside a place says more than what is above it
NARROW_GAP = 1.0


def unbuilt_places(finding: Finding, entered: np.ndarray) -> np.ndarray:
    """Of the samples that rays `entered`, those that are not openings, shadows or dark patches."""
    empty = entered & ~finding.backed
    if not empty.any():
        return empty
    return empty & (~_is_spanned(finding) if finding.solid.is_upright else _is_wide(finding, empty))


def _is_spanned(finding: Finding) -> np.ndarray:
    """Which samples have a course of the wall above them. Nothing is built in mid-air."""
    solid, feet = finding.solid, finding.core.few(5000).feet
    points = solid.samples[0]
    plan = np.floor(np.vstack([points, feet])[:, :2] / 0.4).astype(int)
    _, columns = np.unique(plan[:, 0] * 2**20 + plan[:, 1], return_inverse=True)
    of_samples, of_feet = columns[: len(points)], columns[len(points) :]
    # The height that a tenth of each column's points lie above, so that strays do not count.
    order = np.lexsort((feet[:, 2], of_feet))
    counts = np.bincount(of_feet, minlength=columns.max() + 1)
    chosen = order[(np.cumsum(counts) - 1 - np.maximum(2, counts // 10)).clip(min=0)]
    tops = np.where(counts > 4, feet[chosen, 2], -np.inf)
    return tops[of_samples] > points[:, 2]


def _is_wide(finding: Finding, empty: np.ndarray) -> np.ndarray:
    """Which samples are in a gap too wide to be a hatch, or the space between a scanner's rings."""
    points = finding.solid.samples[0]
    reach = min(NARROW_GAP, finding.solid.size.max() / 4) / 2
    deep = empty & np.isinf(nearest(tree_of(finding.core.few(5000).feet), points, reach)[0])
    return np.isfinite(nearest(tree_of(points[deep]), points, 1.5 * reach)[0]) if deep.any() else deep


def completeness(finding: Finding, empty: np.ndarray) -> float:
    """The share of its volume that is there. A place that nobody saw is taken to be like the nearest seen."""
    if not empty.any():
        return 1.0
    solid = finding.solid
    points, normals = solid.samples
    scale = np.array([LEVEL_SCALE, LEVEL_SCALE, 1]) if solid.is_upright else np.ones(3)
    built, gaps = finding.core.few(3000).feet * scale, points[empty] * scale
    to_built, to_gap = (nearest(tree_of(known), points * scale, np.inf)[0] for known in (built, gaps))
    # A sample counts as empty only at a distance from the points, so the true edge lies nearer to them.
    is_built = to_built < 0.4 * to_gap
    if not solid.is_upright:  # whole rooms of a floor may be out of sight
        is_built |= to_built < to_gap - NARROW_GAP / 2
    main = np.abs(normals @ solid.axes[0]) > 0.7
    return float(is_built[main].mean() if main.mean() > 0.4 else is_built.mean())
