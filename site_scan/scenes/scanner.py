"""Points from triangles: by a simulated laser scanner, or evenly over the surface."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from ...common.errors import needs_extra
from .shapes import Shape

OUTLIER = -1
RAYS_AT_ONCE = 500_000
FLIGHT_RANGE = 300.0  # metres; above every roof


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
    cast = _ray_caster(triangles, stations.mean(axis=0))
    points, hit_triangles, seen_from = [], [], []
    for index, station in enumerate(stations):
        directions = _directions(scanner, rng)
        for start in range(0, len(directions), RAYS_AT_ONCE):
            aims = directions[start : start + RAYS_AT_ONCE]
            ranges, struck = cast(station, aims)
            hit = np.flatnonzero(ranges < scanner.max_range)
            triangle = struck[hit].astype(np.int32)
            ranges = ranges[hit] + scanner.noise * rng.standard_normal(len(hit), np.float32)
            stray = rng.choice(len(hit), rng.binomial(len(hit), scanner.outliers), replace=False)
            ranges[stray] *= rng.uniform(0.3, 1.1, len(stray))
            triangle[stray] = OUTLIER
            points.append(station + aims.take(hit, axis=0) * ranges[:, None])
            hit_triangles.append(triangle)
            seen_from.append(np.full(len(hit), index, np.uint16))
    return Samples(np.concatenate(points), np.concatenate(hit_triangles), np.concatenate(seen_from))


def simulate_flight(triangles: np.ndarray, side: float, density: float, rng: Generator) -> Samples:
    """An aircraft's strips over a square about the origin, with `density` rays a square metre in all.

    It flies so high that the rays of one strip are parallel. They graze the walls that face it.
    """
    cast = _ray_caster(triangles, np.zeros(3))
    strips, noise, stretch = rng.integers(1, 5), rng.uniform(0.01, 0.04), rng.uniform(1, 1.8)
    pitch = np.sqrt(strips / density) * np.array([stretch, 1 / stretch])
    along, across = (np.arange(-side, side, step) for step in pitch)
    points, hit_triangles = [], []
    for _ in range(strips):
        targets = (along[:, None] + 1j * across).ravel() * np.exp(2j * np.pi * rng.random())
        targets = np.column_stack([targets.real, targets.imag, np.zeros(len(targets))])
        targets = targets[np.abs(targets).max(axis=1) < 0.6 * side]
        targets += rng.normal(0, rng.uniform(0.02, 0.3) * pitch[1], targets.shape)
        tilt, bearing = np.radians(rng.uniform(2, 28)), rng.uniform(0, 2 * np.pi)
        aim = np.array([np.sin(tilt) * np.cos(bearing), np.sin(tilt) * np.sin(bearing), -np.cos(tilt)])
        starts = targets - FLIGHT_RANGE * aim
        ranges, struck = cast(starts, np.broadcast_to(aim, starts.shape))
        hit = np.isfinite(ranges)
        found = starts[hit] + ranges[hit, None] * aim
        found += rng.normal(rng.normal(0, 0.015, 3), (2 * noise, 2 * noise, noise), found.shape)
        inside = np.abs(found[:, :2]).max(axis=1) < side / 2
        points.append(found[inside])
        hit_triangles.append(struck[hit][inside].astype(np.int32))
    triangle = np.concatenate(hit_triangles)
    return Samples(np.concatenate(points), triangle, np.zeros(len(triangle), np.uint16))


def _ray_caster(
    triangles: np.ndarray, origin: np.ndarray
) -> Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]:
    """From rays' starts and directions to their ranges and triangles. Rays are float32 about `origin`."""
    with needs_extra("scan"):
        import open3d

    corners = (triangles.reshape(-1, 3) - origin).astype(np.float32)
    scene = open3d.t.geometry.RaycastingScene(nthreads=1)
    faces = np.arange(len(corners), dtype=np.uint32).reshape(-1, 3)
    scene.add_triangles(open3d.core.Tensor.from_numpy(corners), open3d.core.Tensor.from_numpy(faces))

    def cast(starts: np.ndarray, aims: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rays = np.empty((len(aims), 6), np.float32)
        rays[:, :3], rays[:, 3:] = starts - origin, aims
        found = scene.cast_rays(open3d.core.Tensor.from_numpy(rays), nthreads=1)
        return found["t_hit"].numpy(), found["primitive_ids"].numpy()

    return cast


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
