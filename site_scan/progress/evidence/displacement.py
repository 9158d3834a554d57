"""Find elements that were built beside their place."""

import numpy as np

from ..geometry.meshes import Mesh, MeshIndex, lengths
from .matching import Claim, Matcher

MAX_DISPLACEMENT = 0.2
MIN_POINTS = 50
MIN_SHARE = 0.12  # of the surface; one side of a wall is about 0.4


def displacements(
    matcher: Matcher, meshes: list[Mesh], claims: list[Claim], supports: list[Claim], viewpoints: np.ndarray
) -> np.ndarray:
    """For each element, the shift that puts much more of it on points of no other element, or zero."""
    spare = (matcher.counts(claims) == 0) & matcher.scan.flat & ~matcher.on_ground & ~matcher.temporary
    shifts = np.zeros((len(meshes), 3))
    for number, (mesh, support) in enumerate(zip(meshes, supports, strict=True)):
        around = matcher.around(mesh, MAX_DISPLACEMENT)
        around = around[spare[around]]
        best = max(MIN_SHARE * mesh.area, matcher.area(support))
        if len(around) < MIN_POINTS or matcher.areas[around].sum() < MIN_SHARE * mesh.area:
            continue
        loose = matcher.claim(mesh, around, MAX_DISPLACEMENT)
        gaps = loose.gaps[loose.parallel]
        _, first, counts = np.unique(np.rint(gaps / 0.03), axis=0, return_index=True, return_counts=True)
        around = np.union1d(around, support.points)
        for gap in gaps[first[np.argsort(-counts)[:4]]]:
            for shift in _either_side(mesh, gap):
                for _ in range(2):
                    shift = shift + matcher.claim(mesh.moved(shift), around, matcher.band).offset()
                area = _area_in_view(matcher, mesh.moved(shift), around, viewpoints)
                if area > 1.2 * best and lengths(shift) < MAX_DISPLACEMENT + matcher.band:
                    best, shifts[number] = area, shift
    return shifts


def _either_side(mesh: Mesh, gap: np.ndarray) -> list[np.ndarray]:
    """Points near one side of a thin wall may be its other side."""
    direction = gap / max(float(lengths(gap)), 1e-9)
    thickness = float(np.ptp(mesh.vertices @ direction))
    return [gap, gap - thickness * direction, gap + thickness * direction] if thickness < 0.45 else [gap]


def _area_in_view(matcher: Matcher, mesh: Mesh, points: np.ndarray, viewpoints: np.ndarray) -> float:
    """Of the points on the mesh, those on a side that is turned to the scanner."""
    claim = matcher.claim(mesh, points, 2 * matcher.noise)
    if not len(viewpoints) or not len(claim.points):
        return matcher.area(claim)
    feet = (matcher.scan.smoothed[claim.points] - claim.gaps)[:: len(claim.points) // 200 + 1]
    return matcher.area(claim) * float(
        MeshIndex(mesh).clear(viewpoints[:, None], feet, 0.005).any(axis=0).mean()
    )
