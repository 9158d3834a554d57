"""How much of an element's place the scanner looked through."""

from dataclasses import dataclass

import numpy as np

from ..geometry.meshes import Mesh, MeshIndex, dot, lengths
from ..geometry.surfels import MAX_RADIUS
from ..visibility.sight import OPEN, SCANNED, UNSCANNED, Site, Viewpoint
from ..visibility.viewpoints import GIVEN, Trust
from .matching import Claim, standing_area

NEAREST_VIEWPOINTS = 24
SAMPLE_AREA = 0.02
SKIN = 0.005


@dataclass(frozen=True)
class Void:
    area: float = 0.0
    expected_points: float = 0.0  # that the element would have returned from that area
    agreed_area: float = 0.0  # seen through from more than one viewpoint


def find_void(
    site: Site, number: int, mesh: Mesh, claim: Claim, support: Claim, views: list[Viewpoint], trust: Trust
) -> Void:
    # An element that is partly there is itself among the probes, and would speak against every viewpoint.
    if trust != GIVEN and site.matcher.area(support) < standing_area(mesh):
        views = [view for view in views if view.is_borne_out(mesh.bounds)]
    if not views:
        return Void()
    matcher, own = site.matcher, MeshIndex(mesh)
    count = int(np.clip(mesh.area / SAMPLE_AREA, 300, 1500))
    points, face = mesh.sample(count)
    normals = mesh.normals[face]
    centre = mesh.bounds.mean(axis=0)
    views = sorted(views, key=lambda view: float(lengths(view.position - centre)))[:NEAREST_VIEWPOINTS]
    positions = np.array([view.position for view in views])
    reach, lowest, highest, rays = np.array([(v.reach, v.lowest, v.highest, v.rays) for v in views]).T

    view, sample = np.nonzero(own.clear(positions[:, None], points, SKIN))
    clear = site.index.clear(positions[view], points[sample], SKIN)
    view, sample = view[clear], sample[clear]
    shown = np.bincount(view[matcher.covers(support, points, normals)[sample]], minlength=len(views))
    # Any point at all fills a place, whoever's it is and however the network labelled it.
    empty = ~matcher.covers(claim, points, normals)[sample]
    view, sample = view[empty], sample[empty]
    offsets = points[sample] - positions[view]
    distance = lengths(offsets).clip(min=0.1)
    directions = offsets / distance[:, None]
    entries = points[sample] - SKIN * directions

    returns = rays[view] * np.abs(dot(directions, normals[sample])) / distance**2
    through = (
        (distance < reach[view]) & (directions[:, 2] > lowest[view]) & (directions[:, 2] < highest[view])
    )
    through &= returns > 2 / MAX_RADIUS**2  # between points further apart than this, a gap says nothing

    # Where what lies behind has no points either, the scanner did not look this way after all.
    outcome = site.beyond(entries, directions, number)
    confirmed, refuted = (
        np.bincount(view[outcome == sign], minlength=len(views)) for sign in (SCANNED, UNSCANNED)
    )
    through &= np.isin(outcome, (SCANNED, OPEN)) & (refuted <= trust.doubt * confirmed)[view]

    # Nor has a ray passed through an element whose far side is there.
    ray, depth, face = own.all_hits(entries, directions)
    exits = entries[ray] + depth[:, None] * directions[ray]
    through[ray[matcher.covers(support, exits, mesh.normals[face])]] = False

    weight = mesh.area / count
    if trust != GIVEN and shown.max() > 0.03 * count:
        # The scanner surely stood where the part that is there shows best; the other places may be wrong.
        best = np.argmax(shown**2 / (shown + np.bincount(view, minlength=len(views)) + 1))
        through &= view == best
        weight = matcher.area(support) / shown[best]
    density = np.zeros(count)
    (np.add if trust.are_stations else np.maximum).at(density, sample[through], returns[through])
    agreed = np.sum(np.bincount(sample[through]) > 1)
    return Void(*(float(amount * weight) for amount in (np.count_nonzero(density), density.sum(), agreed)))
