"""Read a scan of any size into a bounded amount of memory."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ....common.console import progress
from ...clouds.files import MetricChunks, open_cloud
from ...clouds.source import Source
from ...clouds.units import unit_of
from ..geometry.meshes import lengths
from ..geometry.poses import apply
from ..geometry.surfels import thin
from .lone_station import is_one_view, is_seen_from

SAMPLE_POINTS = 3_000_000
MAX_POINTS = 4_000_000
VOXEL = 0.04
NEAR = 1.0  # further from the design than this, points matter only as things that block the view
FAR_VOXELS = 3
FURTHEST = 150.0


@dataclass(frozen=True)
class Scan:
    """Coordinates are the file's own, since its unit may not be known until it has been aligned."""

    source: Source
    sample: np.ndarray
    unit: np.ndarray | None  # metres along each axis, if stated
    count: int
    invalid: int

    @property
    def path(self) -> Path:
        return self.source.path

    @property
    def crs(self) -> str | None:
        return self.source.crs

    def random_points(self, count: int) -> np.ndarray:
        return self.sample[np.random.default_rng(0).permutation(len(self.sample))[:count]]

    def stations(self) -> np.ndarray | None:
        """The file's poses, unless they are only the origin or the offset of a merged cloud.

        A file without any may still be as one scanner recorded it, from the origin.
        """
        poses = self.source.stations
        if poses is None:
            return np.zeros((1, 3)) if is_seen_from(self.sample, np.zeros(3)) else None
        if len(np.unique(poses, axis=0)) > 1:
            return poses
        return poses[:1] if is_one_view(self.sample, poses[0]) else None

    def chunks(self) -> Iterator[np.ndarray]:
        if len(self.sample) == self.count - self.invalid:
            yield self.sample
        else:
            yield from (chunk.xyz[chunk.valid()] for chunk in self.source.chunks())


def thinned(placed: list[tuple[Scan, np.ndarray]], bounds: np.ndarray) -> np.ndarray:
    """The points of each scan under its transform, one to a small cube, and fewer away from `bounds`."""
    voxel, parts = VOXEL, []

    def even(points: np.ndarray) -> np.ndarray:
        distance = lengths(points - points.clip(*bounds))
        near, far = points[distance < NEAR], points[(distance >= NEAR) & (distance < FURTHEST)]
        return np.vstack([near[thin(near, voxel)], far[thin(far, FAR_VOXELS * voxel)]])

    for scan, transform in placed:
        with progress(f"Thinning {scan.path.name}", scan.count) as advance:
            for points in scan.chunks():
                parts.append(even(apply(transform, points)))
                if sum(map(len, parts)) > 1.5 * MAX_POINTS:
                    parts = [even(np.vstack(parts))]
                    while len(parts[0]) > MAX_POINTS:
                        voxel *= 1.25
                        parts = [even(parts[0])]
                advance(len(points))
    return even(np.vstack(parts)) if len(parts) > 1 else parts[0]


def read_scan(path: Path, units: str | None) -> Scan:
    source = open_cloud(path)
    chunks = MetricChunks(source, "m")  # as they are in the file
    rng = np.random.default_rng(0)
    share, parts = 1.0, []
    with progress(f"Reading {path.name}", source.count) as advance:
        for _, valid, points in chunks:
            parts.append(points if share == 1 else points[rng.random(len(points)) < share])
            if sum(map(len, parts)) > SAMPLE_POINTS:
                share /= 2
                parts = [part[rng.random(len(part)) < 0.5] for part in parts]
            advance(len(valid))
    sample = np.vstack(parts)
    unit = unit_of(source, units, sample) if units or source.unit or source.crs else None
    return Scan(source, sample, unit, chunks.count, chunks.invalid)
