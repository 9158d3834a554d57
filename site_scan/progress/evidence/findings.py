"""What the points say of each element, before any ray is followed."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ....common.console import track
from ..geometry.meshes import Mesh, MeshIndex
from ..geometry.solids import Solid
from ..geometry.surfels import MAX_RADIUS, nearest, tree_of
from .columns import is_plain_column, relocated
from .displacement import MAX_DISPLACEMENT, Displacement, Locator
from .ends import abuts, glimpses_of, is_glimpsed
from .extents import THICK, body_of, cut_back, falls_short, is_cut_short
from .formwork import (
    FACE,
    THIN_FINISH,
    THINNEST_BOARD,
    Cover,
    Labels,
    cover_of,
    has_surface_behind,
    is_boarded_over,
    is_proud,
    share_of,
)
from .layers import sort_out_layers
from .matching import Claim, Matcher

REACH = MAX_DISPLACEMENT + 0.05
MIN_POINTS = 6
# Shares of the whole surface, hidden faces included; one side of a wall is about 0.4.
FAIR_IN_PLACE, FAIR_DISPLACED, FAIR_PROUD = 0.02, 0.08, 0.2
AMPLE_AREA = 8.0  # square metres that are a fair part of any element
EDGE_WEIGHT = 0.4  # a point at an edge is weaker evidence than one on a flat surface
SHEET_WEIGHT = 0.25  # the more so on a wall or floor, which should have flat ones
RIM_WEIGHT = 0.12  # and on its narrow end, where the point may be of whatever it is to meet
DEPTH_SCALE = 0.1
FORMWORK_DEPTH = 0.25  # a board, its studs and their walers


@dataclass(frozen=True)
class Finding:
    solid: Solid
    displacement: Displacement
    own: Claim
    core: Claim  # those of its points that show how far it reaches
    radii: np.ndarray  # of the surface that each of those stands for
    area: float
    cover: Cover
    is_proud: bool
    is_in_place: bool
    is_fair: bool  # whether its own points are evidence enough that it stands
    open_ends: dict[int, Claim]  # on each side that it is not known to reach, the rim of its points
    is_like_formwork: bool = False  # to the network
    may_have_moved: bool = False  # further than one face can prove

    @cached_property
    def present(self) -> np.ndarray:
        """Which of the solid's samples have a point."""
        return self._reached(np.ones(3))

    @cached_property
    def backed(self) -> np.ndarray:
        """Which have one, there or on the other side of the element."""
        return self._reached(np.where(self.solid.size < THICK, DEPTH_SCALE, 1))

    def _reached(self, scale: np.ndarray) -> np.ndarray:
        places, feet = (
            self.solid.local(points) * scale for points in (self.solid.samples[0], self.core.feet)
        )
        if not len(feet):
            return np.zeros(len(places), bool)
        distance, index = nearest(tree_of(feet), places, MAX_RADIUS)
        return distance < self.radii[index]

    @cached_property
    def spans(self) -> bool:
        """Whether its points reach from end to end and from foot to top."""
        return self.is_fair and not falls_short(self.solid, self.core).any()

    @cached_property
    def is_cut_short(self) -> bool:
        return self.is_fair and is_cut_short(self.solid, self.core, self.area)

    @property
    def ends_early(self) -> bool:
        return self.is_cut_short or bool(self.open_ends)

    @cached_property
    def mesh(self) -> Mesh:
        """As far as it is known to stand."""
        mesh = self.displacement.mesh()
        return cut_back(mesh, self.solid, self.core) if self.is_cut_short else mesh


def core_of(solid: Solid, own: Claim) -> Claim:
    """Without what may be a neighbour's: points that fit badly, and those on its ends if others show."""
    own = _without_top(solid, own)
    if len(own):
        own = own[np.abs(own.misfits) <= max(0.008, 4 * np.median(np.abs(own.misfits)))]
    is_broad = solid.size[solid.side_of(own.normals) % 3] < THICK
    return own[is_broad] if is_broad.sum() > 0.3 * len(own) else own


def _without_top(solid: Solid, own: Claim) -> Claim:
    """The top of a wall lies in the top of the deck above it, whether the wall is there or not."""
    is_wall = solid.is_upright and solid.size[0] < THICK
    return own[own.normals[:, 2] < 0.9] if is_wall else own


def points_in_place(matcher: Matcher, solids: list[Solid]) -> list[Claim]:
    """A first idea of each element's points, for a scan whose stations are yet to be found."""
    return matcher.own(solids, _claims(matcher, solids, matcher.observed.band))


def gather(matcher: Matcher, solids: list[Solid], labels: Labels) -> list[Finding]:
    nearby, bases = sort_out_layers(matcher, solids, _claims(matcher, solids, REACH))
    pools = matcher.likeliest(nearby)
    displacements, claims = [], []
    for solid, pool, near in track(zip(solids, pools, nearby, strict=True), "Locating elements", len(solids)):
        locator = Locator(matcher, solid, pool)
        displacements.append(locator.locate())
        claims.append(matcher.facing_a_station(locator.claim_all(displacements[-1], near)))
    owns = matcher.own(solids, claims)
    spare = (matcher.counts(owns) == 0) & ~matcher.observed.on_ground
    for number in (number for number, solid in enumerate(solids) if is_plain_column(solid)):
        moved = relocated(matcher, displacements[number], owns[number], spare)
        if moved is not displacements[number]:
            claim = Locator(matcher, solids[number], pools[number]).claim_all(moved, nearby[number])
            claim = matcher.facing_a_station(claim[claim.in_face])
            spare[owns[number].points] = True
            displacements[number], owns[number] = moved, claim[spare[claim.points]]
            spare[owns[number].points] = False
    gaps = np.concatenate([own.gaps for own in owns])
    # How closely this site follows its design, with the scan's own errors.
    spread = float(np.median(np.abs(gaps))) if len(gaps) else 0.0
    findings = []
    for solid, displacement, own, pool in zip(solids, displacements, owns, pools, strict=True):
        cover = cover_of(matcher, solid, own, pool, spare, labels)
        finding = _finding(matcher, displacement, own, pool[spare[pool.points]], cover, spread)
        findings.append(
            replace(finding, is_like_formwork=share_of(matcher, own.points, labels.formwork) > 0.8)
        )
    for number, base in bases.items():
        # One of a wall's shutters lies in the place of its lining, and the other passes for the wall.
        if findings[number].cover != "bare" and findings[base].is_fair and findings[base].is_proud:
            findings[base] = replace(findings[base], cover=findings[number].cover, is_fair=False)
    mistaken = {n for n, base in bases.items() if _may_be_its_base(findings[n], findings[base], spread)}
    mistaken |= {n for n, finding in enumerate(findings) if _may_be_ground(matcher, finding, findings)}
    covered = [one.solid for one in findings if one.cover != "bare" and one.solid.is_upright]
    unexplained = matcher.counts([finding.own for finding in findings if finding.is_fair]) == 0
    for number, finding in enumerate(findings):
        if finding.is_fair and (
            _may_be_a_neighbour(finding, solids)
            or _is_in_its_far_face(finding)
            or _may_be_studs(finding, covered)
            or is_boarded_over(matcher, finding.solid, finding.own, unexplained)
        ):
            mistaken.add(number)
        if number in mistaken or not finding.is_fair:
            findings[number] = replace(finding, is_fair=False, displacement=Displacement(finding.solid))
        is_shown = findings[number].is_fair and finding.area > 1.5 * FACE * finding.solid.mesh.area
        if number not in bases and not is_shown:
            moved = has_surface_behind(matcher, finding.solid, pools[number], spare)
            findings[number] = replace(findings[number], may_have_moved=moved)
    return _without_abutting_ends(findings)


def _finding(
    matcher: Matcher, displacement: Displacement, own: Claim, loose: Claim, cover: Cover, spread: float
) -> Finding:
    solid, area, core = displacement.solid, matcher.area(own), core_of(displacement.solid, own)
    is_in_place = bool(len(own) and np.median(np.abs(own.gaps)) < max(THINNEST_BOARD, 1.5 * spread))
    # A glimpse of a surface in front of a wall may as well be of its shutter, between two ribs.
    share = FAIR_IN_PLACE if is_in_place else FAIR_PROUD if is_proud(own) else FAIR_DISPLACED
    needed = min(share * solid.mesh.area, AMPLE_AREA)
    telling = _without_top(solid, own)
    weak = np.where(
        solid.is_rim(telling.normals), RIM_WEIGHT, SHEET_WEIGHT if solid.is_sheet else EDGE_WEIGHT
    )
    weights = np.where(matcher.scan.flat[telling.points], 1, weak)
    is_fair = bool(
        len(telling) >= MIN_POINTS
        and weights @ matcher.observed.areas[telling.points] >= needed
        and cover == "bare"
    )
    core, rims = body_of(solid, core, matcher.observed.areas[core.points]) if is_fair else (core, {})
    glimpses = glimpses_of(matcher, solid, own, loose)
    ends = {side: rim for side, rim in rims.items() if not is_glimpsed(solid, side, glimpses)}
    radii = np.maximum(0.06, 0.7 * matcher.scan.radius[core.points])
    proud = is_proud(own)
    return Finding(solid, displacement, own, core, radii, area, cover, proud, is_in_place, is_fair, ends)


def _without_abutting_ends(findings: list[Finding]) -> list[Finding]:
    standing = [one.solid for one in findings if one.is_fair]

    def still_open(one: Finding) -> dict[int, Claim]:
        return {side: rim for side, rim in one.open_ends.items() if not abuts(one.solid, side, rim, standing)}

    return [replace(one, open_ends=still_open(one)) for one in findings]


def _may_be_its_base(finish: Finding, base: Finding, spread: float) -> bool:
    """Whether a finish's points could as well be those of the wall under it, or of that wall's formwork."""
    is_too_thin = finish.solid.size[0] < 3 * spread
    is_twin = finish.solid.size[0] > 0.9 * base.solid.size[0]  # the other leaf of a cavity wall
    return is_too_thin or base.cover != "bare" or not (finish.is_in_place or base.is_fair or is_twin)


def _may_be_a_neighbour(finding: Finding, solids: list[Solid]) -> bool:
    """A lone face that puts an element in another's place is more likely that one's, or its shutter."""
    solid, shift = finding.solid, finding.displacement.amounts[0]
    if abs(shift) < solid.size[0] / 2:
        return False
    facing = finding.own.normals @ solid.axes[0]
    if min(np.mean(facing > 0.9), np.mean(facing < -0.9)) > 0.1:
        return False
    centre = solid.centre + shift * solid.axes[0]
    for other in solids:
        offset = np.abs(other.local(centre))
        is_parallel = abs(other.axes[0] @ solid.axes[0]) > 0.9
        if is_parallel and offset[0] < abs(shift) and np.all(offset < other.size / 2):
            return True
    return False


def _is_in_its_far_face(finding: Finding) -> bool:
    """The inside of a wall's first shutter looks like the wall, moved back by just its thickness."""
    solid = finding.solid
    if not solid.is_upright or solid.size[0] <= THIN_FINISH:
        return False
    return bool(np.mean(np.abs(finding.own.gaps + solid.size[0]) < THINNEST_BOARD) > 0.6)


def _may_be_studs(finding: Finding, covered: list[Solid]) -> bool:
    """A glimpse of an element, where the formwork of a wall or column stands, may be of that."""
    if finding.area > 2 * FACE * finding.solid.mesh.area:
        return False
    margins = [FORMWORK_DEPTH, THINNEST_BOARD, THINNEST_BOARD]
    return any(
        np.all(np.abs(other.local(finding.own.feet)) < other.size / 2 + margins, axis=1).mean() > 0.9
        for other in covered
    )


def _claims(matcher: Matcher, solids: list[Solid], reach: float) -> list[Claim]:
    return [
        matcher.claim(solid, MeshIndex(solid.mesh), matcher.near(solid, reach), reach)
        for solid in track(solids, "Matching points to elements", len(solids))
    ]


def _may_be_ground(matcher: Matcher, finding: Finding, findings: list[Finding]) -> bool:
    """A floor that is flush with the ground looks the same built or not, until something stands on it."""
    if not finding.is_fair or matcher.observed.on_ground[finding.own.points].mean() < 0.9:
        return False
    low, high = finding.solid.mesh.bounds
    return not any(
        abs(other.solid.mesh.bounds[0, 2] - high[2]) < 0.02
        and np.all((other.solid.centre > low) & (other.solid.centre < high) | [False, False, True])
        for other in findings
        if other.is_fair and other.solid.is_upright
    )
