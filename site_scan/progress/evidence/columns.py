"""A second search for a column, whose narrow faces have too few flat points to follow it by."""

import numpy as np
from scipy.optimize import least_squares

from ..geometry.meshes import lengths
from ..geometry.solids import Solid
from .displacement import MAX_DISPLACEMENT, Displacement
from .extents import THICK
from .formwork import THINNEST_BOARD
from .matching import Claim, Matcher

FIT_POINTS = 500
STEP = 0.02
MIN_GAIN, MIN_SHARE = 6.0, 0.03  # in points on its faces, and as a share of those
LEAST_AMOUNT = 0.003


def is_plain_column(solid: Solid) -> bool:
    is_slender = np.sort(solid.size)[1] < THICK and np.abs(solid.axes[:, 2]).max() > 0.99
    return bool(solid.is_upright and is_slender and solid.volume > 0.95 * np.prod(solid.size))


def relocated(matcher: Matcher, found: Displacement, own: Claim, spare: np.ndarray) -> Displacement:
    """The shift and lean that put most on its faces, of its own points and the `spare` ones around it.

    Where the faces that moved are hidden, the edges of the others still show how far they went at least.
    """
    solid = found.solid
    # A shutter stands proud all round, and must not be searched for a column.
    if np.sum((np.abs(own.gaps) < THINNEST_BOARD) & ~solid.is_rim(own.normals)) < 20:
        return found
    near = matcher.near(solid, MAX_DISPLACEMENT)
    near = np.union1d(near[spare[near]], own.points)
    box = _Box(solid, matcher.scan.smoothed[near], 2 * matcher.observed.noise + 0.004)
    in_place, best = np.zeros(6), np.zeros(6)
    for shift, turn in box.ways:
        moved = box.polished(box.searched(best, shift, turn), [shift, turn])
        best = moved if box.is_clearly_better(moved, best) else best
    if best.any():
        best = box.polished(best, [term for way in box.ways if best[list(way)].any() for term in way])
    first = found.amounts[:6]
    # Small amounts, which gain no points, were fitted better the first time.
    is_slight = np.abs(first).sum() < 2 * box.tolerance and not best.any()
    if is_slight or (best.any() and box.score(first) > box.score(best) - 1):
        return found
    is_moved = box.is_clearly_better(best, in_place) or not box.is_clearly_better(first, in_place)
    return Displacement(solid, np.append(best, np.zeros(4))) if is_moved else found


class _Box:
    """Amounts are the shifts and turns of a `Displacement`."""

    def __init__(self, solid: Solid, points: np.ndarray, tolerance: float) -> None:
        up = int(np.abs(solid.axes[:, 2]).argmax())
        self.across = [axis for axis in range(3) if axis != up]
        self.ways = [(self.across[0], 3 + self.across[1]), (self.across[1], 3 + self.across[0])]
        points = points[np.abs(solid.local(points)[:, up]) < solid.size[up] / 2 - 0.05]
        points = points[:: len(points) // FIT_POINTS + 1]
        self.points = solid.local(points)[:, self.across].astype(np.float32)
        self.modes = Displacement(solid).modes(points)[:, :6, self.across].astype(np.float32)
        self.half, self.tolerance = (solid.size[self.across] / 2).astype(np.float32), tolerance

    def distances(self, amounts: np.ndarray) -> np.ndarray:
        """In plan, from each point to the outline."""
        beyond = np.abs(self.points - np.tensordot(amounts, self.modes, (-1, 1))) - self.half
        return lengths(beyond.clip(min=0)) + np.maximum(beyond[..., 0], beyond[..., 1]).clip(max=0)

    def score(self, amounts: np.ndarray) -> np.ndarray:
        return (1 - (self.distances(amounts) / self.tolerance) ** 2 / 2).clip(min=0).sum(axis=-1)

    def is_clearly_better(self, amounts: np.ndarray, than: np.ndarray) -> bool:
        return bool(self.score(amounts) > (1 + MIN_SHARE) * self.score(than) + MIN_GAIN)

    def searched(self, start: np.ndarray, shift: int, turn: int) -> np.ndarray:
        """Each place for its foot with each for its top. Of two that fit alike, the nearer wins."""
        ends = np.arange(-MAX_DISPLACEMENT, MAX_DISPLACEMENT + STEP / 2, STEP)
        one, other = (grid.ravel() for grid in np.meshgrid(ends, ends))
        tries = np.tile(start, (len(one), 1)).astype(np.float32)
        tries[:, shift], tries[:, turn] = (one + other) / 2, (one - other) / 2
        return tries[np.argmax(self.score(tries) - 15 * (np.abs(one) + np.abs(other)))].astype(float)

    def polished(self, start: np.ndarray, terms: list[int]) -> np.ndarray:
        amounts = start.copy()

        def residuals(values: np.ndarray) -> np.ndarray:
            amounts[terms] = values
            return np.append(self.distances(amounts), 0.05 * values)

        amounts[terms] = least_squares(residuals, start[terms], loss="arctan", f_scale=self.tolerance).x
        return np.where(np.abs(amounts) < LEAST_AMOUNT, 0, amounts)
