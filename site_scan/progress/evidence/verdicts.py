"""Built, missing or unseen.

An element is built where the scan has points of its own, and missing only where the scanner looked through
the place where it should stand. With neither, it is unseen.
"""

from dataclasses import dataclass

import numpy as np

from ....common.console import progress, track
from ..geometry.ground import Ground
from ..geometry.meshes import Mesh, lengths
from ..geometry.surfels import Surfels
from ..results import Status
from ..visibility.clutter import Clutter
from ..visibility.sight import Site
from ..visibility.viewpoints import GIVEN, Trust, infer_viewpoints
from .displacement import displacements
from .matching import Claim, Matcher, standing_area
from .voids import Void, find_void

MIN_POINTS = 5
AMPLE_POINTS = 25
MIN_EXPECTED_POINTS = 12  # below this, an element that is there could have slipped between the rays
MIN_SHARE = 0.01  # of the surface, hidden faces included
MIN_AGREED = 0.05  # likewise, seen through from two guessed places
AMPLE_AREA = 1.0  # square metres that are evidence enough, however large the element


@dataclass(frozen=True)
class Verdict:
    status: Status
    coverage: float | None  # of the surface that the scanner could see, the share that is there
    seen: float  # that surface as a share of the whole
    offset: float | None


@dataclass(frozen=True)
class Findings:
    verdicts: list[Verdict]
    owners: np.ndarray  # for each point, the built element that it lies on, or -1
    viewpoints: np.ndarray


def judge(
    meshes: list[Mesh],
    scan: Surfels,
    ground: Ground | None,
    temporary: np.ndarray,
    stations: np.ndarray | None,
    returns: np.ndarray,
) -> Findings:
    """Without `stations`, they are inferred, helped by `returns`: a random sample of the scan as it came."""
    with progress("Matching points to elements"):
        matcher = Matcher(scan, ground, temporary, band=float(np.clip(4 * scan.noise, 0.035, 0.1)))
        claims = matcher.claims(meshes)
        supports = matcher.supports(meshes, claims)
        clutter = Clutter(scan.points)

    def site_of(numbers: list[int]) -> Site:
        with progress("Finding what blocks the view"):
            explained = matcher.counts([claims[number] for number in numbers]) > 0
            return Site(
                matcher, {number: meshes[number] for number in numbers}, clutter.tiles(~explained), ground
            )

    standing = [
        number
        for number, (mesh, support) in enumerate(zip(meshes, supports, strict=True))
        if len(support.points) >= MIN_POINTS and matcher.area(support) >= standing_area(mesh)
    ]
    site, bounds = site_of(standing), Mesh.joined(meshes).bounds
    probes = site.probes(bounds)
    with progress("Finding the scanner's positions"):
        positions, trust = (
            infer_viewpoints(site, probes, bounds, returns) if stations is None else (stations, GIVEN)
        )
        views = [site.viewpoint(position, probes) for position in positions]

    with progress("Finding displaced elements"):
        shifts = displacements(matcher, meshes, claims, supports, positions)
        if shifts.any():
            meshes = [mesh.moved(shift) for mesh, shift in zip(meshes, shifts, strict=True)]
            claims = matcher.claims(meshes)
            supports = matcher.supports(meshes, claims)

    # Whatever may be there blocks the view at first, and contests the points where it touches others.
    # Once some elements have proved missing, those that are still unseen get a second look.
    verdicts = [Verdict("unseen", None, 0.0, None)] * len(meshes)
    for look in range(2):
        if look:
            if not {"missing", "unseen"} <= {verdict.status for verdict in verdicts}:
                break
            claims = [
                claim[:0] if verdict.status == "missing" else claim
                for claim, verdict in zip(claims, verdicts, strict=True)
            ]
            supports = matcher.supports(meshes, claims)
        site = site_of(
            [number for number, support in enumerate(supports) if len(support.points) >= MIN_POINTS]
        )
        for number, mesh in track(enumerate(meshes), "Judging elements", len(meshes)):
            if verdicts[number].status == "unseen":
                void = find_void(site, number, mesh, claims[number], supports[number], views, trust)
                verdicts[number] = _verdict(matcher, mesh, supports[number], void, shifts[number], trust)

    owners = np.full(len(scan), -1)
    for number, claim in enumerate(claims):
        if verdicts[number].status == "built":
            owners[claim.points] = number
    return Findings(verdicts, owners, positions)


def _verdict(
    matcher: Matcher, mesh: Mesh, support: Claim, void: Void, shift: np.ndarray, trust: Trust
) -> Verdict:
    present = matcher.area(support)
    seen = min(1.0, (present + void.area) / mesh.area)
    coverage = present / max(present + void.area, 1e-12)
    if coverage >= 0.5:
        is_ample = present >= min(MIN_SHARE * mesh.area, AMPLE_AREA) or len(support.points) >= AMPLE_POINTS
        if len(support.points) >= MIN_POINTS and is_ample:
            return Verdict("built", coverage, seen, float(lengths(shift + support.offset())))
    else:
        if trust.are_stations:
            is_ample = void.area >= min(trust.least_share * mesh.area, AMPLE_AREA)
        else:
            # Any one guessed place may look round a corner that the scanner never did.
            is_ample = (
                void.area >= trust.least_share * mesh.area and void.agreed_area >= MIN_AGREED * mesh.area
            )
        # Points too far apart to make a surface still show that something is there.
        # And slender parts, such as a window's frame, have more points than their area suggests.
        against = len(support.points) * (3 if present < standing_area(mesh) else 1)
        if is_ample and void.expected_points >= MIN_EXPECTED_POINTS + against:
            return Verdict("missing", coverage, seen, None)
    return Verdict("unseen", None, seen, None)
