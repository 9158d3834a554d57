"""Built, partial, missing or unseen.

An element is there where the scan has points of its own, and absent where the scanner looked through its
place. With too little of either, it is unseen.
"""

from dataclasses import dataclass

import numpy as np

from ..results import Status
from ..visibility.viewpoints import GIVEN, Trust
from .completeness import completeness, unbuilt_places
from .deviation import Deviation, measure
from .findings import Finding
from .formwork import FACE, THINNEST_BOARD
from .voids import Void

MIN_EXPECTED_POINTS = 12  # below this, an element that is there could have slipped between the rays
AMPLE_POINTS = 30
MIN_AGREED = 0.12  # of the surface, seen through from two guessed places
AMPLE_VOID = 1.0  # square metres that are evidence enough, however large the element
BEGUN, FINISHED = 0.08, 0.9
MAX_CONTRARY = 0.4  # surface seen through, for each part that is there, of an element called built
AMPLY_SEEN = 0.2
NARROW_FACE = 0.25
FRAME_SHARE = 0.05
COVER_NOTES = {"bare": "", "covered": "something covers it", "shuttered": "in formwork"}


@dataclass(frozen=True)
class Verdict:
    status: Status
    complete: float | None = None
    coverage: float | None = None  # of the surface that the scanner could see, the share that is there
    seen: float = 0.0  # that surface as a share of the whole
    deviation: Deviation | None = None
    note: str = ""


def places_to_try(finding: Finding) -> np.ndarray:
    """The samples at which a ray could say something."""
    if not finding.is_fair:
        return np.ones(len(finding.solid.samples[0]), bool)
    return ~finding.backed | _bare_faces(finding)


def decide(finding: Finding, void: Void, trust: Trust, in_one_piece: bool) -> Verdict:
    if not finding.is_fair or finding.may_have_moved:
        return _without_points(finding, void, trust)
    present = finding.present
    empty = unbuilt_places(finding, void.entered)
    if not _is_gap(finding, void, empty, trust):
        empty[:] = False
    seen = float(np.mean(present | empty))
    coverage = float(present.sum() / max(1, np.sum(present | empty)))
    complete = completeness(finding, empty) if coverage < FINISHED or finding.ends_early else 1.0
    has_frame = False
    if in_one_piece:  # glass returns no points, and a door may stand open
        has_frame = finding.is_in_place and finding.area > FRAME_SHARE * finding.solid.mesh.area
        has_frame = has_frame and len(finding.own) >= AMPLE_POINTS
        complete = float(coverage > 0.5 or has_frame)
    if not has_frame and _is_outweighed(finding, void):
        return _without_points(finding, void, trust)

    # The network alone is not believed against a face in its place, nor are rays that got in among studs.
    is_open = np.mean(_bare_faces(finding) & finding.backed & void.entered) > FACE / 2
    if finding.is_like_formwork and finding.solid.is_sheet and is_open and not in_one_piece:
        return Verdict("missing", 0.0, 0.0, seen, note=COVER_NOTES["shuttered"])
    if not in_one_piece and _is_hollow(finding, void):
        if trust == GIVEN or (trust.are_stations and finding.is_proud) or complete < 0.25:
            return Verdict("missing", 0.0, 0.0, seen, note="only a sheet is there")
        # The top of a deck lies right in the soffit, but a shutter stands proud of its wall.
        may_be_deck = not finding.solid.is_upright and (
            trust.are_stations or _is_open_all_round(finding, void)
        )
        if finding.is_proud or may_be_deck:
            return Verdict("unseen", seen=seen, note=COVER_NOTES["covered"])
    if complete >= FINISHED:
        is_contradicted = not has_frame and _is_contradicted(finding, void)
        if is_contradicted or (not in_one_piece and _is_gap_between_walls(finding, void)):
            return Verdict("unseen", seen=seen, note="the evidence conflicts")
        if finding.open_ends and not in_one_piece:  # it may end anywhere beyond them
            part = "its foot" if finding.solid.is_upright else "part of it"
            return Verdict("unseen", seen=seen, note=f"only {part} was seen")
        return Verdict("built", 1.0, coverage, seen, measure(finding.displacement, finding.own, True))
    if complete < BEGUN or _is_something_else(finding, complete):
        return Verdict("missing", 0.0, coverage, seen)
    return Verdict("partial", complete, coverage, seen, measure(finding.displacement, finding.own, False))


def _without_points(finding: Finding, void: Void, trust: Trust) -> Verdict:
    is_bare = finding.cover == "bare"
    share = finding.area / finding.solid.mesh.area if is_bare else 0.0
    seen = min(1.0, float(void.entered.mean()) + share)
    note = COVER_NOTES[finding.cover]
    # Slender parts, such as a window's frame, have more points than their area suggests.
    against = 2 * len(finding.core) * is_bare
    # Rays that get behind a cover show that it is empty. Those that pass beside it may be using a doorway.
    empty = void.entered
    if empty.mean() <= finding.area / finding.solid.mesh.area:
        empty = empty & finding.backed & (not is_bare)
    is_absent = _is_ample(finding, void, empty, trust, against)
    if finding.may_have_moved and is_bare:
        return Verdict("unseen", seen=seen, note="something stands beside its place")
    if is_absent or finding.cover == "shuttered":
        return Verdict("missing", 0.0, share / max(seen, 1e-9), seen, note=note)
    return Verdict("unseen", seen=seen, note=note)


def _is_outweighed(finding: Finding, void: Void) -> bool:
    """Whether its points are too few, beside the rays that went in, to be more than its neighbours' edges."""
    expected = _expected_points(finding, void, void.entered & ~finding.backed)
    share = finding.area / finding.solid.mesh.area
    is_begun = finding.is_cut_short and finding.is_in_place and len(finding.core) > 5 * AMPLE_POINTS
    return len(finding.own) < min(AMPLE_POINTS, expected) or (
        share < 0.2 * void.entered.mean() and not is_begun
    )


def _is_gap(finding: Finding, void: Void, empty: np.ndarray, trust: Trust) -> bool:
    """Whether so much was seen through that the element is unfinished, and not merely in a shadow."""
    if finding.ends_early:
        trust = GIVEN  # the straight edge at which its points end bears the rays out
    return _is_ample(finding, void, empty, trust) and empty.sum() >= trust.least_gap * finding.present.sum()


def _is_ample(finding: Finding, void: Void, empty: np.ndarray, trust: Trust, against: int = 0) -> bool:
    if _expected_points(finding, void, empty) < MIN_EXPECTED_POINTS + against:
        return False
    if trust.are_stations:
        return bool(empty.mean() >= min(trust.least_share, AMPLE_VOID / finding.solid.mesh.area))
    # Any one guessed place may look round a corner that the scanner never did.
    return bool(empty.mean() >= trust.least_share and np.mean(empty & (void.views > 1)) >= MIN_AGREED)


def _expected_points(finding: Finding, void: Void, chosen: np.ndarray) -> float:
    return float(void.density[chosen].sum() * finding.solid.mesh.area / len(chosen))


def _bare_faces(finding: Finding) -> np.ndarray:
    """The samples on sides that have next to no points, and would have if the element were solid."""
    solid = finding.solid
    sides = solid.side_of(solid.samples[1])
    # Points at the very ends of a face may be a neighbour's.
    is_inner = np.all(
        (np.abs(solid.local(finding.own.feet)) < solid.size / 2 - 0.06) | (solid.size < 1), axis=1
    )
    own = finding.own[is_inner | solid.is_rim(finding.own.normals)]
    points = np.bincount(solid.side_of(own.normals), minlength=6)
    density = points / np.bincount(sides, minlength=6).clip(min=1)
    widths = np.tile([np.delete(solid.size, axis).min() for axis in range(3)], 2)
    # A narrow edge has few points of its own at best, so it counts only beside a lone face.
    is_telling = (widths > NARROW_FACE) | (points.max() > 0.9 * points.sum())
    is_massive = solid.size[0] > 0.045 and solid.volume > 0.4 * np.prod(solid.size)
    return ((density < 0.15 * density[points.argmax()]) & is_telling & is_massive)[sides]


def _is_hollow(finding: Finding, void: Void) -> bool:
    """Whether rays went in at the back or the edges of the faces that have points, as over a deck."""
    solid = finding.solid
    entered = _bare_faces(finding) & finding.backed & void.entered
    if solid.is_upright:
        entered &= np.abs(solid.samples[1][:, 2]) < 0.5  # an unfinished wall has no top
    # Where an unfinished element ends, a fringe of samples is both near its points and seen through.
    sides = solid.side_of(solid.samples[1])
    is_open = np.bincount(sides, entered, 6) > 0.2 * np.bincount(sides, finding.backed, 6)
    entered &= is_open[sides]
    returned = is_open[solid.side_of(finding.own.normals)].sum()
    expected = _expected_points(finding, void, entered)
    return bool(entered.mean() > 0.01 and expected > 3 * MIN_EXPECTED_POINTS + 4 * returned)


def _is_contradicted(finding: Finding, void: Void) -> bool:
    """Whether little of it was seen, and rays went through much of the rest."""
    contrary = np.sum(void.entered & ~finding.backed)
    return bool(contrary > MAX_CONTRARY * finding.present.sum() and finding.present.mean() < AMPLY_SEEN)


def _is_gap_between_walls(finding: Finding, void: Void) -> bool:
    """The ends of the walls that meet a column lie in its faces, but rays get in between them."""
    is_column = finding.solid.is_upright and not finding.solid.is_sheet
    return bool(is_column and void.entered.sum() > 0.2 * finding.present.sum())


def _is_open_all_round(finding: Finding, void: Void) -> bool:
    """One guessed viewpoint may lie behind an element where no scanner stood, but hardly several."""
    is_edge = finding.solid.side_of(finding.solid.samples[1]) % 3 > 0
    entered = void.entered & finding.backed
    return bool(
        np.sum(entered & is_edge) > 0.3 * is_edge.sum() or np.mean(entered & (void.views > 1)) > MIN_AGREED
    )


def _is_something_else(finding: Finding, complete: float) -> bool:
    """Lamps fit a little of an absent ceiling roughly, and a beam's side the top of an absent wall."""
    solid, core = finding.solid, finding.core
    is_rough = np.quantile(np.abs(core.gaps), 0.75) > THINNEST_BOARD
    floats = solid.is_upright and core.feet[:, 2].min() > solid.mesh.bounds[0, 2] + 0.6 * solid.height
    return bool((is_rough and complete < 0.25) or (floats and complete < 0.5))
