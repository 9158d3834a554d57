"""Keep a finish from taking the points of the wall or floor that it is to be fixed to."""

import numpy as np

from ..geometry.solids import Solid
from .matching import Claim, Matcher

MAX_BETWEEN = 0.4  # surface between the two faces, for each part at the finish's own
MIN_OVER = 0.5


def sort_out_layers(
    matcher: Matcher, solids: list[Solid], claims: list[Claim]
) -> tuple[list[Claim], dict[int, int]]:
    """The claims that stand, and for each finish the element under it. The bulkier of two is built first."""
    count, apart = len(matcher.scan), 2 * matcher.observed.noise
    deepest, foremost = np.full(count, -np.inf), np.full(count, np.inf)  # gaps to the bulkier ones' faces
    beneath = np.zeros(count, np.int32)
    kept, bases = list(claims), {}
    for number in sorted(range(len(solids)), key=lambda number: -solids[number].volume):
        claim = claims[number]
        # Its back cannot be seen through the wall, however far the wall has moved.
        is_behind = (claim.gaps > apart) & (foremost[claim.points] < -apart)
        kept[number] = claim[~is_behind]
        layers = deepest[claim.points] - claim.gaps
        is_over = claim.in_face & (layers > apart)
        if is_over.sum() > MIN_OVER * claim.in_face.sum():
            bases[number] = int(np.bincount(beneath[claim.points[is_over]]).argmax())
            if _is_doubtful(matcher, claim[is_over], layers[is_over]):
                kept[number] = claim[:0]
        faced = claim[claim.in_face]
        deeper = faced[faced.gaps > deepest[faced.points]]
        deepest[deeper.points], beneath[deeper.points] = deeper.gaps, number
        foremost[faced.points] = np.minimum(foremost[faced.points], faced.gaps)
    return kept, bases


def _is_doubtful(matcher: Matcher, over: Claim, layers: np.ndarray) -> bool:
    """An uneven wall reaches the face of its absent lining here and there, but lies between them too."""
    at_face = matcher.area(over[np.abs(over.gaps) < layers / 3])
    between = matcher.area(over[np.abs(over.gaps + layers / 2) < layers / 6])
    return between > max(MAX_BETWEEN * at_face, 0.05 * matcher.area(over))
