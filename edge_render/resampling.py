"""Voxels on another grid: linear interpolation, widened where the grid is coarser so that nothing aliases."""

import numpy as np

BAND = 32  # new voxels in one matrix product: few enough that it holds few zeros

Band = tuple[slice, slice, np.ndarray]  # new voxels, the old ones that they draw on, and the weights


def resample(voxels: np.ndarray, shape: tuple[int, int, int]) -> np.ndarray:
    """Bytes stay bytes, and anything else becomes float32."""
    is_bytes = voxels.dtype == np.uint8
    # Sums are finer than the result, so that an even region stays exactly even.
    kind, sum_kind = (np.uint8, np.float32) if is_bytes else (np.float32, np.float64)
    depth, height, width = shape
    _, old_height, old_width = voxels.shape
    along_y, along_x = _bands(old_height, height, BAND, sum_kind), _bands(old_width, width, BAND, sum_kind)
    result = np.empty(shape, kind)
    rows, plane = np.empty((height, old_width), sum_kind), np.empty((height, width), sum_kind)
    for z, planes, shares in _bands(len(voxels), depth, 1, sum_kind):
        blended = np.tensordot(shares[0], voxels[planes].astype(sum_kind), 1)
        for new, old, weights in along_y:
            np.matmul(weights, blended[old], out=rows[new])
        for new, old, weights in along_x:
            np.matmul(rows[:, old], weights.T, out=plane[:, new])
        result[z] = np.rint(plane) if is_bytes else plane
    return result


def _bands(old_count: int, new_count: int, band: int, kind: type) -> list[Band]:
    scale = old_count / new_count
    reach = max(scale, 1)
    bands = []
    for first in range(0, new_count, band):
        centres = (np.arange(first, min(first + band, new_count)) + 0.5) * scale - 0.5
        start, stop = max(0, int(centres[0] - reach + 1)), min(old_count, int(centres[-1] + reach + 1))
        weights = (1 - np.abs(np.arange(start, stop) - centres[:, None]) / reach).clip(0)
        weights /= weights.sum(axis=1, keepdims=True)
        bands.append((slice(first, first + band), slice(start, stop), weights.astype(kind)))
    return bands
