"""Points from triangles: by a simulated laser scanner, or evenly over the surface."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from ...common.errors import needs_extra
from .shapes import Shape

OUTLIER = -1
RAYS_AT_ONCE = 500_000


@dataclass(frozen=True)
class Scanner:
    """Angles are in degrees and lengths in metres."""

    step: float = 0.2  # between rays, so the density falls with range
    lowest: float = -60.0
    highest: float = 90.0
    noise: float = 0.01  # standard deviation along the ray
    outliers: float = 0.001  # the share of returns that come early (dust, rain) or late (reflections)
    max_range: float = 120.0
    line_spacing: float = 1.0  # in steps; over 1 for a scanner that draws separate rings


@dataclass(frozen=True)
class Samples:
    """`triangle` is the one that each point lies on, or OUTLIER. `station` is the one that saw it."""

    points: np.ndarray
    triangle: np.ndarray
    station: np.ndarray

    def take(self, rows: np.ndarray) -> "Samples":
        return Samples(self.points[rows], self.triangle[rows], self.station[rows])


def sample_surface(shape: Shape, count: int, rng: Generator) -> Samples:
    """Each triangle gets points in proportion to its area, hidden or not."""
    areas = shape.areas()
    triangle = np.repeat(np.arange(len(areas)), rng.multinomial(count, areas / areas.sum()))
    root, share = np.sqrt(rng.random((count, 1))), rng.random((count, 1))
    a, b, c = (shape.triangles[:, corner].take(triangle, axis=0) for corner in range(3))
    return Samples(a + root * (b - a + share * (c - b)), triangle, np.zeros(count, np.uint16))


def simulate_scan(triangles: np.ndarray, stations: np.ndarray, scanner: Scanner, rng: Generator) -> Samples:
    """What `scanner` sees of `triangles` [count, corner, axis] from each of `stations`."""
    with needs_extra("scan"):
        import open3d

    origin = stations.mean(axis=0)  # rays are cast in float32
    corners = (triangles.reshape(-1, 3) - origin).astype(np.float32)
    scene = open3d.t.geometry.RaycastingScene(nthreads=1)
    faces = np.arange(len(corners), dtype=np.uint32).reshape(-1, 3)
    scene.add_triangles(open3d.core.Tensor.from_numpy(corners), open3d.core.Tensor.from_numpy(faces))
    points, hit_triangles, seen_from = [], [], []
    for index, station in enumerate(stations):
        directions = _directions(scanner, rng)
        for start in range(0, len(directions), RAYS_AT_ONCE):
            aims = directions[start : start + RAYS_AT_ONCE]
            rays = np.empty((len(aims), 6), np.float32)
            rays[:, :3], rays[:, 3:] = station - origin, aims
            cast = scene.cast_rays(open3d.core.Tensor.from_numpy(rays), nthreads=1)
            ranges = cast["t_hit"].numpy()
            hit = np.flatnonzero(ranges < scanner.max_range)
            triangle = cast["primitive_ids"].numpy()[hit].astype(np.int32)
            ranges = ranges[hit] + scanner.noise * rng.standard_normal(len(hit), np.float32)
            stray = rng.choice(len(hit), rng.binomial(len(hit), scanner.outliers), replace=False)
            ranges[stray] *= rng.uniform(0.3, 1.1, len(stray))
            triangle[stray] = OUTLIER
            points.append(station + aims.take(hit, axis=0) * ranges[:, None])
            hit_triangles.append(triangle)
            seen_from.append(np.full(len(hit), index, np.uint16))
    return Samples(np.concatenate(points), np.concatenate(hit_triangles), np.concatenate(seen_from))


def _directions(scanner: Scanner, rng: Generator) -> np.ndarray:
    phase = rng.random(2) * scanner.step
    azimuth = np.radians(np.arange(phase[0], 360, scanner.step), dtype=np.float32)[:, None]
    between_lines = scanner.step * scanner.line_spacing
    elevation = np.radians(
        np.arange(scanner.lowest + phase[1], scanner.highest, between_lines), dtype=np.float32
    )
    level = np.cos(elevation)
    axes = np.broadcast_arrays(np.cos(azimuth) * level, np.sin(azimuth) * level, np.sin(elevation))
    return np.stack(axes, axis=-1).reshape(-1, 3)
