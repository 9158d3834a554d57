"""A volume as the ray caster sees it through a transfer function. Nothing here needs a device."""

import itertools

import numpy as np

from .empty_space import visible_blocks, visible_box
from .transfer import TABLE_SIDE, TransferFunction, segment_table
from .volume import Volume

SMALL_VOXELS = 2**21  # up to here bytes become half floats too, which filter more finely
SPARSE_FROM = 2.5  # pixels a voxel: from here no voxel can hide between every second ray
RAY_PIXEL_BYTES = 9.25  # colour, depth, and the sparse rays with their edges
EDGE_TOLERANCE = 12 / 255  # the second difference of three rays; interpolation errs by an eighth of it


class RayField:
    """`volume` is on the grid that is drawn. Lengths are in the smallest spacing of the volume as given."""

    def __init__(self, volume: Volume, transfer: TransferFunction, grid: int | None, mip: bool) -> None:
        self.window = low, high = transfer.window(volume)
        self.entries_a_value = scale = (TABLE_SIDE - 1) / (high - low)
        self.voxel_length = float(volume.spacing.min())
        self.diagonal = 2 * volume.bounding_sphere[1] / self.voxel_length
        self.is_bytes = volume.voxels.dtype == np.uint8 and volume.voxels.size > SMALL_VOXELS
        self.volume, self.mip = volume.resampled(grid), mip
        self._means = transfer.maximum_colours(self.window) if mip else transfer.segment_means(self.window)

        entries = np.arange(TABLE_SIDE)
        opacity = self._means[..., 3]
        shown = opacity[entries, entries] > 0
        # A peak between two entries shows only in the segment that joins them.
        shown[:-1] |= (opacity[entries[:-1], entries[1:]] > 0) & ~shown[1:]
        if mip:  # a higher value counts even if it is transparent, as it hides the lower ones
            shown = np.logical_or.accumulate(shown)
        self.visible = visible_blocks(self.volume.voxels, shown, scale, -low * scale)
        self.box = visible_box(self.visible, self.volume.size)

    def table(self, step: float) -> np.ndarray:
        """Premultiplied RGBA of a step, by the entries at its two ends."""
        return self._means if self.mip else segment_table(self._means, step)

    def entries(self, values: np.ndarray) -> np.ndarray:
        entries = (values.astype(np.float32) - self.window[0]) * self.entries_a_value
        return entries.clip(0, TABLE_SIDE - 1).round().astype(np.intp)

    def texels(self) -> np.ndarray:
        """Bytes, or half floats whose precision is spent on the window."""
        voxels = self.volume.voxels
        if self.is_bytes:
            return voxels
        low, high = self.window
        texels = np.empty(voxels.shape, np.float16)
        for z, plane in enumerate(voxels):
            texels[z] = ((plane - np.float32(low)) / np.float32(high - low)).clip(-1e3, 1e3)
        return texels


def covered_part(box: tuple[np.ndarray, np.ndarray] | np.ndarray, clip_from_voxel: np.ndarray) -> np.ndarray:
    """[low or high, x or y] of the rectangle around a box, as shares of the picture."""
    corners = np.array(list(itertools.product(*zip(*box, strict=True), [1]))) @ clip_from_voxel.T
    places = ((corners[:, :2] / corners[:, 3:] + 1) / 2).clip(0, 1)
    return np.array([places.min(axis=0), places.max(axis=0)])
