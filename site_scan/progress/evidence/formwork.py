"""Tell an element's own face from a shutter or a deck that stands a board's thickness in front of it."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy import ndimage

from ....models.pointnet.grid import voxels
from ..geometry.solids import Solid
from .matching import Claim, Matcher

Cover = Literal["bare", "covered", "shuttered"]

THINNEST_BOARD = 0.011
RIB_CELL = 0.7  # wider than the spacing of studs and joists
AMPLE_SIDE = 4.0  # square metres
RIB_DEPTH = 0.06
MIN_RIBBED = 0.6  # of the cells; furniture and scaffolds leave more of a wall clear
PROP_CELL, PROP_DEPTH = 0.3, 1.3
AREA_OF_A_PROP = 6.0
FACE = 0.1  # of the whole surface, which shows that a face is there
THIN_FINISH = 0.06
FAR_OFF, MIN_OFF = 0.07, 0.15


@dataclass(frozen=True)
class Labels:
    """What the network makes of each point."""

    temporary: np.ndarray
    formwork: np.ndarray

    @staticmethod
    def none(count: int) -> "Labels":
        return Labels(np.zeros(count, bool), np.zeros(count, bool))


def cover_of(
    matcher: Matcher, solid: Solid, own: Claim, pool: Claim, spare: np.ndarray, labels: Labels
) -> Cover:
    """Shape alone shows that something covers the element. It takes the network to say that it is formwork.

    `pool` holds the points near the element, and `spare` marks those of the scan that no element owns.
    """
    pool = pool[pool.in_face]
    ribs = pool[spare[pool.points] & (pool.gaps > THINNEST_BOARD)]
    near = np.concatenate([own.points, ribs.points])
    if matcher.observed.area(near) < 0.05 * solid.mesh.area:
        return "bare"
    ribbed = _ribbed_sides(matcher, solid, own, ribs)
    if _shows_itself(matcher, solid, own, ribbed):
        return "bare"
    # A board fits a thin finish in its place, walers fit a wall that is far out of its own, and the top of a
    # deck lies right in the soffit.
    is_off = np.sum((own.gaps > THINNEST_BOARD) | (own.gaps < -FAR_OFF)) >= MIN_OFF * len(own)
    is_covered = bool(ribbed) and (is_off or solid.size[0] < THIN_FINISH)
    # A struck slab may be propped too, but a guessed station cannot tell its soffit from the top of a deck.
    if is_off or ribbed or not matcher.sight.is_sure:
        is_covered = is_covered or _is_propped(matcher, solid, own, spare, singly=not (is_off or ribbed))
    is_covered = is_covered or _is_seen_from_inside(matcher, solid, own)
    if not is_covered and not is_proud(own):
        return "bare"
    is_covered = is_covered or _is_encased(matcher, solid, own, ribs)
    if not is_covered and _leans_from_its_place(solid, own):
        return "bare"
    formwork, temporary = (share_of(matcher, near, kind) for kind in (labels.formwork, labels.temporary))
    if formwork > (0.25 if is_covered else 0.5):
        return "shuttered"
    return "covered" if is_covered or temporary > 0.4 else "bare"


def share_of(matcher: Matcher, points: np.ndarray, kind: np.ndarray) -> float:
    """Of the surface that `points` stand for, the share that is of that kind."""
    return matcher.observed.area(points[kind[points]]) / max(matcher.observed.area(points), 1e-9)


def has_surface_behind(matcher: Matcher, solid: Solid, pool: Claim, spare: np.ndarray) -> bool:
    """Whether a wall's outline is filled by a surface that is nobody's, as if the wall had moved back.

    One right in its far face is a shutter's.
    """
    behind = pool[pool.in_face & spare[pool.points] & matcher.scan.flat[pool.points]]
    is_apart = np.abs(behind.gaps + solid.size[0]) > THINNEST_BOARD
    behind = behind[is_apart & (behind.gaps < -0.5 * solid.size[0]) & ~solid.is_rim(behind.normals)]
    return solid.is_upright and matcher.area(behind) > 0.25 * solid.mesh.area


def is_boarded_over(matcher: Matcher, solid: Solid, own: Claim, unexplained: np.ndarray) -> bool:
    """Whether the surface that is taken for a window or door runs on past it, as its wall's shutter does."""
    if not (solid.is_upright and solid.is_sheet and solid.volume < 0.6 * np.prod(solid.size)):
        return False
    depth = np.median(solid.local(matcher.scan.smoothed[own.points])[:, 0])
    near = matcher.near(solid, 0.3)
    near = near[unexplained[near]]
    local = solid.local(matcher.scan.smoothed[near])
    is_beyond = np.any(np.abs(local[:, 1:]) > solid.size[1:] / 2 + 0.05, axis=1)
    in_plane = np.abs(local[:, 0] - depth) < matcher.observed.band / 2
    outline = 2 * solid.size[1:].sum()
    return matcher.observed.area(near[is_beyond & in_plane]) > 0.06 * outline


def is_proud(own: Claim) -> bool:
    """Whether its faces stand in front of their places. Part of a displaced wall's stand behind."""
    if not len(own):
        return True
    behind, in_front = np.quantile(own.gaps, [0.1, 0.6])
    return bool(behind > -THINNEST_BOARD and in_front > THINNEST_BOARD)


def _shows_itself(matcher: Matcher, solid: Solid, own: Claim, ribbed: list[int]) -> bool:
    """Whether it has a face where no board would be: set back, or in place opposite another or a deck."""

    def share(chosen: np.ndarray) -> float:
        return matcher.area(own[chosen]) / solid.mesh.area

    sides, is_sided = solid.side_of(own.normals), matcher.sides[own.points] != 0
    is_in_place = is_sided & (np.abs(own.gaps) < THINNEST_BOARD)
    opposite = [(side + 3) % 6 for side in ribbed if (side + 3) % 6 not in ribbed]
    if share(is_in_place & np.isin(sides, opposite)) > FACE:
        return True
    if min(share(is_in_place & (sides == side)) for side in (0, 3)) > FACE:
        return True
    is_set_back = own.gaps < -THINNEST_BOARD
    # No part of a shutter lies in the midst of its wall, whichever side that was seen from.
    is_within = is_set_back & (own.gaps > 2 * THINNEST_BOARD - solid.size[0]) & (sides % 3 == 0)
    needed = 0.3 * FACE if np.all(own.gaps[is_within] > -0.6 * solid.size[0]) else 1.5 * FACE
    if solid.is_sheet and solid.is_upright and is_within.sum() > 100 and share(is_within) > needed:
        return True
    # Both faces of a wall that has moved show, which those of a board could not so far apart.
    is_two_faced = min(share(is_sided & (sides == side)) for side in (0, 3)) > FACE
    is_set_back &= is_sided & ((own.gaps > -0.6 * solid.size[0]) | is_two_faced)
    return matcher.area(own[is_set_back]) > 0.15 * matcher.area(own)


def _leans_from_its_place(solid: Solid, own: Claim) -> bool:
    """Whether its face is one plane that starts in its place. A board is off it by its thickness at least."""
    sides = solid.side_of(own.normals)
    face = own[sides == np.bincount(sides, minlength=1).argmax()]
    if len(face) < 100:
        return False
    nearest, furthest = np.quantile(face.gaps - face.misfits, [0.03, 0.97])
    scatter = np.quantile(np.abs(face.misfits), 0.75)
    return bool(nearest < THINNEST_BOARD and furthest - nearest > max(2 * THINNEST_BOARD, 6 * scatter))


def _is_seen_from_inside(matcher: Matcher, solid: Solid, own: Claim) -> bool:
    """Whether a wall's face is that of its first shutter, scanned from where the wall is yet to be."""
    if not (solid.is_upright and solid.is_sheet and len(own)):
        return False
    if np.mean(matcher.sides[own.points] != 0) > 0.5 or np.median(np.abs(own.gaps)) > THINNEST_BOARD:
        return False
    near = matcher.near(solid, THINNEST_BOARD)
    local = solid.local(matcher.scan.smoothed[near])
    in_face = np.abs(np.abs(local[:, 0]) - solid.size[0] / 2) < THINNEST_BOARD
    near, outwards = near[in_face], np.sign(local[in_face, :1]) * solid.axes[0]
    sides = matcher.sight.sides(matcher.scan.points[near], outwards)
    front, back = (matcher.observed.area(near[sides == side]) for side in (1, -1))
    return back > max(3 * front, FACE * solid.mesh.area)


def _ribbed_sides(matcher: Matcher, solid: Solid, own: Claim, ribs: Claim) -> list[int]:
    """Those off which studs, walers or joists stand nearly everywhere."""
    ribbed: list[int] = []
    if len(ribs) < 10:
        return ribbed
    feet, normals = (np.vstack(pair) for pair in [(own.feet, ribs.feet), (own.normals, ribs.normals)])
    areas = matcher.observed.areas[np.concatenate([own.points, ribs.points])]
    gaps, sides = np.concatenate([own.gaps, ribs.gaps]), solid.side_of(normals)
    for side in np.flatnonzero(np.bincount(sides, areas) > min(0.2 * areas.sum(), AMPLE_SIDE)):
        rows = sides == side
        cells = voxels(np.delete(solid.local(feet[rows]) + solid.size / 2, side % 3, axis=1), RIB_CELL).index
        # A rib is a step from the surface beside it, which a warp is not.
        counts = np.bincount(cells)
        boards = gaps[rows][np.lexsort((gaps[rows], cells))][np.cumsum(counts) - counts + counts // 10]
        is_rib = gaps[rows] > boards[cells] + RIB_DEPTH
        whole, standing_off = np.bincount(cells, areas[rows]), np.bincount(cells, areas[rows] * is_rib)
        if whole[standing_off > 0.08 * whole].sum() > MIN_RIBBED * whole.sum():
            ribbed.append(int(side))
    return ribbed


def _is_encased(matcher: Matcher, solid: Solid, own: Claim, ribs: Claim) -> bool:
    """Whether opposite faces both stand in front of their places."""
    for axis in solid.axes[:2]:
        areas = [
            sum(
                matcher.area(claim[(claim.normals @ side > 0.7) & (claim.gaps > THINNEST_BOARD)])
                for claim in (own, ribs)
            )
            for side in (axis, -axis)
        ]
        if min(areas) > max(0.04 * solid.mesh.area, 0.15 * max(areas)):
            return True
    return False


def _is_propped(matcher: Matcher, solid: Solid, own: Claim, spare: np.ndarray, singly: bool) -> bool:
    """Whether unbroken lines of points run down from the soffit, as many as a deck needs.

    Counted `singly`, lines that stand side by side are one, as those of a shutter or a scaffold are.
    """
    soffit = own[own.normals[:, 2] < -0.9]
    if len(soffit) <= 0.5 * len(own) or np.quantile(soffit.gaps, 0.1) < -THINNEST_BOARD:
        return False
    below = matcher.observed.around(solid.mesh, np.array([-0.1, -0.1, PROP_DEPTH]))
    points = matcher.scan.points[below[spare[below]]]
    depth = (np.median(soffit.feet[:, 2]) - points[:, 2]) / PROP_DEPTH
    points, depth = points[(depth > 0) & (depth < 1)], depth[(depth > 0) & (depth < 1)]
    if not len(points):
        return False
    columns = voxels(points[:, :2], PROP_CELL).index
    levels = np.bincount(np.unique(4 * columns + (4 * depth).astype(int)) // 4)
    count = np.sum(levels == 4)
    if singly and count:
        cells = ((points[:, :2] - points[:, :2].min(axis=0)) / PROP_CELL).astype(int)
        plan = np.zeros(cells.max(axis=0) + 1, bool)
        plan[*cells[levels[columns] == 4].T] = True
        groups = np.zeros(plan.shape, np.int32)
        ndimage.label(plan, np.ones((3, 3)), output=groups)
        count = groups.max()
    return count >= max(3, matcher.area(soffit) / AREA_OF_A_PROP)
