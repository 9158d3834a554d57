"""Back-to-front order for the triangles of a grid, without a sort.

A triangle lies within one cell. Planes of cells taken from the far sides towards the eye, rows likewise
within a plane, and cells likewise within a row, are in an exact order for any projection. Triangles are
stored by cell, so each cell's place follows from a few offsets. Within a cell the layers are nearly
parallel, and are drawn by rising or falling level according to the side that faces the eye.
"""

from collections.abc import Sequence
from functools import cached_property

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
        self._layer_ends = np.cumsum([len(mesh.points) for mesh in meshes])
        self.indices = allocations.buffer(self._faces)
        if device.orders_triangles:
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
        if self._device.orders_triangles:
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
        """Each row of cells is two runs of triangles: forwards up to the eye, and backwards down to it."""
        width, height, depth = self._points
        x, y, z = eye_cell.clip(0, self._points).tolist()
        rows = (_towards(z, depth)[:, None] * height + _towards(y, height)).ravel()
        rows = rows[self._row_starts[rows + 1] > self._row_starts[rows]]
        starts, ends = self._row_starts[rows], self._row_starts[rows + 1]
        splits = self._first_face(rows * width + x)
        firsts, lengths, strides = (
            np.column_stack(pair).ravel().astype(np.int32)
            for pair in ((starts, ends - 1), (splits - starts, ends - splits), (rows * 0 + 1, rows * 0 - 1))
        )
        places = np.cumsum(lengths, dtype=np.int32) - lengths
        order = np.arange(len(self._faces), dtype=np.int32)
        order *= np.repeat(strides, lengths)
        order += np.repeat(firsts - strides * places, lengths)

        # A backward run turns its cells' layers round, which may or may not be what a cell needs.
        place, outward, counts, faces, mirrored = self._layered_cells
        falling = np.einsum("ij,ij->i", (eye - 0.5).astype(np.float32) - place, outward) > 0
        sources = np.arange(len(order), dtype=np.int32)
        sources[faces] = np.where(np.repeat(falling != (place[:, 0] >= x), counts), mirrored, faces)
        return sources.take(order)

    def _first_face(self, cells: np.ndarray) -> np.ndarray:
        """Of each of these cells, or of the next that has any."""
        return self._bounds[np.searchsorted(self._cells, cells.astype(np.uint32))]

    @cached_property
    def _bounds(self) -> np.ndarray:
        return np.append(self._starts, np.int32(len(self._faces)))

    @cached_property
    def _row_starts(self) -> np.ndarray:
        width, height, depth = self._points
        return self._first_face(np.arange(height * depth + 1) * width)

    @cached_property
    def _layered_cells(self) -> tuple[np.ndarray, ...]:
        """Of cells with several layers: place, normal and count; their faces, forwards and backwards."""
        layers = np.searchsorted(self._layer_ends, self._faces[:, 0], side="right")
        chosen = np.flatnonzero(layers[self._starts] != layers[self._bounds[1:] - 1])
        starts, counts = self._starts[chosen], self._counts[chosen]
        place = np.column_stack(np.unravel_index(self._cells[chosen], self._points[::-1])[::-1])
        within = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
        faces, mirrored = np.repeat(starts, counts) + within, np.repeat(starts + counts - 1, counts) - within
        return place.astype(np.float32), self._outward[chosen, :3].astype(np.float32), counts, faces, mirrored


def _towards(eye: int, count: int) -> np.ndarray:
    """The planes or rows along an axis, from both ends to the eye."""
    return np.concatenate([np.arange(eye), np.arange(count - 1, eye - 1, -1)])
