"""Back-to-front order for the triangles of a grid, without a sort.

A triangle lies within one cell. Planes of cells taken from the far sides towards the eye, rows likewise
within a plane, and cells likewise within a row, are in an exact order for any projection. Triangles are
stored by cell, so each cell's place follows from a few offsets. Within a cell the layers are nearly
parallel, and are drawn by rising or falling level according to the side that faces the eye.
"""

from collections.abc import Sequence

import numpy as np

from .allocations import Allocations
from .device import Device
from .mesh import Mesh, joined_faces

CELLS_AT_ONCE = 2**14


def largest_buffer_bytes(triangles: int, size: tuple[int, int, int]) -> int:
    """Of the records of cells, which are at most one a triangle, and those of rows."""
    return max(16 * (triangles + 1), 8 * (size[1] + 2) * (size[2] + 2))


def _grouped_by_cell(meshes: Sequence[Mesh]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """All faces in the order of their cells, the cells that have any, and each cell's first face."""
    cells = np.concatenate([mesh.cells for mesh in meshes])
    by_cell = np.argsort(cells, kind="stable")
    cells = cells[by_cell]
    faces = joined_faces(meshes, [mesh.faces for mesh in meshes]).take(by_cell, axis=0)
    starts = np.flatnonzero(np.append(True, cells[1:] != cells[:-1])).astype(np.int32)
    return faces, cells[starts], starts


class CellOrder:
    """Keeps `indices` in drawing order. `meshes` are given by rising level, and are not all empty."""

    def __init__(
        self, device: Device, allocations: Allocations, meshes: Sequence[Mesh], size: tuple[int, int, int]
    ) -> None:
        self._device = device
        self._points = width, height, depth = size[0] + 2, size[1] + 2, size[2] + 2
        self._faces, self._cells, self._starts = _grouped_by_cell(meshes)
        self._counts = np.diff(self._starts, append=np.int32(len(self._faces)))
        self._outward = self._cell_normals(np.concatenate([mesh.points for mesh in meshes]))
        self.indices = allocations.buffer(self._faces)
        if device.has_compute:
            row_cells = np.searchsorted(self._cells, np.arange(height * depth + 1, dtype=np.uint32) * width)
            records = np.zeros((len(self._cells) + 1, 4), np.uint32)  # the last marks the end
            records[:-1, 0], records[:-1, 1], records[:-1, 2] = self._starts, self._counts, self._cells
            records[:-1, 3] = self._outward.view(np.uint32).ravel()
            records[-1, 0] = len(self._faces)
            self._rows = height * depth
            self._buffers = [
                allocations.buffer(records),
                allocations.buffer(reserve=8 * self._rows),
                allocations.buffer(row_cells.astype(np.uint32)),
                allocations.buffer(self._faces),
                self.indices,
            ]

    def update(self, eye: np.ndarray) -> None:
        """`eye` is in voxels."""
        eye = eye + 1  # cells are counted from the border
        eye_cell = np.clip(np.floor(eye), -1, self._points).astype(int)
        if self._device.has_compute:
            uniforms = {"eye": eye, "eye_cell": eye_cell, "points": self._points}
            self._device.compute("order_rows", self._rows, self._buffers, uniforms)
            self._device.compute("order_cells", len(self._cells), self._buffers, uniforms)
        else:
            self.indices.write(self._faces.take(self._order_on_cpu(eye, eye_cell), axis=0))

    def _cell_normals(self, points: np.ndarray) -> np.ndarray:
        """The area-weighted normal of each cell's triangles, as four signed bytes."""
        axes = np.ascontiguousarray(points.T)
        packed = np.zeros((len(self._starts), 4), np.int8)
        for first in range(0, len(packed), CELLS_AT_ONCE):
            batch = slice(first, first + CELLS_AT_ONCE)
            starts = self._starts[batch]
            corners = axes.take(self._faces[starts[0] : starts[-1] + self._counts[batch][-1]].T, axis=1)
            crosses = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0], axis=0)
            sums = np.add.reduceat(crosses, starts - starts[0], axis=1)
            packed[batch, :3] = np.round(127 * sums / np.maximum(np.abs(sums).max(axis=0), 1e-30)).T
        return packed

    def _order_on_cpu(self, eye: np.ndarray, eye_cell: np.ndarray) -> np.ndarray:
        place = np.array(np.unravel_index(self._cells, self._points[::-1])[::-1])
        ends = np.array(self._points)[:, None]
        ranks = np.where(place < eye_cell[:, None], place, eye_cell[:, None].clip(0) + ends - 1 - place)
        order = np.argsort(np.ravel_multi_index(tuple(ranks[::-1]), self._points[::-1]), kind="stable")
        falling = (((eye - 0.5)[:, None] - place) * self._outward[:, :3].T).sum(axis=0)[order] > 0
        starts, counts = self._starts[order], self._counts[order]
        within = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
        firsts = np.repeat(np.where(falling, starts + counts - 1, starts), counts)
        return firsts + np.repeat(np.where(falling, -1, 1), counts) * within
