"""Points grouped into the cells of a grid."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Groups:
    """Rows with equal integer coordinates. `index` gives each row's group, `first` a row of each group."""

    index: np.ndarray
    first: np.ndarray

    @classmethod
    def of(cls, coordinates: np.ndarray) -> "Groups":
        """Groups come in the order of their coordinates, so near ones are near in memory."""
        key = np.zeros(len(coordinates), np.int64)
        for column in coordinates.T:
            low = int(column.min())
            span = int(column.max()) - low + 1
            if (int(key.max()) + 1) * span >= 2**62:  # stray points far away: close up the gaps
                key = np.unique(key, return_inverse=True)[1]
                values, column = np.unique(column, return_inverse=True)
                low, span = 0, len(values)
            key = key * span + (column - low)
        order = np.argsort(key)
        starts = np.diff(key[order], prepend=-1) != 0
        index = np.empty(len(key), np.int32)
        index[order] = np.cumsum(starts, dtype=np.int32) - 1
        return cls(index, order[starts])

    def __len__(self) -> int:
        return len(self.first)

    def counts(self) -> np.ndarray:
        return np.bincount(self.index)

    def sum(self, values: np.ndarray) -> np.ndarray:
        return np.stack([np.bincount(self.index, column) for column in values.T], axis=1)

    def mean(self, values: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
        if weights is None:
            return self.sum(values) / self.counts()[:, None]
        return self.sum(values * weights[:, None]) / np.bincount(self.index, weights)[:, None]

    def least(self, values: np.ndarray) -> np.ndarray:
        result = values[self.first]
        np.minimum.at(result, self.index, values)
        return result

    def greatest(self, values: np.ndarray) -> np.ndarray:
        return -self.least(-values)


def cell_of(points: np.ndarray, size: float) -> np.ndarray:
    """Cells are anchored at the origin, so every part of a scan agrees on them."""
    return np.floor(points / size).astype(np.int64)


def voxels(points: np.ndarray, size: float) -> Groups:
    return Groups.of(cell_of(points, size))


def slice_order(points: np.ndarray, size: int) -> np.ndarray:
    """An order in which each run of `size` points is compact in plan. Only the last run can be short."""
    order = np.arange(len(points))
    pending = [(0, len(points))]
    while pending:
        start, stop = pending.pop()
        slices = -(-(stop - start) // size)
        if slices > 1:
            part = order[start:stop]
            x, y = points[part, 0], points[part, 1]
            cut = slices // 2 * size
            order[start:stop] = part[np.argpartition(x if np.ptp(x) > np.ptp(y) else y, cut)]
            pending += [(start, start + cut), (start + cut, stop)]
    return order
