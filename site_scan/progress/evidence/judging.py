"""Weigh a scan against every element of a design."""

from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np

from ....common.console import progress, track
from ..geometry.ground import Ground
from ..geometry.meshes import Mesh, MeshIndex
from ..geometry.solids import Solid
from ..geometry.surfels import Surfels
from ..survey.observations import Observations
from ..visibility.clutter import Clutter
from ..visibility.sides import Sight
from ..visibility.sight import Probes, Site, Viewpoint
from ..visibility.sky import Sky
from ..visibility.viewpoints import GIVEN, Viewpoints, fitted_viewpoints, plausible_viewpoints
from .extents import as_deck, cut_back, is_cut_short
from .findings import MIN_POINTS, REACH, Finding, core_of, gather, points_in_place
from .formwork import Labels
from .matching import Matcher
from .verdicts import Verdict, decide, places_to_try
from .voids import find_void

MIN_BLOCKING = 0.02  # of its surface
CROPPED = 1.0  # with no point this near in plan, at any height, the scan was cut short of an element


@dataclass(frozen=True)
class Judgement:
    verdicts: list[Verdict]
    owners: np.ndarray  # for each point, the built or partial element that it lies on, or -1
    gaps: np.ndarray  # how far it lies in front of that element's designed face
    viewpoints: np.ndarray


def judge(
    solids: list[Solid],
    scan: Surfels,
    ground: Ground | None,
    labels: Labels,
    stations: np.ndarray | None,
    returns: np.ndarray,
    one_piece: Collection[int] = (),
) -> Judgement:
    """Without `stations`, they are inferred, helped by `returns`: a random sample of the scan as it came."""
    # An element that is drawn twice is judged once.
    firsts: dict[bytes, int] = {}
    originals = [firsts.setdefault(_fingerprint(solid.mesh), number) for number, solid in enumerate(solids)]
    numbers = list(firsts.values())
    solids = [solids[number] for number in numbers]

    with progress("Finding the scanner's positions"):
        inspection = _Inspection(Observations(scan, ground), solids, stations, returns)
        matcher = inspection.matcher(inspection.positions, bool(inspection.is_sure.all()))
    findings = gather(matcher, solids, labels)
    verdicts = inspection.verdicts(findings, [number in one_piece for number in numbers])

    owners, gaps = np.full(len(scan), -1), np.zeros(len(scan), np.float32)
    for number, finding, verdict in zip(numbers, findings, verdicts, strict=True):
        if verdict.status in ("built", "partial"):
            owners[finding.own.points], gaps[finding.own.points] = number, finding.own.gaps
    by_number = dict(zip(numbers, verdicts, strict=True))
    return Judgement([by_number[number] for number in originals], owners, gaps, inspection.positions)


def _fingerprint(mesh: Mesh) -> bytes:
    corners = np.unique(np.rint(1000 * mesh.vertices).astype(int), axis=0)
    return corners.tobytes()


def _may_block(finding: Finding) -> bool:
    return finding.area > MIN_BLOCKING * finding.solid.mesh.area and not finding.is_cut_short


class _Inspection:
    """Finds the viewpoints, and follows their rays through the elements."""

    def __init__(
        self, observed: Observations, solids: list[Solid], stations: np.ndarray | None, returns: np.ndarray
    ) -> None:
        self.observed, self.solids = observed, solids
        self.bounds = Mesh.joined([solid.mesh for solid in solids]).bounds
        self._skies: dict[bytes, Sky] = {}
        self.is_limited = False
        self.clutter = Clutter(observed.scan)
        self.blockers = MeshIndex(self.clutter.tiles(np.ones(len(observed.scan), bool)))
        self.positions, self.is_sure, self.trust = (
            self._inferred(returns) if stations is None else (stations, np.ones(len(stations), bool), GIVEN)
        )
        sight = Sight(self.positions, self.blockers)
        self.highest = sight.highest_view(observed.scan) if self.trust.are_stations else -1.0

    def _inferred(self, returns: np.ndarray) -> Viewpoints:
        matcher = self.matcher(np.empty((0, 3)))
        owns = points_in_place(matcher, self.solids)
        standing = [
            number
            for number, (solid, own) in enumerate(zip(self.solids, owns, strict=True))
            if len(own) >= MIN_POINTS and matcher.area(own) >= min(0.05 * solid.mesh.area, 3.0)
        ]
        meshes, sheets = {}, {}
        for number in standing:
            solid, core = self.solids[number], core_of(self.solids[number], owns[number])
            is_short = len(core) >= MIN_POINTS and is_cut_short(solid, core, matcher.area(core))
            meshes[number] = cut_back(solid.mesh, solid, core) if is_short else solid.mesh
            sheets[number] = as_deck(meshes[number], solid, core)
        explained = [owns[number].points for number in standing]

        def scene(shapes: dict[int, Mesh]) -> tuple[Site, Probes]:
            site = self._site(shapes, explained)
            return site, site.probes(list(shapes.values()), self.bounds)

        return fitted_viewpoints(*scene(sheets), returns) or plausible_viewpoints(*scene(meshes), self.bounds)

    def _site(self, meshes: dict[int, Mesh], explained: list[np.ndarray]) -> Site:
        spare = np.ones(len(self.observed.scan), bool)
        for points in explained:
            spare[points] = False
        return Site(self.observed, meshes, self.clutter.tiles(spare))

    def matcher(self, stations: np.ndarray, is_sure: bool = True) -> Matcher:
        near = np.zeros(len(self.observed.scan), bool)
        for solid in self.solids if len(stations) else ():
            near[self.observed.around(solid.mesh, REACH)] = True
        return Matcher(self.observed, Sight(stations, self.blockers, is_sure), near)

    def verdicts(self, findings: list[Finding], one_piece: list[bool]) -> list[Verdict]:
        """What is whole blocks the view as designed, and all else only where it has points.

        Which elements are whole is known after one look, so the doubtful ones get a second.
        """
        verdicts = [Verdict("unseen")] * len(findings)
        standing = {number for number, finding in enumerate(findings) if finding.is_fair}
        possible = {number for number, finding in enumerate(findings) if len(finding.core) >= MIN_POINTS}
        if self.trust.are_stations:  # from there, what blocks the view has more than a few points
            possible = {number for number in possible if _may_block(findings[number])}
        # Rays slip between the tiles of a ribbed surface.
        covered = {number for number, finding in enumerate(findings) if finding.cover != "bare"}
        whole = {number for number in standing if findings[number].spans}
        whole = whole if self.trust.are_stations else possible
        begun = {
            n: one.mesh for n, one in enumerate(findings) if one.is_cut_short and self.trust.are_stations
        }
        doubtful = list(range(len(findings)))
        for look in range(2):
            meshes = {number: findings[number].displacement.mesh() for number in sorted(whole | covered)}
            site = self._site(begun | meshes, [findings[number].own.points for number in whole & standing])
            views = self._views(site, [findings[number] for number in sorted(standing)])
            for number in track(doubtful, "Judging elements", len(doubtful)):
                verdicts[number] = self._verdict(
                    site, views, number, findings[number], one_piece[number], look
                )
            built, unseen = (
                {number for number, verdict in enumerate(verdicts) if verdict.status == status}
                for status in ("built", "unseen")
            )
            if (standing, whole) == (built, built | (possible & unseen)):
                break
            standing, whole = built, built | (possible & unseen)
            doubtful = [number for number in doubtful if not (number in built and findings[number].spans)]
        return verdicts

    def _views(self, site: Site, standing: list[Finding]) -> list[Viewpoint]:
        meshes = [one.displacement.mesh() if self.trust.are_stations else one.mesh for one in standing]
        probes = site.probes(meshes, self.bounds)
        views = [
            replace(site.viewpoint(position, probes), is_sure=is_sure)
            for position, is_sure in zip(self.positions, self.is_sure, strict=True)
        ]
        # Unscanned walls overhead mean a limited field of view, unless points show that it reached further.
        self.is_limited |= self.trust.are_stations and any(view.highest < 1 for view in views)
        return [replace(view, highest=self.highest) for view in views] if self.is_limited else views

    def _sky(self, view: Viewpoint) -> Sky:
        key = view.position.tobytes()
        if key not in self._skies:
            self._skies[key] = Sky(self.observed.scan.points, view.position, view.rays)
        return self._skies[key]

    def _verdict(
        self, site: Site, views: list[Viewpoint], number: int, finding: Finding, in_one_piece: bool, look: int
    ) -> Verdict:
        if not len(self.observed.around(finding.solid.mesh, np.array([CROPPED, CROPPED, np.inf]))):
            return Verdict("unseen", note="outside the scan")
        if self.trust.are_stations and finding.is_cut_short:  # the straight edge of its points bears them out
            views = [replace(view, is_sure=True) for view in views]
        # An element that is partly there is itself among the probes, and would speak against every viewpoint.
        elif self.trust != GIVEN and (look or not finding.is_fair):
            views = [view for view in views if view.is_borne_out(finding.solid.mesh.bounds)]
        void = find_void(site, number, finding, places_to_try(finding), views, self.trust, self._sky)
        return decide(finding, void, self.trust, in_one_piece)
