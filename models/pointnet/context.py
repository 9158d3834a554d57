"""The context preset's input: a pyramid of cells over the points, and what geometry says of each.

Every feature is local and is unchanged by a turn about z. So a network learns from few scenes, and
overlapping tiles agree.
"""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage, sparse

from .grid import Groups, cell_of, voxels
from .shape import Patches, agreement, nearest, outer, tree_of

LEVELS = 4
FIRST_CELL = 5  # voxels across; each level doubles it
REACH = 3 * FIRST_CELL << (LEVELS - 1)  # voxels of surroundings that a tile needs
CELL_NEIGHBOURS = (9, 12, 12, 12)
POINT_NEIGHBOURS = (6, 14)
CHILDREN = 8
GROUND_WINDOWS = (3, 7, 23)  # second-level cells across: under a pallet, a machine, a house
CELL_FEATURES = 39
POINT_FEATURES = 57


@dataclass(frozen=True)
class _Level:
    size: float
    members: Groups  # of the points, or of the level below
    own: Patches
    wider: Patches
    neighbours: np.ndarray
    coordinates: np.ndarray
    counts: np.ndarray

    def columns(self) -> "_Columns":
        return _Columns(self.coordinates, self.own.centre[2])


class _Columns:
    """What stands above and below, in columns of one width."""

    def __init__(self, coordinates: np.ndarray, heights: np.ndarray) -> None:
        self.groups = Groups.of(coordinates[:, :2])
        self.bottom, self.top = self.groups.least(heights), self.groups.greatest(heights)
        self.filled = np.log(self.groups.counts(), dtype=np.float32) / 3

    def describe(self, rows: np.ndarray | slice, heights: np.ndarray, size: float) -> list[np.ndarray]:
        column = self.groups.index[rows]
        below, above = heights - self.bottom[column], self.top[column] - heights
        return [_soft(below / size), _soft(above / size), self.filled[column]]


class Context:
    """`points` are float64, about one a voxel. `colours` run from 0 to 1."""

    def __init__(self, points: np.ndarray, voxel: float, colours: np.ndarray | None = None) -> None:
        self.voxel, self.colours = voxel, colours
        self.points = points - np.median(points[:: len(points) // 100 + 1], axis=0).round()
        self.axes = np.ascontiguousarray(self.points.T, np.float32)
        self.tree = tree_of(self.points)
        self.levels = self._pyramid(voxels(points, FIRST_CELL * voxel), points)
        self.columns = _Columns(cell_of(points[:, :2], 2 * voxel), self.axes[2])
        self.ground = _ground_levels(self.levels[0])

    def cell_inputs(self) -> dict[str, np.ndarray]:
        inputs = {}
        ground, colours = self.ground, self.colours
        for depth, level in enumerate(self.levels):
            if depth:
                ground = level.members.mean(ground.T).T.astype(np.float32)
                inputs[f"children_{depth}"] = _children(level.members)
                inputs[f"parent_{depth - 1}"] = level.members.index[:, None]
            centre = level.own.centre
            farthest = np.linalg.norm(centre.take(level.neighbours[-1], axis=1) - centre, axis=0)
            features = [
                *level.own.features,
                *level.wider.features,
                *level.wider.place(centre, level.size),
                agreement(level.own.normal, level.wider.normal),
                np.log(level.counts) / (3 + depth),
                _soft(farthest / level.size),
                *level.columns().describe(slice(None), centre[2], level.size),
                *self._heights(centre[2] - ground),
            ]
            if colours is not None:
                colours = level.members.mean(colours)
                features += list(colours.T)
            inputs[f"cells_{depth}"] = np.stack(features, dtype=np.float32).T
            inputs[f"neighbours_{depth}"] = level.neighbours.T
        return inputs

    def point_inputs(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        first, second = self.levels[:2]
        cell = first.members.index[rows]
        here = self.axes.take(rows, axis=1)
        offsets, close, local = self.surroundings(rows)
        features = [*close.features, *local.features, *local.place(np.zeros_like(here), 3 * self.voxel)]
        features += [_soft(-offsets[2].min(axis=0) / self.voxel), _soft(offsets[2].max(axis=0) / self.voxel)]
        features += [_soft(np.linalg.norm(offsets[:, rank], axis=0) / self.voxel) for rank in (1, 5, -1)]
        for patches, size in (
            (first.own.take(cell), first.size),
            (first.wider.take(cell), first.size),
            (second.wider.take(second.members.index[cell]), second.size),
        ):
            features += [*patches.place(here, size), agreement(local.normal, patches.normal)]
        features.append(agreement(close.normal, local.normal))
        features += self.columns.describe(rows, here[2], self.voxel)
        features += self._heights(here[2] - self.ground.take(cell, axis=1))
        if self.colours is not None:
            features += list(self.colours[rows].T)
        return {"points": np.stack(features, dtype=np.float32).T, "cell": cell[:, None]}

    def surroundings(self, rows: np.ndarray) -> tuple[np.ndarray, Patches, Patches]:
        """Offsets [3, neighbours, rows] to each point's nearest, and the shape of a few and of all."""
        neighbours = nearest(self.tree, self.points[rows], POINT_NEIGHBOURS[-1])
        offsets = self.axes.take(neighbours, axis=1) - self.axes.take(rows, axis=1)[:, None]
        close = Patches.around(offsets[:, : POINT_NEIGHBOURS[0]], 3 * self.voxel)
        return offsets, close, Patches.around(offsets, 5 * self.voxel)

    def _heights(self, above_ground: np.ndarray) -> list[np.ndarray]:
        return [np.tanh(height / (scale * self.voxel)) for height in above_ground for scale in (3, 15, 70)]

    def _pyramid(self, members: Groups, points: np.ndarray) -> list[_Level]:
        axes = self.points.T
        moments = np.concatenate([np.ones((1, len(points))), axes, outer(axes)]).T
        size = FIRST_CELL * self.voxel
        coordinates = cell_of(points[members.first], size)
        levels = []
        for depth, count in enumerate(CELL_NEIGHBOURS):
            if depth:
                members = Groups.of(coordinates >> 1)
                coordinates, size = coordinates[members.first] >> 1, size * 2
            moments = members.sum(moments)
            centres = moments[:, 1:4] / moments[:, :1]
            neighbours = nearest(tree_of(centres), centres, count)
            pooled = _sum_over(neighbours, moments)
            own, wider = _patches(moments, size), _patches(pooled, 3 * size)
            levels.append(_Level(size, members, own, wider, neighbours, coordinates, moments[:, 0]))
        return levels


def _sum_over(neighbours: np.ndarray, values: np.ndarray) -> np.ndarray:
    starts = np.arange(0, neighbours.size + 1, len(neighbours))
    links = sparse.csr_array((np.ones(neighbours.size), neighbours.T.ravel(), starts), (len(values),) * 2)
    return links @ values


def _patches(moments: np.ndarray, size: float) -> Patches:
    means = np.ascontiguousarray(moments.T[1:]) / moments[:, 0]
    return Patches.fit(means[:3], means[3:] - outer(means[:3]), size)


def _ground_levels(level: _Level) -> np.ndarray:
    """[windows, cells]: the lowest surface, with whatever is narrower than each window shaved off."""
    heights = level.own.centre[2]
    # A stray return below the ground has no neighbours at its depth, and is raised to theirs.
    supported = np.maximum(heights, np.partition(heights[level.neighbours], 2, axis=0)[2])
    places = tuple(_closed_up(column >> 1) for column in level.coordinates.T[:2])
    lowest = np.full([int(place.max()) + 1 for place in places], np.inf, np.float32)
    np.minimum.at(lowest, places, supported)
    surfaces = []
    for window in GROUND_WINDOWS:
        eroded = np.where(
            np.isfinite(lowest), ndimage.minimum_filter(lowest, window, mode="nearest"), -np.inf
        )
        surfaces.append(ndimage.maximum_filter(eroded, window, mode="nearest")[places])
    return np.stack(surfaces)


def _closed_up(coordinates: np.ndarray) -> np.ndarray:
    """Counted from 0, with gaps no wider than any window, so that far strays do not blow up the raster."""
    values, index = np.unique(coordinates, return_inverse=True)
    return np.cumsum(np.minimum(np.diff(values, prepend=values[0]), GROUND_WINDOWS[-1]))[index]


def _children(members: Groups) -> np.ndarray:
    """[cells, 8]. A cell with fewer children repeats its last."""
    counts = members.counts()
    ranks = np.minimum(np.arange(CHILDREN), counts[:, None] - 1)
    return np.argsort(members.index).astype(np.int32)[(np.cumsum(counts) - counts)[:, None] + ranks]


def _soft(lengths: np.ndarray) -> np.ndarray:
    return np.log1p(np.clip(lengths, 0, 100)) / 2
