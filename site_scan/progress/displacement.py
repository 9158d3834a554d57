"""Find elements that were built beside their place."""

import numpy as np

from .matching import Claim, Matcher
from .meshes import Mesh

MAX_DISPLACEMENT = 0.2
MIN_POINTS = 50
MIN_SHARE = 0.12  # of the surface; one side of a wall is about 0.4


def displacements(
    matcher: Matcher, meshes: list[Mesh], claims: list[Claim], supports: list[Claim]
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
        for shift in gaps[first[np.argsort(-counts)[:4]]]:
            for _ in range(2):
                shift = shift + matcher.claim(mesh.moved(shift), around, matcher.band).offset()
            area = matcher.area(matcher.claim(mesh.moved(shift), around, 2 * matcher.noise))
            if area > 1.2 * best:
                best, shifts[number] = area, shift
    return shifts
