"""Average precision at an overlap of 0.5, by COCO's rules."""

from collections.abc import Callable, Sequence

import numpy as np

from .annotations import TrueBox

LEAST_OVERLAP = 0.5
RECALLS = np.linspace(0, 1, 101)

# From found boxes [n, 4], true boxes [m, 4] and which of those are crowds, to [n, m].
Overlap = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]


def intersection_over_union(found: np.ndarray, true: np.ndarray, is_crowd: np.ndarray) -> np.ndarray:
    sides = np.minimum(found[:, None, 2:], true[:, 2:]) - np.maximum(found[:, None, :2], true[:, :2])
    shared = np.maximum(sides, 0).prod(axis=-1)
    own, other = ((boxes[:, 2:] - boxes[:, :2]).prod(axis=-1) for boxes in (found, true))
    union = np.where(is_crowd, own[:, None], own[:, None] + other - shared)
    return shared / np.maximum(union, 1e-30)


def centre_inside(found: np.ndarray, true: np.ndarray, is_crowd: np.ndarray) -> np.ndarray:
    """For a detector that predicts no size."""
    centres = (found[:, None, :2] + found[:, None, 2:]) / 2
    return ((centres >= true[:, :2]) & (centres <= true[:, 2:])).all(axis=-1).astype(float)


def average_precision(
    found: Sequence[np.ndarray], truths: Sequence[Sequence[TrueBox]], overlap: Overlap
) -> float | None:
    """Of one class, or None if it has no true box. `found` has rows of score and corners, best first."""
    wanted = sum(not (box.is_crowd or box.is_difficult) for boxes in truths for box in boxes)
    judged = [
        pair for rows, boxes in zip(found, truths, strict=True) for pair in _judged(rows, boxes, overlap)
    ]
    if not wanted or not judged:
        return 0.0 if wanted else None
    scores, are_right = np.array(judged).T
    right = np.cumsum(are_right[np.argsort(-scores, kind="stable")])
    precisions = np.maximum.accumulate((right / np.arange(1, len(right) + 1))[::-1])[::-1]
    return float(np.append(precisions, 0)[np.searchsorted(right / wanted, RECALLS)].mean())


def _judged(rows: np.ndarray, boxes: Sequence[TrueBox], overlap: Overlap) -> list[tuple[float, bool]]:
    """Each found box takes the free true box that it overlaps most. One on an ignored box is left out."""
    if not len(rows) or not boxes:
        return [(score, False) for score in rows[:, 0]]
    is_crowd = np.array([box.is_crowd for box in boxes])
    is_ignored = is_crowd | [box.is_difficult for box in boxes]
    is_free, judged = ~is_ignored, []
    overlaps = overlap(rows[:, 1:], np.array([box.corners for box in boxes]), is_crowd)
    for score, shares in zip(rows[:, 0], overlaps, strict=True):
        best = np.where(is_free, shares, 0).argmax()
        if is_free[best] and shares[best] >= LEAST_OVERLAP:
            is_free[best] = False
            judged.append((score, True))
        elif not (shares[is_ignored] >= LEAST_OVERLAP).any():
            judged.append((score, False))
    return judged
