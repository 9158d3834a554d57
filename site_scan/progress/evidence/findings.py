"""What the points say of each element, before any ray is followed."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ....common.console import track
from ..geometry.meshes import Mesh, MeshIndex
from ..geometry.solids import Solid
from ..geometry.surfels import MAX_RADIUS, nearest, tree_of
from .displacement import MAX_DISPLACEMENT, Displacement, Locator
from .formwork import THINNEST_BOARD, Cover, Labels, cover_of, is_proud
from .layers import sort_out_layers
from .matching import Claim, Matcher

REACH = MAX_DISPLACEMENT + 0.05
MIN_POINTS = 6
# Shares of the whole surface, hidden faces included; one side of a wall is about 0.4.
FAIR_IN_PLACE, FAIR_DISPLACED, FAIR_PROUD = 0.02, 0.08, 0.2
AMPLE_AREA = 8.0  # square metres that are a fair part of any element
EDGE_WEIGHT = 0.4  # a point at an edge is weaker evidence than one on a flat surface
SPAN = 0.88
THICK, DEPTH_SCALE = 0.65, 0.1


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
        return self.is_fair and not _falls_short(self.solid, self.core).any()

    @cached_property
    def is_cut_short(self) -> bool:
        return self.is_fair and is_cut_short(self.solid, self.core, self.area)

    @cached_property
    def mesh(self) -> Mesh:
        """As far as it is known to stand."""
        mesh = self.displacement.mesh()
        return cut_back(mesh, self.solid, self.core) if self.is_cut_short else mesh

    @property
    def top(self) -> float:
        """How far up its points reach, as a share of its height."""
        highest = np.quantile(self.core.feet[:, 2], 0.99)
        return float((highest - self.solid.mesh.bounds[0, 2]) / self.solid.height)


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


def _extent(solid: Solid, core: Claim) -> np.ndarray:
    return np.quantile(solid.local(core.few(3000).feet), [0.003, 0.997], axis=0)


def _falls_short(solid: Solid, core: Claim) -> np.ndarray:
    return (np.ptp(_extent(solid, core), axis=0) < SPAN * solid.size - 0.05) & (solid.size > THICK)


def is_cut_short(solid: Solid, core: Claim, area: float) -> bool:
    """Whether its points fill it up to a straight edge, and end there."""
    filled = np.prod(np.ptp(_extent(solid, core), axis=0)[1:])
    return bool(_falls_short(solid, core).any() and area > 0.6 * filled)


def cut_back(mesh: Mesh, solid: Solid, core: Claim) -> Mesh:
    local = solid.local(mesh.vertices)
    local = np.where(_falls_short(solid, core), local.clip(*_extent(solid, core)), local)
    return Mesh(solid.centre + local @ solid.axes, mesh.faces)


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
    gaps = np.concatenate([own.gaps for own in owns])
    # How closely this site follows its design, with the scan's own errors.
    spread = float(np.median(np.abs(gaps))) if len(gaps) else 0.0
    findings = [
        _finding(matcher, displacement, own, cover_of(matcher, solid, own, pool, spare, labels), spread)
        for solid, displacement, own, pool in zip(solids, displacements, owns, pools, strict=True)
    ]
    mistaken = {n for n, base in bases.items() if _may_be_its_base(findings[n], findings[base], spread)}
    mistaken |= {n for n, finding in enumerate(findings) if _may_be_ground(matcher, finding, findings)}
    return [
        replace(finding, is_fair=False, displacement=Displacement(finding.solid))
        if number in mistaken or not finding.is_fair
        else finding
        for number, finding in enumerate(findings)
    ]


def _finding(
    matcher: Matcher, displacement: Displacement, own: Claim, cover: Cover, spread: float
) -> Finding:
    solid, area, core = displacement.solid, matcher.area(own), core_of(displacement.solid, own)
    is_in_place = bool(len(own) and np.median(np.abs(own.gaps)) < max(THINNEST_BOARD, 1.5 * spread))
    # A glimpse of a surface in front of a wall may as well be of its shutter, between two ribs.
    share = FAIR_IN_PLACE if is_in_place else FAIR_PROUD if is_proud(own) else FAIR_DISPLACED
    needed = min(share * solid.mesh.area, AMPLE_AREA)
    telling = _without_top(solid, own)
    weights = np.where(matcher.scan.flat[telling.points], 1, EDGE_WEIGHT)
    is_fair = bool(
        len(telling) >= MIN_POINTS
        and weights @ matcher.observed.areas[telling.points] >= needed
        and cover == "bare"
    )
    radii = np.maximum(0.06, 0.7 * matcher.scan.radius[core.points])
    return Finding(solid, displacement, own, core, radii, area, cover, is_proud(own), is_in_place, is_fair)


def _may_be_its_base(finish: Finding, base: Finding, spread: float) -> bool:
    """Whether a finish's points could as well be those of the wall under it, or of that wall's formwork."""
    is_too_thin = finish.solid.size[0] < 3 * spread
    return is_too_thin or base.cover != "bare" or not (finish.is_in_place or base.is_fair)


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
