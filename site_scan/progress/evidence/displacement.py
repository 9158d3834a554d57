"""Where an element really stands: shifted, turned, bowed, or thicker than designed."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from ..geometry.meshes import Mesh, MeshIndex, dot
from ..geometry.solids import Solid
from .matching import Claim, Matcher

MAX_DISPLACEMENT = 0.2
SHIFT, TURN, BOW, SWELL = slice(0, 3), slice(3, 6), slice(6, 9), 9
FIT_POINTS = 1000
MIN_POINTS = 15
DAMPING = 0.3  # in points
MIN_INFORMATION = 4.0  # likewise: a term that fewer decide is left at zero
MIN_BOW, MAX_BOW = 0.008, 0.08
SLENDER = 1.2  # along a longer side, a face out of place means the element is short, not that it has moved


@dataclass(frozen=True)
class Displacement:
    """Each amount is in metres at the element's corner: three shifts, three turns, three bows and a swell."""

    solid: Solid
    amounts: np.ndarray = field(default_factory=lambda: np.zeros(10))

    def modes(self, points: np.ndarray) -> np.ndarray:
        """[point, amount, axis], in the solid's own axes, and without the swell."""
        half, local = self.solid.size / 2, self.solid.local(points)
        modes = np.zeros((len(points), 9, 3))
        modes[:, SHIFT] = np.eye(3)
        for axis, (first, second) in enumerate([(1, 2), (2, 0), (0, 1)]):
            lever = max(half[first], half[second])
            modes[:, 3 + axis, first] = -local[:, second] / lever
            modes[:, 3 + axis, second] = local[:, first] / lever
        along, up = (local[:, 1:] / half[1:]).clip(-1, 1).T
        modes[:, BOW, 0] = np.column_stack([along**2, along * up, up**2])
        return modes

    def at(self, points: np.ndarray) -> np.ndarray:
        if not self.amounts[:SWELL].any():
            return np.zeros_like(points)
        return self.amounts[:SWELL] @ self.modes(points) @ self.solid.axes

    def terms(self, claim: Claim) -> np.ndarray:
        """[point, amount]: how much each amount adds to each gap."""
        normals = claim.normals @ self.solid.axes.T
        return np.column_stack([dot(self.modes(claim.feet), normals[:, None]), np.abs(normals[:, 0]) > 0.9])

    def unbowed(self) -> "Displacement":
        """The rigid part, which a coarse mesh can follow. A bow is replaced by its mean."""
        amounts = np.append(self.amounts[: TURN.stop], np.zeros(4))
        amounts[0] += self.amounts[BOW] @ [1 / 3, 0, 1 / 3]
        return Displacement(self.solid, amounts)

    def mesh(self) -> Mesh:
        mesh = self.solid.mesh
        return Mesh(mesh.vertices + self.unbowed().at(mesh.vertices), mesh.faces)

    def shifted(self, axis: int, metres: float) -> "Displacement":
        return Displacement(self.solid, self.amounts + metres * np.eye(10)[axis])

    def refitted(self, claim: Claim, band: float, bows: bool = True) -> "Displacement":
        """Least squares that gives no weight to what lies further off than `band`, and less as it settles."""
        if len(claim) < 5:
            return Displacement(self.solid)
        terms, amounts = self.terms(claim), self.amounts.copy()
        facing = claim.normals @ self.solid.axes[0]
        free = np.ones(10, bool)
        for axis in (axis for axis in (1, 2) if self.solid.size[axis] > SLENDER):
            ends = claim.normals @ self.solid.axes[axis]
            free[axis] = min(np.sum(ends > 0.7), np.sum(ends < -0.7)) >= MIN_INFORMATION
        free[BOW] = (self.solid.size[[1, 1, 2]] > SLENDER) & (self.solid.size[[1, 2, 2]] > SLENDER)
        free[BOW] &= bows and len(claim) > 10 * MIN_POINTS
        free[SWELL] = min(np.mean(facing > 0.9), np.mean(facing < -0.9)) > 0.25
        free[SWELL] &= self.solid.size[1:].min() > SLENDER
        reach = band
        for step in range(7):
            amounts[~free] = 0
            misfits = claim.gaps - terms @ amounts
            weights = (1 - (misfits / reach) ** 2).clip(min=0) ** 2
            weighted = terms[:, free] * weights[:, None]
            inverse = np.linalg.inv(weighted.T @ terms[:, free] + DAMPING * np.eye(free.sum()))
            amounts[free] = inverse @ (weighted.T @ claim.gaps)
            if np.abs(amounts[BOW]).max() > MAX_BOW:  # it has bent to meet something else
                return self.unbowed().refitted(claim, band, bows=False)
            scatter = np.sqrt(weights @ misfits**2 / max(weights.sum(), 1))
            if step >= 2:
                reach = float(np.clip(5 * scatter, 0.012, band))
            if step in (4, 5):
                free[free] = _is_significant(amounts, free, inverse.diagonal(), scatter)
        return Displacement(self.solid, amounts)


def _is_significant(
    amounts: np.ndarray, free: np.ndarray, variances: np.ndarray, scatter: float
) -> np.ndarray:
    """The shift across the main faces always stays, since the other terms are measured from it."""
    least = np.array([0.002] * 6 + [MIN_BOW] * 3 + [0.002])[free]
    clear = np.abs(amounts[free]) > np.maximum(least, 4 * scatter * np.sqrt(variances))
    return (clear & (variances < 1 / MIN_INFORMATION)) | (np.flatnonzero(free) == 0)


class Locator:
    """Finds one element among `pool`: the points near it that no other element explains better."""

    def __init__(self, matcher: Matcher, solid: Solid, pool: Claim) -> None:
        self.matcher, self.solid, self.pool = matcher, solid, pool[pool.in_face].few(FIT_POINTS)
        self.band = matcher.observed.band
        self.scale = pool.in_face.sum() / max(1, len(self.pool))  # points of the pool for each one kept

    @cached_property
    def index(self) -> MeshIndex:
        return MeshIndex(self.solid.mesh)

    def claim(self, displacement: Displacement, points: np.ndarray) -> Claim:
        moved = displacement.at(self.matcher.scan.smoothed[points])
        swell = displacement.amounts[SWELL]
        claim = self.matcher.claim(self.solid, self.index, points, self.band + abs(swell), moved)
        claim.misfits[claim.in_face & (np.abs(claim.normals @ self.solid.axes[0]) > 0.9)] -= swell
        return claim[np.abs(claim.misfits) < self.band]

    def claim_all(self, displacement: Displacement, nearby: Claim) -> Claim:
        """`nearby` is its claim in its designed place, which needs no second search if it hardly moved."""
        if np.abs(displacement.amounts).sum() > self.matcher.observed.noise:
            return self.claim(
                displacement, self.matcher.near(self.solid, self.band + np.abs(displacement.amounts).sum())
            )
        return nearby[np.abs(nearby.misfits) < self.band]

    def locate(self) -> Displacement:
        """In its place, unless a shift explains much more."""
        if len(self.pool) < MIN_POINTS:
            return Displacement(self.solid)
        found = self.pool[np.abs(self.pool.gaps) < self.band]
        if len(found) > 0.97 * len(self.pool):
            return Displacement(self.solid).refitted(self._trusted(found), self.band)
        best, found = self._settle(Displacement(self.solid), found)
        for axis in range(3):
            for metres in self._shifts(best, found, axis):
                start = best.shifted(axis, metres)
                rival, rivals = self._settle(start, self._matched(start))
                if self._is_better(rival, rivals, found, axis):
                    best, found = rival, rivals
                    break
        return best

    def _matched(self, displacement: Displacement) -> Claim:
        claim = self.claim(displacement, self.pool.points)
        return claim[claim.in_face]

    def _settle(self, displacement: Displacement, found: Claim) -> tuple[Displacement, Claim]:
        """Fit and match in turn, for as long as that gathers more points. It may bow once it has most."""
        for turn in range(5):
            count = len(found)
            displacement = displacement.refitted(self._trusted(found), self.band, bows=turn > 0)
            found = self._matched(displacement)
            if turn and len(found) <= 1.02 * count:
                break
        return displacement, found

    def _trusted(self, claim: Claim) -> Claim:
        """A point at an edge may be given to the wrong face, so those count only on slender things."""
        flat = self.matcher.scan.flat[claim.points]
        return claim[flat if flat.sum() > 0.7 * len(flat) else flat | ~self.solid.is_rim(claim.normals)]

    def _shifts(self, current: Displacement, found: Claim, axis: int) -> list[float]:
        """Where along an axis the points crowd that are not yet explained."""
        spare = self.pool[~np.isin(self.pool.points, found.points)]
        facing = spare.normals @ self.solid.axes[axis]
        misfits = spare.gaps - current.terms(spare) @ current.amounts
        offsets = (misfits * np.sign(facing))[np.abs(facing) > 0.7]
        if len(offsets) < max(8, 0.1 * np.sum(np.abs(found.normals @ self.solid.axes[axis]) > 0.7)):
            return []
        peak = float(np.median(offsets[_most_crowded(offsets)]))
        # Where the side that was seen is not known, points near one face may be of the other.
        size = self.solid.size[axis]
        return [peak] + [other for other in (peak - size, peak + size) if abs(other) < MAX_DISPLACEMENT]

    def _is_better(self, rival: Displacement, rivals: Claim, found: Claim, axis: int) -> bool:
        """Judged on the faces that look along `axis`, since the others fit either way."""
        direction, shift, size = self.solid.axes[axis], rival.amounts[axis], self.solid.size[axis]
        is_lengthwise = axis > 0 and size > SLENDER
        if is_lengthwise and len(rivals) <= len(found):
            return False  # its broad faces must go with it
        rivals, found = (claim[np.abs(claim.normals @ direction) > 0.7] for claim in (rivals, found))
        areas = self.scale * self.matcher.observed.areas[rivals.points]
        front, back = (areas[way * rivals.normals @ direction > 0].sum() for way in (1, -1))
        both_sides = min(front, back) > 0.1 * (front + back) and size > 2 * self.band
        if abs(shift) > MAX_DISPLACEMENT + self.band or (is_lengthwise and not both_sides):
            return False
        # One surface at the element's back is what it would be fixed to, and one far in front is another's.
        outwards = shift if front > back else -shift
        if (
            not both_sides
            and not -max(0.5 * size, size - self.band / 2) < outwards < max(size, 0.1) + self.band
        ):
            return False
        if -shift * direction[2] > size - self.band > self.band:
            return False  # a deck's top lies in the soffit, and its joists may be as deep as the slab
        is_new = ~np.isin(rivals.points, found.points)
        faces = np.abs(self.solid.mesh.normals @ direction) > 0.7
        if areas[is_new].sum() < (0.3 if is_lengthwise else 0.08) * self.solid.mesh.face_areas[faces].sum():
            return False
        if np.median(np.abs(rivals.misfits[is_new])) > 0.35 * self.band:
            return False  # scattered points, not a face
        # Something that stands in front of a wall must not draw it away from its own points.
        keeps_points = np.sum(~is_new) >= 0.6 * len(found) and len(rivals) > len(found)
        theirs, ours = (np.sum(0.3 + 0.7 * self.matcher.scan.flat[one.points]) for one in (rivals, found))
        return bool(keeps_points or theirs > (1.3 if both_sides else 3) * ours)


def _most_crowded(values: np.ndarray, width: float = 0.015) -> np.ndarray:
    """Which values lie in the interval that holds the most."""
    ordered = np.sort(values)
    start = ordered[np.argmax(np.searchsorted(ordered, ordered + 2 * width) - np.arange(len(ordered)))]
    return (values >= start) & (values <= start + 2 * width)
