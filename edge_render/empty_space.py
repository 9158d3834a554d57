"""Where a ray can leap: blocks of the volume that the transfer function leaves transparent."""

import numpy as np

BLOCK = 4
MAX_LEAP = 24  # blocks


def visible_blocks(voxels: np.ndarray, visible: np.ndarray, scale: float, offset: float) -> np.ndarray:
    """`visible` says which entries of a lookup table show; a voxel's entry is voxel * scale + offset."""
    lowest, highest = voxels, voxels
    for axis in range(3):
        lowest, highest = _reduce(lowest, axis, np.minimum), _reduce(highest, axis, np.maximum)
    first = np.floor(lowest.astype(np.float32) * scale + offset).clip(0, len(visible) - 1).astype(int)
    last = np.ceil(highest.astype(np.float32) * scale + offset).clip(0, len(visible) - 1).astype(int)
    shown = np.concatenate([[0], np.cumsum(visible)])
    return shown[last + 1] > shown[first]


def _reduce(values: np.ndarray, axis: int, combine: np.ufunc) -> np.ndarray:
    """A block takes in the first plane of the next, which its samples interpolate towards."""
    planes = np.moveaxis(values, axis, 0)
    result = planes[::BLOCK].copy(order="K")
    for offset in range(1, BLOCK + 1):
        part = planes[offset::BLOCK]
        combine(result[: len(part)], part, out=result[: len(part)])
    return np.moveaxis(result, 0, axis)


def block_distances(visible: np.ndarray) -> np.ndarray:
    """For each block, the chessboard distance to the nearest visible one."""
    distances = np.zeros(visible.shape, np.uint8)
    reached = visible.copy()
    for _ in range(MAX_LEAP):
        distances += ~reached
        for axis in range(3):
            planes = np.moveaxis(reached, axis, 0)
            planes[1:] |= planes[:-1]
            planes[:-1] |= planes[1:]
    return distances


def visible_box(visible: np.ndarray, size: tuple[int, int, int]) -> tuple[np.ndarray, np.ndarray]:
    """The corners, in voxels (x, y, z), of the box around the visible blocks."""
    if not visible.any():
        return np.zeros(3), np.zeros(3)
    spans = [np.flatnonzero(visible.any(axis=others)) for others in ((0, 1), (0, 2), (1, 2))]
    low = np.array([span[0] for span in spans]) * BLOCK
    high = np.array([span[-1] + 1 for span in spans]) * BLOCK
    # The outermost voxels reach half a voxel beyond their centres.
    return np.where(low == 0, -0.5, low), np.where(high >= np.subtract(size, 1), np.subtract(size, 0.5), high)
