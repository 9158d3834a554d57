"""What a scanner could see, in the site as the scan found it."""

from dataclasses import dataclass, field

import numpy as np

from ..geometry.ground import Ground
from ..geometry.meshes import Mesh, MeshIndex, dot, lengths
from ..geometry.surfels import MAX_RADIUS, nearest, tree_of
from ..survey.observations import Observations

PROBES = 3000
GRAZING = 0.2  # the cosine below which a surface may return too little to tell
ELEVATION_BANDS = 18
NEIGHBOURHOOD = 1.5
SCANNED, OPEN, UNSCANNED, BURIED = 1, 0, -1, -2  # what a ray ends on


@dataclass(frozen=True)
class Probes:
    """Places that are known to be solid, and whether the scan has points there."""

    points: np.ndarray
    normals: np.ndarray
    scanned: np.ndarray
    density: np.ndarray  # points a square metre


@dataclass(frozen=True)
class Viewpoint:
    position: np.ndarray
    reach: float
    lowest: float  # sines of the elevations between which it returned points
    highest: float
    rays: float  # a steradian
    probes: np.ndarray = field(default_factory=lambda: np.empty((0, 3)))  # those in view
    scanned: np.ndarray = field(default_factory=lambda: np.empty(0, bool))
    is_sure: bool = True

    def is_borne_out(self, bounds: np.ndarray) -> bool:
        """Whether the scan has what would be seen from here in the neighbourhood of a box.

        A guess needs at least one place there that is in view and scanned.
        """
        near = self.scanned[lengths(self.probes - self.probes.clip(*bounds)) < NEIGHBOURHOOD]
        return bool(np.sum(~near) <= 1 + 0.1 * np.sum(near) and (self.is_sure or near.any()))


class Site:
    """The built elements as designed, and everything else in the scan as `clutter`."""

    def __init__(self, observed: Observations, built: dict[int, Mesh], clutter: Mesh) -> None:
        self.observed, self.ground = observed, observed.ground
        meshes = [*built.values(), clutter]
        self.index = MeshIndex(Mesh.joined(meshes))
        self.owners = np.repeat([*built, -1], [len(mesh.faces) for mesh in meshes])

    def is_scanned(self, points: np.ndarray, normals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Whether the scan has a point in the surface at each place, and its points a square metre there."""
        scan = self.observed.scan
        distance, index = nearest(self.observed.tree, points, MAX_RADIUS)
        in_plane = np.abs(dot(scan.smoothed[index] - points, normals)) < 2 * self.observed.band
        close = distance < np.maximum(0.07, 0.8 * scan.radius[index])
        return close & in_plane, 1 / scan[index].areas.clip(min=1e-6)

    def probes(self, standing: list[Mesh], bounds: np.ndarray) -> Probes:
        points, normals = np.empty((0, 3)), np.empty((0, 3))
        if standing:
            whole = Mesh.joined(standing)
            points, face = whole.sample(PROBES)
            normals = whole.normals[face]
        parts: list[tuple[np.ndarray, ...]] = [(points, normals, *self.is_scanned(points, normals))]
        if self.ground and self.observed.on_ground.any():
            parts.append(self._ground_probes(self.ground, bounds))
        return Probes(*map(np.concatenate, zip(*parts, strict=True)))

    def _ground_probes(self, ground: Ground, bounds: np.ndarray) -> tuple[np.ndarray, ...]:
        """A shadow on the ground gives away a building that the scan has no other trace of."""
        found = self.observed.scan[self.observed.on_ground]
        low = np.maximum(bounds[0] - 4, found.points.min(axis=0))[:2]
        high = np.minimum(bounds[1] + 4, found.points.max(axis=0))[:2]
        plan = low + np.random.default_rng(0).random((PROBES // 3, 2)) * (high - low)
        distance, index = nearest(tree_of(found.points[:, :2]), plan, np.inf)
        points = np.column_stack([plan, found.points[index, 2] + 0.03])
        scanned = distance < np.maximum(0.25, found.radius[index])
        normals = np.tile([0.0, 0.0, 1.0], (len(plan), 1))
        return points, normals, scanned, 1 / found[index].areas.clip(min=1e-6)

    def sees(self, positions: np.ndarray, probes: Probes) -> np.ndarray:
        """[position, probe]: whether a scanner there would have had a good look at the probe."""
        offsets = probes.points - positions[:, None]
        distance = lengths(offsets)
        position, probe = np.nonzero(np.abs(dot(offsets, probes.normals)) > GRAZING * distance)
        seen = np.zeros(distance.shape, bool)
        seen[position, probe] = self.index.clear(positions[position], probes.points[probe], 0.04)
        return seen

    def viewpoint(self, position: np.ndarray, probes: Probes) -> Viewpoint:
        """A scanner's range, field of view and resolution, as far as the scan shows them."""
        seen = self.sees(position[None], probes)[0]
        offsets, scanned = probes.points[seen] - position, probes.scanned[seen]
        if scanned.sum() < 5:
            return self._unproven(position)
        distance = lengths(offsets)
        facing = np.abs(dot(offsets, probes.normals[seen])) / distance
        # Other stations add to the density, so the thinner places tell more.
        rays = np.quantile((probes.density[seen] * distance**2 / facing)[scanned], 0.25)
        edges = np.sin(np.linspace(-np.pi / 2, np.pi / 2, ELEVATION_BANDS + 1))
        hits, misses = (
            np.histogram((offsets[:, 2] / distance)[rows], edges)[0] for rows in (scanned, ~scanned)
        )
        # A band without points ends the field of view, unless there are points beyond it.
        blind = np.flatnonzero(misses > 2 * hits + 1)
        sighted = np.append(np.flatnonzero(hits > misses + 2), ELEVATION_BANDS // 2)
        lowest = edges[blind[blind < sighted.min()] + 1].max(initial=-1.0)
        highest = edges[blind[blind > sighted.max()]].min(initial=1.0)
        reach = max(10.0, 2 * distance[scanned].max())
        return Viewpoint(position, reach, lowest, highest, float(rays), probes.points[seen], scanned)

    def _unproven(self, position: np.ndarray) -> Viewpoint:
        """With nothing built to go by, the scan as a whole stands in."""
        scan = self.observed.scan[:: len(self.observed.scan) // PROBES + 1]
        distance = lengths(scan.points - position)
        seen = self.index.clear(position, scan.points, 0.3)
        if seen.sum() < 5:
            return Viewpoint(position, 0.0, 0.0, 0.0, 0.0)
        rays = np.median((distance**2 / scan.areas.clip(min=1e-6))[seen])
        return Viewpoint(position, float(distance[seen].max()), -1.0, 1.0, float(rays))

    def beyond(
        self, points: np.ndarray, directions: np.ndarray, element: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """What rays meet other than an element, and after how many metres."""
        ray, distance, face = self.index.all_hits(points, directions)
        order = np.flatnonzero(self.owners[face] != element)
        order = order[np.argsort(distance[order])]
        rays, first = np.unique(ray[order], return_index=True)
        distance, face = distance[order[first]], face[order[first]]
        normals = self.index.mesh.normals_of(face)
        scanned, _ = self.is_scanned(points[rays] + distance[:, None] * directions[rays], normals)
        grazing = np.abs(dot(normals, directions[rays])) < GRAZING
        outcome = self._on_reaching_ground(points, directions)
        outcome[rays] = np.where(
            scanned | (self.owners[face] < 0), SCANNED, np.where(grazing, OPEN, UNSCANNED)
        )
        run = np.full(len(points), np.inf)
        run[rays] = distance
        return outcome, run

    def _on_reaching_ground(self, points: np.ndarray, directions: np.ndarray) -> np.ndarray:
        """For rays that meet nothing: those that go down have slipped between the ground's points."""
        # Only the sky returns nothing. Below the scanner there is always something.
        outcome = np.where(directions[:, 2] < -GRAZING, BURIED, OPEN)
        if self.ground:
            clearance = self.ground.clearance(points)
            run = clearance.clip(min=0) / np.maximum(-directions[:, 2], 1e-6)
            down = (run < 4) | (directions[:, 2] < -GRAZING)
            ends = points[down] + run[down, None] * directions[down]
            distance, index = nearest(self.observed.tree, ends, MAX_RADIUS + self.ground.unevenness)
            found = np.isfinite(distance) & self.observed.on_ground[index]
            buried = clearance[down] < 0
            outcome[down] = np.where(buried, BURIED, np.where(found, SCANNED, UNSCANNED))
        return outcome
