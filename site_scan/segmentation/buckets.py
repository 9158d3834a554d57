"""Records kept on disk in squares of the plan, to be fetched a rectangle at a time."""

import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO

import numpy as np
from numpy.typing import DTypeLike

from ...models.pointnet.grid import Groups

IN_MEMORY_BYTES = 64 << 20
WIDEST_BOX = 256  # squares; within it, float32 still resolves a fraction of a millimetre
# Sparse points cost more each, as few of them share a coarser cell.
SPARSE_FACTOR, SPARSE_COUNT = 3, 3000


def scratch_file() -> IO[bytes]:
    return tempfile.SpooledTemporaryFile(IN_MEMORY_BYTES)


class Spool:
    """An array in a file."""

    def __init__(self, file: IO[bytes], dtype: DTypeLike) -> None:
        self.file, self.dtype, self.length = file, np.dtype(dtype), 0

    def write(self, values: np.ndarray, start: int | None = None) -> None:
        start = self.length if start is None else start
        self.file.seek(start * self.dtype.itemsize)
        self.file.write(np.ascontiguousarray(values, self.dtype).data)
        self.length = max(self.length, start + len(values))

    def read(self, start: int, count: int) -> np.ndarray:
        self.file.seek(start * self.dtype.itemsize)
        return np.frombuffer(self.file.read(count * self.dtype.itemsize), self.dtype)


@dataclass(frozen=True)
class Box:
    """Squares from `low` to `high`, both included."""

    low: np.ndarray
    high: np.ndarray

    def grown(self) -> "Box":
        return Box(self.low - 1, self.high + 1)

    def holds(self, squares: np.ndarray) -> np.ndarray:
        x, y = squares.T
        return (x >= self.low[0]) & (x <= self.high[0]) & (y >= self.low[1]) & (y <= self.high[1])


class Buckets:
    def __init__(self, file: IO[bytes], dtype: DTypeLike) -> None:
        self.records = Spool(file, dtype)
        self._runs = [np.empty((0, 4), np.int64)]  # square's x and y, first record, count

    def append(self, records: np.ndarray, squares: np.ndarray) -> np.ndarray:
        """Store `records`, and return the number that each was given."""
        groups = Groups.of(squares)
        order, counts = np.argsort(groups.index, kind="stable"), groups.counts()
        first = self.records.length
        self._runs.append(
            np.column_stack([squares[groups.first], first + np.cumsum(counts) - counts, counts])
        )
        self.records.write(records.take(order))
        numbers = np.empty(len(order), np.int64)
        numbers[order] = np.arange(first, first + len(order))
        return numbers

    def spans(self, box: Box) -> list[tuple[int, int]]:
        """The first number and the count of each stretch of records in `box`."""
        runs = self._all_runs()
        starts, counts = runs[box.holds(runs[:, :2]), 2:].T
        begins = np.flatnonzero(np.append(True, starts[1:] != (starts + counts)[:-1]))
        return list(zip(starts[begins].tolist(), np.add.reduceat(counts, begins).tolist(), strict=True))

    def fetch(self, spans: list[tuple[int, int]]) -> np.ndarray:
        return np.concatenate([self.records.read(start, count) for start, count in spans])

    def boxes(self, limit: int) -> Iterator[Box]:
        """Rectangles that cover every record, each of one square or of about `limit` records at most."""
        runs = self._all_runs()
        groups = Groups.of(runs[:, :2])
        counts = groups.sum(runs[:, 3:])[:, 0]
        pending = [(runs[groups.first, :2], counts + np.minimum(SPARSE_FACTOR * counts, SPARSE_COUNT))]
        while pending:
            squares, costs = pending.pop()
            low, high = squares.min(axis=0), squares.max(axis=0)
            if (costs.sum() <= limit and (high - low).max() < WIDEST_BOX) or len(squares) == 1:
                yield Box(low, high)
                continue
            axis = np.argmax(high - low)
            along = squares[:, axis]
            middle = np.quantile(along, 0.5, weights=costs, method="inverted_cdf")
            before = along <= min(middle, high[axis] - 1)
            pending += [(squares[~before], costs[~before]), (squares[before], costs[before])]

    def _all_runs(self) -> np.ndarray:
        if len(self._runs) > 1:
            self._runs = [np.concatenate(self._runs)]
        return self._runs[0]
